//! Whether the table is down.
//!
//! Failed calls only raise the suspicion, since they may all be for one tenant's item. The breaker opens when a
//! *probe*, a call on an item that belongs to nobody, fails too. While it is open only probes are sent, and a call that
//! waits for one has no part in it, so that nothing which happens to a request can keep the breaker from closing.

use crate::ledger::time::{Nanos, within};
use crate::strategy::tuning;

/// Times are by a clock that never jumps.
#[derive(Debug, Default)]
pub(crate) struct Breaker {
    /// Since the last answer.
    failures: u32,
    has_probe_failed: bool,
    is_open: bool,
    probed_at: Option<Nanos>,
    /// How long after the last probe began calls wait for it.
    company: Nanos,
    answered_at: Option<Nanos>,
}

/// What a call must do before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Pass,
    /// Start a probe, and wait for it.
    Probe,
    AwaitProbe,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Opened,
    Closed,
}

impl Breaker {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.failures > 0
    }

    pub(crate) fn gate(&self, now: Nanos) -> Gate {
        match self.probed_at {
            _ if !self.is_open => Gate::Pass,
            Some(at) if within(at, self.company, now) => Gate::AwaitProbe,
            Some(at) if within(at, tuning::PROBE_INTERVAL, now) => Gate::Refuse,
            _ => Gate::Probe,
        }
    }

    /// Whether the failures so far should be checked with a probe.
    pub(crate) fn is_suspicious(&self, now: Nanos) -> bool {
        let is_probe_due = self.probed_at.is_none_or(|at| !within(at, tuning::PROBE_INTERVAL, now));
        self.failures >= tuning::FAILURES_TO_PROBE && !self.has_probe_failed && is_probe_due
    }

    pub(crate) fn handle_probe_start(&mut self, now: Nanos) {
        let is_stale = self.is_open && self.probed_at.is_none_or(|at| !within(at, tuning::STALE_PROBE, now));
        self.company = if is_stale { tuning::PROBE_INTERVAL } else { tuning::PROBE_COMPANY };
        self.probed_at = Some(now);
    }

    /// Any reply but a server error shows that the table is there.
    pub(crate) fn handle_answer(&mut self, now: Nanos) -> Option<Transition> {
        (self.failures, self.has_probe_failed, self.answered_at) = (0, false, Some(now));
        std::mem::take(&mut self.is_open).then_some(Transition::Closed)
    }

    /// `probe_began` is `None` for any other call. A probe that hung while other calls were answered proves nothing.
    pub(crate) fn handle_outage(&mut self, probe_began: Option<Nanos>) -> Option<Transition> {
        self.failures = self.failures.saturating_add(1);
        self.has_probe_failed |= probe_began.is_some() && probe_began >= self.answered_at;
        let opens = !self.is_open && self.has_probe_failed && self.failures >= tuning::FAILURES_TO_CUT_OFF;
        self.is_open |= opens;
        opens.then_some(Transition::Opened)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::time::{MILLI, SECOND};

    #[test]
    fn it_opens_only_when_a_probe_fails_too() {
        let mut breaker = Breaker::default();
        assert!((0..100).all(|_| breaker.handle_outage(None).is_none()));
        assert!(breaker.is_suspicious(0));
        breaker.handle_probe_start(0);
        assert_eq!(breaker.handle_outage(Some(0)), Some(Transition::Opened));
        let gates = [MILLI, 100 * MILLI, 500 * MILLI].map(|now| breaker.gate(now));
        assert_eq!(gates, [Gate::AwaitProbe, Gate::Refuse, Gate::Probe]);
        assert_eq!(breaker.handle_answer(SECOND), Some(Transition::Closed));
    }

    #[test]
    fn after_a_rest_no_call_is_refused_before_a_new_probe_has_told() {
        let mut breaker = Breaker::default();
        breaker.handle_probe_start(0);
        assert!((0..5).any(|_| breaker.handle_outage(Some(0)).is_some()));
        breaker.handle_probe_start(60 * SECOND);
        assert_eq!(breaker.gate(60 * SECOND + 100 * MILLI), Gate::AwaitProbe);
    }

    #[test]
    fn a_probe_that_an_answer_overtook_opens_nothing() {
        let mut breaker = Breaker::default();
        breaker.handle_probe_start(0);
        breaker.handle_answer(MILLI);
        assert!((0..10).all(|_| breaker.handle_outage(None).is_none()));
        assert_eq!(breaker.handle_outage(Some(0)), None);
    }
}
