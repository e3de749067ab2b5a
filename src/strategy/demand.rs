//! How much of one limit a node's requests ask for: in the last hold, and over the last half minute.

use super::advice::View;
use super::tuning;
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Shard, Weight};

/// Counts in halves of a hold, and trusts only what has gone on for several, so one burst is not lasting demand.
#[derive(Debug, Default)]
pub(super) struct Demand {
    since: Nanos,
    /// Half of the hold as it was then.
    half: ShortTime,
    current: Sample,
    past: [Sample; 2],
    /// All that has ended since the tenant was last idle, fading with age.
    faded: Sample,
    /// The time that `faded` covers, which fades in the same way.
    faded_time: f32,
    /// What the purse is running low below. It is zero unless the purse holds a prefetch.
    pub(super) low_water: f32,
    /// How long before the purse expires it counts as running low.
    pub(super) lead: ShortTime,
}

/// Up to about four seconds, in half the memory of `Nanos`. Every bucket has a `Demand`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ShortTime(u32);

impl ShortTime {
    pub(super) fn new(time: Nanos) -> Self {
        Self(time.try_into().unwrap_or(u32::MAX))
    }

    #[inline]
    pub(super) fn get(self) -> Nanos {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) requests: f32,
    pub(super) weight: f32,
}

/// A claim that could bring more than its waiters want.
#[derive(Clone, Copy)]
pub(super) struct Occasion<'a> {
    pub(super) shard: Shard,
    pub(super) wants: &'a [Weight],
    pub(super) first_try: Nanos,
}

impl Sample {
    pub(super) fn scaled(self, factor: f32) -> Self {
        Self { requests: self.requests * factor, weight: self.weight * factor }
    }

    fn plus(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, weight: self.weight + other.weight }
    }

    /// The weight of an average request.
    pub(super) fn one_request(self) -> f32 {
        self.weight / self.requests
    }
}

impl Demand {
    #[inline]
    pub(super) fn record(&mut self, requests: f32, weight: Weight, view: &View<'_>) {
        if !within(self.since, self.half.get(), view.cx.now) {
            self.end_half(view.horizon().hold, view.cx.now);
        }
        self.current = self.current.plus(Sample { requests, weight: approximately(weight) });
    }

    #[cold]
    fn end_half(&mut self, hold: Nanos, now: Nanos) {
        let elapsed = now.saturating_sub(self.since) as f32;
        let ended = self.current.scaled((hold / 2) as f32 / elapsed);
        self.past = if within(self.since, hold, now) { [ended, self.past[0]] } else { Default::default() };

        let memory = tuning::STEADY_MEMORY as f32;
        let fade = (-elapsed / memory).exp();
        (self.faded, self.faded_time) = if within(self.since, tuning::IDLE_TIME, now) {
            (self.faded.plus(self.current).scaled(fade), self.faded_time * fade + memory * (1.0 - fade))
        } else {
            Default::default()
        };
        (self.since, self.half, self.current) = (now, ShortTime::new(hold / 2), Sample::default());
    }

    /// What one hold asks for, if that has lasted and is worth a prefetch.
    pub(super) fn lasting(&self, hold: Nanos, now: Nanos) -> Option<Sample> {
        let ([last, before], both) = (self.past, self.past[0].plus(self.past[1]));
        let requests = both.requests.min(tuning::MOST_DEMAND_OVER_QUIETER_HALF * last.requests.min(before.requests));
        (requests >= tuning::FEWEST_PREFETCHED_REQUESTS && within(self.since, hold, now))
            .then(|| both.scaled(requests / both.requests))
    }

    /// What is asked for in `time`, if several requests have come over at least `age`.
    pub(super) fn steady(&self, time: Nanos, age: Nanos, now: Nanos) -> Option<Sample> {
        let is_steady = self.faded.requests > 1.0 && self.faded_time >= age as f32;
        (is_steady && within(self.since, tuning::IDLE_TIME, now))
            .then(|| self.faded.scaled(time as f32 / self.faded_time))
    }

    /// Whether requests have stopped naming this limit, while they went on naming that of `other`.
    pub(super) fn has_stopped_before(&self, other: &Self, hold: Nanos) -> bool {
        self.since + hold < other.since
    }
}

/// Through two 64-bit halves, which the processor converts itself.
#[inline]
pub(super) fn approximately(weight: Weight) -> f32 {
    let (high, low) = ((weight.get() >> 63) as i64, weight.get() as i64 & i64::MAX);
    high as f32 * (1_u64 << 63) as f32 + low as f32
}
