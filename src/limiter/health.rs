//! How the table has been answering: its round trip, and the breaker.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::bucket::{MILLI, Nanos, duration, nanos};
use crate::dynamo::{Class, Failure};
use crate::model::{Event, Observer};

/// This many outage failures, with no answer between them, open the breaker.
const FAILURES_TO_OPEN: u32 = 5;
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A fault that every request meets is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Health {
    round_trip: AtomicI64,
    state: Mutex<State>,
    observer: Observer,
}

#[derive(Debug, Default)]
struct State {
    failures: u32,
    /// Whether a call has timed out since the last answer.
    has_timed_out: bool,
    /// When the latest call that followed a timeout must end. It may outlast those who wait for it, and replies to
    /// other calls do not speak for it.
    in_doubt_until: Option<Instant>,
    /// While the breaker is open, when it next lets one call through.
    probe_at: Option<Instant>,
    throttle_logged_at: Option<Instant>,
    fault_logged_at: Option<Instant>,
}

impl Health {
    pub(super) fn new(observer: Observer) -> Self {
        Self { round_trip: AtomicI64::new(5 * MILLI), state: Mutex::default(), observer }
    }

    pub(super) fn round_trip(&self) -> Nanos {
        self.round_trip.load(Relaxed)
    }

    /// How long to wait for one call. Giving up early leaves time to try again, but loses what the call claimed, so a
    /// table that is only slow gets the whole deadline.
    pub(super) fn patience(&self, deadline: Duration) -> Duration {
        let usual = duration(self.round_trip().saturating_mul(8)).clamp(deadline * 2 / 5, deadline);
        let mut state = self.state.lock();
        if !state.has_timed_out {
            return usual;
        }
        state.in_doubt_until = Some(Instant::now() + deadline);
        deadline
    }

    /// Whether a request that ran out of time with no failure of its own has met an outage.
    pub(super) fn is_failing(&self, deadline: Duration) -> bool {
        let state = self.state.lock();
        state.failures > 0
            || state.in_doubt_until >= Some(Instant::now())
            || duration(self.round_trip().saturating_mul(3)) > deadline
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.lock().probe_at.is_some()
    }

    /// Fails if a call would be turned away.
    pub(super) fn check(&self) -> Result<(), Failure> {
        self.state.lock().check()
    }

    /// Lets a call through, as the probe if the breaker is open.
    pub(super) fn admit(&self) -> Result<(), Failure> {
        let mut state = self.state.lock();
        state.check()?;
        state.probe_at = state.probe_at.map(|_| Instant::now() + PROBE_INTERVAL);
        Ok(())
    }

    pub(super) fn answered(&self, elapsed: Duration) {
        let known = self.round_trip();
        self.round_trip.store(known + (nanos(elapsed) - known) / 4, Relaxed);
        self.reached();
    }

    pub(super) fn timed_out(&self) {
        self.state.lock().has_timed_out = true;
    }

    pub(super) fn failed(&self, failure: &Failure) {
        match failure.class {
            Class::Outage => self.count_outage(failure),
            Class::Busy => {}
            Class::Throttled(_) => {
                self.reached();
                if is_time_to_log(&mut self.state.lock().throttle_logged_at) {
                    tracing::warn!(cause = %failure, "DynamoDB is throttling the rate limiter");
                }
            }
            Class::Misconfigured => {
                self.reached();
                self.log_fault(failure);
            }
        }
    }

    pub(super) fn log_fault(&self, cause: &dyn std::fmt::Display) {
        if is_time_to_log(&mut self.state.lock().fault_logged_at) {
            tracing::error!(%cause, "the rate limiter is misconfigured, and refuses the requests that this affects");
        }
    }

    fn reached(&self) {
        let mut state = self.state.lock();
        (state.failures, state.has_timed_out) = (0, false);
        let was_open = state.probe_at.take().is_some();
        drop(state);
        if was_open {
            tracing::info!("DynamoDB answers again, so the rate limiter's breaker is closed");
            self.observer.emit(Event::BreakerClosed {});
        }
    }

    fn count_outage(&self, failure: &Failure) {
        let mut state = self.state.lock();
        state.failures = state.failures.saturating_add(1);
        if state.failures == FAILURES_TO_OPEN {
            state.probe_at = Some(Instant::now() + PROBE_INTERVAL);
            drop(state);
            tracing::warn!(cause = %failure, "DynamoDB keeps failing, so the rate limiter's breaker is open");
            self.observer.emit(Event::BreakerOpened {});
        }
    }
}

impl State {
    fn check(&self) -> Result<(), Failure> {
        match self.probe_at {
            Some(probe_at) if Instant::now() < probe_at => {
                Err(Failure::new(Class::Outage, "the table keeps failing, so the breaker is open"))
            }
            _ => Ok(()),
        }
    }
}

fn is_time_to_log(logged_at: &mut Option<Instant>) -> bool {
    let is_time = logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL);
    if is_time {
        *logged_at = Some(Instant::now());
    }
    is_time
}
