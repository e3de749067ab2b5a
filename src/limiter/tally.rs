//! From the answer to a request, to what it adds to usage.

use std::sync::Arc;

use compact_str::CompactString;

use crate::ledger::time::SECOND;
use crate::model::{
    BucketId, Cause, Charge, Counts, Failure, Id, Item, LimitStatus, Refused, Rejection, RejectionKind, Repeats,
    UnitCosts, UsageKey,
};
use crate::runtime::{Cache, Slot};

/// What a lease will add to usage when it settles.
#[derive(Debug)]
pub(super) struct Tally {
    /// That of the charge's first bucket.
    pub(super) slot: Arc<Slot>,
    entries: Vec<Entry>,
    /// The resource and the estimates of each bucket that layers further in have named.
    inner: Vec<(Id, Counts)>,
}

/// One layer's part of one bucket's usage.
///
/// The outermost layer counts the request. Each unit is counted by the outermost layer that has an estimate for it, so
/// that the refund policy which settles a limit also settles its usage.
#[derive(Debug)]
struct Entry {
    key: UsageKey,
    estimates: Counts,
    /// The units that layers further in count.
    ceded: Vec<CompactString>,
    /// What a shutdown has counted already, while the lease was open.
    counted: Counts,
}

impl Tally {
    pub(super) fn new(cache: &Cache, charge: &Charge, statuses: &[LimitStatus]) -> Option<Self> {
        let mut entries = Vec::new();
        for (item, key) in usage_keys(cache, charge) {
            let estimates = estimates(charge, item, statuses);
            entries.push(Entry { key, estimates, ceded: Vec::new(), counted: Counts::default() });
        }
        Some(Self { slot: cache.slot(&charge.items().first()?.bucket).ok()?, entries, inner: Vec::new() })
    }

    /// Goes on from the [`estimates`](Self::estimates) of another node's tally, which has counted the requests.
    pub(super) fn resume(cache: &Cache, estimates: Vec<(UsageKey, Counts)>) -> Result<Option<Self>, Failure> {
        let Some((first, _)) = estimates.first() else { return Ok(None) };
        let slot = cache.slot(&BucketId::new(first.entity.clone(), first.resource.clone()))?;
        let entry = |(key, estimates)| Entry { key, estimates, ceded: Vec::new(), counted: Counts::default() };
        let mut tally = Self { slot, entries: estimates.into_iter().map(entry).collect(), inner: Vec::new() };
        tally.leave_out_requests();
        Ok(Some(tally))
    }

    /// What is still to be counted. A shutdown may have counted it all.
    pub(super) fn estimates(&self) -> Vec<(UsageKey, Counts)> {
        let uncounted = self.entries.iter().filter(|entry| entry.counted == Counts::default());
        uncounted.map(|entry| (entry.key.clone(), entry.estimates.clone())).collect()
    }

    pub(super) fn leave_out_requests(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.counted.requests = entry.estimates.requests);
    }

    pub(super) fn keep_only_requests(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.estimates.units.clear());
    }

    /// Counts the cost that `last` gives for each unit and estimate, less what it has counted before.
    pub(super) fn count(&mut self, true_costs: &UnitCosts, mut last: impl FnMut(&str, u64) -> u64) {
        let Some(meter) = &self.slot.node.meter else { return };
        let (mut earlier, is_alone) = (self.inner.clone(), self.inner.is_empty() && self.entries.len() == 1);
        for (_, estimates) in earlier.iter_mut().filter(|(_, estimates)| estimates.requests > 0) {
            true_costs.iter().for_each(|(unit, _)| estimate(estimates, unit, 0));
        }
        for Entry { key, estimates, ceded, counted } in &mut self.entries {
            let (mut counts, is_outermost) = (estimates.clone(), estimates.requests > 0);
            for (unit, _) in true_costs.iter() {
                if is_outermost && !ceded.iter().any(|ceded| ceded == unit) {
                    estimate(&mut counts, unit, 0);
                }
            }
            for (unit, cost) in &mut counts.units {
                *cost = last(unit, *cost);
            }
            let named = (!key.is_cascaded && !is_alone).then(|| counts.clone());
            counts.take_off(counted);
            counted.add(&counts);
            if let Some(named) = named {
                counts.repeats = repeats(&counts, &key.resource, &earlier);
                earlier.push((key.resource.clone(), named));
            }
            if !counts.is_empty() {
                meter.count(key, &counts);
            }
        }
    }

    /// Has the request counted once in each bucket that `outer` counts it in too.
    pub(super) fn stack_inside(&mut self, outer: &mut Self) {
        for own in &mut self.entries {
            let is_same =
                |other: &&mut Entry| other.key.entity == own.key.entity && other.key.resource == own.key.resource;
            let Some(outer) = outer.entries.iter_mut().find(is_same) else { continue };
            for (unit, cost) in std::mem::take(&mut own.estimates).units {
                if let Some((_, estimate)) = outer.estimates.units.iter_mut().find(|(known, _)| *known == unit) {
                    *estimate = cost.max(*estimate);
                } else {
                    outer.ceded.push(unit.clone());
                    own.estimates.units.push((unit, cost));
                }
            }
        }
        let named = self.entries.iter().filter(|entry| !entry.key.is_cascaded);
        outer.inner.extend(named.map(|entry| (entry.key.resource.clone(), entry.estimates.clone())));
    }

    pub(super) fn withdraw_from(&mut self, buckets: &[BucketId]) {
        let is_of = |key: &UsageKey, bucket: &BucketId| key.entity == bucket.entity && key.resource == bucket.resource;
        self.entries.retain(|entry| !buckets.iter().any(|bucket| is_of(&entry.key, bucket)));
    }
}

/// A refusal for want of the table is not the tenant's doing.
pub(super) fn is_counted(rejection: &Rejection) -> bool {
    matches!(rejection.kind(), RejectionKind::Limited | RejectionKind::NeverFits | RejectionKind::Disabled)
}

pub(super) fn count_refusal(cache: &Cache, charge: &Charge, rejection: &Rejection) {
    let Some(meter) = &cache.node.meter else { return };
    let (minute, mut earlier) = ((cache.node.host.now() / SECOND).unsigned_abs() % 3600 / 60, Vec::new());
    for (_, key) in usage_keys(cache, charge) {
        let bucket = BucketId::new(key.entity.clone(), key.resource.clone());
        let cause = Cause::of(rejection, |entity| cache.cascade_of(&bucket).any(|own| own.entity == *entity));
        let mut counts = Counts { refusals: 1, ..Counts::default() };
        if !key.is_cascaded && charge.items().len() > 1 {
            let named = counts.clone();
            counts.repeats = repeats(&counts, &key.resource, &earlier);
            earlier.push((key.resource.clone(), named));
        }
        counts.causes.extend(cause.map(|cause| Refused { cause, count: 1, minutes: 1 << minute }));
        meter.count(&key, &counts);
    }
}

/// The parts of `counts` for `resource` that the `earlier` buckets of the same request count too.
fn repeats(counts: &Counts, resource: &Id, earlier: &[(Id, Counts)]) -> Option<Box<Repeats>> {
    let is_on_same_resource = |has: &dyn Fn(&Counts) -> bool| {
        earlier.iter().filter(|(_, other)| has(other)).map(|(own, _)| own == resource).max()
    };
    let mut parts: [Counts; 2] = Default::default();
    if let Some(is_same) = is_on_same_resource(&|other| other.requests > 0 || other.refusals > 0) {
        let part = &mut parts[usize::from(is_same)];
        (part.requests, part.refusals) = (counts.requests, counts.refusals);
    }
    for (unit, amount) in &counts.units {
        if let Some(is_same) = is_on_same_resource(&|other| other.unit(unit).is_some()) {
            parts[usize::from(is_same)].units.push((unit.clone(), *amount));
        }
    }
    let has_any = parts.iter().any(|part| !part.is_empty());
    let [on_other_resource, on_same_resource] = parts;
    has_any.then(|| Box::new(Repeats { on_same_resource, on_other_resource }))
}

/// The key of each bucket that `charge` names or cascades to, with the item that names it or else first reaches it.
fn usage_keys<'a>(cache: &Cache, charge: &'a Charge) -> Vec<(&'a Item, UsageKey)> {
    let start = (cache.node.host.now() / SECOND).unsigned_abs() / 3600 * 3600;
    let mut keys = Vec::<(_, UsageKey)>::new();
    for item in charge.items() {
        for (index, bucket) in cache.cascade_of(&item.bucket).enumerate() {
            let is_cascaded = index > 0;
            let is_named = charge.items().iter().any(|named| named.bucket == bucket);
            let key = UsageKey { start, entity: bucket.entity, resource: bucket.resource, is_cascaded };
            if !is_cascaded || !(is_named || keys.iter().any(|(_, known)| *known == key)) {
                keys.push((item, key));
            }
        }
    }
    keys
}

/// One request, with each unit that the charge gives a cost or that a limit of the bucket counts.
fn estimates(charge: &Charge, item: &Item, statuses: &[LimitStatus]) -> Counts {
    let mut counts = Counts { requests: 1, ..Counts::default() };
    let costed = charge.items().iter().take(1).chain([item]).flat_map(|item| item.costs.iter()).map(|(unit, _)| unit);
    let is_fallback =
        |balance: &LimitStatus| statuses.iter().any(|quota| quota.limit.fallback_name() == Some(balance.limit.name()));
    let limited = statuses.iter().filter(|status| status.bucket.serves(&item.bucket) && !is_fallback(status));
    let limited = limited.filter(|status| !status.limit.is_concurrent()).map(|status| status.limit.unit_name());
    for unit in costed.chain(limited) {
        estimate(&mut counts, unit, charge.cost_for(item, unit));
    }
    counts
}

fn estimate(counts: &mut Counts, unit: &str, cost: u64) {
    if counts.units.iter().all(|(known, _)| known != unit) {
        counts.units.push((unit.into(), cost));
    }
}
