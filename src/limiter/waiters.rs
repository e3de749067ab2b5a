//! The cap on acquires that wait, and each tenant's share of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::node::Node;
use super::slot::Slot;
use crate::model::{Id, Rejection};
use crate::protocol::Rank;

/// One part in this many of the places is only for buckets that the node knows.
const RESERVE: usize = 64;
/// While calls hang, one entity may keep this many buckets busy, or a quarter of `max_calls` if that is more.
const FEWEST_BUCKETS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    counts: Mutex<Counts>,
    /// Those of them that wait for room in a bucket, which can take hours.
    in_line: AtomicUsize,
}

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    by_entity: HashMap<Id, Held>,
}

/// What one entity holds.
#[derive(Clone, Copy, Debug, Default)]
struct Held {
    places: usize,
    /// The places of requests that found their bucket idle, and so stand for calls to the table.
    buckets: usize,
}

/// One waiting acquire's place under `max_waiters`. It holds the slot, so that the cache keeps it.
#[derive(Debug)]
pub(super) struct Waiting {
    slot: Arc<Slot>,
    is_first: bool,
}

/// A waiting acquire's leave to stand in a bucket's line.
#[derive(Debug)]
pub(super) struct InLine(Arc<Node>);

impl Waiters {
    /// An entity may hold a third of what is free. That is a quarter of all the places when it is alone, and however many
    /// entities flood the node, they leave some for one that does not. Gives what the entity held before.
    fn enter(&self, entity: &Id, is_first: bool, places: usize) -> Option<Held> {
        let mut counts = self.counts.lock();
        let held = counts.by_entity.get(entity).copied().unwrap_or_default();
        if held.places.saturating_mul(3) >= places.saturating_sub(counts.all) {
            return None;
        }
        counts.all += 1;
        counts
            .by_entity
            .insert(entity.clone(), Held { places: held.places + 1, buckets: held.buckets + usize::from(is_first) });
        Some(held)
    }

    fn leave(&self, entity: &Id, is_first: bool) {
        let mut counts = self.counts.lock();
        counts.all -= 1;
        match counts.by_entity.get_mut(entity) {
            Some(held) if held.places > 1 => {
                *held = Held { places: held.places - 1, buckets: held.buckets - usize::from(is_first) }
            }
            _ => drop(counts.by_entity.remove(entity)),
        }
    }
}

impl Slot {
    /// Counts an acquire that may have to wait, unless the node or this entity has too many. When the node or the table
    /// is overloaded, the buckets that it knows come before new ones, whose keys may be invented.
    pub(super) fn start_waiting(self: &Arc<Self>) -> Result<Waiting, Rejection> {
        let Node { settings, waiters, health, .. } = &*self.node;
        let (is_known, is_first) = {
            let state = self.state.lock();
            (
                state.rank == Rank::Known,
                state.errand.is_none() && state.load.is_none() && state.line.strong_count() == 0,
            )
        };
        let places = settings.max_waiters - if is_known { 0 } else { settings.max_waiters / RESERVE };
        let held = waiters.enter(&self.id.entity, is_first, places).ok_or_else(too_many_waiters)?;
        let waiting = Waiting { slot: self.clone(), is_first };
        let hogs_calls = is_first && held.buckets >= (settings.max_calls / 4).max(FEWEST_BUCKETS);
        if self.node.is_swamped(is_known) || (hogs_calls && health.has_stray_timeouts()) {
            return Err(Rejection::unavailable("too many calls are waiting for the table: see `max_calls`"));
        }
        if !health.admits(&mut self.state.lock().rank) {
            return Err(Rejection::unavailable("DynamoDB is throttling, so the buckets in use come before new ones"));
        }
        Ok(waiting)
    }
}

impl Node {
    /// Lines may take three quarters of the places, so that however many keys wait for room, a request that needs only
    /// the table finds one.
    pub(super) fn enter_line(self: &Arc<Self>) -> Result<InLine, Rejection> {
        let (most, in_line) = (self.settings.max_waiters, InLine(self.clone()));
        let others = self.waiters.in_line.fetch_add(1, Relaxed);
        if others < most - most / 4 { Ok(in_line) } else { Err(too_many_waiters()) }
    }
}

fn too_many_waiters() -> Rejection {
    Rejection::unavailable("too many requests are waiting: see `max_waiters`")
}

impl Waiting {
    /// Notes that the request was admitted, which makes its bucket a known one even if that has no limit of its own.
    pub(super) fn note_answer(&self) {
        self.slot.state.lock().rank = Rank::Known;
    }
}

impl Drop for InLine {
    fn drop(&mut self) {
        self.0.waiters.in_line.fetch_sub(1, Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.slot.node.waiters.leave(&self.slot.id.entity, self.is_first);
    }
}
