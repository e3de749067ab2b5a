//! A lease as plain data, from which any node can settle it.
//!
//! Invariant: the node that stores a lease gives up its receipts, and only the one node that marks it as settled takes
//! them on. So its slices still enter a purse at most once.

use super::carried::Lineage;
use super::purse::Slice;
use super::receipt::Receipt;
use super::rule::{Plan, Rule};
use super::shard::{Layout, Shard};
use super::time::Nanos;
use super::units::Level;
use crate::model::{BucketId, Counts, UnitCosts, UsageKey};

#[derive(Debug, Default)]
pub(crate) struct StoredLease {
    pub(crate) buckets: Vec<StoredBucket>,
    pub(crate) true_costs: UnitCosts,
    /// The estimates for usage, whose requests have been counted already.
    pub(crate) usage: Vec<(UsageKey, Counts)>,
    pub(crate) expires_at: Nanos,
    pub(crate) is_settled: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredBucket {
    pub(crate) id: BucketId,
    pub(crate) admitted_at: Nanos,
    pub(crate) rules: Vec<StoredRule>,
    /// The part and the holder of the token's own holding, if this is a limit on concurrency.
    pub(crate) permit: Option<(u16, u32)>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredRule {
    pub(crate) rule: Rule,
    /// What this rule has been charged.
    pub(crate) cost: u64,
    pub(crate) slices: Vec<StoredSlice>,
    /// For a quota with a fallback: the index of that among the buckets, and the cost of the two together.
    pub(crate) fallback: Option<(usize, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredSlice {
    pub(crate) start: Level,
    pub(crate) end: Level,
    pub(crate) shard: Shard,
    pub(crate) lineage: Lineage,
}

impl StoredBucket {
    pub(crate) fn plan(&self) -> Plan {
        Plan { rules: self.rules.iter().map(|stored| stored.rule.clone()).collect() }
    }

    pub(crate) fn receipt(&self) -> Receipt {
        let mut receipt = Receipt::empty(self.admitted_at, None);
        for (position, stored) in self.rules.iter().enumerate() {
            for &StoredSlice { start, end, shard, lineage } in &stored.slices {
                receipt.slices.push((position, Slice { start, end, shard, lineage, ..Slice::default() }));
            }
        }
        receipt
    }

    /// Whether a node that knows only `layout` might take its slices for forgiven, or miss that they are.
    pub(crate) fn is_of_another_epoch(&self, layout: &Layout) -> bool {
        self.rules.iter().flat_map(|stored| &stored.slices).any(|slice| slice.shard.epoch != layout.epoch)
    }
}

impl StoredRule {
    /// As if a lease had taken the last `units` that are used of `rule`, for a refund that has no lease.
    pub(crate) fn presumed(rule: &Rule, units: u64, used: u64, layout: &Layout, now: Nanos) -> Self {
        let timeline = rule.timeline(now);
        let (start, lineage) = (timeline.refill().full(now), layout.carried(&timeline).lineage);
        let slice = StoredSlice { start, end: start + rule.length(used), shard: Shard::WHOLE, lineage };
        Self { rule: rule.clone(), cost: units.min(used), slices: vec![slice], fallback: None }
    }
}

impl Receipt {
    /// What can be given back to the rule at `position`.
    pub(crate) fn stored_slices(&self, position: usize) -> Vec<StoredSlice> {
        let own = self.slices.iter().filter(|(rule, slice)| *rule == position && slice.start < slice.end);
        own.map(|&(_, Slice { start, end, shard, lineage, .. })| StoredSlice { start, end, shard, lineage }).collect()
    }
}
