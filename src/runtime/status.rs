//! Reading where buckets stand, without spending.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::cache::Cache;
use super::permit_driver::read_parts;
use super::resolve::resolve_by;
use super::table::Table;
use super::target::Target;
use crate::ledger::{Rule, Shard, Snapshot, part_count};
use crate::model::{Balance, BucketId, Charge, Failure, LimitStatus, PermitHolder};
use crate::policy::cover_by_balances;
use crate::protocol::bucket::Balances;
use crate::strategy::tuning;

pub(crate) async fn read_statuses(cache: &Cache, charge: &Charge) -> Result<Vec<LimitStatus>, Failure> {
    let (node, until) = (&cache.node, cache.node.host.deadline());
    let targets = resolve_by(cache, charge, until).await?;
    let statuses = targets.all().map(async |Target { slot, ask }| {
        if ask.is_for_permit() {
            let spare = slot.lock().loaded.permits().map_or(0, |kept| kept.permits.spare());
            return Ok(vec![read_permits(&node.table, &slot.id, &ask.plan.rules[0], Some(spare), until).await?]);
        }
        let snapshot = read_snapshot(&node.table, &slot.id, until).await?;
        let (state, now) = (slot.lock(), node.host.now());
        let balance = |(rule, cost)| snapshot.balance(rule, cost, state.bucket.held(rule, now), now);
        let balances: Balances = ask.rules().map(balance).collect();
        Ok::<Vec<_>, Failure>(slot.statuses(ask, &balances).collect())
    });
    let mut statuses = try_join_all(statuses).await?.concat();
    let costs: Vec<_> = targets.all().flat_map(|target| target.ask.costs.clone()).collect();
    cover_by_balances(&mut statuses, |index| costs[index]);
    targets.timers.show_penalties(&mut statuses, node.host.now());
    Ok(statuses)
}

/// Reads where a limit on concurrency stands, for a node that has `spare` permits of it. An operator, who has `None`,
/// also gets the leases that are still open on the parts that a cut has dropped.
pub(crate) async fn read_permits(
    table: &Arc<Table>,
    id: &BucketId,
    rule: &Rule,
    spare: Option<u64>,
    until: Instant,
) -> Result<LimitStatus, Failure> {
    let count = part_count(if spare.is_some() { rule.limit.amount() } else { u64::MAX });
    let parts = table.persist(until, || read_parts(table, id, count, until)).await?;
    let mut by_node = BTreeMap::<&str, u64>::new();
    for holding in parts.iter().flat_map(|part| part.live(table.host.now())).filter(|holding| holding.count > 0) {
        *by_node.entry(&holding.node).or_default() += u64::from(holding.count);
    }
    let (amount, taken) = (rule.limit.amount(), by_node.values().sum::<u64>().saturating_sub(spare.unwrap_or(0)));
    let wait_nanos = match amount {
        0 => Balance::NEVER,
        _ if taken >= amount => tuning::SHORTEST_PERMIT_WAIT.unsigned_abs(),
        _ => 0,
    };
    let balance = Balance {
        units: i128::from(amount) - i128::from(taken),
        full_in_nanos: 0,
        wait_nanos,
        shards: part_count(amount),
    };
    let holders = by_node.into_iter().map(|(node, permits)| PermitHolder { node: node.into(), permits }).collect();
    Ok(LimitStatus { holders: Some(Arc::new(holders)), ..LimitStatus::new(id, &rule.limit, rule.source, balance) })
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
