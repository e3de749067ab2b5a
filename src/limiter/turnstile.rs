//! The cap on calls in flight, and the queue before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Debug)]
pub(super) struct Turnstile {
    permits: Semaphore,
    most: usize,
    queued: Arc<AtomicUsize>,
}

impl Turnstile {
    pub(super) fn new(most: usize) -> Self {
        let most = most.min(Semaphore::MAX_PERMITS);
        Self { permits: Semaphore::new(most), most, queued: Arc::default() }
    }

    /// Waits for a turn, first come first served. It lasts until what this gives is dropped.
    pub(super) async fn pass(&self) -> Option<SemaphorePermit<'_>> {
        let _queued = self.announce();
        self.permits.acquire().await.ok()
    }

    /// Counts a call as queued until what this gives is dropped.
    pub(super) fn announce(&self) -> Queued {
        self.queued.fetch_add(1, Relaxed);
        Queued(self.queued.clone())
    }

    pub(super) fn is_full(&self) -> bool {
        self.permits.available_permits() == 0
    }

    /// How many round trips a new call would wait.
    pub(super) fn turns_queued(&self) -> u32 {
        (self.queued.load(Relaxed) / self.most).try_into().unwrap_or(u32::MAX)
    }
}

pub(super) struct Queued(Arc<AtomicUsize>);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
