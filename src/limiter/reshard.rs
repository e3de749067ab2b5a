//! Moving a bucket to a new epoch: seal shard 0, seal the others, then write the next epoch on shard 0.
//!
//! Each step can be repeated, by any node, so a node that dies half way strands nothing.

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::calls::Operation;
use super::node::Node;
use crate::dynamo::{Class, Failure, Record};
use crate::ledger::time::seal_expiry;
use crate::ledger::{Image, Seal, Shard, Snapshot, Written};
use crate::model::{BucketId, Event};

const SEAL: Operation = Operation::UPDATE.repeatable();
const OPEN: Operation = Operation::PUT.repeatable();

/// Who finishes a reshard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finisher {
    Starter,
    /// It takes over a reshard that seems stuck. If throttling is the cause, the whole fleet does so at once, and their
    /// retries would starve other tenants.
    Rescuer,
}

impl Node {
    /// Reshards `epoch`, unless another node is doing so or has. Gives shard 0 as it then is.
    pub(super) async fn reshard(
        &self,
        id: &BucketId,
        epoch: u64,
        seal: &Seal,
        until: Instant,
    ) -> Result<Image, Failure> {
        let attempt = || self.call(SEAL, until, self.store.seal_first(id, epoch, seal), |(_, applied)| *applied);
        let (record, _) = self.persist(until, attempt).await?;
        let first = self.image_of(&record)?;
        // Compared, since an attempt whose reply was lost may be the one that sealed it.
        if first.seal.as_ref() != Some(seal) {
            return Ok(first);
        }
        let mut images = vec![Image::default(); first.layout.count().into()];
        images[0] = first;
        self.finish_reshard(id, &record, images, Finisher::Starter, until).await
    }

    /// Finishes the reshard that sealed `first`. It reads before it writes, since several nodes may take over at once.
    pub(crate) async fn take_over_reshard(
        &self,
        id: &BucketId,
        first: Image,
        until: Instant,
    ) -> Result<Image, Failure> {
        let keys: Vec<_> = first.layout.shards().map(|shard| self.store.keys.shard(id, shard)).collect();
        let records = self.read(&keys, true, until).await?;
        let mut images = records.iter().map(|record| self.image_of(record)).collect::<Result<Vec<_>, _>>()?;
        if images[0].seal != first.seal || images[0].layout != first.layout {
            return Ok(images.swap_remove(0));
        }
        self.finish_reshard(id, &records[0], images, Finisher::Rescuer, until).await
    }

    /// `images` has one for each shard, and `sealed` is the item of the first. A sealed shard never changes, so only the
    /// others need a write.
    async fn finish_reshard(
        &self,
        id: &BucketId,
        sealed: &Record,
        mut images: Vec<Image>,
        by: Finisher,
        until: Instant,
    ) -> Result<Image, Failure> {
        let layout = images[0].layout.clone();
        let Some(seal) = images[0].seal.clone() else { return Ok(images.swap_remove(0)) };
        let sealing = layout.shards().zip(images).map(|(shard, image)| self.seal(id, shard, image, &seal, by, until));
        let snapshot = Snapshot { images: try_join_all(sealing).await?, layout };

        let next = snapshot.successor(&seal, self.store.clock.now());
        let written =
            self.insist(by, until, || self.write(OPEN, until, self.store.open_epoch(id, &next, sealed))).await?;
        if written.applied {
            let (entity, resource) = (id.entity.as_str(), id.resource.as_str());
            let (from, to) = (snapshot.layout.count().into(), next.layout.count().into());
            tracing::info!(?entity, ?resource, from, to, "resharded a bucket");
            self.observer.emit(Event::Resharded { entity, resource, from, to });
        }
        Ok(written.image)
    }

    async fn seal(
        &self,
        id: &BucketId,
        shard: Shard,
        mut image: Image,
        seal: &Seal,
        by: Finisher,
        until: Instant,
    ) -> Result<Image, Failure> {
        let least = seal_expiry(self.store.clock.now());
        // Old shards must stay sealed for longer than any node trusts their layout, which starts to count now.
        while shard.index > 0 && (image.seal.is_none() || image.expiry < least) {
            let expiry = image.expiry.max(least);
            let attempt = || self.write(SEAL, until, self.store.seal_other(id, shard, seal, expiry));
            image = self.insist(by, until, attempt).await?.image;
        }
        Ok(image)
    }

    /// Repeats a write until it is answered, or until a rescuer is throttled.
    async fn insist<F>(&self, by: Finisher, until: Instant, write: impl Fn() -> F) -> Result<Written, Failure>
    where
        F: Future<Output = Result<Written, Failure>>,
    {
        let attempt = || async {
            match write().await {
                Err(failure) if by == Finisher::Rescuer && matches!(failure.class, Class::Throttled(_)) => {
                    Ok(Err(failure))
                }
                other => other.map(Ok),
            }
        };
        self.persist(until, attempt).await?
    }
}
