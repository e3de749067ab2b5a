//! From the answer to a request, to what it adds to usage.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::handle::Inner;
use super::lease::Lease;
use super::slot::Slot;
use super::stacked_usage::SharedUsage;
use crate::ledger::time::SECOND;
use crate::model::{BucketId, Charge, Counts, Item, MOST_LEVELS, Rejection, RejectionKind, UnitCosts, UsageKey};

type Keys = SmallVec<[UsageKey; 1]>;

/// What a lease will add to usage when it settles.
#[derive(Debug)]
pub(super) struct Tally {
    pub(super) slot: Arc<Slot>,
    /// For each bucket that the charge names: the keys of it and its ancestors, and the estimates.
    pub(super) parts: Vec<(Keys, Counts)>,
    /// In place of the keys that another layer of the request has too.
    pub(super) shared: Vec<SharedUsage>,
    /// What a shutdown has counted already, while the lease was open.
    counted: Vec<(UsageKey, Counts)>,
}

impl Tally {
    /// Counts the cost that `last` gives for each unit and estimate, less what it has counted before. Gives a slot to
    /// settle if the caller must wait for the write.
    pub(super) fn count(
        &mut self,
        true_costs: &UnitCosts,
        mut last: impl FnMut(&str, u64) -> u64,
    ) -> Option<Arc<Slot>> {
        let mut totals = Vec::new();
        for (keys, estimates) in &self.parts {
            let mut counts = estimates.clone();
            true_costs.iter().for_each(|(unit, _)| estimate(&mut counts, unit, 0));
            counts.units.iter_mut().for_each(|(unit, cost)| *cost = last(unit, *cost));
            totals.extend(keys.iter().map(|key| (key.clone(), counts.clone())));
        }
        totals.extend(self.shared.iter().filter_map(|shared| shared.total(true_costs, &mut last)));

        for (key, mut counts) in totals {
            if let Some((_, counted)) = self.counted.iter_mut().find(|(known, _)| *known == key) {
                counts.take_off(counted);
                counted.add(&counts);
                if counts.requests > 0 || !counts.units.is_empty() {
                    self.slot.node.count_usage(&[key], &counts);
                }
            } else {
                self.slot.node.count_usage(std::slice::from_ref(&key), &counts);
                self.counted.push((key, counts));
            }
        }
        (!self.slot.node.is_lasting()).then(|| self.slot.clone())
    }
}

impl Inner {
    /// Counts an answer from memory. `None` if it must be given again by a path that can wait for a write.
    #[cold]
    pub(super) fn tally_now(&self, charge: &Charge, answer: Result<&mut Lease, &Rejection>) -> Option<()> {
        (!self.must_write(answer.as_ref().err().copied())).then(|| self.tally(charge, answer))
    }

    pub(super) async fn tally_and_wait(&self, charge: &Charge, answer: Result<&mut Lease, &Rejection>, until: Instant) {
        let refusal = answer.as_ref().err().copied();
        self.tally(charge, answer);
        if self.must_write(refusal) {
            // The refusal stands whether or not it is recorded.
            let _ = self.node.flush_usage(Some(until)).await;
        }
    }

    fn must_write(&self, refusal: Option<&Rejection>) -> bool {
        self.node.settings.serverless
            && refusal.is_some_and(is_counted)
            && self.node.meter.as_ref().is_some_and(|meter| meter.is_due(self.node.store.clock.now()))
    }

    fn tally(&self, charge: &Charge, answer: Result<&mut Lease, &Rejection>) {
        let (items, keys) = (charge.items(), self.usage_keys(charge));
        match answer {
            Ok(lease) => {
                let parts = keys.into_iter().zip(items.iter().map(|item| estimates(charge, item, lease))).collect();
                if let Some(slot) = items.first().and_then(|first| self.slot(&first.bucket).ok()) {
                    lease.count_in(Tally { slot, parts, shared: Vec::new(), counted: Vec::new() });
                }
            }
            Err(rejection) if is_counted(rejection) => {
                keys.iter().for_each(|keys| self.node.count_usage(keys, &Counts { refusals: 1, ..Counts::default() }));
            }
            Err(_) => {}
        }
    }

    /// For each bucket that `charge` names, its key and those of the ancestors that no other has brought in.
    fn usage_keys(&self, charge: &Charge) -> Vec<Keys> {
        let start = (self.node.store.clock.now() / SECOND).unsigned_abs() / 3600 * 3600;
        let mut seen: SmallVec<[_; MOST_LEVELS]> = charge.items().iter().map(|item| item.bucket.clone()).collect();
        let key = |BucketId { entity, resource, .. }, is_cascaded| UsageKey { start, entity, resource, is_cascaded };
        let keys = charge.items().iter().map(|item| {
            let mut keys = Keys::from([key(item.bucket.clone(), false)]);
            let ancestors = std::iter::successors(self.parent(&item.bucket), |bucket| self.parent(bucket));
            for ancestor in ancestors.take(MOST_LEVELS - 1) {
                if !seen.contains(&ancestor) {
                    seen.push(ancestor.clone());
                    keys.push(key(ancestor, true));
                }
            }
            keys
        });
        keys.collect()
    }

    /// The next bucket up a cascade, by the config that the request has just used.
    pub(super) fn parent(&self, bucket: &BucketId) -> Option<BucketId> {
        let slot = self.slot(bucket).ok()?;
        let parent = slot.state.lock().loaded.as_ref()?.config.ancestry()?.parent.clone();
        Some(BucketId::new(parent, bucket.resource.clone()))
    }
}

/// One request, with each unit that the charge gives a cost or that a limit of the bucket counts.
fn estimates(charge: &Charge, item: &Item, lease: &Lease) -> Counts {
    let mut counts = Counts { requests: 1, ..Counts::default() };
    let costed = charge.items().iter().take(1).chain([item]).flat_map(|item| item.costs.iter()).map(|(unit, _)| unit);
    costed.for_each(|unit| estimate(&mut counts, unit, charge.cost_for(item, unit)));
    for status in lease.statuses().iter().filter(|status| status.bucket == item.bucket) {
        let unit = status.limit.unit_name();
        estimate(&mut counts, unit, charge.cost_for(item, unit));
    }
    counts
}

fn estimate(counts: &mut Counts, unit: &str, cost: u64) {
    if counts.units.iter().all(|(known, _)| known != unit) {
        counts.units.push((unit.into(), cost));
    }
}

/// A refusal for want of the table is not the tenant's doing.
fn is_counted(rejection: &Rejection) -> bool {
    matches!(rejection.kind(), RejectionKind::Limited | RejectionKind::NeverFits | RejectionKind::Disabled)
}
