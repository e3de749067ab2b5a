//! How many throttled calls a node sends again, and whose.
//!
//! Retries on a full table only add to its load, so they are paid for by calls that succeed. The less a retry deserves,
//! the more it must leave in the budget. So neither invented keys nor one tenant's hot partition can take the retries
//! that other tenants need.

use crate::ledger::time::{Nanos, SECOND, within};
use crate::model::Id;
use crate::strategy::tuning;

/// The budget is counted in thousandths of a retry.
const RETRY: i64 = 1_000;

/// What a node knows of a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rank {
    /// No request for it has needed the table yet.
    #[default]
    Unseen,
    /// The node has never admitted a request to it, so its key may be invented.
    New,
    /// The same, and it has been throttled. One bucket counts only once against the new ones.
    Throttled,
    Known,
}

/// Times are by a clock that never jumps.
#[derive(Debug)]
pub(crate) struct RetryBudget {
    left: i64,
    counted_at: Nanos,
    /// The thousandths of recent requests for the table that were the first of their bucket.
    strangers: i32,
    /// The last first throttle of a new bucket, and of a known one: when, and of which entity.
    newcomer: Option<(Nanos, Id)>,
    known: Option<(Nanos, Id)>,
}

impl RetryBudget {
    pub(crate) fn new() -> Self {
        Self { left: tuning::RETRY_BUDGET, counted_at: 0, strangers: 0, newcomer: None, known: None }
    }

    pub(crate) fn handle_answer(&mut self) {
        self.left = (self.left + tuning::EARNED_BY_AN_ANSWER).min(tuning::RETRY_BUDGET);
    }

    /// Takes in a bucket's `throttles`th throttle in a row, and pays for a retry if it may have one.
    pub(crate) fn handle_throttle(&mut self, entity: &Id, rank: &mut Rank, throttles: u8, now: Nanos) -> bool {
        self.earn(now);
        match rank {
            Rank::Unseen | Rank::New => (*rank, self.newcomer) = (Rank::Throttled, Some((now, entity.clone()))),
            Rank::Known if throttles == 1 => self.known = Some((now, entity.clone())),
            Rank::Known | Rank::Throttled => {}
        }
        let reserve = match rank {
            Rank::Known if throttles <= tuning::EARLY_RETRIES => 0,
            Rank::Known => tuning::KNOWN_LATE_RESERVE,
            _ if throttles <= tuning::EARLY_RETRIES => tuning::NEW_EARLY_RESERVE,
            _ => tuning::NEW_LATE_RESERVE,
        };
        let may_retry = self.left - RETRY >= reserve;
        self.left -= if may_retry { RETRY } else { 0 };
        may_retry
    }

    /// Takes in a request that needs the table, and says whether it may go on.
    pub(crate) fn handle_request(&mut self, rank: &mut Rank, now: Nanos) -> bool {
        let is_stranger = *rank == Rank::Unseen;
        if is_stranger {
            *rank = Rank::New;
        }
        self.strangers += (1_000 * i32::from(is_stranger) - self.strangers) / tuning::REQUESTS_AVERAGED;
        *rank == Rank::Known || self.admits_newcomer(now)
    }

    /// Whether keys that the node has never seen make most of its load. A busy bucket is then not what fills the table.
    pub(crate) fn is_crowded_by_strangers(&self) -> bool {
        self.strangers > 500
    }

    /// Throttles that stay with one tenant's items, however many those are, keep nobody out.
    fn admits_newcomer(&mut self, now: Nanos) -> bool {
        self.earn(now);
        let (Some((new_at, new)), Some((known_at, known))) = (&self.newcomer, &self.known) else { return true };
        let is_table_full =
            new != known && within(*new_at, tuning::NEWCOMERS_PAUSE, now) && within(*known_at, tuning::HURT_TIME, now);
        self.left >= tuning::NEWCOMERS_RESERVE || !is_table_full
    }

    fn earn(&mut self, now: Nanos) {
        const STEP: Nanos = SECOND / tuning::EARNED_IN_A_SECOND;
        let earned = (now - self.counted_at).max(0) / STEP;
        self.left = (self.left + earned).min(tuning::RETRY_BUDGET);
        self.counted_at += earned * STEP;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::time::MILLI;

    fn drain(budget: &mut RetryBudget, entity: &str, mut rank: Rank, throttles: u8) -> usize {
        std::iter::repeat_with(|| budget.handle_throttle(&Id::new(entity), &mut rank, throttles, 0))
            .take_while(|paid| *paid)
            .count()
    }

    #[test]
    fn those_who_deserve_less_leave_retries_for_known_buckets() {
        let mut budget = RetryBudget::new();
        let paid = [("a", Rank::New, 9), ("b", Rank::Known, 9), ("b", Rank::Known, 1)];
        assert_eq!(paid.map(|(entity, rank, throttles)| drain(&mut budget, entity, rank, throttles)), [50, 30, 20]);
        assert!(!budget.admits_newcomer(MILLI) && budget.admits_newcomer(tuning::NEWCOMERS_PAUSE));
    }

    #[test]
    fn one_tenants_throttles_keep_no_newcomer_out() {
        let mut budget = RetryBudget::new();
        drain(&mut budget, "a", Rank::New, 1);
        drain(&mut budget, "a", Rank::Known, 1);
        assert!(budget.admits_newcomer(0));
    }
}
