//! Reading where buckets stand, without spending.

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::handle::Inner;
use super::node::Node;
use super::resolve::Target;
use crate::dynamo::Failure;
use crate::ledger::{Shard, Snapshot};
use crate::model::{BucketId, Charge, LimitStatus};
use crate::protocol::bucket::Balances;

impl Inner {
    pub(super) async fn status(&self, charge: &Charge) -> Result<Vec<LimitStatus>, Failure> {
        let until = self.node.deadline();
        let targets = self.resolve_by(charge, until).await?;
        let statuses = targets.enforced.iter().chain(&targets.shadows).map(async |Target { slot, ask }| {
            let snapshot = self.node.snapshot(&slot.id, until).await?;
            let (state, now) = (slot.state.lock(), self.node.store.clock.now());
            let balance = |(rule, cost)| snapshot.balance(rule, cost, state.bucket.held(rule, now), now);
            let balances: Balances = ask.rules().map(balance).collect();
            Ok::<Vec<_>, Failure>(slot.statuses(ask, &balances).collect())
        });
        Ok(try_join_all(statuses).await?.concat())
    }
}

impl Node {
    /// Reads every shard of a bucket. If a reshard ends meanwhile, the old shards still show where it started from.
    pub(crate) async fn snapshot(&self, id: &BucketId, until: Instant) -> Result<Snapshot, Failure> {
        let first = [Shard::default()];
        let mut images = self.persist(until, || self.read_shards(id, &first, true, until)).await?;
        let layout = images.first().map(|first| first.layout.clone()).unwrap_or_default();
        let others: Vec<_> = layout.shards().skip(1).collect();
        images.extend(self.persist(until, || self.read_shards(id, &others, true, until)).await?);
        Ok(Snapshot { layout, images })
    }
}
