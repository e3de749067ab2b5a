//! What a limiter has from its process: settings, clocks, random numbers and a place to run tasks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::settings::Settings;
use crate::dynamo::Clock;
use crate::ledger::time::{Nanos, duration, nanos};
use crate::model::Observer;
use crate::strategy::tuning;

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) settings: Settings,
    pub(crate) observer: Observer,
    /// What operators see beside the node's permits.
    pub(super) name: String,
    clock: Clock,
    origin: Instant,
    is_closing: AtomicBool,
    /// For a lease that is dropped on a thread with no runtime.
    runtime: Mutex<Option<Handle>>,
    /// Only a simulation has one.
    rng: Option<Mutex<Rng>>,
}

impl Host {
    pub(super) fn new(settings: Settings, observer: Observer, clock: Clock) -> Self {
        let rng = settings.random_seed.map(|seed| Mutex::new(Rng::with_seed(seed)));
        let unnamed = || format!("{:04x}", settings.random_seed.unwrap_or_else(|| fastrand::u64(..)) as u16);
        let name = settings.node_name.clone().unwrap_or_else(unnamed);
        Self {
            settings,
            observer,
            name,
            clock,
            origin: Instant::now(),
            is_closing: false.into(),
            runtime: None.into(),
            rng,
        }
    }

    /// The time that the fleet shares.
    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.clock.now()
    }

    /// The time by a clock that never jumps, and means nothing to other nodes.
    pub(super) fn steady(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }

    /// The deadline of something that starts now.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.settings.deadline
    }

    /// Whether the process will still be running later, and so may prefetch and put off writes.
    #[inline]
    pub(crate) fn is_lasting(&self) -> bool {
        !self.settings.serverless && !self.is_closing()
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    /// Never zero. It comes from the system, since processes that are restored from one snapshot, as under
    /// Lambda's SnapStart, share every generator that is in memory.
    pub(crate) fn random(&self) -> u64 {
        match &self.rng {
            Some(rng) => rng.lock().u64(1..),
            None => getrandom::u64().unwrap_or_else(|_| self.now().unsigned_abs()).max(1),
        }
    }

    /// Runs `task` on this runtime or else the last one seen. With neither it is dropped.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = match Handle::try_current() {
            Ok(current) => Some(self.runtime.lock().insert(current).clone()),
            Err(_) => self.runtime.lock().clone(),
        };
        if let Some(runtime) = runtime {
            runtime.spawn(task);
        }
    }
}

pub(super) fn time_left(until: Instant) -> Nanos {
    nanos(until.saturating_duration_since(Instant::now()))
}

/// When a step that starts now must end, if another must follow it by `until`.
pub(super) fn step_deadline(until: Instant) -> Instant {
    Instant::now() + duration(tuning::STEP_TIME.of(time_left(until)))
}
