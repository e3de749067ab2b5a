//! How the table has been answering: its round trip, the breaker and the budget for retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::time::Instant;

use super::calls::Operation;
use crate::dynamo::{Class, Failure};
use crate::ledger::time::{MILLI, Nanos, duration, nanos};
use crate::model::{Event, Id, Observer};
use crate::protocol::{Breaker, Gate, Rank, RetryBudget, Transition};

/// However long the deadline is, a hanging call must not hold its bucket up for long after the fault has ended. A table
/// that is slower than this is found out by a probe, which gets the whole deadline.
const LONGEST_PATIENCE: Duration = Duration::from_secs(2);
/// A fault that every request meets is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Health {
    deadline: Duration,
    origin: Instant,
    round_trip: AtomicI64,
    /// How many times the table has served a call again after the breaker was open.
    outages: AtomicU32,
    state: Mutex<State>,
    observer: Observer,
}

#[derive(Debug)]
struct State {
    breaker: Breaker,
    retries: RetryBudget,
    /// The latest probe holds it for writing until it ends.
    probe: Arc<RwLock<()>>,
    /// Until then the round trip is a guess, and a call may have a connection to open.
    has_answered: bool,
    /// Whether the breaker has opened since a call was last served. A throttle closes it, and ends no outage.
    is_in_outage: bool,
    /// The calls that have timed out since the last answer.
    timeouts: u32,
    /// When a call was last answered after others had timed out.
    stray_timeout_at: Option<Instant>,
    /// When the latest call that followed a timeout must end. It may outlast those who wait for it, and replies to
    /// other calls do not speak for it.
    in_doubt_until: Option<Instant>,
    throttle_logged_at: Option<Instant>,
    fault_logged_at: Option<Instant>,
}

/// The duty to make a probe. Those who wait for it are let go when this is dropped.
#[derive(Debug)]
pub(super) struct ProbeDuty {
    began: Nanos,
    _running: Option<OwnedRwLockWriteGuard<()>>,
}

impl Health {
    pub(super) fn new(deadline: Duration, observer: Observer) -> Self {
        let state = Mutex::new(State {
            breaker: Breaker::new(nanos(deadline)),
            retries: RetryBudget::new(),
            probe: Arc::default(),
            has_answered: false,
            is_in_outage: false,
            stray_timeout_at: None,
            timeouts: 0,
            in_doubt_until: None,
            throttle_logged_at: None,
            fault_logged_at: None,
        });
        let (round_trip, outages) = (AtomicI64::new(5 * MILLI), AtomicU32::new(0));
        Self { deadline, origin: Instant::now(), round_trip, outages, state, observer }
    }

    pub(super) fn round_trip(&self) -> Nanos {
        self.round_trip.load(Relaxed)
    }

    pub(super) fn outages(&self) -> u32 {
        self.outages.load(Relaxed)
    }

    /// How long to wait for one call. Giving up early leaves time to try again, but loses what the call claimed, so a
    /// call that is safe to repeat is given up sooner. Each timeout doubles it, in case the table is only slow.
    pub(super) fn patience(&self, operation: Operation) -> Duration {
        let mut state = self.state.lock();
        let longest = if operation.is_on_few_items { self.deadline.min(LONGEST_PATIENCE) } else { self.deadline };
        let least = match (state.has_answered, operation.is_repeatable) {
            (false, _) => longest * 2 / 5,
            (true, false) => longest / 4,
            (true, true) => longest / 10,
        };
        let usual = duration(self.round_trip().saturating_mul(8));
        let doublings = state.timeouts.max(operation.failures).min(4);
        let patience = (usual.max(least) * (1 << doublings)).min(longest.max(usual)).min(self.deadline);
        if state.timeouts > 0 {
            state.in_doubt_until = state.in_doubt_until.max(Some(Instant::now() + patience));
        }
        patience
    }

    /// Whether a request that ran out of time with no failure of its own has met an outage.
    pub(super) fn is_failing(&self) -> bool {
        let state = self.state.lock();
        state.breaker.has_failures()
            || state.in_doubt_until >= Some(Instant::now())
            || duration(self.round_trip().saturating_mul(3)) > self.deadline
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.lock().breaker.is_open()
    }

    /// Fails if a call would be turned away with no wait.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.state.lock().breaker.gate(self.now()) == Gate::Refuse { Err(breaker_is_open()) } else { Ok(()) }
    }

    /// Waits for the breaker to let a call through, and has `probe` called if that takes a new probe.
    pub(super) async fn pass(&self, probe: impl FnOnce(ProbeDuty)) -> Result<(), Failure> {
        let (duty, ended) = {
            let (mut state, now) = (self.state.lock(), self.now());
            let duty = match state.breaker.gate(now) {
                Gate::Pass => return Ok(()),
                Gate::Refuse => return Err(breaker_is_open()),
                Gate::Probe => Some(state.start_probe(now)),
                Gate::AwaitProbe => None,
            };
            (duty, state.probe.clone())
        };
        if let Some(duty) = duty {
            probe(duty);
        }
        drop(ended.read().await);
        if self.is_open() { Err(breaker_is_open()) } else { Ok(()) }
    }

    /// The probe that the failures so far call for, if any.
    pub(super) fn suspicion(&self) -> Option<ProbeDuty> {
        let (mut state, now) = (self.state.lock(), self.now());
        state.breaker.is_suspicious(now).then(|| state.start_probe(now))
    }

    pub(super) fn may_retry(&self, entity: &Id, rank: &mut Rank, throttles: u8) -> bool {
        self.state.lock().retries.handle_throttle(entity, rank, throttles, self.now())
    }

    pub(super) fn admits(&self, rank: &mut Rank) -> bool {
        self.state.lock().retries.handle_request(rank, self.now())
    }

    pub(super) fn is_crowded_by_strangers(&self) -> bool {
        self.state.lock().retries.is_crowded_by_strangers()
    }

    pub(super) fn answered(&self, elapsed: Duration) {
        let known = self.round_trip();
        self.round_trip.store(known + (nanos(elapsed) - known) / 4, Relaxed);
        let mut state = self.state.lock();
        state.retries.handle_answer();
        self.outages.fetch_add(std::mem::take(&mut state.is_in_outage).into(), Relaxed);
        drop(state);
        self.reached();
    }

    pub(super) fn timed_out(&self) {
        let mut state = self.state.lock();
        state.timeouts = state.timeouts.saturating_add(1);
    }

    /// Whether some calls are hanging, while a probe or another call shows that the table as a whole is not.
    pub(super) fn has_stray_timeouts(&self) -> bool {
        let state = self.state.lock();
        let is_recent = |at: Instant| at.elapsed() < LONGEST_PATIENCE;
        !state.breaker.is_open() && state.stray_timeout_at.is_some_and(is_recent)
    }

    pub(super) fn failed(&self, failure: &Failure, probe: Option<&ProbeDuty>) {
        match failure.class {
            Class::Outage => {
                let transition = self.state.lock().breaker.handle_outage(probe.map(|probe| probe.began));
                if transition == Some(Transition::Opened) {
                    self.state.lock().is_in_outage = true;
                    tracing::warn!(cause = %failure, "DynamoDB keeps failing, so the rate limiter's breaker is open");
                    self.observer.emit(Event::BreakerOpened {});
                }
            }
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
        if state.timeouts > 0 && !state.breaker.is_open() {
            state.stray_timeout_at = Some(Instant::now());
        }
        (state.has_answered, state.timeouts) = (true, 0);
        let transition = state.breaker.handle_answer(self.now());
        drop(state);
        if transition == Some(Transition::Closed) {
            tracing::info!("DynamoDB answers again, so the rate limiter's breaker is closed");
            self.observer.emit(Event::BreakerClosed {});
        }
    }

    fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }
}

impl State {
    fn start_probe(&mut self, now: Nanos) -> ProbeDuty {
        self.breaker.handle_probe_start(now);
        self.probe = Arc::default();
        ProbeDuty { began: now, _running: self.probe.clone().try_write_owned().ok() }
    }
}

fn breaker_is_open() -> Failure {
    Failure::new(Class::Outage, "the table keeps failing, so the breaker is open")
}

pub(super) fn is_time_to_log(logged_at: &mut Option<Instant>) -> bool {
    let is_time = logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL);
    if is_time {
        *logged_at = Some(Instant::now());
    }
    is_time
}
