//! How each kind of limit refills. Claims, statuses and the local fallback all get their room from here.
//!
//! | | A rate | A quota |
//! |---|---|---|
//! | The level is | the time at which the bucket is full again | the units used |
//! | A unit's length is | the period over the amount | 1 |
//! | It refills | as time passes the level, with no write | never: each period has a timeline of its own |
//! | A slice is good | until time has passed it | for the whole period |
//!
//! A session is a quota too. So is a balance, of zero units and with one endless period: purchases take its level below
//! zero.

use super::time::Nanos;
use super::units::{Length, Level};

/// All that the arithmetic of levels needs to know of a timeline. Rules and accounts keep theirs at hand, since a
/// timeline must look at its text to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refill {
    Rate,
    Quota,
}

impl Refill {
    #[inline]
    pub(crate) fn is_rate(self) -> bool {
        self == Self::Rate
    }

    /// The level of a bucket that has just become full at `time`.
    #[inline]
    pub(crate) fn full(self, time: Nanos) -> Level {
        if self.is_rate() { Level::at(time) } else { Level::ZERO }
    }

    /// The lowest point that may serve a request which began at `time`. Anything lower has refilled.
    #[inline]
    pub(super) fn valid_from(self, time: Nanos) -> Level {
        if self.is_rate() { Level::at(time) } else { Level::MIN }
    }

    /// Where the next slice starts at `time`, on a shard at `level`. Only a quota can be fuller than full, by a top-up.
    #[inline]
    pub(crate) fn next_start(self, level: Option<Level>, time: Nanos) -> Level {
        level.map_or(self.full(time), |level| level.max(self.valid_from(time)))
    }

    /// The highest that a claim may take the level of a limit whose burst has the length `capacity`.
    #[inline]
    pub(super) fn ceiling(self, capacity: Length, now: Nanos) -> Level {
        self.full(now) + capacity
    }

    /// What may still be claimed on a shard at `level`. It is below zero for a shard in debt.
    #[inline]
    pub(super) fn room(self, capacity: Length, level: Option<Level>, now: Nanos) -> Length {
        self.ceiling(capacity, now) - self.next_start(level, now)
    }
}
