//! Shares a bucket's [`Line`] between the tasks that stand in it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::ledger::time::{Nanos, nanos};
use crate::model::{BucketId, LimitStatus, Rejection};
use crate::protocol::bucket::Ask;
use crate::protocol::line::Line;

/// Lives for as long as someone stands in it.
#[derive(Debug)]
pub(super) struct SharedLine {
    bucket: BucketId,
    origin: Instant,
    line: Mutex<Line<Arc<Notify>>>,
    /// Wakes those who sleep until there is room.
    changed: Notify,
}

/// One charge in a line, which it leaves when this is dropped.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) shared: Arc<SharedLine>,
    arrival: u64,
    waker: Arc<Notify>,
}

impl SharedLine {
    pub(super) fn new(bucket: BucketId) -> Arc<Self> {
        Arc::new(Self { bucket, origin: Instant::now(), line: Mutex::default(), changed: Notify::new() })
    }

    /// Takes in those of `statuses` that are of this bucket.
    pub(super) fn hear(&self, statuses: &[LimitStatus]) {
        for status in statuses.iter().filter(|status| status.bucket == self.bucket) {
            self.line.lock().handle_status(status, self.now());
        }
    }

    pub(super) fn handle_change(&self) {
        self.line.lock().handle_change();
        self.changed.notify_waiters();
    }

    pub(super) fn forecast(&self, arrival: u64, ask: &Ask) -> Option<Rejection> {
        self.line.lock().forecast(arrival, ask, self.now())
    }

    pub(super) fn join(self: Arc<Self>, arrival: u64, ask: Ask) -> Member {
        let waker = Arc::new(Notify::new());
        self.line.lock().join(arrival, ask, waker.clone());
        Member { shared: self, arrival, waker }
    }

    fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }
}

impl Member {
    /// Waits for its turn, and then tells the next in line to look too.
    pub(super) async fn turn(&self) {
        while !self.shared.line.lock().is_turn(self.arrival, self.shared.now()) {
            self.waker.notified().await;
        }
        self.shared.line.lock().next_after(self.arrival).inspect(|next| next.notify_one());
    }

    /// Sleeps for `time`, or until the node hears that an operator has changed the bucket.
    pub(super) async fn sleep(&self, time: Duration) {
        let _ = timeout(time, self.shared.changed.notified()).await;
    }

    pub(super) fn forecast(&self) -> Option<Rejection> {
        self.shared.line.lock().forecast_of(self.arrival, self.shared.now())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.line.lock().leave(self.arrival).inspect(|first| first.notify_one());
    }
}
