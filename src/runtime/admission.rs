//! Taking on an acquire that memory cannot answer, or turning it away because the node or the table is overloaded.

use std::sync::Arc;

use super::slot::Slot;
use crate::model::Rejection;
use crate::protocol::{Backlog, Rank};

/// One acquire's place under `max_waiters`. It holds the slot, so that the cache keeps it.
#[derive(Debug)]
pub(crate) struct Waiting {
    slot: Arc<Slot>,
    is_call: bool,
}

impl Waiting {
    pub(crate) fn start(slot: Arc<Slot>) -> Result<Self, Rejection> {
        let (node, now) = (&slot.node, slot.node.host.steady());
        let mut state = slot.lock();
        let (is_known, is_call) = (state.rank == Rank::Known, state.is_idle());
        let calls = node.waiters.enter(&slot.id.entity, is_known, is_call)?;
        let waiting = Self { slot: slot.clone(), is_call };
        let backlog = Backlog {
            turns_queued: node.table.queue.turns_queued(),
            entity_calls: is_call.then_some(calls),
            max_calls: node.host.settings.max_calls,
        };
        node.table.monitor.health().handle_request(&mut state.rank, backlog, now)?;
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
