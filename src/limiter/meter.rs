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

use super::calls::Operation;
use super::node::Node;
use super::settings::Settings;
use crate::dynamo::{Class, Failure, USAGE_PARTS};
use crate::ledger::time::{Nanos, SECOND, within};
use crate::model::{Counts, UsageKey};

const STRIPES: usize = 32;
const WRITES_AT_ONCE: usize = 16;
/// After this many failures in a row a flush leaves the rest for the next.
const FAILURES_TO_STOP: usize = 4;
/// The least time between a failed flush and the next, however full the meter is.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The fewest keys that a meter has room for.
const SMALLEST_CAPACITY: usize = 1024;

#[derive(Debug)]
pub(super) struct Meter {
    /// Each has a lock, so that no lock is taken by all requests.
    stripes: [Mutex<BTreeMap<UsageKey, Counts>>; STRIPES],
    hasher: RandomState,
    keys: AtomicUsize,
    capacity: usize,
    retention: Duration,
    /// Requests and refusals that were dropped since that was last logged.
    lost: AtomicU64,
    /// The part that this node writes to, and the hour for which it was drawn.
    part: Mutex<Option<(u64, u64)>>,
    flushing: tokio::sync::Mutex<()>,
    flushed_at: AtomicI64,
    has_task: AtomicBool,
    pub(super) wake: Notify,
}

impl Meter {
    /// `None` unless usage is recorded.
    pub(super) fn new(settings: &Settings) -> Option<Box<Self>> {
        Some(Box::new(Self {
            retention: settings.usage_retention?,
            stripes: Default::default(),
            hasher: RandomState::with_seeds(1, 2, 3, 4),
            keys: AtomicUsize::new(0),
            capacity: settings.max_buckets.max(SMALLEST_CAPACITY),
            lost: AtomicU64::new(0),
            part: Default::default(),
            flushing: Default::default(),
            flushed_at: AtomicI64::new(Nanos::MIN),
            has_task: AtomicBool::new(false),
            wake: Notify::new(),
        }))
    }

    /// Whether a serverless node should write its refusals now. A flood must not cost a write for each.
    pub(super) fn is_due(&self, now: Nanos) -> bool {
        !within(self.flushed_at.load(Relaxed), SECOND, now)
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
        if self.keys.fetch_add(1, SeqCst) >= self.capacity / 2 {
            self.wake.notify_one();
        }
    }

    fn take(&self, key: &UsageKey) -> Option<Counts> {
        self.stripe(key).lock().remove(key).inspect(|_| _ = self.keys.fetch_sub(1, SeqCst))
    }

    fn lose(&self, counts: &Counts) {
        self.lost.fetch_add(counts.requests.saturating_add(counts.refusals), Relaxed);
    }

    fn stripe(&self, key: &UsageKey) -> &Mutex<BTreeMap<UsageKey, Counts>> {
        &self.stripes[self.hasher.hash_one(key) as usize % STRIPES]
    }
}

/// Clears [`Meter::has_task`] even if the task's runtime is shut down.
struct Task(Arc<Node>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.meter.iter().for_each(|meter| meter.has_task.store(false, SeqCst));
    }
}

impl Node {
    pub(super) fn count_usage(self: &Arc<Self>, keys: &[UsageKey], counts: &Counts) {
        if let Some(meter) = &self.meter {
            keys.iter().for_each(|key| meter.add(key, counts));
            self.keep_flushing(meter);
        }
    }

    pub(super) fn has_unwritten_usage(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.keys.load(SeqCst) > 0)
    }

    /// Starts the task that flushes on a timer, if there is work for it and it is not running.
    fn keep_flushing(self: &Arc<Self>, meter: &Meter) {
        let is_needed = !self.settings.serverless && !meter.has_task.load(SeqCst) && meter.keys.load(SeqCst) > 0;
        if !is_needed || meter.has_task.swap(true, SeqCst) {
            return;
        }
        let (task, node) = (Task(self.clone()), self.clone());
        self.spawn(async move {
            let Some(meter) = &node.meter else { return };
            if node.is_lasting() {
                let _ = timeout(node.settings.usage_flush_interval, meter.wake.notified()).await;
            }
            if node.flush_usage(None).await.is_err() {
                if !node.is_lasting() {
                    return;
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            drop(task);
            node.keep_flushing(meter);
        });
    }

    /// Writes what has been counted so far, all by `until` or else each write within a deadline.
    pub(super) async fn flush_usage(&self, until: Option<Instant>) -> Result<(), Failure> {
        let Some(meter) = &self.meter else { return Ok(()) };
        meter.flushed_at.store(self.store.clock.now(), Relaxed);
        // The flush before may hold this caller's counts.
        let _turn = match until {
            Some(until) => timeout_at(until, meter.flushing.lock()).await.map_err(|_| self.late())?,
            None => meter.flushing.lock().await,
        };
        let mut keys = Vec::new();
        meter.stripes.iter().for_each(|stripe| keys.extend(stripe.lock().keys().cloned()));
        let (failures, outcome) = (&AtomicUsize::new(0), &Mutex::new(Ok(())));
        let write = |key: UsageKey| async move {
            if failures.load(Relaxed) >= FAILURES_TO_STOP {
                return;
            }
            match self.write_usage(meter, &key, until.unwrap_or_else(|| self.deadline())).await {
                Ok(()) => failures.store(0, Relaxed),
                Err(failure) => {
                    failures.fetch_add(1, Relaxed);
                    *outcome.lock() = Err(failure);
                }
            }
        };
        stream::iter(keys).for_each_concurrent(WRITES_AT_ONCE, write).await;
        let (lost, outcome) = (meter.lost.swap(0, Relaxed), outcome.lock().clone());
        if lost > 0 {
            let cause = outcome.as_ref().map_or_else(Failure::to_string, |()| "too many buckets are in use".into());
            tracing::warn!(requests = lost, cause, "usage may be undercounted");
        }
        outcome
    }

    async fn write_usage(&self, meter: &Meter, key: &UsageKey, until: Instant) -> Result<(), Failure> {
        let Some(counts) = &meter.take(key) else { return Ok(()) };
        let part = self.usage_part(meter, key.start);
        let expiry = (key.start + 3600).saturating_add(meter.retention.as_secs());
        let attempt = || async move {
            match self.call(Operation::UPDATE, until, self.store.add_usage(key, part, counts, expiry), |()| true).await
            {
                Err(failure) if !failure.is_unclear && failure.class != Class::Misconfigured => Err(failure),
                last => Ok(last),
            }
        };
        let last = self.persist(until, attempt).await.inspect_err(|_| meter.add(key, counts))?;
        last.inspect_err(|_| {
            meter.lose(counts);
            self.losses.fetch_add(1, Relaxed);
        })
    }

    /// Drawn anew for each hour, since all processes that are restored from one snapshot start with the same.
    fn usage_part(&self, meter: &Meter, hour: u64) -> u64 {
        let mut part = meter.part.lock();
        part.take_if(|(_, drawn_for)| *drawn_for < hour);
        part.get_or_insert_with(|| (self.random() % USAGE_PARTS, hour)).0
    }
}
