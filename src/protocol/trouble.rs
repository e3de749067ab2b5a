//! What a bucket makes of its own failed calls. One whose calls keep failing is cut off, as the breaker cuts off the
//! whole table.

use crate::ledger::time::{Nanos, within};
use crate::model::{Class, Failure, Throttle};
use crate::strategy::tuning;

/// The failures since a call last worked. Times are by a clock that never jumps.
#[derive(Debug, Default)]
pub(crate) struct Trouble(Option<Box<Failures>>);

#[derive(Debug)]
struct Failures {
    last: Failure,
    at: Nanos,
    /// The calls in a row that met an outage, and when the last of them was made.
    outages: u32,
    tried_at: Nanos,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reaction {
    /// Back off and try again, while requests go on waiting.
    Retry,
    /// The same, if the node's budget for retries allows it.
    RetryOnBudget(Throttle),
    /// Back off, and tell those who wait that waiting will not help.
    GiveUp,
    /// The same, and read before the next write, which is cheaper on an item that cannot be used.
    GiveUpAndRead,
}

impl Trouble {
    pub(crate) fn handle_answer(&mut self) {
        self.0 = None;
    }

    /// Takes in the failure of a call that was made at `tried_at`.
    pub(crate) fn handle_failure(&mut self, failure: &Failure, tried_at: Nanos, now: Nanos) {
        let first = || Box::new(Failures { last: failure.clone(), at: now, outages: 0, tried_at });
        let failures = self.0.get_or_insert_with(first);
        match (failure.class, failure.is_unclear) {
            // Running out of time is less of a reason than what used the time up.
            (Class::Busy, true) => return,
            (Class::Outage, true) => {
                failures.outages = failures.outages.saturating_add(1);
                failures.tried_at = tried_at;
            }
            // The breaker kept it from being sent, so it says nothing about this bucket.
            (Class::Outage, false) => {}
            _ => failures.outages = 0,
        }
        (failures.last, failures.at) = (failure.clone(), now);
    }

    /// What to do about a failure of `class` that it has just taken in.
    pub(crate) fn reaction(&self, class: Class, is_breaker_open: bool) -> Reaction {
        match class {
            Class::Throttled(throttle) => Reaction::RetryOnBudget(throttle),
            Class::Outage if is_breaker_open || self.is_cut_off() => Reaction::GiveUp,
            Class::Outage | Class::Busy => Reaction::Retry,
            Class::Misconfigured => Reaction::GiveUpAndRead,
        }
    }

    pub(crate) fn outages(&self) -> u32 {
        self.0.as_ref().map_or(0, |failures| failures.outages)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.outages() >= tuning::FAILURES_TO_CUT_OFF
    }

    /// Fails if the bucket is cut off, and not yet due to be tried again.
    pub(crate) fn check(&self, now: Nanos) -> Result<(), Failure> {
        match &self.0 {
            Some(failures) if self.is_cut_off() && within(failures.tried_at, tuning::PROBE_INTERVAL, now) => {
                Err(failures.last.clone())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn last_since(&self, since: Nanos) -> Option<Failure> {
        self.0.as_ref().filter(|failures| failures.at > since).map(|failures| failures.last.clone())
    }
}

/// Counts a bucket's steps in a row that achieved nothing.
#[derive(Debug, Default)]
pub(crate) struct Progress(u32);

impl Progress {
    /// Gives the pause to make before the next step, if any.
    pub(crate) fn handle_step(&mut self, is_fruitful: bool) -> Option<Nanos> {
        self.0 = if is_fruitful { 0 } else { self.0.saturating_add(1) };
        (self.0 > tuning::FRUITLESS_STEPS).then_some(tuning::FRUITLESS_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_were_sent_cut_a_bucket_off_and_only_for_a_while() {
        let (mut trouble, unsent) = (Trouble::default(), Failure::new(Class::Outage, "down"));
        (0..10).for_each(|_| trouble.handle_failure(&unsent, 0, 0));
        assert_eq!(trouble.reaction(Class::Outage, false), Reaction::Retry);
        (0..tuning::FAILURES_TO_CUT_OFF).for_each(|_| trouble.handle_failure(&unsent.clone().unclear(), 0, 0));
        assert_eq!(trouble.reaction(Class::Outage, false), Reaction::GiveUp);
        assert!(trouble.check(0).is_err() && trouble.check(tuning::PROBE_INTERVAL).is_ok());
    }

    #[test]
    fn running_out_of_time_does_not_hide_its_cause() {
        let mut trouble = Trouble::default();
        trouble.handle_failure(&Failure::new(Class::Outage, "down"), 0, 1);
        trouble.handle_failure(&Failure::new(Class::Busy, "late").unclear(), 1, 2);
        assert_eq!(trouble.last_since(0).unwrap().class, Class::Outage);
    }
}
