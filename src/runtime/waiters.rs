//! The cap on acquires that wait, and each tenant's share of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{Id, Rejection};
use crate::strategy::tuning;

#[derive(Debug)]
pub(super) struct Waiters {
    most: usize,
    counts: Mutex<Counts>,
    /// Each acquire that waits for room in a bucket holds a clone.
    in_line: Arc<()>,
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
    calls: usize,
}

impl Waiters {
    pub(super) fn new(most: usize) -> Self {
        Self { most, counts: Mutex::default(), in_line: Arc::default() }
    }

    /// Takes a place, and gives the number of calls that the entity had before.
    pub(super) fn enter(&self, entity: &Id, is_known: bool, is_call: bool) -> Result<usize, Rejection> {
        let places = self.most - if is_known { 0 } else { self.most / tuning::KNOWN_PLACES_DIVISOR };
        let mut counts = self.counts.lock();
        let held = counts.by_entity.get(entity).copied().unwrap_or_default();
        if held.places.saturating_mul(tuning::ENTITY_PLACES_DIVISOR) >= places.saturating_sub(counts.all) {
            return Err(too_many_waiters());
        }
        counts.all += 1;
        counts
            .by_entity
            .insert(entity.clone(), Held { places: held.places + 1, calls: held.calls + usize::from(is_call) });
        Ok(held.calls)
    }

    pub(super) fn leave(&self, entity: &Id, is_call: bool) {
        let mut counts = self.counts.lock();
        counts.all -= 1;
        match counts.by_entity.get_mut(entity) {
            Some(held) if held.places > 1 => {
                *held = Held { places: held.places - 1, calls: held.calls - usize::from(is_call) }
            }
            _ => drop(counts.by_entity.remove(entity)),
        }
    }

    /// Counts an acquire as waiting for room until what this gives is dropped. However many do so, a request that needs
    /// only the table finds a place.
    pub(super) fn enter_line(&self) -> Result<Arc<()>, Rejection> {
        let entry = self.in_line.clone();
        let fits = Arc::strong_count(&entry) - 1 <= self.most - self.most / tuning::UNLINED_PLACES_DIVISOR;
        if fits { Ok(entry) } else { Err(too_many_waiters()) }
    }
}

fn too_many_waiters() -> Rejection {
    Rejection::unavailable("too many requests are waiting: see `max_waiters`")
}
