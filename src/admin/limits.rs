//! Stored limits and access.

use std::future::ready;

use super::Admin;
use super::change::Draft;
use crate::model::{Access, Action, Entry, Error, ErrorKind, Limit, Scope, StoredPolicy, validate_limits};

impl Admin {
    /// Stores `limits` at `scope`. Each replaces the one of its name there, and the others stay.
    ///
    /// An entity need not be registered. A rate keeps the share that is used if its burst takes as long to refill as
    /// before, and a quota keeps the units used.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if a limit is, a name is given twice, or the scope would hold over 32.
    pub async fn set_limits(&self, scope: Scope, limits: impl IntoIterator<Item = Limit>) -> Result<(), Error> {
        let limits: Vec<_> = limits.into_iter().collect();
        validate_limits(&limits)?;
        let edit = |stored: &mut StoredPolicy| {
            limits.iter().for_each(|limit| stored.put(limit.clone()));
            Ok(())
        };
        self.edit_policy(Action::SetLimits, &scope, edit).await.map(drop)
    }

    /// Deletes the limits called `names` from `scope`, so that those of less specific scopes apply again.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if any is not stored there. None is then deleted.
    pub async fn delete_limits(
        &self,
        scope: Scope,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let edit = |stored: &mut StoredPolicy| {
            if let Some(name) = names.iter().find(|name| stored.limits().iter().all(|limit| limit.name() != *name)) {
                return Err(Error::new(ErrorKind::NotFound, format!("no limit {name:?} is stored for {scope}")));
            }
            names.iter().for_each(|name| stored.remove(name));
            Ok(())
        };
        self.edit_policy(Action::DeleteLimits, &scope, edit).await.map(drop)
    }

    /// Disables `scope`, makes it exempt, or has its limits apply again. Its stored limits stay.
    pub async fn set_access(&self, scope: Scope, access: Access) -> Result<(), Error> {
        let edit = |stored: &mut StoredPolicy| {
            stored.policy.access = access;
            Ok(())
        };
        self.edit_policy(Action::SetAccess, &scope, edit).await.map(drop)
    }

    /// What is stored at `scope` itself. [`status`](Self::status) gives the limits that are in force.
    pub async fn policy(&self, scope: Scope) -> Result<StoredPolicy, Error> {
        Ok(self.entry(&scope).await?.stored)
    }

    /// Everything that is stored: the system's first, then the resources', then the entities'. It scans the table.
    pub async fn policies(&self) -> Result<Vec<StoredPolicy>, Error> {
        let entries = self.list_entries(self.table.store.keys.all_entries()).await?;
        Ok(entries.into_iter().map(|entry| entry.stored).filter(|stored| !stored.is_empty()).collect())
    }

    /// Gives the policy before and after.
    pub(super) async fn edit_policy(
        &self,
        action: Action,
        scope: &Scope,
        edit: impl Fn(&mut StoredPolicy) -> Result<(), Error>,
    ) -> Result<(StoredPolicy, StoredPolicy), Error> {
        let plan = |entry: Entry| {
            let mut draft = Draft::new(action, entry);
            edit(&mut draft.after.stored)?;
            validate_limits(draft.after.stored.limits())?;
            Ok(draft)
        };
        let (before, after) = self.change(scope, |entry| ready(plan(entry))).await?;
        Ok((before.stored, after.stored))
    }
}
