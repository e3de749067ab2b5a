//! How much of one limit a node's requests ask for.

use super::tuning;
use crate::ledger::Weight;
use crate::ledger::time::{Nanos, within};

/// Counts in halves of a hold, and trusts only what two halves in a row show, so one burst is not lasting demand.
#[derive(Debug, Default)]
pub(super) struct Demand {
    since: Nanos,
    current: Sample,
    past: [Sample; 2],
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) requests: f32,
    pub(super) weight: f32,
}

impl Demand {
    pub(super) fn record(&mut self, requests: f32, weight: Weight, hold: Nanos, now: Nanos) {
        if !within(self.since, hold / 2, now) {
            let scale = (hold / 2) as f32 / now.saturating_sub(self.since) as f32;
            let ended = Sample { requests: self.current.requests * scale, weight: self.current.weight * scale };
            self.past = if within(self.since, hold, now) { [ended, self.past[0]] } else { Default::default() };
            (self.since, self.current) = (now, Sample::default());
        }
        self.current.requests += requests;
        // Through two 64-bit halves, which the processor converts itself.
        let (high, low) = ((weight.get() >> 63) as i64, weight.get() as i64 & i64::MAX);
        self.current.weight += high as f32 * (1_u64 << 63) as f32 + low as f32;
    }

    /// What one hold asks for, if that has lasted and is worth a prefetch.
    pub(super) fn lasting(&self, hold: Nanos, now: Nanos) -> Option<Sample> {
        let [last, before] = self.past;
        let both = last.requests + before.requests;
        let requests = both.min(tuning::MOST_DEMAND_OVER_QUIETER_HALF * last.requests.min(before.requests));
        (requests >= tuning::FEWEST_PREFETCHED_REQUESTS && within(self.since, hold, now))
            .then(|| Sample { requests, weight: (last.weight + before.weight) * (requests / both) })
    }
}
