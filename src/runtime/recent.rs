//! The slot that a thread has been asked for twice in a row.
//!
//! When one tenant makes most of a node's requests, every thread would take the same lock of the cache for each one.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::cache::Cache;
use super::slot::Slot;
use crate::model::BucketId;

thread_local! {
    static RECENT: RefCell<Recent> = const { RefCell::new(Recent { last_hash: 0, kept: None }) };
}

struct Recent {
    /// That of the last bucket that the cache was asked for.
    last_hash: u64,
    /// It has a copy of the id, so that a request for another bucket touches no memory of this one's. It is weak, so
    /// that an idle thread keeps neither the slot in the cache nor the node alive.
    kept: Option<(BucketId, Weak<Slot>)>,
}

/// As [`Cache::slot`], except that the cache may be evicting the slot. It then has no config once it is locked.
#[inline(always)]
pub(super) fn slot(cache: &Cache, id: &BucketId) -> Option<Arc<Slot>> {
    RECENT.try_with(|recent| recent.borrow_mut().slot(cache, id)).ok()?
}

impl Recent {
    #[inline(always)]
    fn slot(&mut self, cache: &Cache, id: &BucketId) -> Option<Arc<Slot>> {
        if let Some((kept_id, slot)) = &self.kept {
            if kept_id == id
                && let Some(slot) = slot.upgrade()
                && Arc::ptr_eq(&slot.node, &cache.node)
            {
                return Some(slot);
            }
            self.kept = None;
        }
        let hash = cache.hash(id);
        let slot = cache.slot_by_hash(id, hash).ok()?;
        if std::mem::replace(&mut self.last_hash, hash) == hash {
            self.kept = Some((id.clone(), Arc::downgrade(&slot)));
        }
        Some(slot)
    }
}
