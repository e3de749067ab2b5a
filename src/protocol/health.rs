//! How the table has been answering, and so how long to wait for a call and what to make of silence.

use super::breaker::{Breaker, Transition};
use super::retry_budget::{Rank, RetryBudget};
use crate::ledger::time::{Nanos, within};
use crate::model::{Class, Rejection};
use crate::strategy::tuning;

/// What a call costs, and how soon it may be given up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallKind {
    pub(crate) name: &'static str,
    pub(crate) write_units: u64,
    pub(crate) half_read_units: u64,
    /// Whether nothing is lost by giving up on it and sending it again.
    is_repeatable: bool,
    /// Whether it names a few items, and so is quick. A scan or a transaction is not.
    is_on_few_items: bool,
    /// How many tries at the same item have just failed.
    failures: u32,
}

impl CallKind {
    pub(crate) const READ: Self = Self { is_on_few_items: true, ..Self::new("BatchGetItem", 0) }.repeatable();
    pub(crate) const UPDATE: Self = Self { is_on_few_items: true, ..Self::new("UpdateItem", 1) };
    pub(crate) const PUT: Self = Self { is_on_few_items: true, ..Self::new("PutItem", 1) };

    pub(crate) const fn new(name: &'static str, write_units: u64) -> Self {
        Self { name, write_units, half_read_units: 0, is_repeatable: false, is_on_few_items: false, failures: 0 }
    }

    pub(crate) const fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    /// A key costs the same whether or not its item exists, and twice as much if the read is consistent.
    pub(crate) const fn reading(self, keys: usize, is_consistent: bool) -> Self {
        Self { half_read_units: (keys as u64) << is_consistent as u32, ..self }
    }

    pub(crate) const fn after(self, failures: u32) -> Self {
        Self { failures, ..self }
    }
}

/// Times are by a clock that never jumps.
#[derive(Debug)]
pub(crate) struct Health {
    pub(crate) breaker: Breaker,
    pub(crate) retries: RetryBudget,
    deadline: Nanos,
    round_trip: Nanos,
    /// Until then the round trip is a guess, and a call may have a connection to open.
    has_answered: bool,
    /// Whether the breaker has opened since a call was last served. A throttle closes it, and ends no outage.
    is_in_outage: bool,
    past_outages: u32,
    /// The calls that have timed out since the last answer.
    timeouts: u32,
    /// When a call was last answered after others had timed out.
    stray_timeout_at: Option<Nanos>,
    /// When the latest call that followed a timeout must end. It may outlast those who wait for it, and replies to
    /// other calls do not speak for it.
    in_doubt_until: Option<Nanos>,
}

/// How busy the node is when a request comes that needs the table.
pub(crate) struct Backlog {
    /// The round trips that a new call would queue for.
    pub(crate) turns_queued: u32,
    /// The calls that its entity is waiting for already, if it would add one.
    pub(crate) entity_calls: Option<usize>,
    pub(crate) max_calls: usize,
}

impl Health {
    pub(crate) fn new(deadline: Nanos) -> Self {
        Self {
            breaker: Breaker::default(),
            retries: RetryBudget::new(),
            deadline,
            round_trip: tuning::FIRST_ROUND_TRIP,
            has_answered: false,
            is_in_outage: false,
            past_outages: 0,
            timeouts: 0,
            stray_timeout_at: None,
            in_doubt_until: None,
        }
    }

    pub(crate) fn round_trip(&self) -> Nanos {
        self.round_trip
    }

    /// Turns a request away if the node or the table is overloaded. The buckets that the node knows come before new
    /// ones, whose keys may be invented.
    pub(crate) fn handle_request(&mut self, rank: &mut Rank, backlog: Backlog, now: Nanos) -> Result<(), Rejection> {
        let most_calls = (backlog.max_calls / tuning::ENTITY_CALLS_DIVISOR).max(tuning::FEWEST_ENTITY_CALLS);
        let hogs_calls = backlog.entity_calls >= Some(most_calls) && self.has_stray_timeouts(now);
        if hogs_calls || self.is_swamped(backlog.turns_queued, *rank == Rank::Known, now) {
            return Err(Rejection::unavailable("too many calls are waiting for the table: see `max_calls`"));
        }
        if !self.retries.handle_request(rank, now) {
            return Err(Rejection::unavailable("DynamoDB is throttling, so the buckets in use come before new ones"));
        }
        Ok(())
    }

    /// How many outages have ended, which tells one from the next.
    pub(crate) fn past_outages(&self) -> u32 {
        self.past_outages
    }

    /// Takes in a call that is about to be sent, and says how long to wait for it. Giving up early leaves time to try
    /// again, but loses what the call claimed. Each timeout doubles the wait, in case the table is only slow.
    pub(crate) fn handle_call(&mut self, kind: CallKind, now: Nanos) -> Nanos {
        let longest = if kind.is_on_few_items { self.deadline.min(tuning::LONGEST_PATIENCE) } else { self.deadline };
        let least = match (self.has_answered, kind.is_repeatable) {
            (false, _) => tuning::COLD_PATIENCE.of(longest),
            (true, false) => tuning::WRITE_PATIENCE.of(longest),
            (true, true) => tuning::REPEATABLE_PATIENCE.of(longest),
        };
        let usual = self.round_trip.saturating_mul(tuning::PATIENCE_ROUND_TRIPS);
        let doubled = usual.max(least).saturating_mul(Nanos::saturating_pow(2, self.timeouts.max(kind.failures)));
        let patience = doubled.min(longest.max(usual)).min(self.deadline);
        if self.timeouts > 0 {
            self.in_doubt_until = self.in_doubt_until.max(Some(now + patience));
        }
        patience
    }

    /// Takes in a call that was given up after `elapsed`, and says whether that is an outage failure. One that had only
    /// the tail of a deadline says nothing about the table.
    pub(crate) fn handle_timeout(&mut self, elapsed: Nanos, patience: Nanos) -> bool {
        let is_telling =
            elapsed >= tuning::TELLING_PATIENCE.of(patience).min(tuning::TELLING_DEADLINE.of(self.deadline));
        self.timeouts = self.timeouts.saturating_add(is_telling.into());
        is_telling
    }

    pub(crate) fn handle_answer(&mut self, elapsed: Nanos, now: Nanos) -> Option<Transition> {
        self.round_trip += tuning::ROUND_TRIP_GAIN.of(elapsed - self.round_trip);
        self.retries.handle_answer();
        self.past_outages = self.past_outages.wrapping_add(std::mem::take(&mut self.is_in_outage).into());
        self.handle_sign_of_life(now)
    }

    /// `probe_began` is `None` unless the call was a probe.
    pub(crate) fn handle_failure(
        &mut self,
        class: Class,
        probe_began: Option<Nanos>,
        now: Nanos,
    ) -> Option<Transition> {
        match class {
            Class::Outage => self.breaker.handle_outage(probe_began).inspect(|_| self.is_in_outage = true),
            Class::Busy => None,
            Class::Throttled(_) | Class::Misconfigured => self.handle_sign_of_life(now),
        }
    }

    fn handle_sign_of_life(&mut self, now: Nanos) -> Option<Transition> {
        if self.timeouts > 0 && !self.breaker.is_open() {
            self.stray_timeout_at = Some(now);
        }
        (self.has_answered, self.timeouts) = (true, 0);
        self.breaker.handle_answer(now)
    }

    /// Whether a request that ran out of time with no failure of its own has met an outage.
    pub(crate) fn is_failing(&self, now: Nanos) -> bool {
        let is_too_slow = self.round_trip.saturating_mul(tuning::NEW_BUCKET_CALLS) > self.deadline;
        self.breaker.has_failures() || self.in_doubt_until >= Some(now) || is_too_slow
    }

    /// Whether some calls are hanging, while a probe or another call shows that the table as a whole is not.
    fn has_stray_timeouts(&self, now: Nanos) -> bool {
        !self.breaker.is_open() && self.stray_timeout_at.is_some_and(|at| within(at, tuning::LONGEST_PATIENCE, now))
    }

    /// Whether a request would miss its deadline if each of its calls queued for `turns` round trips. Taking it on
    /// would only make all late. In an outage it is taken on, so that the failure mode decides.
    fn is_swamped(&self, turns: u32, is_known: bool, now: Nanos) -> bool {
        let calls = if is_known { tuning::KNOWN_BUCKET_CALLS } else { tuning::NEW_BUCKET_CALLS };
        self.round_trip.saturating_mul(calls * Nanos::from(turns)) > self.deadline && !self.is_failing(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::time::{MILLI, SECOND};

    #[test]
    fn patience_doubles_only_after_a_call_that_had_its_time() {
        let mut health = Health::new(SECOND);
        health.handle_answer(5 * MILLI, 0);
        let patience = health.handle_call(CallKind::UPDATE, 0);
        assert!(health.handle_call(CallKind::READ, 0) < patience);
        assert!(!health.handle_timeout(patience / 2, patience));
        assert!(health.handle_timeout(patience, patience));
        assert_eq!(health.handle_call(CallKind::UPDATE, 0), 2 * patience);
        assert_eq!(health.handle_call(CallKind::UPDATE.after(u32::MAX), 0), SECOND);
    }

    #[test]
    fn a_throttle_closes_the_breaker_and_only_an_answer_ends_the_outage() {
        let mut health = Health::new(SECOND);
        assert!((0..5).any(|_| health.handle_failure(Class::Outage, Some(0), 0).is_some()));
        let throttled = Class::Throttled(crate::model::Throttle::Table);
        assert_eq!((health.handle_failure(throttled, None, 0), health.past_outages()), (Some(Transition::Closed), 0));
        assert_eq!((health.handle_answer(MILLI, 0), health.past_outages()), (None, 1));
    }
}
