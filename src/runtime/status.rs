//! Reading where buckets stand, without spending.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::cache::Cache;
use super::resolve::resolve_by;
use super::table::Table;
use super::target::Target;
use crate::ledger::{Shard, Snapshot};
use crate::model::{BucketId, Charge, Failure, LimitStatus};
use crate::policy::cover_by_balances;
use crate::protocol::bucket::Balances;

pub(crate) async fn read_statuses(cache: &Cache, charge: &Charge) -> Result<Vec<LimitStatus>, Failure> {
    let (node, until) = (&cache.node, cache.node.host.deadline());
    let targets = resolve_by(cache, charge, until).await?;
    let statuses = targets.enforced.iter().chain(&targets.shadows).map(async |Target { slot, ask }| {
        let snapshot = read_snapshot(&node.table, &slot.id, until).await?;
        let (state, now) = (slot.lock(), node.host.now());
        let balance = |(rule, cost)| snapshot.balance(rule, cost, state.bucket.held(rule, now), now);
        let balances: Balances = ask.rules().map(balance).collect();
        Ok::<Vec<_>, Failure>(slot.statuses(ask, &balances).collect())
    });
    let mut statuses = try_join_all(statuses).await?.concat();
    let costs: Vec<_> =
        targets.enforced.iter().chain(&targets.shadows).flat_map(|target| target.ask.costs.clone()).collect();
    cover_by_balances(&mut statuses, |index| costs[index]);
    targets.timers.show_penalties(&mut statuses, node.host.now());
    Ok(statuses)
}

/// Reads every shard of a bucket. If a reshard ends meanwhile, the old shards still show where it started from.
pub(crate) async fn read_snapshot(table: &Arc<Table>, id: &BucketId, until: Instant) -> Result<Snapshot, Failure> {
    let first = [Shard::default()];
    let mut images = table.persist(until, || table.read_shards(id, &first, true, until)).await?;
    let layout = images.first().map(|first| first.layout.clone()).unwrap_or_default();
    let others: Vec<_> = layout.shards().skip(1).collect();
    images.extend(table.persist(until, || table.read_shards(id, &others, true, until)).await?);
    Ok(Snapshot { layout, images })
}
