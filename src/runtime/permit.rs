//! The permit that a lease holds of one limit on concurrency.

use std::sync::Arc;

use tokio::time::sleep;

use super::driver::wake;
use super::settlement::Settlement;
use super::slot::Slot;
use crate::ledger::time::{Nanos, duration};
use crate::model::Event;
use crate::protocol::bucket::Grant;
use crate::strategy::tuning;

/// Dropping it frees it, so every way in which a request can end does so once.
#[derive(Debug)]
pub(crate) struct Permit {
    watch: PermitWatch,
    is_freed: bool,
}

/// Tells whether a permit has been lost, and does not hold it.
#[derive(Clone, Debug)]
pub(crate) struct PermitWatch {
    slot: Arc<Slot>,
    grant: Grant,
}

impl Permit {
    pub(super) fn new(slot: Arc<Slot>, grant: Grant) -> Self {
        if !slot.id.shadow {
            slot.node.host.observer.emit(Event::PermitTaken {});
        }
        Self { watch: PermitWatch { slot, grant }, is_freed: false }
    }

    pub(super) fn watch(&self) -> &PermitWatch {
        &self.watch
    }

    pub(super) fn part(&self) -> u16 {
        self.watch.grant.part
    }

    /// Notes that a token has taken its place. It must still be freed.
    pub(super) fn cede(&self) {
        if let Some(kept) = self.watch.slot.lock().loaded.permits() {
            kept.permits.cede(self.watch.grant);
        }
    }

    /// Adds the limit to `writes` if other nodes may be waiting for the permit.
    pub(super) fn free(&mut self, writes: &mut Settlement) {
        let PermitWatch { slot, grant } = &self.watch;
        let (mut state, cx) = (slot.lock(), slot.context());
        let line = state.line.upgrade();
        let Some(kept) = state.loaded.permits().filter(|_| !std::mem::replace(&mut self.is_freed, true)) else {
            return;
        };
        let was_due_at = kept.permits.next_due(&cx);
        kept.permits.free(*grant, &cx);
        let is_due = kept.permits.has_release_due(&cx);
        if is_due {
            writes.add(slot);
        }
        if is_due || kept.permits.has_waiters() || kept.permits.next_due(&cx) < was_due_at {
            wake(slot, state);
        } else {
            drop(state);
        }
        line.inspect(|line| line.handle_change());
        if !slot.id.shadow {
            slot.node.host.observer.emit(Event::PermitFreed {});
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.free(&mut Settlement::default());
    }
}

impl PermitWatch {
    pub(crate) fn is_lost(&self) -> bool {
        self.time_left().is_none()
    }

    /// It keeps its own time, since the driver may be waiting for a call when the permit runs out.
    pub(crate) async fn lost(self) {
        while let Some(time) = self.time_left() {
            sleep(duration(time.min(tuning::LOSS_CHECK_INTERVAL))).await;
        }
    }

    fn time_left(&self) -> Option<Nanos> {
        let (mut state, cx) = (self.slot.lock(), self.slot.context());
        state.loaded.permits()?.permits.time_left(self.grant, cx.now)
    }
}

/// Ends when any of `watches` is lost, and never if there is none.
pub(crate) async fn any_lost(watches: Vec<PermitWatch>) {
    if watches.is_empty() {
        return std::future::pending().await;
    }
    futures_util::future::select_all(watches.into_iter().map(|watch| Box::pin(watch.lost()))).await;
}
