//! Reading the notes of operators' changes, for the requests that find them old.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::host::Host;
use super::table::Table;
use crate::dynamo::NOTES_COPIES;
use crate::ledger::time::{Nanos, nanos};
use crate::policy::Changes;
use crate::protocol::bucket::Context;
use crate::protocol::{CallKind, Freshness, Watch};
use crate::strategy::tuning;

#[derive(Debug)]
pub(super) struct Watcher {
    /// Whoever caches configs so briefly wants them to be the very latest.
    is_cache_brief: bool,
    /// The copies count apart, so a node keeps to one.
    copy: u8,
    /// When the notes were last asked for. Every request reads it.
    asked_at: AtomicI64,
    /// How often the node has heard of a change to a tier that it holds.
    pub(super) tier_changes: AtomicU32,
    watch: Mutex<Watch>,
    /// Held by the request that reads them, while others wait their turn.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl Watcher {
    pub(super) fn new(host: &Host) -> Self {
        Self {
            is_cache_brief: nanos(host.settings.config_cache_time) <= tuning::NOTES_LIFE,
            copy: host.random() as u8 % NOTES_COPIES,
            asked_at: Nanos::MIN.into(),
            tier_changes: AtomicU32::new(0),
            watch: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Only one request is told that the notes are ageing, and must start a read.
    #[inline]
    pub(super) fn handle_request(&self, cx: &Context) -> Freshness {
        let asked_at = self.asked_at.load(Relaxed);
        match Watch::freshness(asked_at, cx.is_lasting, cx.now) {
            Freshness::Ageing if self.asked_at.compare_exchange(asked_at, cx.now, Relaxed, Relaxed).is_err() => {
                Freshness::Fresh
            }
            freshness => freshness,
        }
    }

    /// Makes one try. Gives what has changed, and the time at which that was asked.
    pub(super) async fn read(&self, table: &Arc<Table>, until: Instant) -> (Option<Changes>, Nanos) {
        let (began, key) = (Instant::now(), [table.store.keys.notes(self.copy)]);
        let records =
            table.call(CallKind::READ.reading(1, false), until, table.store.read(&key, false), |_| true).await;
        let notes = records.ok().and_then(|mut records| records.pop()?).map(|record| record.notes());
        if let Some(Err(failure)) = &notes {
            table.monitor.log_unreadable_notes(failure);
        }
        // Counted back, since this reply may have corrected the clock.
        let asked_at = table.host.now() - nanos(began.elapsed());
        (self.watch.lock().handle_read(notes.and_then(Result::ok), asked_at), asked_at)
    }

    /// Lets requests go on. However slow the read was, the next ones must not all wait for another.
    pub(super) fn handle_caught_up(&self, asked_at: Nanos, now: Nanos) {
        self.asked_at.store(asked_at.max(now - tuning::NOTES_REFRESH_AGE / 2), Relaxed);
    }

    pub(super) fn handle_change(&self, now: Nanos) {
        self.watch.lock().handle_change(now);
    }

    pub(super) fn needs_consistent_reads(&self, now: Nanos) -> bool {
        self.is_cache_brief || self.watch.lock().needs_consistent_reads(now)
    }
}
