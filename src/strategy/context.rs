//! What a bucket is told about the world, and how far ahead that lets it plan.

use super::tuning::{self, Fraction};
use crate::ledger::Ledger;
use crate::ledger::time::{MILLI, Nanos};

/// The moment at which a bucket is asked, and the node's settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    pub(crate) now: Nanos,
    pub(crate) round_trip: Nanos,
    pub(crate) deadline: Nanos,
    pub(crate) partition_wcu: f64,
    /// The share of a burst that the fleet may hold in purses.
    pub(crate) claim_ahead: Fraction,
    pub(crate) most_shift: u8,
    /// Whether the node will still be running later, and so may prefetch and put off writes.
    pub(crate) is_lasting: bool,
    /// Whether so many buckets have something to write later that the node may soon have no room for others.
    pub(crate) is_crowded: bool,
    /// Whether the clock has been compared with the table's since it last jumped.
    pub(crate) is_clock_checked: bool,
}

impl Context {
    /// Whether the node may keep units in a purse between requests.
    pub(crate) fn keeps_purses(&self) -> bool {
        self.is_lasting && !self.claim_ahead.is_zero()
    }
}

/// The guarantees state their allowances in these times, so the protocol keeps to them whatever it is advised.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Horizon {
    /// How long a near prefetch should last, and how long a large settlement may be put off.
    pub(crate) hold: Nanos,
    /// How long before a purse runs out the next prefetch must start. It is at most half a hold.
    pub(crate) lead: Nanos,
    /// How far ahead a node plans for steady traffic. It is zero where that would gain little over a hold.
    pub(crate) far: Nanos,
}

impl Horizon {
    pub(crate) fn of(ledger: &Ledger, cx: &Context) -> Self {
        let hold = Self::hold(ledger.window(), cx.claim_ahead, cx.round_trip);
        let lead = (tuning::LEAD_ROUND_TRIPS * cx.round_trip).clamp(hold / 4, hold / 2);
        let far = tuning::FAR_PART.of(cx.claim_ahead.of(ledger.window().min(tuning::LONGEST_PLANNED_WINDOW)));
        let is_worth_it = far >= tuning::FEWEST_FAR_REACHES * (hold + lead) && !cx.is_crowded;
        Self { hold, lead, far: if is_worth_it { far } else { 0 } }
    }

    /// A flooded node's first pause. It is the same whatever purses may hold, and one slow reply does not stretch it.
    pub(super) fn pause(ledger: &Ledger) -> Nanos {
        Self::hold(ledger.window(), tuning::CLAIM_AHEAD, 0)
    }

    fn hold(window: Nanos, claim_ahead: Fraction, round_trip: Nanos) -> Nanos {
        let allowed = claim_ahead.of(window);
        let usual = tuning::HOLD_PART.of(allowed).min(tuning::LONGEST_HOLD);
        usual.max(tuning::HOLD_ROUND_TRIPS * round_trip).min(tuning::SLOW_HOLD_PART.of(allowed)).max(MILLI)
    }

    /// How far ahead a near prefetch claims: one hold of demand, and the time to claim the next.
    pub(crate) fn reach(self) -> Nanos {
        self.hold + self.lead
    }

    /// The most time whose refill a node may have in hand.
    pub(crate) fn most_ahead(self) -> Nanos {
        self.far.max(self.hold + self.hold / 2)
    }

    /// The longest that anything stays in a purse with no new claim, or that a small debt goes unwritten.
    pub(crate) fn longest_kept(self) -> Nanos {
        self.far.max(self.reach()) + self.hold / 2
    }
}
