//! Carries out the steps of a [`Reshard`].

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::table::Table;
use crate::ledger::Image;
use crate::model::{BucketId, Event, Failure};
use crate::protocol::CallKind;
use crate::protocol::reshard::{Reshard, Sealing, Step};

const SEAL: CallKind = CallKind::UPDATE.repeatable();
const OPEN: CallKind = CallKind::PUT.repeatable();

/// Finishes the reshard that has sealed `first`, if one has. Gives shard 0 as it then is.
pub(crate) async fn rescue_reshard(
    table: &Arc<Table>,
    id: &BucketId,
    first: Image,
    until: Instant,
) -> Result<Image, Failure> {
    let Some(seal) = first.seal else { return Ok(first) };
    run_reshard(table, id, Reshard::rescue(first.layout, seal), until).await
}

/// Gives shard 0 as it is at the end.
pub(super) async fn run_reshard(
    table: &Arc<Table>,
    id: &BucketId,
    (mut reshard, mut step): (Reshard, Step),
    until: Instant,
) -> Result<Image, Failure> {
    let (store, host) = (&table.store, &table.host);
    let mut records = Vec::new();
    let next = loop {
        step = match step {
            Step::SealFirst(epoch) => {
                let seal =
                    || table.call(SEAL, until, store.seal_first(id, epoch, reshard.seal()), |(_, applied)| *applied);
                records = vec![table.persist(until, seal).await?.0];
                reshard.handle_images(table.images_of(&records)?, host.now())
            }
            Step::Read(shards) => {
                let keys: Vec<_> = shards.into_iter().map(|shard| store.keys.shard(id, shard)).collect();
                records = table.read(CallKind::READ, &keys, true, until).await?;
                reshard.handle_images(table.images_of(&records)?, host.now())
            }
            Step::SealAll(shards) => {
                let sealed =
                    try_join_all(shards.into_iter().map(|shard| seal(table, id, &reshard, shard, until))).await?;
                reshard.handle_sealed(sealed, host.now())
            }
            Step::Open(next) => break next,
            Step::Yield(first) => return Ok(first),
        };
    };

    let sealed = records.into_iter().next().unwrap_or_default();
    let open = || table.write(OPEN, until, store.open_epoch(id, &next, &sealed));
    let written = table.persist(until, open).await?;
    if written.applied {
        let (entity, resource) = (id.entity.as_str(), id.resource.as_str());
        let (from, to) = (reshard.old_shards().into(), next.layout.count().into());
        tracing::info!(?entity, ?resource, from, to, "resharded a bucket");
        host.observer.emit(Event::Resharded { entity, resource, from, to });
    }
    Ok(written.image)
}

async fn seal(
    table: &Arc<Table>,
    id: &BucketId,
    reshard: &Reshard,
    mut sealing: Sealing,
    until: Instant,
) -> Result<Sealing, Failure> {
    while let Some(expiry) = sealing.next_write() {
        let write = || table.write(SEAL, until, table.store.seal_other(id, sealing.shard, reshard.seal(), expiry));
        sealing.image = table.persist(until, write).await?.image;
    }
    Ok(sealing)
}
