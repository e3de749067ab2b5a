//! An audit record's item. It is never changed and has no TTL, since it is also the proof that an operation was done.

use std::time::Duration;

use super::keys::join;
use super::record::{number, text};
use super::values::{since_epoch, text_map};
use super::{Key, Keys, Record};
use crate::model::Failure;
use crate::model::{Action, AuditRecord, Id, Operation, Scope};

pub(super) const AUDIT: &str = "a";
/// Apart from the others, since version 0.1.0 would list a tier's change as the system's.
pub(super) const TIER_AUDIT: &str = "at";
const TIER: &str = "tier";
const ID: &str = "id";
const AT: &str = "at";
const ACTOR: &str = "actor";
const ACTION: &str = "action";
const ENTITY: &str = "entity";
const RESOURCE: &str = "resource";
const BEFORE: &str = "before";
const AFTER: &str = "after";
const OPERATION: &str = "operation";
const REQUEST: &str = "request";

impl Keys {
    /// Each entity and each resource has a partition of its own, so no key is written for all tenants.
    pub(super) fn audit_partition(&self, scope: &Scope) -> String {
        match (scope.entity_id(), scope.tier_id(), scope.resource_id()) {
            (Some(entity), ..) => self.partition(&[AUDIT, "e", entity]),
            (_, Some(tier), _) => self.partition(&[TIER_AUDIT, tier]),
            (.., Some(resource)) => self.partition(&[AUDIT, "r", resource]),
            (None, None, None) => self.partition(&[AUDIT, "s"]),
        }
    }

    /// Where the record of the reset or top-up `id` on a bucket is, if that has been done.
    pub(crate) fn operation(&self, scope: &Scope, id: &str) -> Key {
        Key { pk: self.audit_partition(scope), sk: join(["op", scope.resource_id().unwrap_or_default(), id]) }
    }

    fn audit(&self, record: &AuditRecord) -> Key {
        if let Some(operation) = &record.operation {
            return self.operation(&record.scope, &operation.id);
        }
        let sk = format!("at#{:020}#{}", since_epoch(record.at).as_nanos(), record.id);
        Key { pk: self.audit_partition(&record.scope), sk }
    }
}

impl Record {
    pub(crate) fn audit(&self) -> Result<Option<AuditRecord>, Failure> {
        self.check_format()?;
        if !self.exists() {
            return Ok(None);
        }
        let required = |name| self.text(name)?.map(String::from).ok_or_else(|| self.corrupt(name));
        let operation = match self.text(OPERATION)? {
            Some(id) => Some(Operation { id: id.into(), request: required(REQUEST)? }),
            None => None,
        };
        let id = |name| self.text(name).map(|id| id.map(Id::stored));
        let name = required(ACTION)?;
        let action = Action::named(&name);
        Ok(Some(AuditRecord {
            id: self.number(ID)?.ok_or_else(|| self.corrupt(ID))?,
            at: self.moment(AT, Duration::from_nanos)?.ok_or_else(|| self.corrupt(AT))?,
            actor: required(ACTOR)?,
            action: action.unwrap_or(Action::Other),
            other_action: action.is_none().then_some(name),
            scope: Scope { entity: id(ENTITY)?, tier: id(TIER)?, resource: id(RESOURCE)? },
            before: self.text_map(BEFORE)?,
            after: self.text_map(AFTER)?,
            operation,
        }))
    }

    /// Whether it records a kind of change that this release does not know.
    pub(super) fn has_other_action(&self) -> bool {
        matches!(self.text(ACTION), Ok(Some(name)) if Action::named(name).is_none())
    }

    pub(super) fn of_audit(keys: &Keys, audit: &AuditRecord) -> Self {
        let mut record = Self::new(&keys.audit(audit));
        record.set(ID, number(audit.id));
        record.set(AT, number(since_epoch(audit.at).as_nanos()));
        record.set(ACTOR, text(&audit.actor));
        record.set(ACTION, text(audit.action_name()));
        record.set_some(ENTITY, audit.scope.entity_id().map(text));
        record.set_some(TIER, audit.scope.tier_id().map(text));
        record.set_some(RESOURCE, audit.scope.resource_id().map(text));
        record.set_some(BEFORE, text_map(&audit.before));
        record.set_some(AFTER, text_map(&audit.after));
        if let Some(operation) = &audit.operation {
            record.set(OPERATION, text(&operation.id));
            record.set(REQUEST, text(&operation.request));
        }
        record
    }
}
