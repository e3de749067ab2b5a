//! Judges a run from what callers saw. It imports nothing from the limiter and reads no item.

mod perfect;
mod quota;
mod rate;
mod windows;

use std::time::Duration;

pub(crate) use perfect::PerfectBucket;
pub(crate) use quota::{Calendar, check_books, check_quota};
pub(crate) use rate::{Rate, check_rate};

/// A stretch of true time, since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
}

/// What one acquire meant for one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub(crate) acquire: Span,
    /// The estimate.
    pub(crate) units: u64,
    /// The limit's amount as this acquire knew it.
    pub(crate) amount: u64,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    /// Admitted at its estimate.
    Kept,
    /// Admitted, and later given back in whole or in part.
    Refunded { units: u64, during: Span },
    /// Admitted, and later charged this much more. `recorded` is false if its node died, and may not have written it.
    Owed { units: u64, during: Span, recorded: bool },
    /// Not admitted, though units may have been claimed for it and given back.
    Abandoned,
}

/// An operator's gift: a top-up of some units, or with `None` a reset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gift {
    pub(crate) during: Span,
    pub(crate) units: Option<u64>,
    /// If not, it may or may not have been made.
    pub(crate) is_confirmed: bool,
}

/// Everything that happened to one limit of one bucket.
#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    pub(crate) uses: Vec<Use>,
    pub(crate) gifts: Vec<Gift>,
    /// When a new layout of shards was written.
    pub(crate) reshards: Vec<Duration>,
    /// When a write that gives units back landed. How much it gave is not taken on trust.
    pub(crate) returns: Vec<Duration>,
}

/// The facts about a run from which the allowances follow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conditions {
    /// The most by which two nodes' clocks differed.
    pub(crate) skew: Duration,
    /// The longest that a call took to land.
    pub(crate) delay: Duration,
    /// The nodes that keep units in a purse between requests.
    pub(crate) purses: u32,
    /// The longest that a node plans ahead for its purse.
    pub(crate) hold: Duration,
    /// Whether any call was failed, throttled or held up, which can keep units in a purse until they expire.
    pub(crate) is_troubled: bool,
}
