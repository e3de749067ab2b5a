//! Claiming ahead of demand, so that a busy bucket is answered from memory.
//!
//! What waits in one node's purse is out of the others' reach for a moment. The rules here keep that from refusing a
//! tenant that is inside its limit.

use smallvec::SmallVec;

use super::advice::{Event, Prefetch, View};
use super::demand::{Demand, Sample};
use super::tuning;
use crate::ledger::time::Nanos;
use crate::ledger::{Length, Purpose, Shard, Weight};

#[derive(Debug, Default)]
pub(super) struct Prefetcher {
    /// One for each account.
    limits: SmallVec<[Usage; 1]>,
    /// Whether the purses hold a prefetch, so that the next should come before they run out.
    is_armed: bool,
}

#[derive(Debug, Default)]
struct Usage {
    demand: Demand,
    /// Below this the purse is running low.
    low_water: Weight,
}

impl Prefetcher {
    pub(super) fn observe(&mut self, event: Event<'_>, view: &View<'_>) {
        let now = view.cx.now;
        match event {
            Event::Opened => {
                self.limits.reserve_exact(1);
                self.limits.push(Usage::default());
            }
            Event::Closed(index) => drop(self.limits.remove(index)),
            Event::Requested(index, weight) => self.limits[index].demand.record(1.0, weight, view.horizon().hold, now),
            Event::Overran(index, weight) => self.limits[index].demand.record(0.0, weight, view.horizon().hold, now),
            Event::Claimed { claim, .. } if claim.purpose == Purpose::Prefetch => self.arm(view),
            Event::Claimed { claim, .. } if claim.purpose == Purpose::Waiters => self.disarm(),
            _ => {}
        }
    }

    fn demand(&self, index: usize, view: &View<'_>) -> Option<Sample> {
        self.limits[index].demand.lasting(view.horizon().hold, view.cx.now)
    }

    pub(super) fn has_lasting_demand(&self, view: &View<'_>) -> bool {
        (0..self.limits.len()).any(|index| self.demand(index, view).is_some())
    }

    /// What to claim from `shard` on top of `wants`, or `None` if the limits allow too little to be worth it.
    pub(super) fn plan(
        &self,
        shard: Shard,
        wants: &[Weight],
        first_try: Nanos,
        has_refused: bool,
        view: &View<'_>,
    ) -> Option<Prefetch> {
        let horizon = view.horizon();
        let start = first_try + horizon.reach();
        let holds_ahead = horizon.reach() as f64 / horizon.hold as f64;

        // A request needs every limit, so each is prefetched for the same share of the demand.
        let (mut share, mut requests, mut wishes) = (1.0_f64, 0.0_f64, Vec::new());
        for (index, (account, want)) in view.ledger.accounts().iter().zip(wants).enumerate() {
            let demand = self.demand(index, view).unwrap_or_default();
            let held = account.held(start).max(Weight::ZERO);
            let wish = (f64::from(demand.weight) * holds_ahead - held.get() as f64).max(0.0);

            let level = view.ledger.shards().level(shard.index, account.timeline());
            let slice_start = account.timeline().next_start(level, start);
            let room = account.room(Some(slice_start), view.cx.now) - shard.length(*want);
            if room < Length::ZERO && (want.is_positive() || wish > 0.0) {
                return None;
            }
            if wish > 0.0 {
                let allowed = self.allowance(index, room, wish, has_refused, view).min(shard.weight(room));
                share = share.min(allowed.get() as f64 / wish);
                requests = requests.max(wish * f64::from(demand.requests / demand.weight));
            }
            wishes.push((wish, shard.weight(room.max(Length::ZERO))));
        }
        let extra = wishes.into_iter().map(|(wish, room)| Weight::new((wish * share) as i128).min(room)).collect();
        (requests * share >= f64::from(tuning::FEWEST_PREFETCHED_REQUESTS)).then_some(Prefetch {
            shard: shard.index,
            extra,
            start,
        })
    }

    /// The most of `wish` that may be prefetched from a shard with `room` left.
    fn allowance(&self, index: usize, room: Length, wish: f64, has_refused: bool, view: &View<'_>) -> Weight {
        let (account, reach) = (view.account(index), Length::of_time(view.horizon().reach()));
        let refill = if account.timeline().is_rate() { reach.whole() } else { Weight::ZERO };
        let part_of_reach = room.get() as f64 / tuning::PREFETCH_PARTS / reach.get() as f64;
        let is_half_full = room * 2 >= account.capacity() - reach;
        // A node that refuses already has nobody to keep room for.
        let usual =
            if is_half_full || has_refused { refill } else { refill.min(Weight::new((wish * part_of_reach) as i128)) };
        usual.max(room.whole() / tuning::HARMLESS_PARTS)
    }

    pub(super) fn is_running_low(&self, index: usize, view: &View<'_>) -> bool {
        let low_water = self.limits[index].low_water;
        self.is_armed
            && low_water.is_positive()
            && view.account(index).held(view.cx.now + view.horizon().lead) < low_water
    }

    fn arm(&mut self, view: &View<'_>) {
        self.is_armed = true;
        let horizon = view.horizon();
        for (usage, account) in self.limits.iter_mut().zip(view.ledger.accounts()) {
            let Some(demand) = usage.demand.lasting(horizon.hold, view.cx.now) else { continue };
            // What requests will take while the next prefetch is on its way, and at least one's worth.
            let part_of_hold = (horizon.lead as f32 / horizon.hold as f32).max(1.0 / demand.requests);
            let taken_meanwhile = Weight::new((demand.weight * part_of_hold) as i128);
            // A purse that the limits kept small is still used for half of its time.
            usage.low_water = taken_meanwhile.min(account.held(view.cx.now + horizon.lead) / 2);
        }
    }

    /// The next request that misses the purse prefetches again.
    pub(super) fn disarm(&mut self) {
        self.is_armed = false;
    }
}
