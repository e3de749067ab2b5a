//! Stored limits and access.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::ready;
use std::time::SystemTime;

use super::Admin;
use super::change::Draft;
use super::tiers::no_such_tier;
use crate::dynamo::{Found, Listing};
use crate::model::moment::{is_valid_expiry, stamp};
use crate::model::{Access, Action, Entry, Error, ErrorKind, Limit, Scope, StoredPolicy};

/// A scope's terms are read by every node that it applies to.
const MOST_TEMPORARY_ACCESSES: usize = 32;

impl Admin {
    /// Stores `limits` at `scope`. Each replaces the one of its name there, and the others stay. One that has an
    /// [expiry](Limit::until) lies over it instead. Storing any limits in a tier, or none, makes the tier.
    ///
    /// An entity need not be registered. A rate keeps the share that is used if its burst takes as long to refill as
    /// before, and a quota keeps the units used.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if a limit is, a name is given twice, an expiry is in the past, or the scope
    /// would hold over 32; [`NotFound`](ErrorKind::NotFound) for an override of a tier that does not exist.
    pub async fn set_limits(&self, scope: Scope, limits: impl IntoIterator<Item = Limit>) -> Result<(), Error> {
        let mut limits: Vec<_> = limits.into_iter().collect();
        Limit::validate_all(&limits)?;
        check_expiries(limits.iter().filter_map(Limit::expires_at), self.now())?;
        limits.sort_by_key(|limit| Reverse(limit.end()));
        let edit = |stored: &mut StoredPolicy| {
            stored.is_tier = scope.is_whole_tier();
            limits.iter().for_each(|limit| stored.put(limit.clone()));
            Ok(())
        };
        self.edit_policy(Action::SetLimits, &scope, edit).await.map(drop)
    }

    /// Deletes the limits called `names` from `scope`, with an expiry or not, so that those of less specific scopes
    /// apply again.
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
            stored.remove_limits(|limit| names.iter().any(|name| name == limit.name()));
            Ok(())
        };
        self.edit_policy(Action::DeleteLimits, &scope, edit).await.map(drop)
    }

    /// Disables `scope`, makes it exempt, or has its limits apply again. Its stored limits stay, and any temporary
    /// access ends.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) for a tier that does not exist.
    pub async fn set_access(&self, scope: Scope, access: Access) -> Result<(), Error> {
        self.put_access(scope, access, None).await
    }

    /// The same until `expiry`, when the access that the scope had is back. That takes no write.
    ///
    /// # Errors
    ///
    /// As for [`set_access`](Self::set_access), and [`Invalid`](ErrorKind::Invalid) if `expiry` is in the past.
    pub async fn set_access_until(&self, scope: Scope, access: Access, expiry: SystemTime) -> Result<(), Error> {
        check_expiries([expiry], self.now())?;
        self.put_access(scope, access, Some(expiry)).await
    }

    async fn put_access(&self, scope: Scope, access: Access, expiry: Option<SystemTime>) -> Result<(), Error> {
        let edit = |stored: &mut StoredPolicy| {
            stored.put_access(access, expiry);
            match &scope.tier {
                Some(tier) if scope.is_whole_tier() && !stored.is_tier => Err(no_such_tier(tier)),
                _ => Ok(()),
            }
        };
        self.edit_policy(Action::SetAccess, &scope, edit).await.map(drop)
    }

    /// What is stored at `scope` itself. [`status`](Self::status) gives the limits that are in force.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) for a tier that does not exist.
    pub async fn policy(&self, scope: Scope) -> Result<StoredPolicy, Error> {
        if let Some(tier) = &scope.tier {
            self.require_tier(tier).await?;
        }
        Ok(self.entry(&scope).await?.stored)
    }

    /// Everything that is stored, but for [tiers](Self::tiers): the system's first, then the resources', then the
    /// entities'. It scans the table.
    pub async fn policies(&self) -> Result<Vec<StoredPolicy>, Error> {
        let policies = self.list_policies(self.table.store.keys.all_entries(), |scope| scope.tier.is_none()).await?;
        Ok(policies.into_values().collect())
    }

    /// Those that hold anything, of the scopes that the answer `needs`. Most entities store nothing, and take no room
    /// here.
    pub(super) async fn list_policies(
        &self,
        listing: Listing,
        needs: impl Fn(&Scope) -> bool,
    ) -> Result<BTreeMap<Scope, StoredPolicy>, Error> {
        let mut policies = BTreeMap::<_, StoredPolicy>::new();
        let keep = |found| {
            let Found::Entry(entry) = found else { return None };
            let (is_terms, mut part) = (entry.terms_item.is_some(), entry.stored);
            part.remove_expired(self.table.host.now());
            match policies.get_mut(&part.scope) {
                Some(policy) if is_terms => policy.add_terms(part),
                Some(terms) => {
                    std::mem::swap(terms, &mut part);
                    terms.add_terms(part);
                }
                None if needs(&part.scope) && !part.is_empty() => drop(policies.insert(part.scope.clone(), part)),
                None => {}
            }
            None::<()>
        };
        self.list_needing(listing, &needs, keep).await?;
        Ok(policies)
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
            Limit::validate_all(draft.after.stored.limits())?;
            if draft.after.stored.temporary_access().len() > MOST_TEMPORARY_ACCESSES {
                return Err(Error::invalid(format!("{scope} would have over 32 accesses with an expiry")));
            }
            Ok(draft)
        };
        let (before, after) = self.change(scope, |entry| ready(plan(entry))).await?;
        Ok((before.stored, after.stored))
    }
}

pub(super) fn check_expiries(expiries: impl IntoIterator<Item = SystemTime>, now: SystemTime) -> Result<(), Error> {
    let Some(expiry) = expiries.into_iter().find(|expiry| *expiry <= now || !is_valid_expiry(*expiry)) else {
        return Ok(());
    };
    let when = if expiry <= now { "in the past" } else { "after 2099" };
    Err(Error::invalid(format!("the expiry {} is {when}", stamp(expiry))))
}
