//! Stored limits that are declared in one place, such as a file under version control.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Admin;
use crate::model::{Access, Action, Error, ErrorKind, Limit, Scope, StoredPolicy, validate_limits};
use crate::strategy::tuning;

const LONGEST_NAME: usize = 64;

/// The limits and access that should be stored, for [`Admin::plan`] and [`Admin::apply`].
///
/// A manifest *manages* what it declares, under its name. Applying it deletes what it used to manage and no longer
/// declares, and leaves everything else alone.
///
/// ```
/// use tower_dynamo_limit::Limit;
/// use tower_dynamo_limit::admin::{Manifest, Scope};
///
/// let manifest = Manifest::new("plans")
///     .limits(Scope::system(), [Limit::per_minute("rpm", 100)])
///     .limits(Scope::entity("acme"), [Limit::per_minute("rpm", 5000)]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Manifest {
    name: String,
    scopes: BTreeMap<Scope, Declared>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Declared {
    limits: Vec<Limit>,
    access: Option<Access>,
}

/// What applying a [`Manifest`] does to one scope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    before: StoredPolicy,
    after: StoredPolicy,
}

impl Difference {
    /// What is stored there before.
    pub fn before(&self) -> &StoredPolicy {
        &self.before
    }

    /// What is stored there afterwards. It may differ only in what the manifest manages.
    pub fn after(&self) -> &StoredPolicy {
        &self.after
    }
}

impl Manifest {
    /// A manifest that declares nothing. Its name is 1 to 64 bytes.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), scopes: BTreeMap::new() }
    }

    /// Declares more limits at `scope`.
    pub fn limits(mut self, scope: Scope, limits: impl IntoIterator<Item = Limit>) -> Self {
        self.scopes.entry(scope).or_default().limits.extend(limits);
        self
    }

    /// Declares the access of `scope`. Where none is declared, an entity that an operator has disabled stays so.
    pub fn access(mut self, scope: Scope, access: Access) -> Self {
        self.scopes.entry(scope).or_default().access = Some(access);
        self
    }

    /// Checks the name and the limits, as [`Admin::plan`] does before it reads the table.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid), naming the scope, the limit and the reason.
    pub fn validate(&self) -> Result<(), Error> {
        if !(1..=LONGEST_NAME).contains(&self.name.len()) {
            return Err(Error::invalid("a manifest's name must be 1 to 64 bytes"));
        }
        self.scopes.iter().try_for_each(|(scope, declared)| validate_at(scope, &declared.limits))
    }

    fn impose(&self, stored: &mut StoredPolicy) -> Result<(), Error> {
        let Declared { limits, access } = self.scopes.get(&stored.scope).cloned().unwrap_or_default();
        let scope = stored.scope.clone();
        let take_over = |what: &str, manager: Option<String>| match manager.filter(|manager| *manager != self.name) {
            Some(other) => {
                Err(Error::new(ErrorKind::Conflict, format!("manifest {other:?} manages {what} of {scope}")))
            }
            None => Ok(()),
        };
        let managed = stored.managers.iter().filter(|(_, manager)| **manager == self.name);
        managed.map(|(name, _)| name.clone()).collect::<Vec<_>>().iter().for_each(|name| stored.remove(name));
        if stored.access_manager.take_if(|manager| *manager == self.name).is_some() {
            stored.policy.access = Access::Limited;
        }
        for limit in limits {
            let name = limit.name();
            take_over(&format!("limit {name:?}"), stored.managers.insert(name.into(), self.name.clone()))?;
            stored.put(limit);
        }
        if let Some(access) = access {
            take_over("the access", stored.access_manager.replace(self.name.clone()))?;
            stored.policy.access = access;
        }
        validate_at(&scope, stored.limits())
    }
}

fn validate_at(scope: &Scope, limits: &[Limit]) -> Result<(), Error> {
    validate_limits(limits).map_err(|error| Error::invalid(format!("for {scope}, {error}")))
}

impl Admin {
    /// What [`apply`](Self::apply) would change now, by scope. It scans the table, and writes nothing.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if the name or a limit is, or a scope would hold over 32 limits;
    /// [`Conflict`](ErrorKind::Conflict) if another manifest manages something that this one declares.
    pub async fn plan(&self, manifest: &Manifest) -> Result<Vec<Difference>, Error> {
        manifest.validate()?;
        let mut policies: BTreeMap<_, _> =
            manifest.scopes.keys().map(|scope| (scope.clone(), StoredPolicy::empty(scope.clone()))).collect();
        policies.extend(self.policies().await?.into_iter().map(|stored| (stored.scope.clone(), stored)));
        let mut differences = Vec::new();
        for before in policies.into_values() {
            let mut after = before.clone();
            manifest.impose(&mut after)?;
            differences.extend((before != after).then_some(Difference { before, after }));
        }
        Ok(differences)
    }

    /// Makes the table agree with `manifest`, and gives what changed.
    ///
    /// Nothing is written unless all of it can be [planned](Self::plan). Each scope is then one transaction, so if the
    /// table fails half way, apply it again.
    ///
    /// # Errors
    ///
    /// As for [`plan`](Self::plan).
    pub async fn apply(&self, manifest: &Manifest) -> Result<Vec<Difference>, Error> {
        let planned = self.plan(manifest).await?.into_iter().map(|difference| difference.after.scope);
        // Dropped scopes go last, so that a limit which moves out of one is never missing from both.
        let (declared, dropped): (Vec<_>, Vec<_>) = planned.partition(|scope| manifest.scopes.contains_key(scope));
        let mut differences = Vec::new();
        for scopes in
            [declared.chunks(tuning::CHANGES_AT_ONCE), dropped.chunks(tuning::CHANGES_AT_ONCE)].into_iter().flatten()
        {
            let edit = |scope| self.edit_policy(Action::Apply, scope, |stored| manifest.impose(stored));
            for result in join_all(scopes.iter().map(edit)).await {
                let (before, after) = result?;
                differences.extend((before != after).then_some(Difference { before, after }));
            }
        }
        differences.sort_by(|a, b| a.after.scope.cmp(&b.after.scope));
        Ok(differences)
    }
}
