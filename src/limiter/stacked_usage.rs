//! Counts a request once in the usage of a bucket that several layers charged.

use compact_str::CompactString;

use super::tally::Tally;
use crate::model::{BucketId, Counts, UnitCosts, UsageKey};

/// One layer's part of a bucket's usage.
///
/// The outermost layer counts the request. Each unit is counted by the outermost layer that has an estimate for it, so
/// that the refund policy which settles a limit also settles its usage.
#[derive(Debug)]
pub(super) struct SharedUsage {
    key: UsageKey,
    counts: Counts,
    /// The units that layers further in count.
    ceded: Vec<CompactString>,
}

impl SharedUsage {
    /// What to count, at the cost that `last` gives for each unit and estimate.
    pub(super) fn total(
        &self,
        true_costs: &UnitCosts,
        mut last: impl FnMut(&str, u64) -> u64,
    ) -> Option<(UsageKey, Counts)> {
        let (mut counts, is_outermost) = (self.counts.clone(), self.counts.requests > 0);
        for (unit, _) in true_costs.iter() {
            let is_estimated = counts.units.iter().any(|(known, _)| known == unit);
            if is_outermost && !is_estimated && !self.ceded.iter().any(|ceded| ceded == unit) {
                counts.units.push((unit.into(), 0));
            }
        }
        for (unit, cost) in &mut counts.units {
            *cost = last(unit, *cost);
        }
        (is_outermost || !counts.units.is_empty()).then(|| (self.key.clone(), counts))
    }

    fn stack_inside(&mut self, outer: &mut Self) {
        self.counts.requests = 0;
        for (unit, cost) in std::mem::take(&mut self.counts.units) {
            if let Some(estimate) = outer.estimate(&unit) {
                *estimate = cost.max(*estimate);
            } else {
                outer.ceded.push(unit.clone());
                self.counts.units.push((unit, cost));
            }
        }
    }

    fn estimate(&mut self, unit: &str) -> Option<&mut u64> {
        self.counts.units.iter_mut().find(|(known, _)| known == unit).map(|(_, estimate)| estimate)
    }
}

impl Tally {
    pub(super) fn stack_inside(&mut self, outer: &mut Self) {
        for bucket in self.buckets() {
            if let Some(outer) = outer.share(&bucket)
                && let Some(own) = self.share(&bucket)
            {
                own.stack_inside(outer);
            }
        }
    }

    pub(super) fn withdraw_from(&mut self, buckets: &[BucketId]) {
        for bucket in buckets {
            self.parts.iter_mut().for_each(|(keys, _)| keys.retain(|key| !is_of(key, bucket)));
            self.shared.retain(|shared| !is_of(&shared.key, bucket));
        }
    }

    fn buckets(&self) -> Vec<BucketId> {
        let keys = self.parts.iter().flat_map(|(keys, _)| keys).chain(self.shared.iter().map(|shared| &shared.key));
        keys.map(|key| BucketId::new(key.entity.clone(), key.resource.clone())).collect()
    }

    /// Parts the usage of `bucket` from that of the rest of its cascade, if the tally has any.
    fn share(&mut self, bucket: &BucketId) -> Option<&mut SharedUsage> {
        for (keys, counts) in &mut self.parts {
            if let Some(index) = keys.iter().position(|key| is_of(key, bucket)) {
                self.shared.push(SharedUsage { key: keys.remove(index), counts: counts.clone(), ceded: Vec::new() });
            }
        }
        self.shared.iter_mut().find(|shared| is_of(&shared.key, bucket))
    }
}

fn is_of(key: &UsageKey, bucket: &BucketId) -> bool {
    key.entity == bucket.entity && key.resource == bucket.resource
}
