//! Whether and when to repeat one call that has failed.

use crate::ledger::time::Nanos;
use crate::model::{Class, Failure};
use crate::strategy::tuning;

#[derive(Debug, Default)]
pub(crate) struct Retry {
    failures: u32,
    cause: Option<Failure>,
}

impl Retry {
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// Gives the failure to report, and the pause before another try if one can help.
    pub(crate) fn handle_failure(
        &mut self,
        failure: Failure,
        is_breaker_open: bool,
        time_left: Nanos,
        random: u64,
    ) -> (Failure, Option<Nanos>) {
        // Running out of time is less of a reason than what used the time up.
        let cause = self.cause.take().filter(|_| failure.class == Class::Busy).unwrap_or(failure);
        let is_hopeless = cause.class == Class::Misconfigured || (cause.class == Class::Outage && is_breaker_open);
        let pause = tuning::CALL_BACKOFF.pause(self.failures, random);
        (self.failures, self.cause) = (self.failures.saturating_add(1), Some(cause.clone()));
        (cause, (!is_hopeless && pause < time_left).then_some(pause))
    }
}
