//! The cap on acquires that wait, and each tenant's share of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::node::Node;
use super::slot::Slot;
use crate::model::{Id, Rejection};
use crate::protocol::Rank;

/// One part in this many of the places is only for known buckets' requests that wait for nothing but the table.
const RESERVE: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Waiters(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    by_entity: HashMap<Id, usize>,
}

/// One waiting acquire's place under `max_waiters`. It holds the slot, so that the cache keeps it.
#[derive(Debug)]
pub(super) struct Waiting(Arc<Slot>);

impl Waiters {
    /// An entity may hold a third of what is free. That is a quarter of all the places when it is alone, and however many
    /// entities flood the node, they leave some for one that does not.
    fn enter(&self, entity: &Id, places: usize) -> bool {
        let mut counts = self.0.lock();
        let own = counts.by_entity.get(entity).copied().unwrap_or(0);
        let has_room = own.saturating_mul(3) < places.saturating_sub(counts.all);
        if has_room {
            counts.all += 1;
            counts.by_entity.insert(entity.clone(), own + 1);
        }
        has_room
    }

    fn leave(&self, entity: &Id) {
        let mut counts = self.0.lock();
        counts.all -= 1;
        match counts.by_entity.get_mut(entity) {
            Some(own) if *own > 1 => *own -= 1,
            _ => drop(counts.by_entity.remove(entity)),
        }
    }
}

impl Slot {
    /// Counts an acquire that may have to wait, unless the node or this entity has too many. When the node or the table
    /// is overloaded, the buckets that it knows come before new ones, whose keys may be invented.
    pub(super) fn start_waiting(self: &Arc<Self>, is_patient: bool) -> Result<Waiting, Rejection> {
        let Node { settings, waiters, health, .. } = &*self.node;
        let is_known = self.state.lock().rank == Rank::Known;
        let reserve = if is_known && !is_patient { 0 } else { settings.max_waiters / RESERVE };
        if !waiters.enter(&self.id.entity, settings.max_waiters - reserve) {
            return Err(Rejection::unavailable("too many requests are waiting: see `max_waiters`"));
        }
        let waiting = Waiting(self.clone());
        if self.node.is_swamped(is_known) {
            return Err(Rejection::unavailable("too many calls are waiting for the table: see `max_calls`"));
        }
        if !is_known && !health.admits_newcomer() {
            return Err(Rejection::unavailable("DynamoDB is throttling, so the buckets in use come before new ones"));
        }
        Ok(waiting)
    }
}

impl Waiting {
    /// Notes that the request was admitted, which makes its bucket a known one.
    pub(super) fn note_answer(&self) {
        self.0.state.lock().rank = Rank::Known;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.node.waiters.leave(&self.0.id.entity);
    }
}
