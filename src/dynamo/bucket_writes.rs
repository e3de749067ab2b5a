//! The writes of the bucket protocol. Each says in DynamoDB's terms what the ledger has decided.

use super::bucket_item::{
    CLAIMED_AT, COUNTED_SINCE, EPOCH, HOT_AT, NEXT, SHARDS, WRITES, WRITES_BEFORE, mark_attribute, proof_attribute,
    seal_attributes, sweep_attribute,
};
use super::expression::Expression;
use super::limit_text::{attribute, limit_attribute, terms_attribute};
use super::record::{TTL, number};
use super::{Key, Record, Store};
use crate::ledger::{Claim, Credit, CreditPart, Form, Image, Marking, Part, Precondition, Proof, Seal, Shard, Written};
use crate::model::{BucketId, Failure, Limit, LimitSource};

impl Store {
    /// May be sent again after an unclear result, at the cost of the units that the first took. A debt is applied once.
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
            debit(&mut write, part, claim.parts[..index].iter().filter(|earlier| earlier.debit.is_sweep()).count());
            // One path may be set only once, and two windows can share a name.
            let is_first = claim.parts[..index].iter().all(|earlier| earlier.timeline.name() != part.timeline.name());
            if is_first {
                describe(&mut write, claim, &part.limit);
            }
        }
        if let Some((proof, precondition)) = claim.proof {
            pay_once(&mut write, proof, precondition);
        }
        for mark in &claim.stale_marks {
            let name = mark_attribute(&mark.timeline, mark.burst);
            write.require_absent_or(&name, "<=", mark.end);
            write.remove(&name);
        }
        for (timeline, level) in &claim.stale_levels {
            write.require_absent_or(&timeline.to_string(), "<=", level);
            write.remove(&timeline.to_string());
        }
        claim.undescribed.iter().for_each(|name| undescribe(&mut write, claim, name, None));
        if let Some(expiry) = claim.expiry {
            extend_life(&mut write, expiry);
        }
        write.set(CLAIMED_AT, number(claim.now));
        write.add(WRITES, claim.writes);
        match claim.checkpoint {
            None => write.set_if_absent(COUNTED_SINCE, claim.now),
            Some(checkpoint) => {
                write.set(WRITES_BEFORE, number(checkpoint.seen.writes));
                write.set(COUNTED_SINCE, number(checkpoint.seen_at));
                if checkpoint.is_hot {
                    write.set(HOT_AT, number(checkpoint.seen_at));
                }
            }
        }
        let written = self.write_shard(&self.keys.shard(bucket, claim.shard), write).await?;
        if written.applied && claim.parts.iter().any(|part| written.image.levels.get(&part.timeline).is_none()) {
            return Err(self.empty_reply());
        }
        Ok(written)
    }

    /// Must never be sent again after an unclear result.
    pub(crate) async fn credit(&self, bucket: &BucketId, credit: &Credit) -> Result<Written, Failure> {
        let mut write = if credit.expiry.is_some() { Expression::upsert() } else { Expression::existing() };
        write.require_absent(NEXT);
        require_epoch(&mut write, credit.shard);
        for CreditPart { timeline, length, seed } in &credit.refunds {
            let (level, length) = (write.name(&timeline.to_string()), write.number(length));
            let before = match seed {
                Some(seed) => format!("if_not_exists({level}, {})", write.number(seed)),
                None => {
                    write.require(format!("attribute_exists({level})"));
                    level.clone()
                }
            };
            write.assign(&level, &format!("{before} - {length}"));
        }
        if let Some(expiry) = credit.expiry {
            write.set_if_absent(TTL, expiry);
        }
        write.add(WRITES, credit.writes);
        self.write_shard(&self.keys.shard(bucket, credit.shard), write).await
    }

    /// Begins a reshard of `epoch`, unless one has begun or ended. Gives shard 0 as it then is, and whether it was
    /// applied.
    pub(crate) async fn seal_first(
        &self,
        bucket: &BucketId,
        epoch: u64,
        seal: &Seal,
    ) -> Result<(Record, bool), Failure> {
        Ok(match self.update(&self.keys.shard(bucket, Shard::default()), first_seal(epoch, seal)).await? {
            Ok(sealed) => (sealed, true),
            Err(found) => (found, false),
        })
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

    /// Ends a reshard by writing `first` in place of the `sealed` shard 0, unless another node has ended it.
    pub(crate) async fn open_epoch(
        &self,
        bucket: &BucketId,
        first: &Image,
        sealed: &Record,
    ) -> Result<Written, Failure> {
        let mut condition = Expression::existing();
        condition.require_equal(NEXT, number(first.layout.epoch));
        let record = Record::first_of_epoch(&self.keys.shard(bucket, Shard::default()), first, sealed);
        Ok(match self.put(record, condition).await? {
            Ok(()) => Written { applied: true, image: first.clone() },
            Err(found) => Written { applied: false, image: found.image()? },
        })
    }

    async fn write_shard(&self, key: &Key, write: Expression) -> Result<Written, Failure> {
        let result = self.update(key, write).await?;
        let (Ok(record) | Err(record)) = &result;
        self.clock.keep_up_with(record.latest_time());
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

/// Says in an expression what each [`Form`] says in words.
fn debit(write: &mut Expression, part: &Part, earlier_sweeps: usize) {
    let (form, length, floor, highest) =
        (part.debit.form(), part.debit.length(), part.debit.floor(), part.debit.highest());
    let name = part.timeline.to_string();
    let level = write.name(&name);
    let (start, end) = match form {
        Form::Idle | Form::Sweep(_) => {
            write.require_absent_or(&name, "<=", floor);
            (None, write.number(floor + length))
        }
        Form::Busy | Form::Quota => {
            let (floor_value, highest_value) = (write.number(floor), write.number(highest));
            let lower_bound = if form == Form::Busy { format!("{level} >= {floor_value} AND ") } else { String::new() };
            // An absent level stands for the floor, and only a top-up or a refund makes more room than that has.
            let or_absent = if floor <= highest { format!(" OR attribute_not_exists({level})") } else { String::new() };
            write.require(format!("({lower_bound}{level} <= {highest_value}{or_absent})"));
            let start = format!("if_not_exists({level}, {floor_value})");
            let end = format!("{start} + {}", write.number(length));
            (Some(start), end)
        }
    };
    write.assign(&level, &end);
    if let Form::Sweep(lowest) = form {
        let (found, lowest) = (write.name(&sweep_attribute(earlier_sweeps)), write.number(lowest));
        write.assign(&found, &format!("if_not_exists({level}, {lowest})"));
    }
    if let Some(Marking { burst, unmoved, overhanging }) = &part.marking {
        // Every operand is read before any is written, so this is the new level too.
        let mark = write.name(&mark_attribute(&part.timeline, *burst));
        write.assign(&mark, &end);
        for burst in overhanging {
            let start = start.clone().unwrap_or_else(|| write.number(floor));
            let mark = write.name(&mark_attribute(&part.timeline, *burst));
            write.assign(&mark, &start);
        }
        if let Some(mark) = unmoved {
            write.require_absent_or(&mark_attribute(&mark.timeline, mark.burst), "<=", mark.end);
        }
    }
}

/// Tells operators what the app's code sets.
fn describe(write: &mut Expression, claim: &Claim, (limit, source): &(Limit, LimitSource)) {
    if source.needs_describing() {
        let (name, value) = attribute(limit, *source);
        write.set(&name, value);
        undescribe(write, claim, limit.name(), Some(&name));
    } else if source.yields_to_charges() {
        undescribe(write, claim, limit.name(), None);
    }
}

/// Removes the descriptions of the limit called `name`, but for the attribute that is `kept`.
fn undescribe(write: &mut Expression, claim: &Claim, name: &str, kept: Option<&str>) {
    let attributes =
        [limit_attribute(name)].into_iter().chain(claim.has_terms_described.then(|| terms_attribute(name)));
    attributes.filter(|attribute| Some(attribute.as_str()) != kept).for_each(|attribute| write.remove(&attribute));
}

fn pay_once(write: &mut Expression, proof: Proof, precondition: Precondition) {
    let slot = proof_attribute(proof.slot);
    match precondition {
        Precondition::Holds(None) => write.require_absent(&slot),
        Precondition::Holds(Some(seen)) => write.require_equal(&slot, number(seen)),
        Precondition::Unpaid => write.require_absent_or(&slot, "<>", proof.number),
    }
    write.set(&slot, number(proof.number));
}

/// Another node may know of a slower limit on the same item, so a TTL is never lowered.
fn extend_life(write: &mut Expression, expiry: u64) {
    write.require_absent_or(TTL, "<=", expiry);
    write.set(TTL, number(expiry));
}
