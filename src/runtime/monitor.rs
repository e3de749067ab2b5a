//! Shares the table's [`Health`] between tasks, holds calls at its breaker, and logs what it finds.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::select;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedRwLockWriteGuard, RwLock};

use super::host::Host;
use super::log_pace::LogPace;
use crate::ledger::time::{Nanos, nanos};
use crate::model::{Class, Event, Failure};
use crate::protocol::{Gate, Health, Transition};

#[derive(Debug)]
pub(super) struct Monitor {
    host: Arc<Host>,
    health: Mutex<Health>,
    /// A copy, since every request reads it.
    round_trip: AtomicI64,
    /// The latest probe holds the inner lock for writing until it ends.
    probe: Mutex<Arc<RwLock<()>>>,
    /// Lets go those who wait for a probe that hangs, once a later one has closed the breaker.
    closing: Notify,
    throttle_log: LogPace,
    fault_log: LogPace,
    notes_log: LogPace,
}

/// The duty to make a probe. Those who wait for it are let go when this is dropped.
#[derive(Debug)]
pub(super) struct ProbeDuty {
    began: Nanos,
    _running: Option<OwnedRwLockWriteGuard<()>>,
}

impl Monitor {
    pub(super) fn new(host: Arc<Host>) -> Self {
        let health = Health::new(nanos(host.settings.deadline));
        Self {
            host,
            round_trip: health.round_trip().into(),
            health: health.into(),
            probe: Mutex::default(),
            closing: Notify::new(),
            throttle_log: LogPace::default(),
            fault_log: LogPace::default(),
            notes_log: LogPace::default(),
        }
    }

    /// It may be taken under a slot's lock, and never the reverse.
    pub(super) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    #[inline]
    pub(super) fn round_trip(&self) -> Nanos {
        self.round_trip.load(Relaxed)
    }

    pub(super) fn is_breaker_open(&self) -> bool {
        self.health().breaker.is_open()
    }

    /// Fails if a call would be turned away with no wait.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.health().breaker.gate(self.host.steady()) == Gate::Refuse { Err(breaker_is_open()) } else { Ok(()) }
    }

    /// Waits for the breaker to let a call through, and has `probe` called if that takes a new probe.
    pub(super) async fn pass(&self, probe: impl FnOnce(ProbeDuty)) -> Result<(), Failure> {
        let closed = self.closing.notified();
        let (duty, ended) = {
            let mut health = self.health();
            let duty = match health.breaker.gate(self.host.steady()) {
                Gate::Pass => return Ok(()),
                Gate::Refuse => return Err(breaker_is_open()),
                Gate::Probe => Some(self.start_probe(&mut health)),
                Gate::AwaitProbe => None,
            };
            (duty, self.probe.lock().clone())
        };
        if let Some(duty) = duty {
            probe(duty);
        }
        select(pin!(ended.read()), pin!(closed)).await;
        if self.is_breaker_open() { Err(breaker_is_open()) } else { Ok(()) }
    }

    /// The probe that the failures so far call for, if any.
    pub(super) fn suspicion(&self) -> Option<ProbeDuty> {
        let mut health = self.health();
        health.breaker.is_suspicious(self.host.steady()).then(|| self.start_probe(&mut health))
    }

    fn start_probe(&self, health: &mut Health) -> ProbeDuty {
        let (began, mut probe) = (self.host.steady(), self.probe.lock());
        health.breaker.handle_probe_start(began);
        *probe = Arc::default();
        ProbeDuty { began, _running: probe.clone().try_write_owned().ok() }
    }

    pub(super) fn answered(&self, elapsed: Duration) {
        let mut health = self.health();
        let transition = health.handle_answer(nanos(elapsed), self.host.steady());
        self.round_trip.store(health.round_trip(), Relaxed);
        drop(health);
        if transition.is_some() {
            self.report_closing();
        }
    }

    pub(super) fn failed(&self, failure: &Failure, probe: Option<&ProbeDuty>) {
        let transition = self.health().handle_failure(failure.class, probe.map(|duty| duty.began), self.host.steady());
        match transition {
            Some(Transition::Opened) => {
                tracing::warn!(cause = %failure, "DynamoDB keeps failing, so the rate limiter's breaker is open");
                self.host.observer.emit(Event::BreakerOpened {});
            }
            Some(Transition::Closed) => self.report_closing(),
            None => {}
        }
        if failure.class == Class::Misconfigured {
            self.log_fault(failure);
        } else if matches!(failure.class, Class::Throttled(_)) && self.throttle_log.count().is_some() {
            tracing::warn!(cause = %failure, "DynamoDB is throttling the rate limiter");
        }
    }

    pub(super) fn log_fault(&self, cause: &Failure) {
        if self.fault_log.count().is_some() {
            tracing::error!(%cause, "the rate limiter is misconfigured, and refuses the requests that this affects");
        }
    }

    pub(super) fn log_unreadable_notes(&self, cause: &Failure) {
        if self.notes_log.count().is_some() {
            tracing::warn!(%cause, "operators' changes reach this node only within `config_cache_time`");
        }
    }

    fn report_closing(&self) {
        self.closing.notify_waiters();
        tracing::info!("DynamoDB answers again, so the rate limiter's breaker is closed");
        self.host.observer.emit(Event::BreakerClosed {});
    }
}

fn breaker_is_open() -> Failure {
    Failure::new(Class::Outage, "the table keeps failing, so the breaker is open")
}
