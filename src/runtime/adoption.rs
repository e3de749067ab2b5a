//! Settling what this node did not take: another's lease, or a charge that never had one.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::bucket_lease::{BucketLease, BucketLeases};
use super::cache::Cache;
use super::fallbacks::Fallbacks;
use super::resolve::resolve_by;
use super::settlement::Settlement;
use super::slot::Slot;
use super::status::read_snapshot;
use super::target::Target;
use crate::ledger::{Receipt, Snapshot, StoredBucket, StoredRule};
use crate::model::{Charge, Failure, LimitStatus};
use crate::protocol::bucket::Ask;

/// The bucket leases of `stored`, on a node that knows enough to settle them. They keep their estimates if they are
/// dropped.
pub(crate) async fn adopt(cache: &Cache, stored: &[StoredBucket], until: Instant) -> Result<BucketLeases, Failure> {
    let adoptions = stored.iter().map(async |bucket| {
        let (slot, plan) = (cache.slot(&bucket.id)?, Arc::new(bucket.plan()));
        let ask = Ask { plan, costs: bucket.rules.iter().map(|stored| stored.cost).collect(), is_patient: false };
        let target = Target { slot, ask };
        let is_of_another_epoch = bucket.is_of_another_epoch(target.slot.lock().bucket.layout());
        if is_of_another_epoch || must_learn_its_room(&target) {
            survey(&target.slot, until).await?;
        }
        Ok::<_, Failure>(BucketLease::kept(target, bucket.receipt()))
    });
    let mut leases = try_join_all(adoptions).await?;
    BucketLease::rejoin_fallbacks(&mut leases, stored);
    Ok(leases.into())
}

/// Owes what `charge` costs, whether or not there is room. Gives the limits that it falls on.
pub(crate) async fn owe(cache: &Cache, charge: &Charge, writes: &mut Settlement) -> Result<Vec<LimitStatus>, Failure> {
    let (until, now) = (cache.node.host.deadline(), cache.node.host.now());
    let mut targets = counted_targets(cache, charge, until).await?;
    let unknown = targets.iter().filter(|target| must_learn_its_room(target));
    try_join_all(unknown.map(|target| survey(&target.slot, until))).await?;

    let asks: Vec<_> = targets.iter().map(|target| target.ask.clone()).collect();
    targets.iter_mut().for_each(|target| target.ask.costs.fill(0));
    let mut leases = BucketLeases::from_iter(
        targets.iter().map(|target| BucketLease::kept(target.clone(), Receipt::empty(now, None))),
    );
    Fallbacks::of(&targets).join_leases(&targets, &mut leases);
    for (leased, ask) in leases.iter_mut().zip(asks) {
        leased.settle(
            |unit, _| ask.rules().find(|(rule, _)| rule.limit.unit_name() == unit).map_or(0, |(_, cost)| cost),
            writes,
        );
    }
    Ok(targets.iter().flat_map(|target| target.statuses(&cache.node.context())).collect())
}

/// Gives back what `charge` costs, as far as the table shows it to be used.
pub(crate) async fn forgive(cache: &Cache, charge: &Charge, writes: &mut Settlement) -> Result<(), Failure> {
    let until = cache.node.host.deadline();
    let mut targets = counted_targets(cache, charge, until).await?;
    targets.retain(|target| target.ask.rules().any(|(rule, cost)| cost > 0 && !rule.limit.is_balance()));
    let snapshots = try_join_all(targets.iter().map(|target| survey(&target.slot, until))).await?;
    for (Target { slot, ask }, snapshot) in targets.into_iter().zip(snapshots) {
        let (state, now) = (slot.lock(), slot.node.host.now());
        let presumed = |(rule, cost)| {
            let left = snapshot.balance(rule, 0, state.bucket.held(rule, now), now).units;
            let used = u64::try_from((i128::from(rule.limit.capacity()) - left).max(0)).unwrap_or(u64::MAX);
            StoredRule::presumed(rule, cost, used, &snapshot.layout, now)
        };
        let stored = StoredBucket {
            id: slot.id.clone(),
            admitted_at: now,
            rules: ask.rules().map(presumed).collect(),
            permit: None,
        };
        drop(state);
        let ask = Ask { costs: stored.rules.iter().map(|stored| stored.cost).collect(), ..ask };
        BucketLease::kept(Target { slot, ask }, stored.receipt()).settle(|_, _| 0, writes);
    }
    Ok(())
}

/// All that `charge` falls on, but for permits.
async fn counted_targets(cache: &Cache, charge: &Charge, until: Instant) -> Result<Vec<Target>, Failure> {
    let targets = resolve_by(cache, charge, until).await?;
    Ok(targets.enforced.into_iter().chain(targets.shadows).filter(|target| !target.ask.is_for_permit()).collect())
}

/// A quota's room decides how much of a cost its balance pays.
fn must_learn_its_room(Target { slot, ask }: &Target) -> bool {
    ask.rules().any(|(rule, _)| rule.limit.fallback_name().is_some())
        && !slot.lock().bucket.is_fresh(slot.node.host.now())
}

/// Reads every shard, and tells the bucket unless it has had a reply of its own meanwhile, which may be later.
async fn survey(slot: &Slot, until: Instant) -> Result<Snapshot, Failure> {
    let round = slot.lock().bucket.round();
    let snapshot = read_snapshot(&slot.node.table, &slot.id, until).await?;
    let (mut state, cx) = (slot.lock(), slot.node.context());
    if state.bucket.round() == round {
        for (shard, image) in snapshot.layout.shards().zip(&snapshot.images) {
            state.bucket.handle_image(shard, image.clone(), &cx);
        }
    }
    Ok(snapshot)
}
