//! How long a bucket stays away from a table that throttles or fails.

use fastrand::Rng;

use super::time::{MILLI, Nanos, SECOND};

/// A strike is forgiven after this long with no other.
const STRIKE_LIFE: Nanos = 4 * SECOND;
const LONGEST_SHED: Nanos = 8 * SECOND;
/// A hot partition is usually cured by a split, so a bucket that can still split gets this many quick retries.
const STRIKES_WHILE_SPLITTING: u8 = 3;

/// What a throttled call ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Throttle {
    Partition,
    /// The table's or the account's throughput, which more shards cannot raise.
    Table,
}

#[derive(Debug, Default)]
pub(super) struct Backoff {
    since: Nanos,
    length: Nanos,
    struck_at: Nanos,
    strikes: u8,
    failures: u8,
    is_shedding: bool,
}

impl Backoff {
    /// A light bucket is probably a neighbour of the cause, and soon tries again. A heavy one sheds its own requests.
    pub(super) fn throttled(&mut self, is_heavy: bool, can_split: bool, now: Nanos, rng: &mut Rng) {
        let calm = now.saturating_sub(self.struck_at) - if self.is_shedding { self.length } else { 0 };
        let strikes = self.strikes.saturating_sub((calm / STRIKE_LIFE).clamp(0, 255) as u8);
        let grace = if can_split { STRIKES_WHILE_SPLITTING } else { 0 };
        self.is_shedding = is_heavy && strikes >= grace;
        let length = if self.is_shedding {
            ((125 * MILLI) << (strikes - grace).min(6)).min(LONGEST_SHED)
        } else {
            (10 * MILLI) << strikes.min(3)
        };
        (self.strikes, self.struck_at, self.failures) = ((strikes + 1).min(grace + 7), now, 0);
        (self.since, self.length) = (now, rng.i64(length / 2..=length));
    }

    pub(super) fn failed(&mut self, now: Nanos, rng: &mut Rng) {
        let length = (4 * MILLI) << self.failures.min(8);
        (self.failures, self.is_shedding) = (self.failures.saturating_add(1), false);
        (self.since, self.length) = (now, rng.i64(length / 2..=length));
    }

    pub(super) fn answered(&mut self) {
        self.failures = 0;
    }

    /// Whether a call has failed since the last answer.
    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// The time left. A request does not sit out the long waits between retries of a settlement.
    pub(super) fn remaining(&self, has_waiters: bool, now: Nanos) -> Option<Nanos> {
        let length = if has_waiters && self.is_failing() { self.length.min(100 * MILLI) } else { self.length };
        super::within(self.since, length, now).then(|| self.since + length - now)
    }

    /// The time for which requests that need the table are refused.
    pub(super) fn shedding(&self, now: Nanos) -> Option<Nanos> {
        self.remaining(false, now).filter(|_| self.is_shedding)
    }
}
