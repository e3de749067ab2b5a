//! What all the buckets of one limiter share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::account::Accounts;
use super::config::Commons;
use super::health::Health;
use super::meter::Meter;
use super::settings::Settings;
use super::turnstile::Turnstile;
use super::waiters::Waiters;
use crate::dynamo::Store;
use crate::ledger::time::nanos;
use crate::model::Observer;
use crate::protocol::bucket::Context;

/// Tasks and leases hold this and not the limiter, so dropping the last limiter is noticed.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) settings: Settings,
    pub(super) observer: Observer,
    pub(super) health: Health,
    pub(super) commons: Commons,
    pub(super) meter: Option<Box<Meter>>,
    pub(super) calls: Turnstile,
    pub(super) waiters: Waiters,
    pub(super) accounts: Accounts,
    /// The refunds and counts of usage whose write got no clear answer. They are never sent again.
    pub(super) losses: AtomicU64,
    /// For the tasks that a call starts.
    pub(super) this: Weak<Self>,
    /// The parts of a [`Context`] that never change.
    fixed: Context,
    is_closing: AtomicBool,
    /// For a lease that is dropped on a thread with no runtime.
    runtime: Mutex<Option<Handle>>,
    /// Only a simulation has one.
    rng: Option<Mutex<Rng>>,
}

impl Node {
    pub(super) fn new(store: Store, settings: Settings, observer: Observer) -> Arc<Self> {
        let fixed = Context {
            now: 0,
            round_trip: 0,
            deadline: nanos(settings.deadline),
            partition_wcu: settings.partition_wcu.into(),
            most_shift: settings.max_shards.ilog2() as u8,
            is_lasting: !settings.serverless,
            is_clock_checked: true,
        };
        Arc::new_cyclic(|this| Self {
            health: Health::new(settings.deadline, observer.clone()),
            commons: Commons::new(&settings),
            meter: Meter::new(&settings),
            calls: Turnstile::new(settings.max_calls),
            waiters: Waiters::default(),
            accounts: Accounts::default(),
            losses: AtomicU64::new(0),
            this: this.clone(),
            is_closing: AtomicBool::new(false),
            runtime: Mutex::new(None),
            rng: settings.random_seed.map(|seed| Mutex::new(Rng::with_seed(seed))),
            fixed,
            store,
            settings,
            observer,
        })
    }

    /// For answering from memory, which writes nothing and so need not check the clock.
    pub(super) fn context(&self) -> Context {
        let (now, round_trip) = (self.store.clock.now(), self.health.round_trip());
        Context { now, round_trip, is_lasting: self.is_lasting(), ..self.fixed }
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.fixed.is_lasting && !self.is_closing()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closing.store(true, Relaxed);
        self.meter.iter().for_each(|meter| meter.wake.notify_one());
    }

    /// The deadline of something that starts now.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.settings.deadline
    }

    /// Never zero. It comes from the system, since processes that are restored from one snapshot, as under
    /// Lambda's SnapStart, share every generator that is in memory.
    pub(crate) fn random(&self) -> u64 {
        match &self.rng {
            Some(rng) => rng.lock().u64(1..),
            None => getrandom::u64().unwrap_or_else(|_| self.store.clock.now().unsigned_abs()).max(1),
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
