//! Purchases, and reading what is left of them.

use std::sync::Arc;

use super::Admin;
use super::inspection::Inspected;
use crate::ledger::{Plan, Rule};
use crate::model::{BucketId, BucketKind, Error, Id, Limit, LimitSource, LimitStatus};
use crate::runtime::read_snapshot;

impl Admin {
    /// Reads each balance that `entity` has ever had, by name. Units that nodes have claimed ahead count as spent.
    ///
    /// It goes by the balances alone, so each status has a plain [`Limit::balance`]. [`status`](Self::status) has the
    /// limits that are in force.
    pub async fn balances(&self, entity: impl AsRef<str>) -> Result<Vec<LimitStatus>, Error> {
        let bucket = self.inspect_balances(&Id::listed(entity.as_ref()), None).await?;
        Ok(bucket.statuses(self.table.host.now()).collect())
    }

    /// The bucket of the balances of `entity`, with a rule for the one that is `named`, or else for each.
    pub(super) async fn inspect_balances(&self, entity: &Id, named: Option<&str>) -> Result<Inspected, Error> {
        let id = BucketId::across(entity, BucketKind::Balances);
        let snapshot = read_snapshot(&self.table, &id, self.until()).await?;
        let names = named.map_or_else(|| snapshot.names(self.table.host.now()), |name| [name].into());
        let rules = names.into_iter().filter_map(|name| Rule::new(Limit::balance(name), LimitSource::Entity)).collect();
        Ok(Inspected { id, plan: Arc::new(Plan { rules }), snapshot, timers: Vec::new() })
    }
}
