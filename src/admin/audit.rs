//! Reading the audit trail.

use std::ops::RangeBounds;
use std::time::SystemTime;

use super::Admin;
use crate::dynamo::Found;
use crate::model::{AuditRecord, Error, Scope};

impl Admin {
    /// The changes that were made in `times` at or within `scope`, oldest first.
    ///
    /// [`Scope::system`] gives all of them. A scope with no entity or tier scans the table. A kind of change that only
    /// a later release knows is [`Action::Other`](super::Action::Other), or is left out if its record cannot be read.
    pub async fn audit(&self, scope: Scope, times: impl RangeBounds<SystemTime>) -> Result<Vec<AuditRecord>, Error> {
        let times = (times.start_bound().cloned(), times.end_bound().cloned());
        let is_wanted = |record: &AuditRecord| {
            scope.covers(record.scope.entity.as_ref(), record.scope.resource.as_ref())
                && (scope.tier.is_none() || scope.tier == record.scope.tier)
                && times.contains(&record.at)
        };
        let pick = |found| if let Found::Audit(record) = found { Some(*record).filter(is_wanted) } else { None };
        let mut records = self.list(self.table.store.keys.audit_of(&scope), pick).await?;
        records.sort_by_key(|record| (record.at, record.id));
        Ok(records)
    }
}
