//! Claiming ahead of demand, so that a hot bucket is answered from memory.
//!
//! What waits in one node's purse is lost to the others for a moment. The rules here keep that from refusing a tenant
//! that is inside its limit.

use super::claim::Wants;
use super::state::{Bucket, TopUp};
use super::step::{Claim, Context, Purpose, Step};
use super::track::Track;
use crate::ledger::time::{Nanos, attos, within};
use crate::ledger::{Level, Weight};
use crate::ledger::{MOST_SHIFT, Shard};
use crate::model::MOST_LIMITS;

impl<T> Bucket<T> {
    /// How long before the purse runs out a top-up must start.
    fn lead(&self, cx: &Context) -> Nanos {
        let hold = self.hold(cx);
        (2 * cx.round_trip).clamp(hold / 4, hold / 2)
    }

    /// How far ahead a prefetch claims: one hold of demand, and the time to claim the next.
    pub(super) fn reach(&self, cx: &Context) -> Nanos {
        self.hold(cx) + self.lead(cx)
    }

    /// Whether requests come so often that the node keeps refunds for them, and batches its settlements.
    pub(super) fn is_hot(&self, cx: &Context) -> bool {
        let hold = self.hold(cx);
        cx.is_lasting && self.tracks.iter().any(|track| track.demand.lasting(hold, cx.now).is_some())
    }

    /// Asks for a top-up if the purse of a track has run low.
    pub(super) fn watch_purse(&mut self, index: usize, cx: &Context) {
        let track = &self.tracks[index];
        if self.top_up == TopUp::Armed
            && track.held(cx.now + self.lead(cx)) < track.low_water
            && track.pause(cx.now).is_none()
        {
            self.top_up = TopUp::Wanted;
        }
    }

    pub(super) fn top_up_step(&mut self, cx: &Context) -> Option<Step> {
        if self.top_up != TopUp::Wanted {
            return None;
        }
        let retried = self.first_try.filter(|tried| within(*tried, self.lead(cx) + self.hold(cx) / 2, cx.now));
        let mut shards: Vec<_> = self.map.layout.shards().collect();
        self.rank(&mut shards, cx);
        let shard = if retried.is_some() { self.map.layout.shard(self.map.latest) } else { *shards.first()? };
        let first_try = retried.unwrap_or(cx.now);
        let Some((wants, start)) = self.with_prefetch(shard, &vec![0; self.tracks.len()], first_try, cx) else {
            (self.top_up, self.first_try) = (TopUp::Off, None);
            return None;
        };
        self.first_try = Some(first_try);
        Some(Step::Claim(vec![self.claim(shard, &wants, start, Purpose::Prefetch, retried.is_some(), cx)]))
    }

    /// `wants` with a prefetch on top, and the time at which its slices must start to stay valid; or `None` if the
    /// limits allow too little to be worth it.
    pub(super) fn with_prefetch(
        &self,
        shard: Shard,
        wants: &[Weight],
        first_try: Nanos,
        cx: &Context,
    ) -> Option<(Wants, Nanos)> {
        let (hold, reach) = (self.hold(cx), self.reach(cx));
        let (start, holds) = (first_try + reach, reach as f64 / hold as f64);
        // A request needs every limit, so each is prefetched for the same share of the demand.
        let (mut share, mut requests, mut extras) = (1.0_f64, 0.0_f64, Vec::new());
        for (track, want) in self.tracks.iter().zip(wants).filter(|_| cx.is_lasting) {
            let demand = track.demand.lasting(hold, cx.now).unwrap_or_default();
            let extra = (f64::from(demand.weight) * holds - track.held(start).max(0) as f64).max(0.0);
            let top = track.attr.top(self.map.level(shard.index, &track.attr), start);
            let room = track.ceiling(cx.now) - top - shard.length(*want);
            if room < 0 && (*want > 0 || extra > 0.0) {
                return None;
            }
            if extra > 0.0 {
                share = share.min(self.allowance(shard, track, room, extra, cx) as f64 / extra);
                requests = requests.max(extra * f64::from(demand.requests / demand.weight));
            }
            extras.push((extra, shard.weight(room.max(0))));
        }
        let total = |(want, (extra, room)): (&Weight, (f64, Weight))| want + ((extra * share) as Weight).min(room);
        let wants: Wants = wants.iter().zip(extras).map(total).collect();
        let width = wants.iter().filter(|want| **want > 0).count();
        (requests * share >= 2.0 && (1..=MOST_LIMITS).contains(&width)).then_some((wants, start))
    }

    /// The most of `extra` that may be prefetched from a shard with `room` left.
    fn allowance(&self, shard: Shard, track: &Track, room: Level, extra: f64, cx: &Context) -> Weight {
        let reach = attos(self.reach(cx));
        let refill = if track.attr.is_rate() { reach << MOST_SHIFT } else { 0 };
        let usual = if 2 * room >= track.capacity - reach || self.has_refused(2 * self.hold(cx), cx.now) {
            refill
        } else if track.strain.as_ref().is_some_and(|strain| strain.is_steady) {
            // Every node claims for at most a quarter of the time that is left, so the purses never hold it all.
            refill.min((extra * (room as f64 / 4.0 / reach as f64)) as Weight)
        } else {
            0
        };
        // A thousandth of what remains harms nobody, and lets a slow limit or a quota be prefetched beside a fast one.
        usual.max((room << MOST_SHIFT) / 1000).min(shard.weight(room))
    }

    /// After a prefetch: watch the purse, or pause if the node is flooded and took all that there was.
    pub(super) fn prefetched(&mut self, claim: &Claim, cx: &Context) {
        let (hold, lead) = (self.hold(cx), self.lead(cx));
        self.top_up = TopUp::Armed;
        for index in 0..self.tracks.len() {
            let Some(demand) = self.tracks[index].demand.lasting(hold, cx.now) else { continue };
            let held = self.tracks[index].held(cx.now + lead);
            let low_water = (demand.weight * (lead as f32 / hold as f32).max(1.0 / demand.requests)) as Weight;
            // A purse that the limits kept small is still used for half of its time.
            self.tracks[index].low_water = low_water.min(held / 2);
            let room = claim.shard.weight(self.map.room(claim.shard.index, &self.tracks[index], cx.now));
            if claim.shard.shift == 0 && self.is_flooded(cx.now) && room < low_water.min(attos(lead) << MOST_SHIFT) {
                self.pause(index, room, cx);
            }
        }
    }

    /// Notes how fast the whole fleet is spending each limit that this node asks much of.
    pub(super) fn measure_pace(&mut self, cx: &Context) {
        let hold = self.hold(cx);
        for track in self.tracks.iter_mut().filter(|track| track.demand.lasting(hold, cx.now).is_some()) {
            let level = track.attr.top(track.estimate, cx.now);
            let strain = track.strain();
            let (since, earlier) = strain.pace_mark;
            if !within(since, 2 * hold, cx.now) {
                strain.is_steady =
                    within(since, 8 * hold, cx.now) && 2 * (level - earlier) <= 3 * attos(cx.now - since);
                strain.pace_mark = (cx.now, level);
            }
        }
    }
}
