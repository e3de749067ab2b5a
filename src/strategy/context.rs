//! What a bucket is told about the world, and how far ahead that lets it plan.

use super::tuning;
use crate::ledger::Ledger;
use crate::ledger::time::{MILLI, Nanos};

/// The moment at which a bucket is asked, and the node's settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    pub(crate) now: Nanos,
    pub(crate) round_trip: Nanos,
    pub(crate) deadline: Nanos,
    pub(crate) partition_wcu: f64,
    pub(crate) most_shift: u8,
    /// Whether the node will still be running later, and so may prefetch and put off writes.
    pub(crate) is_lasting: bool,
    /// Whether the clock has been compared with the table's since it last jumped.
    pub(crate) is_clock_checked: bool,
}

/// The guarantees state their allowances in holds, so the protocol keeps to these times whatever it is advised.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Horizon {
    /// How long one prefetch should last, and how long a settlement may be put off.
    pub(crate) hold: Nanos,
    /// How long before a purse runs out the next prefetch must start. It is at most half a hold.
    pub(crate) lead: Nanos,
}

impl Horizon {
    pub(crate) fn of(ledger: &Ledger, cx: &Context) -> Self {
        let window = ledger.window();
        let usual = (window / tuning::HOLDS_IN_A_WINDOW).min(tuning::LONGEST_HOLD);
        let hold =
            usual.max(tuning::HOLD_ROUND_TRIPS * cx.round_trip).min(window / tuning::SLOW_HOLDS_IN_A_WINDOW).max(MILLI);
        Self { hold, lead: (tuning::LEAD_ROUND_TRIPS * cx.round_trip).clamp(hold / 4, hold / 2) }
    }

    /// How far ahead a prefetch claims: one hold of demand, and the time to claim the next.
    pub(crate) fn reach(self) -> Nanos {
        self.hold + self.lead
    }
}
