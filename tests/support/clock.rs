//! Simulated time: the true clock, and each node's wrong copy of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_smithy_async::time::TimeSource;
use tokio::time::Instant;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Runs `future` on one thread, with a clock that moves only when every task is waiting for it.
pub(crate) fn run_paused<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(future)
}

/// The true time, which follows tokio's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    origin: Instant,
    unix_origin: Duration,
}

impl Clock {
    /// 2030-01-15 12:00:00 UTC: far from the end of a day and of a month.
    pub(crate) const MIDDAY: Duration = secs(1_894_708_800);

    pub(crate) fn starting_at(unix_time: Duration) -> Self {
        Self { origin: Instant::now(), unix_origin: unix_time }
    }

    /// The time since the Unix epoch.
    pub(crate) fn now(&self) -> Duration {
        self.unix_origin + self.origin.elapsed()
    }
}

/// A node's wall clock: the true time plus a skew that may change.
#[derive(Clone, Debug)]
pub(super) struct NodeClock {
    truth: Clock,
    skew_ms: Arc<AtomicI64>,
}

impl NodeClock {
    pub(super) fn new(truth: Clock) -> Self {
        Self { truth, skew_ms: Arc::default() }
    }

    pub(super) fn set_skew_ms(&self, skew_ms: i64) {
        self.skew_ms.store(skew_ms, Ordering::Relaxed);
    }
}

impl TimeSource for NodeClock {
    fn now(&self) -> SystemTime {
        let (truth, skew) = (UNIX_EPOCH + self.truth.now(), self.skew_ms.load(Ordering::Relaxed));
        if skew < 0 { truth - ms(skew.unsigned_abs()) } else { truth + ms(skew.unsigned_abs()) }
    }
}
