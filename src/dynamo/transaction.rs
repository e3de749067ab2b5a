//! An operator's change and its audit record, written together or not at all.

use aws_sdk_dynamodb::error::BuildError;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{CancellationReason, Delete, Put, TransactWriteItem, Update};

use super::bucket_writes::first_seal;
use super::entry_item::{CREATED, REVISION};
use super::expression::Expression;
use super::failure::attempt;
use super::policy_item::PARENT;
use super::record::{PK, number, text};
use super::{Failure, Key, Record, Store};
use crate::bucket::{Seal, Shard};
use crate::model::{AuditRecord, BucketId, Entity, Entry, Id, Scope};

/// One part of a change.
#[derive(Debug)]
pub(crate) enum Write {
    /// Stores the entry, or deletes an empty one, if the item is still at the entry's revision.
    Entry(Entry),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Committed {
    Now,
    /// The audit record was already there.
    Earlier,
    /// Something that the change was planned on has changed.
    Stale,
}

impl Store {
    /// May be sent again after an unclear result, since the audit record can be written only once.
    pub(crate) async fn transact(&self, audit: &AuditRecord, writes: &[Write]) -> Result<Committed, Failure> {
        let mut is_new = Expression::default();
        is_new.require_absent(PK);
        let first = self.put_part(Record::of_audit(&self.keys, audit), is_new);
        let parts = [first].into_iter().chain(writes.iter().map(|write| self.part(write, audit.id)));
        let parts = parts.collect::<Result<_, _>>().map_err(|error| Failure::misconfigured(error.to_string()))?;
        let call = self.client.transact_write_items().set_transact_items(Some(parts)).send();
        let result = attempt(&self.table, call, |error| match error {
            TransactWriteItemsError::TransactionCanceledException(cancelled) => judge(cancelled.cancellation_reasons()),
            _ => None,
        });
        Ok(result.await?.err().unwrap_or(Committed::Now))
    }

    fn part(&self, write: &Write, revision: u64) -> Result<TransactWriteItem, BuildError> {
        match write {
            Write::Entry(entry) => {
                let (key, mut condition) = (self.keys.entry(&entry.stored.scope), Expression::upsert());
                match entry.revision {
                    Some(read) => condition.require_equal(REVISION, number(read)),
                    None => condition.require_absent(REVISION),
                }
                match entry.is_empty() {
                    true => self.delete_part(&key, condition),
                    false => self.put_part(Record::of_entry(&key, entry, revision), condition),
                }
            }
            Write::Ancestor(entity) => {
                let mut write = Expression::existing();
                let created = write.name(CREATED);
                write.require(format!("attribute_exists({created})"));
                match entity.parent() {
                    Some(parent) => write.require_equal(PARENT, text(parent)),
                    None => write.require_absent(PARENT),
                }
                write.set(REVISION, number(revision));
                self.update_part(&self.keys.entry(&Scope::of_entity(&entity.id)), write)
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

/// What a cancellation says about the conditions. `None` if it was for a conflict or throttling, which may pass.
fn judge(reasons: &[CancellationReason]) -> Option<Committed> {
    let has_failed = |reason: &CancellationReason| reason.code() == Some("ConditionalCheckFailed");
    let (audit, others) = reasons.split_first()?;
    match audit.code() {
        _ if has_failed(audit) => Some(Committed::Earlier),
        // A conflict on the audit record may be an earlier attempt that is about to commit.
        None | Some("None") => others.iter().any(has_failed).then_some(Committed::Stale),
        Some(_) => None,
    }
}
