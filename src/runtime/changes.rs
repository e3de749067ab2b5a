//! Making the cache follow operators' changes.

use std::sync::Arc;

use parking_lot::MutexGuard;
use tokio::time::{Instant, timeout_at};

use super::cache::Cache;
use super::driver::wake;
use super::slot::{Slot, State};
use crate::model::Charge;
use crate::policy::Changes;
use crate::protocol::Freshness;
use crate::protocol::bucket::Context;

impl Cache {
    /// Whether a request may go by what the cache holds. If not, it must [`catch_up`](Self::catch_up) first.
    #[inline]
    pub(crate) fn is_up_to_date(&self, cx: &Context) -> bool {
        let freshness = self.node.watcher.handle_request(cx);
        if freshness == Freshness::Ageing {
            self.watch_beside_requests();
        }
        freshness != Freshness::Expired
    }

    #[cold]
    fn watch_beside_requests(&self) {
        let (node, cache) = (self.node.clone(), self.this.clone());
        self.node.host.spawn(async move {
            let (changes, _) = node.watcher.read(&node.table, node.host.deadline()).await;
            if let (Some(changes), Some(cache)) = (changes, cache.upgrade()) {
                cache.forget(&changes);
            }
        });
    }

    /// Reads the notes, unless another request does. It never fails.
    pub(super) async fn catch_up(&self, until: Instant) {
        let node = &self.node;
        let Ok(_turn) = timeout_at(until, node.watcher.turn.lock()).await else { return };
        if !self.is_up_to_date(&node.context()) {
            let (changes, asked_at) = node.watcher.read(&node.table, until).await;
            changes.inspect(|changes| self.forget(changes));
            node.watcher.handle_caught_up(asked_at, node.host.now());
        }
    }

    /// A number that differs once the node has heard of a change to any bucket of `charge`.
    pub(super) fn changes_heard(&self, charge: &Charge) -> u32 {
        let buckets = charge.items().iter().flat_map(|item| self.cascade_of(&item.bucket));
        buckets.filter_map(|id| self.slot(&id).ok()).map(|slot| u32::from(slot.lock().refresh.changes())).sum()
    }

    /// Makes each bucket that `changes` bear on give up its purses, wake the charges that wait for room, and read
    /// its config for its next request.
    ///
    /// The order matters: a read that a slot starts once it is marked is consistent, and shares no older policy.
    pub(crate) fn forget(&self, changes: &Changes) {
        let cx = self.node.context();
        self.node.watcher.handle_change(cx.now);
        if changes.are_shared() {
            self.node.policies.expire(cx.now);
        }
        for slot in self.pick(|slot| changes.bear_on(&slot.id)) {
            let mut state = slot.lock();
            state.refresh.handle_change();
            let line = state.line.upgrade();
            give_up_purses(&slot, state, &cx);
            line.inspect(|line| line.handle_change());
        }
    }
}

pub(super) fn give_up_purses(slot: &Arc<Slot>, mut state: MutexGuard<'_, State>, cx: &Context) {
    state.bucket.handle_change(cx);
    if state.bucket.has_settlement_due(cx) {
        wake(slot, state);
    }
}
