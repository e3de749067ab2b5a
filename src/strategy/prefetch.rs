//! When to claim ahead of demand, and by which plan: `far` for steady traffic, and otherwise `near`.

use smallvec::SmallVec;

use super::advice::{Event, Prefetch, View};
use super::demand::{Demand, Occasion, ShortTime, approximately};
use super::far::{self, Planner};
use super::flood::Flood;
use super::near::{self, Usage};
use super::pace::Pace;
use super::tuning;
use crate::ledger::time::Nanos;
use crate::ledger::{Claim, Purpose, Weight};

#[derive(Debug, Default)]
pub(super) struct Prefetcher {
    /// One for each account.
    demands: SmallVec<[Demand; 1]>,
    pace: Option<Box<Pace>>,
}

impl Prefetcher {
    pub(super) fn observe(&mut self, event: Event<'_>, flood: &Flood, view: &View<'_>) {
        match event {
            Event::Opened => {
                self.demands.reserve_exact(1);
                self.demands.push(Demand::default());
            }
            Event::Closed(index) => {
                self.demands.remove(index);
                self.disarm();
                self.pace = None;
            }
            Event::Requested(index, weight) => self.handle_request(index, weight, view),
            Event::Overran(index, weight) if weight.is_positive() => self.demands[index].record(0.0, weight, view),
            Event::Updated if self.has_lasting_demand(view) => self.pace.get_or_insert_default().measure(view),
            Event::Claimed { claim, .. } if claim.purpose == Purpose::Prefetch => self.arm(claim, flood, view),
            Event::Claimed { claim, .. } if claim.purpose == Purpose::Waiters => self.disarm(),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn handle_request(&mut self, index: usize, weight: Weight, view: &View<'_>) {
        self.demands[index].record(1.0, weight, view);
    }

    pub(super) fn plan(&mut self, occasion: Occasion<'_>, flood: &Flood, view: &View<'_>) -> Option<Prefetch> {
        // Until a prefetch is applied, only a request that misses the purse asks for another.
        self.disarm();
        let usage = if flood.has_refused(2 * view.horizon().hold, view.cx.now) {
            Usage::Over
        } else if self.pace.as_ref().is_some_and(|pace| pace.is_steady()) {
            Usage::Steady
        } else {
            Usage::Rush
        };
        far::plan(&self.demands, occasion, flood.is_over_limit(view.cx.now), view)
            .or_else(|| near::plan(&self.demands, occasion, usage, view))
    }

    pub(super) fn settlement_delay(&self, index: usize, refund: Weight, flood: &Flood, view: &View<'_>) -> Nanos {
        let (horizon, planner) =
            (view.horizon(), Planner::new(index, &self.demands[index], flood.is_over_limit(view.cx.now), view));
        if planner.is_some_and(|planner| planner.is_small(refund)) {
            horizon.longest_kept()
        } else if self.has_lasting_demand(view) {
            horizon.hold
        } else {
            0
        }
    }

    #[inline(always)]
    pub(super) fn is_running_low(&self, index: usize, view: &View<'_>) -> bool {
        let Demand { low_water, lead, .. } = self.demands[index];
        let (account, soon) = (view.account(index), view.cx.now + lead.get());
        if low_water <= 0.0 {
            return false;
        }
        // A quota's slices do not expire, but go back when they are due.
        let is_nearly_due = !account.refill().is_rate() && account.first_due().is_some_and(|due| due < soon);
        is_nearly_due || approximately(account.held(soon)) < low_water
    }

    fn arm(&mut self, claim: &Claim, flood: &Flood, view: &View<'_>) {
        let (horizon, now) = (view.horizon(), view.cx.now);
        let is_far = horizon.far > 0 && claim.kept_for >= horizon.far;
        // What requests will take while the next prefetch is on its way.
        let meanwhile = |demand: &Demand| match demand.lasting(horizon.hold, now) {
            Some(lasting) => Some(lasting.scaled(horizon.lead as f32 / horizon.hold as f32)),
            None => demand.steady(horizon.lead, 0, now).filter(|_| is_far),
        };
        // Over its limit a slow tenant is better served by fewer, fuller claims.
        if flood.is_over_limit(now) && !self.has_lasting_demand(view) {
            return;
        }
        // The lead should see a request, since only a request starts a prefetch.
        let requests = self.demands.iter().filter_map(meanwhile).map(|sample| sample.requests).fold(0.0, f32::max);
        let gap = (horizon.lead as f32 / requests * tuning::FAR_LEAD_REQUESTS) as Nanos;
        let lead = if is_far { gap.min(tuning::FAR_LEAD_PART.of(horizon.far)).max(horizon.lead) } else { horizon.lead };

        for (demand, account) in self.demands.iter_mut().zip(view.ledger.accounts()) {
            let needed = meanwhile(demand).map_or(0.0, |sample| sample.weight.max(sample.one_request()));
            // A purse that the limits kept small is still used for half of its time.
            demand.low_water = needed.min(approximately(account.held(now + lead)) / 2.0);
            demand.lead = ShortTime::new(lead);
        }
    }

    fn has_lasting_demand(&self, view: &View<'_>) -> bool {
        self.demands.iter().any(|demand| demand.lasting(view.horizon().hold, view.cx.now).is_some())
    }

    fn disarm(&mut self) {
        self.demands.iter_mut().for_each(|demand| demand.low_water = 0.0);
    }
}
