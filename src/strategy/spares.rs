//! How many freed permits a node keeps for its next requests, and how it treats a tenant that has none left.
//!
//! A spare permit saves two writes, and is out of the other nodes' reach. So the fleet keeps a share of the limit while
//! there is much room, and none near the limit.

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
    /// Whether the last refusal was of a charge that waits.
    has_waiters: bool,
    /// When the node last began to leave its freed permits to the waiters of other nodes.
    gave_way_at: Nanos,
    /// When it last did so, or waited with no permit of its own.
    turn_began: Nanos,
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
        // The first gap is only a mark that there was none, and would take many requests to wear off.
        self.gap = if self.gap == tuning::SPARE_LIFE { gap } else { blend(self.gap, gap) };
    }

    /// A node's own waiters hear of a freed permit at once, and others only by asking. So now and then it gives way.
    pub(crate) fn handle_lease_end(&mut self, lasted: Nanos, now: Nanos) {
        self.lease_time = blend(self.lease_time, lasted.max(1));
        if self.has_waiters && self.has_refused(now) && !within(self.turn_began, tuning::TURN_TIME, now) {
            (self.gave_way_at, self.turn_began) = (now, now);
        }
    }

    pub(crate) fn handle_refusal(&mut self, is_patient: bool, in_use: u64, now: Nanos) {
        (self.refused_at, self.has_waiters) = (now, is_patient);
        if in_use == 0 {
            self.turn_began = now;
        }
    }

    pub(crate) fn is_giving_way(&self, cx: &Context) -> bool {
        within(self.gave_way_at, tuning::PERMIT_POLL + tuning::GIVE_WAY_ROUND_TRIPS * cx.round_trip, cx.now)
    }

    /// The spare permits that the node may keep until it falls idle.
    pub(crate) fn allowance(&self, crowd: Crowd, cx: &Context) -> u64 {
        let is_in_demand = self.gap < tuning::SPARE_LIFE && cx.now < self.idle_at();
        if !cx.keeps_purses() || crowd.taken > crowd.amount / tuning::ROOMY_DIVISOR || !is_in_demand {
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
        let is_wanted = cx.keeps_purses() && self.is_flooded(cx) && !self.is_giving_way(cx);
        if is_wanted { (self.gap * tuning::LINGER_GAPS).min(tuning::LONGEST_LINGER) } else { 0 }
    }

    pub(crate) fn idle_at(&self) -> Nanos {
        self.asked_at + tuning::SPARE_LIFE
    }

    pub(crate) fn has_refused(&self, now: Nanos) -> bool {
        within(self.refused_at, tuning::CONTENDED_FOR, now)
    }

    /// Whether the tenant is over its limit, and this node's next request comes sooner than another node could take a
    /// permit.
    fn is_flooded(&self, cx: &Context) -> bool {
        self.has_refused(cx.now) && self.gap <= tuning::FLOOD_GAP_ROUND_TRIPS * cx.round_trip
    }

    /// For how long after it has seen the limit full the node refuses with no call. Only a flood is worth the idle
    /// permits.
    pub(crate) fn pause(&self, cx: &Context) -> Nanos {
        let pause = (self.lease_time / tuning::PAUSES_IN_A_LEASE).max(tuning::SHORTEST_FULL_PAUSE);
        if self.is_flooded(cx) { pause.min(tuning::LONGEST_FULL_PAUSE) } else { 0 }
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
