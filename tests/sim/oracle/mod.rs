//! Judges a run from what callers saw. It imports nothing from the limiter and reads no item.

mod books;
mod calendar;
mod money;
mod perfect;
mod quota;
mod rate;
mod room;
mod share;
mod windows;

use std::time::Duration;

pub(crate) use books::{check_books, explain_quota_refusal};
pub(crate) use calendar::Calendar;
pub(crate) use money::{Funds, Quota};
pub(crate) use perfect::PerfectBucket;
pub(crate) use quota::check_quota;
pub(crate) use rate::{Rate, check_rate};
pub(crate) use room::RateModel;
pub(crate) use share::{Share, check_share};

/// A stretch of true time, since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
}

impl Span {
    pub(crate) fn instant(at: Duration) -> Self {
        Self { began: at, ended: at }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.began <= other.ended && other.began <= self.ended
    }

    /// The shortest span that holds both.
    pub(crate) fn joined(self, other: Self) -> Self {
        Self { began: self.began.min(other.began), ended: self.ended.max(other.ended) }
    }

    pub(crate) fn extended(self, time: Duration) -> Self {
        Self { ended: self.ended + time, ..self }
    }
}

/// What one acquire meant for one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub(crate) acquire: Span,
    /// The estimate.
    pub(crate) units: u64,
    /// The limit's amount as this acquire knew it, or the least that it may have known.
    pub(crate) amount: u64,
    pub(crate) fate: Fate,
    pub(crate) node: usize,
    /// Whether trouble may have lost what it gave back, or put off what it owed.
    pub(crate) is_disturbed: bool,
}

impl Use {
    /// One on the first node, which meets no trouble.
    pub(crate) fn new(acquire: Span, units: u64, amount: u64, fate: Fate) -> Self {
        Self { acquire, units, amount, fate, node: 0, is_disturbed: false }
    }

    pub(crate) fn is_admitted(&self) -> bool {
        matches!(self.fate, Fate::Kept | Fate::Refunded { .. } | Fate::Owed { .. })
    }

    /// From the start of the acquire to the end of its settlement.
    pub(crate) fn life(&self) -> Span {
        match self.fate {
            Fate::Refunded { during, .. } | Fate::Owed { during, .. } | Fate::Degraded { during, .. } => {
                Span { ended: during.ended, ..self.acquire }
            }
            Fate::Kept | Fate::Abandoned | Fate::Refused => self.acquire,
        }
    }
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
    /// Refused before anything was claimed for it.
    Refused,
    /// Admitted by the failure mode. That may have been for another bucket, so this one may have been charged.
    Degraded { true_cost: u64, during: Span },
}

/// A refusal by a limit on a healthy table, which needs a reason.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    /// Its index in [`Account::uses`].
    pub(crate) index: usize,
    /// When the node heard what it went by. That is before the acquire if it refused from memory in a flood.
    pub(crate) heard: Duration,
    /// How much longer the charge was willing to wait.
    pub(crate) patience: Duration,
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
    /// The writes whose node may never have heard that they were applied.
    pub(crate) doubts: Vec<Span>,
    /// The most shards that the bucket has had, or 0 if it was never resharded.
    pub(crate) shards: u32,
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
    /// The longest that a claim is padded, or that a large settlement is put off.
    pub(crate) hold: Duration,
    /// The most time whose refill a node has in its purse.
    pub(crate) ahead: Duration,
    /// The share of a burst that the fleet may claim ahead.
    pub(crate) claim_ahead: f64,
    /// Whether any call was failed, throttled or held up, which can keep units in a purse until they expire.
    pub(crate) is_troubled: bool,
}

/// How long a node may go on refusing after another's refund, or an operator's gift.
const UNSEEN: Duration = Duration::from_secs(1);

impl Conditions {
    /// How long after a settlement its write may land, or after a claim its spare units go back, with no trouble.
    pub(crate) fn linger(self) -> Duration {
        self.in_purse() + 3 * self.delay + self.skew
    }

    /// The longest that units stay in a purse, or that a small debt goes unwritten.
    fn in_purse(self) -> Duration {
        if self.purses > 0 { self.ahead + self.hold / 2 } else { Duration::ZERO }
    }
}

impl Account {
    fn resets(&self) -> impl Iterator<Item = Span> {
        self.gifts.iter().filter(|gift| gift.units.is_none()).map(|gift| gift.during)
    }

    /// The most that the claim in a doubtful write was for: the estimates of all who were waiting when it was sent.
    fn waiting_at(&self, sent: Duration) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(move |used| used.acquire.overlaps(Span::instant(sent)))
    }

    /// Whether `used`, which claimed nothing, was the refused charge itself or stood before it on its node.
    fn stood_before(&self, used: &Use, refusal: Refusal) -> bool {
        let refused = &self.uses[refusal.index];
        used.node == refused.node && used.acquire.overlaps(Span::instant(refused.acquire.began))
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.3}+{:.3}s", self.began.as_secs_f64(), (self.ended - self.began).as_secs_f64())
    }
}
