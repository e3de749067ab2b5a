//! How long a bucket stays away from a table that throttles or fails.

use fastrand::Rng;

use crate::ledger::time::{MILLI, Nanos, SECOND, within};
use crate::strategy::Context;

/// A strike is forgiven after this long with no other.
const STRIKE_LIFE: Nanos = 4 * SECOND;
/// After this many throttles in a row a light bucket hurries. A full table serves whoever asks next, so otherwise those
/// who came later would go on overtaking it. The node's budget for retries caps what that costs.
const LONG_WAIT: u8 = 10;
const FIRST_SHED: Nanos = 125 * MILLI;
/// Serverless nodes are many, and each serves little. After a short pause they would all be back at once.
const FIRST_SERVERLESS_SHED: Nanos = 2 * SECOND;
const LONGEST_SHED: Nanos = 8 * SECOND;
/// A hot partition is usually cured by a split, so a bucket that can still split gets this many quick retries.
const STRIKES_WHILE_SPLITTING: u8 = 3;
/// Each detour to another shard is paid off by this many claims that succeed, so a bucket still sheds its requests once
/// a fifth of its writes are throttled.
const DETOUR_COST: u8 = 4;
/// Enough that a run of bad luck among many shards does not pass for that.
const DETOURS_ON_CREDIT: u8 = 5;

#[derive(Debug, Default)]
pub(super) struct Backoff {
    since: Nanos,
    length: Nanos,
    struck_until: Nanos,
    /// The throttles that the bucket met while it was heavy.
    strikes: u8,
    /// The throttles since the last claim that succeeded.
    throttles: u8,
    failures: u8,
    detour_debt: u8,
    is_shedding: bool,
}

impl Backoff {
    /// Whether a throttled claim may go straight to another shard. Keys land on partitions at random, so a few shards
    /// can crowd one while the table has room.
    pub(super) fn takes_detour(&mut self) -> bool {
        let is_allowed = self.detour_debt + DETOUR_COST <= DETOURS_ON_CREDIT * DETOUR_COST;
        self.detour_debt += if is_allowed { DETOUR_COST } else { 0 };
        is_allowed
    }

    pub(super) fn claimed(&mut self) {
        (self.throttles, self.detour_debt) = (0, self.detour_debt.saturating_sub(1));
    }

    /// The share of a partition's throughput from which a bucket is taken to cause the throttling that it meets. It
    /// falls while the throttling goes on, since a small table is filled by far less than fills a partition.
    pub(super) fn heavy_share(&self) -> f64 {
        0.25 / f64::from(1 << self.throttles.min(4))
    }

    /// A node that has been away has only an old image, which makes any bucket look light.
    pub(super) fn has_just_shed(&self, now: Nanos) -> bool {
        self.is_shedding && self.throttles > 0 && now.saturating_sub(self.struck_until) < STRIKE_LIFE
    }

    /// A light bucket is probably a neighbour of the cause, and soon tries again. A heavy one sheds its own requests.
    pub(super) fn throttled(&mut self, is_heavy: bool, can_split: bool, cx: &Context, rng: &mut Rng) {
        let (now, calm) = (cx.now, cx.now.saturating_sub(self.struck_until));
        let mut length = if self.throttles < LONG_WAIT { (10 * MILLI) << self.throttles.min(2) } else { 4 * MILLI };
        (self.throttles, self.failures, self.is_shedding) = (self.throttles.saturating_add(1), 0, false);
        if is_heavy {
            let strikes = self.strikes.saturating_sub((calm / STRIKE_LIFE).clamp(0, 255) as u8);
            let grace = if can_split { STRIKES_WHILE_SPLITTING } else { 0 };
            self.is_shedding = strikes >= grace;
            if self.is_shedding {
                let first = if cx.is_lasting { FIRST_SHED } else { FIRST_SERVERLESS_SHED };
                length = (first << (strikes - grace).min(6)).min(LONGEST_SHED);
            }
            (self.strikes, self.struck_until) = ((strikes + 1).min(grace + 7), now + length);
        }
        (self.since, self.length) = (now, rng.i64(length / 2..=length));
    }

    /// Whether the node has been throttled for so long that what it knows of the bucket's load may be out of date.
    pub(super) fn is_starved(&self) -> bool {
        self.throttles >= 2 && (self.throttles < LONG_WAIT || self.throttles.is_multiple_of(LONG_WAIT))
    }

    pub(super) fn failed(&mut self, now: Nanos, rng: &mut Rng) {
        let length = (4 * MILLI) << self.failures.min(8);
        (self.failures, self.is_shedding) = (self.failures.saturating_add(1), false);
        (self.since, self.length) = (now, rng.i64(length / 2..=length));
    }

    pub(super) fn throttles(&self) -> u8 {
        self.throttles
    }

    pub(super) fn stand_down(&mut self, now: Nanos, rng: &mut Rng) {
        (self.since, self.length) = (now, rng.i64(SECOND / 2..=SECOND));
    }

    pub(super) fn answered(&mut self) {
        self.failures = 0;
    }

    /// Whether a call has failed since the last answer.
    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// The time left. Whoever has a deadline does not sit out the long waits between retries of a settlement.
    pub(super) fn remaining(&self, is_awaited: bool, now: Nanos) -> Option<Nanos> {
        let length = if is_awaited && !self.is_shedding { self.length.min(100 * MILLI) } else { self.length };
        within(self.since, length, now).then(|| self.since + length - now)
    }

    /// The time for which requests that need the table are refused.
    pub(super) fn shedding(&self, now: Nanos) -> Option<Nanos> {
        self.remaining(false, now).filter(|_| self.is_shedding)
    }
}
