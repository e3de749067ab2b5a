//! How long a bucket stays away from a table that throttles or fails.
//!
//! A *light* bucket soon tries again. A *heavy* one, which writes enough to be the cause, *sheds*: it refuses its own
//! requests for a time that grows with each *strike*.

use super::state::State;
use crate::ledger::time::{Nanos, within};
use crate::model::Throttle;
use crate::strategy::{Backoff, Context, heat, tuning};

#[derive(Debug, Default)]
pub(super) struct Throttling {
    since: Nanos,
    length: Nanos,
    is_shedding: bool,
    strikes: u8,
    /// When the pause for the last strike ended.
    struck_until: Nanos,
    /// The throttles since the last claim that was applied.
    throttles: u8,
    /// The failures since the last answer.
    failures: u8,
    detour_debt: u8,
}

impl Throttling {
    pub(super) fn handle_answer(&mut self) {
        self.failures = 0;
    }

    pub(super) fn handle_applied(&mut self) {
        (self.throttles, self.detour_debt) = (0, self.detour_debt.saturating_sub(1));
    }

    pub(super) fn handle_failure(&mut self, state: &mut State, now: Nanos) {
        self.stay_away(tuning::FAILURE_BACKOFF, self.failures, state, now);
        (self.failures, self.is_shedding) = (self.failures.saturating_add(1), false);
    }

    /// `is_blameless` is whether the node knows other traffic to be what fills the table. Gives the throttles in a row,
    /// unless the bucket sheds and so needs no retry.
    pub(super) fn handle_throttle(
        &mut self,
        throttle: Throttle,
        is_blameless: bool,
        state: &mut State,
        cx: &Context,
    ) -> Option<u8> {
        let (shards, is_partition) = (state.ledger.shards(), throttle == Throttle::Partition);
        // Keys land on partitions at random, so a few shards can crowd one while the table has room.
        let has_other_shards = is_partition && shards.layout().shift > 0 && shards.is_layout_trusted(cx.now);
        if has_other_shards && self.detour_debt <= (tuning::DETOURS_ON_CREDIT - 1) * tuning::DETOUR_COST {
            self.detour_debt += tuning::DETOUR_COST;
        } else {
            let can_split = is_partition && shards.layout().shift < heat::most_shift(&state.ledger, cx);
            self.back_off(is_blameless, can_split, state, cx);
        }
        self.shedding(cx.now).is_none().then_some(self.throttles)
    }

    fn back_off(&mut self, is_blameless: bool, can_split: bool, state: &mut State, cx: &Context) {
        let calm_spells = (cx.now.saturating_sub(self.struck_until) / tuning::STRIKE_LIFE).clamp(0, 255) as u8;
        // A node that has been away has only an old image, which makes any bucket look light.
        let has_just_shed = self.is_shedding && self.throttles > 0 && calm_spells == 0;
        let is_heavy = !is_blameless && (has_just_shed || self.is_heavy(state, cx));
        let strikes = self.strikes.saturating_sub(calm_spells);
        let grace = match state.ledger.shards().layout().shift {
            _ if !can_split => 0,
            0 => tuning::STRIKES_BEFORE_FIRST_SPLIT,
            _ => tuning::STRIKES_WHILE_SPLITTING,
        };

        self.is_shedding = is_heavy && strikes >= grace;
        let (backoff, attempt) = match self.is_shedding {
            true if cx.is_lasting => (tuning::SHED_BACKOFF, strikes - grace),
            true => (tuning::SERVERLESS_SHED_BACKOFF, strikes - grace),
            false if is_heavy => (tuning::SPLIT_BACKOFF, strikes),
            false if self.throttles < tuning::THROTTLES_TO_HURRY => (tuning::THROTTLE_BACKOFF, self.throttles),
            false => (tuning::HURRY_BACKOFF, 0),
        };
        self.stay_away(backoff, attempt, state, cx.now);
        (self.throttles, self.failures) = (self.throttles.saturating_add(1), 0);
        if is_heavy {
            // A heavy bucket may split during the pause. A write to the old layout would fail, and be billed all the
            // same.
            state.ledger.doubt_layout();
            (self.strikes, self.struck_until) = ((strikes + 1).min(grace + tuning::MOST_STRIKES), cx.now + self.length);
        }
    }

    /// Takes in whether the node can afford a retry. If not, only a new request brings the next try forward.
    pub(super) fn handle_retry(&mut self, is_granted: bool, state: &mut State, cx: &Context) {
        let is_time_to_look = (2..tuning::THROTTLES_TO_HURRY).contains(&self.throttles)
            || (self.throttles > 0 && self.throttles.is_multiple_of(tuning::THROTTLES_TO_HURRY));
        if !is_granted {
            self.stay_away(tuning::FAILURE_BACKOFF, u8::MAX, state, cx.now);
        } else if is_time_to_look && !self.is_heavy(state, cx) {
            // It may have become heavy. A throttled write brings no image, and reads have throughput of their own.
            state.ledger.doubt_layout();
        }
    }

    fn is_heavy(&self, state: &State, cx: &Context) -> bool {
        let heavy_heat = tuning::HEAVY_HEAT / f64::from(1 << self.throttles.min(tuning::HEAVY_HEAT_HALVINGS));
        state.ledger.shards().layout().shift > 0
            || heat::write_rate(&state.ledger, cx.now) >= cx.partition_wcu * heavy_heat
    }

    fn stay_away(&mut self, backoff: Backoff, attempt: u8, state: &mut State, now: Nanos) {
        (self.since, self.length) = (now, backoff.pause(attempt.into(), state.rng.u64(..)));
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// The time until the next call. It `is_awaited` if someone with a deadline needs it.
    pub(super) fn remaining(&self, is_awaited: bool, now: Nanos) -> Option<Nanos> {
        let longest = if is_awaited && self.is_failing() { tuning::LONGEST_AWAITED_BACKOFF } else { Nanos::MAX };
        let length = self.length.min(longest);
        within(self.since, length, now).then(|| self.since + length - now)
    }

    /// The time for which requests that need the table are refused.
    pub(super) fn shedding(&self, now: Nanos) -> Option<Nanos> {
        self.remaining(false, now).filter(|_| self.is_shedding)
    }
}
