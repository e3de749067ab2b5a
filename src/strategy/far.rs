//! Claiming seconds ahead, for steady traffic. Most tenants send each node too little for a hold to save a write.
//!
//! | A limit that is | Is claimed by | Which lasts |
//! |---|---|---|
//! | a rate with room, on one shard | a *sweep*: all that is unclaimed up to the far horizon | until then |
//! | any other rate | a *portion* of the size of the demand | less, the less room there is |
//! | a quota | a few times the demand, up to a thousandth of what remains | until the node falls idle |
//!
//! Sweeps all end at the horizon, so together they hold back no more of the burst than one does, however many nodes
//! there are. What they leave unspent has refilled, and needs no write.

use super::advice::{Ahead, Prefetch, View};
use super::demand::{Demand, Occasion, Sample, approximately};
use super::tuning;
use crate::ledger::time::Nanos;
use crate::ledger::{Account, Length, Level, Shard, Weight};

/// One limit of a bucket with steady traffic.
pub(super) struct Planner<'a> {
    account: &'a Account,
    demand: &'a Demand,
    /// What is asked for up to the far horizon.
    steady: Sample,
    /// Whether the tenant has been refused lately, so that there is nobody to keep room for.
    is_over_limit: bool,
    view: &'a View<'a>,
}

/// `None` unless every limit can be claimed ahead.
pub(super) fn plan(
    demands: &[Demand],
    occasion: Occasion<'_>,
    is_over_limit: bool,
    view: &View<'_>,
) -> Option<Prefetch> {
    let (horizon, mut parts) = (view.horizon(), Vec::new());
    for (index, (demand, want)) in demands.iter().zip(occasion.wants).enumerate() {
        let has_stopped = demands.iter().any(|other| demand.has_stopped_before(other, horizon.hold));
        if !want.is_positive() && (has_stopped || view.account(index).has_fallen_back(view.cx.now)) {
            parts.push(Ahead::default());
            continue;
        }
        let planner = Planner::new(index, demand, is_over_limit, view)?;
        parts.push(planner.sweep(occasion.shard, *want).or_else(|| planner.portion(occasion, *want))?);
    }
    Some(Prefetch { shard: occasion.shard.index, parts, kept_for: horizon.longest_kept() })
}

impl<'a> Planner<'a> {
    /// `None` unless the traffic is steady.
    pub(super) fn new(index: usize, demand: &'a Demand, is_over_limit: bool, view: &'a View<'a>) -> Option<Self> {
        let far = Some(view.horizon().far).filter(|far| *far > 0)?;
        let steady = demand.steady(far, tuning::STEADY_PART.of(far), view.cx.now)?;
        Some(Self { account: view.account(index), demand, steady, is_over_limit, view })
    }

    /// Whether a `refund`, or below zero a debt, leaves the node holding or owing no more than it would claim ahead.
    pub(super) fn is_small(&self, refund: Weight) -> bool {
        let (now, far) = (self.view.cx.now, self.view.horizon().far);
        let (held, room) = (self.account.held(now) + refund, self.account.room(self.account.estimate(), now));
        // Such a refund lies within the horizon, and will have refilled as a sweep does.
        let has_room = self.account.refill().is_rate() && self.account.estimate() <= Some(Level::at(now + far));
        let most = self.allowance(self.portion_time(room), room);
        // The fleet holds about one request for each node, which is harmless only if it is about what a request costs.
        let is_in_proportion = self.is_over_limit
            || !self.account.refill().is_rate()
            || approximately(refund) <= self.steady.one_request() * tuning::MOST_KEPT_REFUND;
        held >= Weight::ZERO - most && (has_room || (held <= most && is_in_proportion))
    }

    fn sweep(&self, shard: Shard, want: Weight) -> Option<Ahead> {
        let (horizon, now, timeline) = (self.view.horizon(), self.view.cx.now, self.account.timeline());
        // A tenant that spends more than the refill would otherwise sweep ever less, ever more often.
        let mut extra = self.demand_in(horizon.reach()) + self.account.owed();
        if !want.is_positive() {
            extra = extra.max(weight(self.steady.one_request()));
        }
        let start = now + horizon.far - shard.length(want + extra).time();
        let is_free = start >= now && self.view.ledger.shards().level(0, timeline) <= Some(Level::at(start));
        let gap = Length::of_time(horizon.far).whole();
        (timeline.is_rate() && shard.shift == 0 && is_free).then_some(Ahead { extra, start, gap })
    }

    fn portion(&self, Occasion { shard, first_try, .. }: Occasion<'_>, want: Weight) -> Option<Ahead> {
        let (horizon, now, timeline) = (self.view.horizon(), self.view.cx.now, self.account.timeline());
        // Unlike a sweep's, these units are lost in a crash, so the traffic must have gone on for as long as they last.
        if timeline.is_rate() && !self.is_over_limit {
            self.demand.steady(horizon.far, horizon.far, now)?;
        }
        let level = self.view.ledger.shards().level(shard.index, timeline);
        let time = self.portion_time(self.account.room(level, now));
        let start = first_try + time;
        let room = self.account.room(Some(timeline.refill().next_start(level, start)), now) - shard.length(want);
        if room < Length::ZERO || time < horizon.reach() {
            return None;
        }
        let wish = if timeline.is_rate() {
            self.demand_in(time)
        } else {
            weight(self.steady.weight * tuning::QUOTA_MARGIN + self.steady.one_request() * tuning::QUOTA_SPARE_REQUESTS)
        };
        let target = wish.min(self.allowance(time, room));
        // What a waiter lacks is beyond all that the purse has.
        let held =
            if want.is_positive() { Weight::ZERO - self.account.owed() } else { self.account.held(now + horizon.lead) };
        let extra = (target - held).min(shard.weight(room)).max(Weight::ZERO);
        (approximately(target) >= self.steady.one_request()).then_some(Ahead { extra, start, gap: Weight::ZERO })
    }

    /// How long a portion should last, on a shard with `room` left. While the tenant is inside its rate, all nodes'
    /// portions for that time are together at most its refill.
    fn portion_time(&self, room: Length) -> Nanos {
        let room = if self.is_over_limit || !self.account.refill().is_rate() { Nanos::MAX } else { room.time() };
        let allowed = self.view.cx.claim_ahead.of(room.min(self.account.timeline().window()));
        tuning::PORTION_PART.of(allowed).min(self.view.horizon().far)
    }

    /// The most that one node should hold for `time`.
    fn allowance(&self, time: Nanos, room: Length) -> Weight {
        let refill = if self.account.refill().is_rate() { Length::of_time(time) } else { Length::ZERO };
        refill.max(room / tuning::HARMLESS_PARTS).whole()
    }

    /// The steady demand for `time`, or what a near prefetch would take if traffic has just grown beyond that.
    fn demand_in(&self, time: Nanos) -> Weight {
        let horizon = self.view.horizon();
        let lasting = self.demand.lasting(horizon.hold, self.view.cx.now).unwrap_or_default();
        let near = weight(lasting.weight * horizon.reach() as f32 / horizon.hold as f32);
        let steady = weight(self.steady.weight * time as f32 / horizon.far as f32);
        steady.max(near.min(Length::of_time(horizon.reach()).whole()))
    }
}

fn weight(number: f32) -> Weight {
    Weight::new(number as i128)
}
