//! Usage that a node has counted and not yet written.
//!
//! Counts leave memory just before their write, and come back only if it surely was not applied. So they can be lost,
//! and never counted twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use ahash::RandomState;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::table::Table;
use crate::dynamo::USAGE_PARTS;
use crate::ledger::time::{Nanos, duration, within};
use crate::model::{Class, Counts, Failure, UsageKey};
use crate::protocol::CallKind;
use crate::strategy::tuning;

const STRIPES: usize = 32;
/// The fewest keys that a meter has room for.
const SMALLEST_CAPACITY: usize = 1024;

#[derive(Debug)]
pub(crate) struct Meter {
    table: Arc<Table>,
    /// Each has a lock, so that no lock is taken by all requests.
    stripes: [Mutex<BTreeMap<UsageKey, Counts>>; STRIPES],
    hasher: RandomState,
    keys: AtomicUsize,
    capacity: usize,
    retention: Duration,
    /// Requests and refusals that were dropped since that was last logged.
    lost_requests: AtomicU64,
    lost_writes: AtomicU64,
    /// The part that this node writes to, and the hour for which it was drawn.
    part: Mutex<Option<(u64, u64)>>,
    flushing: tokio::sync::Mutex<()>,
    flushed_at: AtomicI64,
    has_task: AtomicBool,
    wake: Notify,
}

impl Meter {
    /// `None` unless usage is recorded.
    pub(super) fn new(table: &Arc<Table>) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            retention: table.host.settings.usage_retention?,
            table: table.clone(),
            stripes: Default::default(),
            hasher: RandomState::with_seeds(1, 2, 3, 4),
            keys: AtomicUsize::new(0),
            capacity: table.host.settings.max_buckets.max(SMALLEST_CAPACITY),
            lost_requests: AtomicU64::new(0),
            lost_writes: AtomicU64::new(0),
            part: Default::default(),
            flushing: Default::default(),
            flushed_at: AtomicI64::new(Nanos::MIN),
            has_task: AtomicBool::new(false),
            wake: Notify::new(),
        }))
    }

    pub(crate) fn count(self: &Arc<Self>, key: &UsageKey, counts: &Counts) {
        self.add(key, counts);
        self.keep_flushing();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.load(SeqCst) == 0
    }

    /// Whether a refusal must be written before it is answered.
    pub(crate) fn must_write_refusals(&self) -> bool {
        let host = &self.table.host;
        host.settings.serverless && !within(self.flushed_at.load(Relaxed), tuning::USAGE_SPACING, host.now())
    }

    pub(super) fn lost_writes(&self) -> u64 {
        self.lost_writes.load(Relaxed)
    }

    pub(super) fn flush_soon(&self) {
        self.wake.notify_one();
    }

    /// Writes what has been counted so far, all by `until` or else each write within a deadline.
    pub(crate) async fn flush(&self, until: Option<Instant>) -> Result<(), Failure> {
        self.flushed_at.store(self.table.host.now(), Relaxed);
        // The flush before may hold this caller's counts.
        let _turn = match until {
            Some(until) => timeout_at(until, self.flushing.lock()).await.map_err(|_| self.table.late())?,
            None => self.flushing.lock().await,
        };
        let mut keys = Vec::new();
        self.stripes.iter().for_each(|stripe| keys.extend(stripe.lock().keys().cloned()));
        let (failures, outcome) = (&AtomicUsize::new(0), &Mutex::new(Ok(())));
        let write = |key: UsageKey| async move {
            if failures.load(Relaxed) >= tuning::USAGE_FAILURES_TO_STOP {
                return;
            }
            match self.write(&key, until.unwrap_or_else(|| self.table.host.deadline())).await {
                Ok(()) => failures.store(0, Relaxed),
                Err(failure) => {
                    failures.fetch_add(1, Relaxed);
                    *outcome.lock() = Err(failure);
                }
            }
        };
        stream::iter(keys).for_each_concurrent(tuning::CALLS_AT_ONCE, write).await;
        let (lost, outcome) = (self.lost_requests.swap(0, Relaxed), outcome.lock().clone());
        if lost > 0 {
            let cause = outcome.as_ref().map_or_else(Failure::to_string, |()| "too many buckets are in use".into());
            tracing::warn!(requests = lost, cause, "usage may be undercounted");
        }
        outcome
    }

    /// Starts the task that flushes on a timer, if there is work for it and it is not running.
    fn keep_flushing(self: &Arc<Self>) {
        let is_needed = !self.table.host.settings.serverless && !self.has_task.load(SeqCst) && !self.is_empty();
        if is_needed && !self.has_task.swap(true, SeqCst) {
            self.table.host.spawn(Task(self.clone()).run());
        }
    }

    async fn write(&self, key: &UsageKey, until: Instant) -> Result<(), Failure> {
        let Some(counts) = &self.stripe(key).lock().remove(key) else { return Ok(()) };
        self.keys.fetch_sub(1, SeqCst);
        let (table, part) = (&self.table, self.part(key.start));
        let expiry = (key.start + 3600).saturating_add(self.retention.as_secs());
        let may_repeat = |failure: &Failure| !failure.is_unclear && failure.class != Class::Misconfigured;
        let write = || table.call(CallKind::UPDATE, until, table.store.add_usage(key, part, counts, expiry), |()| true);
        let result = table.persist_if(may_repeat, until, write).await;
        match &result {
            Ok(()) => {}
            Err(failure) if may_repeat(failure) => self.add(key, counts),
            Err(_) => {
                self.lose(counts);
                self.lost_writes.fetch_add(1, Relaxed);
            }
        }
        result
    }

    /// Drawn anew for each hour, since all processes that are restored from one snapshot start with the same.
    fn part(&self, hour: u64) -> u64 {
        let mut part = self.part.lock();
        part.take_if(|(_, drawn_for)| *drawn_for < hour);
        part.get_or_insert_with(|| (self.table.host.random() % USAGE_PARTS, hour)).0
    }

    fn add(&self, key: &UsageKey, counts: &Counts) {
        let mut stripe = self.stripe(key).lock();
        if let Some(known) = stripe.get_mut(key) {
            return known.add(counts);
        }
        if self.keys.load(Relaxed) >= self.capacity {
            return self.lose(counts);
        }
        stripe.entry(key.clone()).or_default().add(counts);
        if self.keys.fetch_add(1, SeqCst) >= self.capacity / tuning::USAGE_EARLY_FLUSH_DIVISOR {
            self.flush_soon();
        }
    }

    fn lose(&self, counts: &Counts) {
        self.lost_requests.fetch_add(counts.requests.saturating_add(counts.refusals), Relaxed);
    }

    fn stripe(&self, key: &UsageKey) -> &Mutex<BTreeMap<UsageKey, Counts>> {
        &self.stripes[self.hasher.hash_one(key) as usize % STRIPES]
    }
}

/// Flushes on a timer until that has worked once. It clears [`Meter::has_task`] even if its runtime is shut down.
struct Task(Arc<Meter>);

impl Task {
    async fn run(self) {
        let (meter, host) = (self.0.clone(), self.0.table.host.clone());
        let mut failures = 0_u32;
        loop {
            if host.is_lasting() {
                let _ = timeout(host.settings.usage_flush_interval, meter.wake.notified()).await;
            }
            match meter.flush(None).await {
                Ok(()) => break,
                Err(_) if !host.is_lasting() => return,
                // However full the meter is.
                Err(_) => sleep(duration(tuning::SLOW_BACKOFF.pause(failures, host.random()))).await,
            }
            failures = failures.saturating_add(1);
        }
        drop(self);
        meter.keep_flushing();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.has_task.store(false, SeqCst);
    }
}
