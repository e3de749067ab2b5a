//! Taking on an acquire that memory cannot answer, or turning it away because the node or the table is overloaded.

use std::sync::Arc;

use super::slot::Slot;
use crate::model::Rejection;
use crate::protocol::Rank;
use crate::strategy::tuning;

/// One acquire's place under `max_waiters`. It holds the slot, so that the cache keeps it.
#[derive(Debug)]
pub(crate) struct Waiting {
    slot: Arc<Slot>,
    is_call: bool,
}

impl Waiting {
    /// The buckets that the node knows come before new ones, whose keys may be invented.
    pub(crate) fn start(slot: Arc<Slot>) -> Result<Self, Rejection> {
        let (node, now) = (&slot.node, slot.node.host.steady());
        let mut state = slot.lock();
        let (is_known, is_call) = (state.rank == Rank::Known, state.is_idle());
        let calls = node.waiters.enter(&slot.id.entity, is_known, is_call)?;
        let waiting = Self { slot: slot.clone(), is_call };

        let mut health = node.table.monitor.health();
        let most_calls = (node.host.settings.max_calls / tuning::ENTITY_CALLS_DIVISOR).max(tuning::FEWEST_ENTITY_CALLS);
        let hogs_calls = is_call && calls >= most_calls && health.has_stray_timeouts(now);
        if hogs_calls || health.is_swamped(node.table.queue.turns_queued(), is_known, now) {
            return Err(Rejection::unavailable("too many calls are waiting for the table: see `max_calls`"));
        }
        if !health.retries.handle_request(&mut state.rank, now) {
            return Err(Rejection::unavailable("DynamoDB is throttling, so the buckets in use come before new ones"));
        }
        Ok(waiting)
    }

    /// An admission makes the bucket a known one, even if it has no limit of its own.
    pub(crate) fn end_admitted(self) {
        self.slot.lock().rank = Rank::Known;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.slot.node.waiters.leave(&self.slot.id.entity, self.is_call);
    }
}
