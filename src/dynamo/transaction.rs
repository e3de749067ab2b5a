//! An operator's change and its audit record, written together or not at all.

use aws_sdk_dynamodb::error::BuildError;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{CancellationReason, Delete, Put, TransactWriteItem, Update};

use super::bucket_writes::first_seal;
use super::entry_item::{CREATED, REVISION, entry_update, unchanged_since};
use super::expression::Expression;
use super::failure::attempt;
use super::policy_item::PARENT;
use super::record::{PK, number, text};
use super::terms_item::{JOINED, terms_deletion, terms_update};
use super::{Key, Record, Store, timer_item};
use crate::ledger::time::Nanos;
use crate::ledger::{Seal, Shard};
use crate::model::{AuditRecord, BucketId, Entity, Entry, Failure, Id, Scope};

/// The most audit records and writes that one transaction takes.
pub(crate) const MOST_PARTS: usize = 100;

/// One part of a change.
#[derive(Debug)]
pub(crate) enum Write {
    /// Stores the policy of `after`, or deletes the item if that is empty, if the item is still at the revision of
    /// `before`.
    Policy {
        before: Box<Entry>,
        after: Box<Entry>,
    },
    /// The same for the terms.
    Terms {
        before: Box<Entry>,
        after: Box<Entry>,
    },
    /// Requires the tier to exist, and fails any deletion of it that was planned before.
    KeepTier(Id),
    Join {
        tier: Id,
        entity: Id,
    },
    Leave {
        tier: Id,
        entity: Id,
    },
    /// Ends a penalty, at this time.
    StopTimer(BucketId, Nanos),
    /// Requires the entity to have the parent that it had, and fails any change that was planned on the tree below it.
    Ancestor(Entity),
    Link {
        parent: Id,
        child: Id,
    },
    Unlink {
        parent: Id,
        child: Id,
    },
    /// Begins a reshard of this epoch.
    Seal(BucketId, u64, Seal),
}

impl Write {
    /// Whether they are the same guard, which changes in one transaction must share: it takes each item only once.
    pub(crate) fn is_same_guard(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::KeepTier(a), Self::KeepTier(b)) => a == b,
            (Self::Ancestor(a), Self::Ancestor(b)) => a.id == b.id,
            _ => false,
        }
    }

    /// Those that turn the items of `before` into those of `after`.
    pub(crate) fn of_entry(before: &Entry, after: &Entry) -> Vec<Self> {
        let (mut writes, old, new) = (Vec::new(), || before.clone().into(), || after.clone().into());
        if before.stored.scope.tier.is_none() {
            writes.push(Self::Policy { before: old(), after: new() });
        }
        if before.terms_item.is_some() || after.needs_terms_item() {
            writes.push(Self::Terms { before: old(), after: new() });
        }
        writes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Committed {
    Now,
    /// The audit record was already there.
    Earlier,
    /// Something that the change was planned on has changed.
    Stale,
}

impl Store {
    /// Makes one change or several. It may be sent again after an unclear result, since an audit record can be written
    /// only once.
    pub(crate) async fn transact(&self, audits: &[AuditRecord], writes: &[Write]) -> Result<Committed, Failure> {
        let put_new = |audit| {
            let mut is_new = Expression::default();
            is_new.require_absent(PK);
            self.put_part(Record::of_audit(&self.keys, audit), is_new)
        };
        let revision = audits.first().map_or(0, |audit| audit.id);
        let parts = audits.iter().map(put_new).chain(writes.iter().map(|write| self.part(write, revision)));
        let parts = parts.collect::<Result<_, _>>().map_err(|error| Failure::misconfigured(error.to_string()))?;
        let call = self.client.transact_write_items().set_transact_items(Some(parts)).send();
        let result = attempt(&self.table, call, |error| match error {
            TransactWriteItemsError::TransactionCanceledException(cancelled) => {
                judge(&self.table, cancelled.cancellation_reasons())
            }
            _ => None,
        });
        result.await?.err().unwrap_or(Ok(Committed::Now))
    }

    fn part(&self, write: &Write, revision: u64) -> Result<TransactWriteItem, BuildError> {
        match write {
            Write::Policy { before, after } => {
                let key = self.keys.policy(&before.stored.scope);
                match after.needs_policy_item() {
                    true => self.update_part(&key, entry_update(before, after, revision)),
                    false => self.delete_part(&key, unchanged_since(&before.policy_item)),
                }
            }
            Write::Terms { before, after } => {
                let key = self.keys.terms(&before.stored.scope);
                match after.needs_terms_item() {
                    true => self.update_part(&key, terms_update(before, after, revision)),
                    false => self.delete_part(&key, terms_deletion(before)),
                }
            }
            Write::KeepTier(tier) => {
                let mut write = Expression::existing();
                write.set(JOINED, number(revision));
                self.update_part(&self.keys.terms(&Scope::of_tier(tier, None)), write)
            }
            Write::Join { tier, entity } => {
                self.put_part(Record::new(&self.keys.membership(tier, entity)), Expression::upsert())
            }
            Write::Leave { tier, entity } => {
                self.delete_part(&self.keys.membership(tier, entity), Expression::upsert())
            }
            Write::StopTimer(timer, now) => self.update_part(&self.keys.timer(timer), timer_item::stop(*now)),
            Write::Ancestor(entity) => {
                let mut write = Expression::existing();
                let created = write.name(CREATED);
                write.require(format!("attribute_exists({created})"));
                match entity.parent() {
                    Some(parent) => write.require_equal(PARENT, text(parent)),
                    None => write.require_absent(PARENT),
                }
                write.set(REVISION, number(revision));
                self.update_part(&self.keys.policy(&Scope::of_entity(&entity.id)), write)
            }
            Write::Link { parent, child } => {
                self.put_part(Record::new(&self.keys.link(parent, child)), Expression::upsert())
            }
            Write::Unlink { parent, child } => self.delete_part(&self.keys.link(parent, child), Expression::upsert()),
            Write::Seal(bucket, epoch, seal) => {
                self.update_part(&self.keys.shard(bucket, Shard::default()), first_seal(*epoch, seal))
            }
        }
    }

    fn put_part(&self, record: Record, condition: Expression) -> Result<TransactWriteItem, BuildError> {
        let put = Put::builder().table_name(&self.table).set_item(Some(record.0));
        let put = put.set_condition_expression(condition.condition());
        let (names, values) = condition.into_placeholders();
        let put = put.set_expression_attribute_names(names).set_expression_attribute_values(values).build()?;
        Ok(TransactWriteItem::builder().put(put).build())
    }

    fn delete_part(&self, key: &Key, condition: Expression) -> Result<TransactWriteItem, BuildError> {
        let delete = Delete::builder().table_name(&self.table).set_key(Some(key.attributes()));
        let delete = delete.set_condition_expression(condition.condition());
        let (names, values) = condition.into_placeholders();
        let delete = delete.set_expression_attribute_names(names).set_expression_attribute_values(values).build()?;
        Ok(TransactWriteItem::builder().delete(delete).build())
    }

    fn update_part(&self, key: &Key, write: Expression) -> Result<TransactWriteItem, BuildError> {
        let update = Update::builder().table_name(&self.table).set_key(Some(key.attributes()));
        let update = update.update_expression(write.update()).set_condition_expression(write.condition());
        let (names, values) = write.into_placeholders();
        let update = update.set_expression_attribute_names(names).set_expression_attribute_values(values).build()?;
        Ok(TransactWriteItem::builder().update(update).build())
    }
}

/// What a cancellation says about the change. `None` if it was for a conflict or throttling, which may pass.
fn judge(table: &str, reasons: &[CancellationReason]) -> Option<Result<Committed, Failure>> {
    let has_failed = |reason: &CancellationReason| reason.code() == Some("ConditionalCheckFailed");
    let is_invalid = |reason: &CancellationReason| {
        matches!(reason.code(), Some("ValidationError" | "ItemCollectionSizeLimitExceeded"))
    };
    let (audit, others) = reasons.split_first()?;
    if has_failed(audit) {
        return Some(Ok(Committed::Earlier));
    }
    // A conflict on the audit record may be an earlier attempt that is about to commit.
    if !matches!(audit.code(), None | Some("None")) && !is_invalid(audit) {
        return None;
    }
    // This goes first, since a change that is planned afresh may be valid.
    if others.iter().any(has_failed) {
        return Some(Ok(Committed::Stale));
    }
    let invalid = reasons.iter().find(|reason| is_invalid(reason))?;
    let (code, message) = (invalid.code().unwrap_or_default(), invalid.message().unwrap_or_default());
    Some(Err(Failure::misconfigured(format!("table {table:?} refuses the change: {code}: {message:?}"))))
}
