//! The leases that a shutdown must settle while they are still open.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const STRIPES: usize = 16;

pub(crate) trait OpenLease: Debug + Send + Sync {
    /// Settles at the true costs that it has so far.
    fn settle_so_far(&self);
}

/// Each stripe has a lock, so that no lock is taken by all requests.
#[derive(Debug, Default)]
pub(crate) struct OpenLeases {
    stripes: [Mutex<BTreeMap<u64, Weak<dyn OpenLease>>>; STRIPES],
    opened: AtomicU64,
}

impl OpenLeases {
    /// Gives the number to remove it by.
    pub(crate) fn insert(&self, lease: &Arc<impl OpenLease + 'static>) -> u64 {
        let number = self.opened.fetch_add(1, Relaxed);
        self.stripes[number as usize % STRIPES].lock().insert(number, Arc::downgrade(lease) as _);
        number
    }

    pub(crate) fn remove(&self, number: u64) {
        self.stripes[number as usize % STRIPES].lock().remove(&number);
    }

    pub(crate) fn settle_all(&self) {
        for stripe in &self.stripes {
            let open: Vec<_> = stripe.lock().values().filter_map(Weak::upgrade).collect();
            open.iter().for_each(|lease| lease.settle_so_far());
        }
    }
}
