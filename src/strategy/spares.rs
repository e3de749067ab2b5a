//! How many freed permits a node keeps for its next requests, and how it treats a tenant that has none left.
//!
//! A spare permit saves two writes, and is out of the other nodes' reach. So the fleet keeps a share of the limit while there is
//! much room, and none near the limit.

use super::context::Context;
use super::tuning;
use crate::ledger::time::{Nanos, within};

/// What a node has seen of the traffic under one limit on concurrency.
#[derive(Debug, Default)]
pub(crate) struct Spares {
    asked_at: Nanos,
    /// Moving means of the time between requests, and of the length of a lease. Zero until there is one.
    gap: Nanos,
    lease_time: Nanos,
    refused_at: Nanos,
    /// The refusals in a row that came close together.
    refusals: u8,
}

/// How full the limit is, by the images that the node has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowd {
    pub(crate) amount: u64,
    pub(crate) taken: u64,
    /// The nodes that hold permits, with this one.
    pub(crate) nodes: u64,
}

impl Spares {
    pub(crate) fn handle_request(&mut self, now: Nanos) {
        let gap = (now - std::mem::replace(&mut self.asked_at, now)).clamp(1, tuning::SPARE_LIFE);
        self.gap = blend(self.gap, gap);
    }

    pub(crate) fn handle_lease_end(&mut self, lasted: Nanos) {
        self.lease_time = blend(self.lease_time, lasted.max(1));
    }

    pub(crate) fn handle_refusal(&mut self, now: Nanos) {
        self.refusals =
            if within(self.refused_at, tuning::FULL_GAP, now) { self.refusals.saturating_add(1) } else { 1 };
        self.refused_at = now;
    }

    /// The spare permits that the node may keep until it falls idle.
    pub(crate) fn allowance(&self, crowd: Crowd, cx: &Context) -> u64 {
        if !cx.keeps_purses() || crowd.taken > crowd.amount / tuning::ROOMY_DIVISOR || cx.now >= self.idle_at() {
            return 0;
        }
        // One more than it knows of, since a node that has just come takes its share before the others see it.
        cx.claim_ahead.of(crowd.amount.min(u32::MAX.into()) as Nanos).unsigned_abs() / (crowd.nodes + 1)
    }

    /// The permits to take beyond those that requests wait for.
    pub(crate) fn extra(&self, crowd: Crowd, in_use: u64, cx: &Context) -> u64 {
        (self.allowance(crowd, cx) / 2).min(in_use)
    }

    /// How long the node may have more than its allowance.
    pub(crate) fn grace(&self, crowd: Crowd, cx: &Context) -> Nanos {
        if self.allowance(crowd, cx) > 0 {
            return tuning::LONGEST_HOLD;
        }
        // A flooded node's next request comes sooner than another node could take the permit.
        let soon = self.gap * tuning::LINGER_GAPS;
        let is_wanted = cx.keeps_purses() && self.has_refused(cx.now) && soon <= tuning::LONGEST_LINGER;
        if is_wanted { soon } else { 0 }
    }

    pub(crate) fn idle_at(&self) -> Nanos {
        self.asked_at + tuning::SPARE_LIFE
    }

    pub(crate) fn has_refused(&self, now: Nanos) -> bool {
        self.refusals > 0 && within(self.refused_at, tuning::CONTENDED_FOR, now)
    }

    /// For how long after it has seen the limit full the node refuses with no call. Only a flood is worth the idle permits.
    pub(crate) fn pause(&self, cx: &Context) -> Nanos {
        let is_flooded = self.refusals >= tuning::FULL_REFUSALS && within(self.refused_at, tuning::FULL_GAP, cx.now);
        let pause = (self.lease_time / tuning::PAUSES_IN_A_LEASE).max(tuning::SHORTEST_FULL_PAUSE);
        if is_flooded { pause.min(tuning::LONGEST_FULL_PAUSE) } else { 0 }
    }

    /// When a refused client should come back: after the time in which one of `amount` leases usually ends.
    pub(crate) fn wait(&self, amount: u64) -> Nanos {
        (self.lease_time / amount.clamp(1, u32::MAX.into()) as Nanos)
            .clamp(tuning::SHORTEST_PERMIT_WAIT, tuning::LONGEST_PERMIT_WAIT)
    }
}

fn blend(mean: Nanos, sample: Nanos) -> Nanos {
    if mean == 0 { sample } else { (mean + (sample - mean) / tuning::PERMIT_SAMPLES).max(1) }
}
