//! The cap on calls in flight, and the queue before it.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Debug)]
pub(super) struct CallQueue {
    permits: Semaphore,
    most: usize,
    /// Each queued call holds a clone.
    queued: Arc<()>,
}

impl CallQueue {
    pub(super) fn new(most: usize) -> Self {
        let most = most.min(Semaphore::MAX_PERMITS);
        Self { permits: Semaphore::new(most), most, queued: Arc::default() }
    }

    /// Waits for a turn, first come first served. It lasts until what this gives is dropped.
    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let _queued = self.announce();
        self.permits.acquire().await.ok()
    }

    /// Counts a call as queued until what this gives is dropped.
    pub(super) fn announce(&self) -> Arc<()> {
        self.queued.clone()
    }

    pub(super) fn is_full(&self) -> bool {
        self.permits.available_permits() == 0
    }

    /// How many round trips a new call would wait.
    pub(super) fn turns_queued(&self) -> u32 {
        ((Arc::strong_count(&self.queued) - 1) / self.most).try_into().unwrap_or(u32::MAX)
    }
}
