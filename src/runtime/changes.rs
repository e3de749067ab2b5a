//! Making the cache follow operators' changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use tokio::time::{Instant, timeout_at};

use super::cache::Cache;
use super::driver::wake;
use super::slot::{Slot, State};
use crate::model::{BucketKind, Charge, Id};
use crate::policy::{Changes, Config};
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

    /// A number that differs once the node has heard of a change to any bucket of `charge`, or to any tier. A bucket
    /// forgets which tiers it has used whenever its config is read again, so it cannot be relied on to count those.
    pub(super) fn changes_heard(&self, charge: &Charge) -> u32 {
        let buckets = charge.items().iter().flat_map(|item| self.cascade_of(&item.bucket));
        let of_buckets = buckets.filter_map(|id| self.slot(&id).ok()).map(|slot| slot.lock().refresh.changes().into());
        of_buckets.fold(self.node.watcher.tier_changes.load(Relaxed), u32::wrapping_add)
    }

    /// Makes each bucket that `changes` bear on give up its purses, wake the charges that wait for room, and read
    /// its config for its next request.
    ///
    /// The order matters: a read that a slot starts once it is marked is consistent, and shares no older policy.
    pub(crate) fn forget(&self, changes: &Changes) {
        let cx = self.node.context();
        self.node.watcher.handle_change(cx.now);
        // Any change may have brought the namespace its first terms, which a node learns with the system's policy.
        if changes.are_shared() || self.node.policies.has_terms() != Some(true) {
            self.node.policies.expire(cx.now);
        }
        let (changed, mut tiers) = (self.pick(|slot| changes.bear_on(&slot.id)), Vec::new());
        for slot in &changed {
            let mut state = slot.lock();
            state.refresh.handle_change();
            tiers.extend((slot.id.kind == BucketKind::Tier).then_some(&slot.id.entity));
            start_afresh(slot, state, &cx);
        }
        if changes.are_shared() {
            self.start_afresh_beside(&changed, |slot| slot.id.kind == BucketKind::Pool, &cx);
        }
        if !tiers.is_empty() {
            self.forget_tiers(&tiers, &cx);
        }
    }

    /// The buckets of a tier's entities keep their configs, which only name it.
    /// They go by its name, since a refresh may have replaced the copy that they last used.
    fn forget_tiers(&self, tiers: &[&Id], cx: &Context) {
        self.node.watcher.tier_changes.fetch_add(1, Relaxed);
        let is_on_them = |config: &Config| config.tiers().any(|name| tiers.contains(&name));
        let on_them = self.pick(|slot| slot.lock().loaded.config().is_some_and(is_on_them));
        self.start_afresh_beside(&on_them, |slot| matches!(slot.id.kind, BucketKind::Usual | BucketKind::Pool), cx);
    }

    /// For the `wanted` buckets of the entities that have a bucket among `changed`.
    fn start_afresh_beside(&self, changed: &[Arc<Slot>], wanted: impl Fn(&Arc<Slot>) -> bool, cx: &Context) {
        let entities: HashSet<_> = changed.iter().map(|slot| &slot.id.entity).collect();
        for slot in self.pick(|slot| wanted(slot) && entities.contains(&slot.id.entity)) {
            start_afresh(&slot, slot.lock(), cx);
        }
    }
}

/// Gives up the bucket's purses, and wakes the charges that wait for room in it.
fn start_afresh(slot: &Arc<Slot>, state: MutexGuard<'_, State>, cx: &Context) {
    let line = state.line.upgrade();
    give_up_purses(slot, state, cx);
    line.inspect(|line| line.handle_change());
}

pub(super) fn give_up_purses(slot: &Arc<Slot>, mut state: MutexGuard<'_, State>, cx: &Context) {
    state.bucket.handle_change(cx);
    if state.bucket.has_settlement_due(cx) {
        wake(slot, state);
    }
}
