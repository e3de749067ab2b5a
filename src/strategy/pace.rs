//! Whether the whole fleet is spending a bucket about as fast as it refills, or is running through its burst.
//!
//! In a rush, what one node prefetches is what another would need for the burst's last requests.

use super::advice::View;
use super::tuning;
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Length, Level};

/// Kept only for a bucket with lasting demand.
#[derive(Debug, Default)]
pub(super) struct Pace {
    since: Nanos,
    /// Where each account's next slice would have started then.
    levels: Vec<Level>,
    is_steady: bool,
}

impl Pace {
    /// Takes in the ledger after a reply.
    pub(super) fn measure(&mut self, view: &View<'_>) {
        let (hold, now) = (view.horizon().hold, view.cx.now);
        if within(self.since, tuning::PACE_HOLDS * hold, now) {
            return;
        }
        let accounts = view.ledger.accounts();
        let levels =
            Vec::from_iter(accounts.iter().map(|account| account.refill().next_start(account.estimate(), now)));
        let most = Length::of_time(tuning::STEADY_PACE.of(now - self.since));
        let mut rates = levels.iter().zip(&self.levels).zip(accounts).filter(|(_, account)| account.refill().is_rate());
        self.is_steady = within(self.since, tuning::LONGEST_PACE_HOLDS * hold, now)
            && rates.all(|((level, earlier), _)| *level - *earlier <= most);
        (self.since, self.levels) = (now, levels);
    }

    pub(super) fn is_steady(&self) -> bool {
        self.is_steady
    }
}
