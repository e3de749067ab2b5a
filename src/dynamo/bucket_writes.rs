//! The writes of the bucket protocol. Their conditions are what keeps a fleet exact.

use super::bucket_item::{EPOCH, HOT_AT, MARK, MARKED_AT, NEXT, SHARDS, WRITES, seal_attributes};
use super::expression::Expression;
use super::limit_text::{limit_attribute, limit_value};
use super::record::{TTL, number};
use super::{Failure, Key, Record, Store};
use crate::bucket::{Claim, Credit, Form, Image, Part, Seal, Shard, Written};
use crate::model::BucketId;

impl Store {
    /// May be sent again after an unclear result, at the cost of the units that the first took.
    pub(crate) async fn claim(&self, bucket: &BucketId, claim: &Claim) -> Result<Written, Failure> {
        let mut write = Expression::upsert();
        write.require_absent(NEXT);
        if claim.shard.shift == 0 {
            // Any unsharded epoch will do, so a quiet bucket is never read to learn that TTL has deleted it.
            write.require_absent(SHARDS);
            write.set_if_absent(EPOCH, claim.new_epoch);
        } else {
            require_epoch(&mut write, claim.shard);
        }
        for (index, part) in claim.parts.iter().enumerate() {
            raise(&mut write, part);
            // One path may be set only once, and two windows can share a name.
            let is_first = claim.parts[..index].iter().all(|earlier| earlier.attr.name() != part.attr.name());
            if let Some((limit, source)) = part.describe.as_ref().filter(|_| is_first) {
                write.set(&limit_attribute(limit.name()), limit_value(limit, *source));
            }
        }
        for (attr, level) in &claim.spent {
            write.require_absent_or(&attr.to_string(), "<=", level);
            write.remove(&attr.to_string());
        }
        claim.forgotten.iter().for_each(|name| write.remove(&limit_attribute(name)));
        if let Some(expiry) = claim.expiry {
            extend_life(&mut write, expiry);
        }
        write.add(WRITES, claim.writes);
        match claim.checkpoint {
            None => write.set_if_absent(MARKED_AT, claim.now),
            Some(checkpoint) => {
                write.set(MARK, number(checkpoint.writes));
                write.set(MARKED_AT, number(checkpoint.at));
                if checkpoint.hot {
                    write.set(HOT_AT, number(checkpoint.at));
                }
            }
        }
        let written = self.write_shard(&self.keys.shard(bucket, claim.shard), write).await?;
        if written.applied && claim.parts.iter().any(|part| written.image.levels.get(&part.attr).is_none()) {
            return Err(self.empty_reply());
        }
        Ok(written)
    }

    /// Must never be sent again after an unclear result.
    pub(crate) async fn credit(&self, bucket: &BucketId, credit: &Credit) -> Result<Written, Failure> {
        let mut write = Expression::existing();
        write.require_absent(NEXT);
        require_epoch(&mut write, credit.shard);
        for (attr, length) in &credit.lengths {
            let (level, length) = (write.name(&attr.to_string()), write.number(length));
            write.require(format!("attribute_exists({level})"));
            write.assign(&level, &format!("{level} - {length}"));
        }
        write.add(WRITES, credit.writes);
        self.write_shard(&self.keys.shard(bucket, credit.shard), write).await
    }

    /// Begins a reshard of `epoch`, unless one has begun or ended.
    pub(crate) async fn seal_first(&self, bucket: &BucketId, epoch: u64, seal: &Seal) -> Result<Written, Failure> {
        self.write_shard(&self.keys.shard(bucket, Shard::default()), first_seal(epoch, seal)).await
    }

    /// Seals a shard other than the first, creating it if need be. It is not applied if the shard outlives `expiry`.
    pub(crate) async fn seal_other(
        &self,
        bucket: &BucketId,
        shard: Shard,
        seal: &Seal,
        expiry: u64,
    ) -> Result<Written, Failure> {
        let mut write = Expression::upsert();
        seal_attributes(seal).into_iter().for_each(|(name, value)| write.set(name, value));
        extend_life(&mut write, expiry);
        self.write_shard(&self.keys.shard(bucket, shard), write).await
    }

    /// Ends a reshard by writing `first` as shard 0, unless another node has ended it.
    pub(crate) async fn open_epoch(&self, bucket: &BucketId, first: &Image) -> Result<Written, Failure> {
        let mut condition = Expression::existing();
        condition.require_equal(NEXT, number(first.layout.epoch));
        let record = Record::first_of_epoch(&self.keys.shard(bucket, Shard::default()), first);
        Ok(match self.put(record, condition).await? {
            Ok(()) => Written { applied: true, image: first.clone() },
            Err(found) => Written { applied: false, image: found.image()? },
        })
    }

    async fn write_shard(&self, key: &Key, write: Expression) -> Result<Written, Failure> {
        let result = self.update(key, write).await?;
        let (Ok(record) | Err(record)) = &result;
        Ok(Written { applied: result.is_ok(), image: record.image()? })
    }
}

pub(super) fn first_seal(epoch: u64, seal: &Seal) -> Expression {
    let mut write = Expression::upsert();
    write.require_absent(NEXT);
    write.require_absent_or(EPOCH, "=", epoch);
    seal_attributes(seal).into_iter().for_each(|(name, value)| write.set(name, value));
    write.remove(TTL);
    write
}

/// Other shards have their epoch in their key.
fn require_epoch(write: &mut Expression, shard: Shard) {
    if shard.index == 0 {
        write.require_equal(EPOCH, number(shard.epoch));
    }
}

fn raise(write: &mut Expression, part: &Part) {
    let Part { form, length, floor, ceiling, .. } = *part;
    let name = part.attr.to_string();
    let level = write.name(&name);
    match form {
        Form::Idle => {
            write.require_absent_or(&name, "<=", floor);
            write.set(&name, number(floor + length));
        }
        Form::Busy => {
            let (floor, highest, length) = (write.number(floor), write.number(ceiling - length), write.number(length));
            write.require(format!("{level} >= {floor} AND {level} <= {highest}"));
            write.assign(&level, &format!("{level} + {length}"));
        }
        Form::Quota => {
            write.require_absent_or(&name, "<=", ceiling - length);
            let (floor, length) = (write.number(floor), write.number(length));
            write.assign(&level, &format!("if_not_exists({level}, {floor}) + {length}"));
        }
    }
}

/// Another node may know of a slower limit on the same item, so a TTL is never lowered.
fn extend_life(write: &mut Expression, expiry: u64) {
    write.require_absent_or(TTL, "<=", expiry);
    write.set(TTL, number(expiry));
}
