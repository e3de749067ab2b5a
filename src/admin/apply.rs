//! Making the table agree with a [`Manifest`].

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::limits::check_expiries;
use super::tiers::{no_such_tier, still_in_use};
use super::{Admin, Manifest};
use crate::model::{Action, Error, ErrorKind, Id, Scope, StoredPolicy};
use crate::strategy::tuning;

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

impl Admin {
    /// What [`apply`](Self::apply) would change now, by scope. It scans the table, and writes nothing.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if the name, a limit or a calendar is, an expiry is in the past, or a scope
    /// would hold over 32 limits; [`NotFound`](ErrorKind::NotFound) if it puts an entity on a tier that would not
    /// exist; [`Conflict`](ErrorKind::Conflict) if another manifest manages something that this one declares, or it
    /// drops a tier that is in use.
    pub async fn plan(&self, manifest: &Manifest) -> Result<Vec<Difference>, Error> {
        manifest.validate()?;
        for (scope, expiries) in manifest.expiries() {
            check_expiries(expiries, self.now()).map_err(|error| Error::invalid(format!("for {scope}, {error}")))?;
        }
        self.differences(manifest).await
    }

    async fn differences(&self, manifest: &Manifest) -> Result<Vec<Difference>, Error> {
        let mut policies: BTreeMap<_, _> =
            manifest.scopes().map(|scope| (scope.clone(), StoredPolicy::empty(scope.clone()))).collect();
        policies.append(&mut self.list_policies(self.table.store.keys.all_entries(), |_| true).await?);
        let (mut differences, now) = (Vec::new(), self.table.host.now());
        for stored in policies.values_mut() {
            let before = stored.clone();
            manifest.impose(stored)?;
            stored.remove_expired(now);
            differences.extend((before != *stored).then(|| Difference { before, after: stored.clone() }));
        }
        differences.iter().try_for_each(|difference| check_tiers(difference, &policies))?;
        Ok(differences)
    }

    /// Makes the table agree with `manifest`, and gives what changed.
    ///
    /// Nothing is written unless all of it can be [planned](Self::plan). Each scope is then one transaction, so if the
    /// table fails half way, apply it again. It ends with a second scan, to see that the table agrees.
    ///
    /// # Errors
    ///
    /// As for [`plan`](Self::plan), and [`Conflict`](ErrorKind::Conflict) if what it manages was changed meanwhile, as
    /// by another manifest of its name.
    pub async fn apply(&self, manifest: &Manifest) -> Result<Vec<Difference>, Error> {
        // A tier is made before all that needs it, and deleted after. Dropped scopes follow the declared, so that a
        // limit which moves out of one is never missing from both.
        let mut stages: [Vec<Scope>; 4] = Default::default();
        for scope in self.plan(manifest).await?.into_iter().map(|difference| difference.after.scope) {
            let stage = match (manifest.declares(&scope), scope.is_whole_tier()) {
                (true, true) => 0,
                (true, false) => 1,
                (false, false) => 2,
                (false, true) => 3,
            };
            stages[stage].push(scope);
        }
        let (mut differences, mut done, all) = (Vec::new(), 0, stages.iter().map(Vec::len).sum());
        for scopes in stages.iter().flat_map(|scopes| scopes.chunks(tuning::CHANGES_AT_ONCE)) {
            self.step(done, all)?;
            let edit = |scope| self.edit_policy(Action::Apply, scope, |stored| manifest.impose(stored));
            let results = join_all(scopes.iter().map(edit)).await;
            done += results.iter().flatten().count();
            self.note_steps(done, all);
            for result in results {
                let (before, after) = result?;
                differences.extend((before != after).then_some(Difference { before, after }));
            }
        }
        // Of two applies at once, the one that ends last sees all that both wrote. So they never both succeed on a
        // mixture.
        if all > 0
            && let Some(undone) = self.differences(manifest).await?.first()
        {
            let message =
                format!("{} was changed meanwhile, perhaps by another manifest of this name", undone.after.scope);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        differences.sort_by(|a, b| a.after.scope.cmp(&b.after.scope));
        Ok(differences)
    }
}

/// Fails if the difference leaves anything on a tier that is not among `planned`, which is all that will be stored.
fn check_tiers(
    Difference { before, after }: &Difference,
    planned: &BTreeMap<Scope, StoredPolicy>,
) -> Result<(), Error> {
    let exists = |tier: &Id| planned.get(&Scope::of_tier(tier, None)).is_some_and(|stored| stored.is_tier);
    if let Some(tier) =
        after.policy.subscription.tier.as_ref().filter(|tier| !exists(tier) && before.tier() != after.tier())
    {
        return Err(no_such_tier(tier));
    }
    let Some(tier) = after.scope.tier.as_ref().filter(|_| before.is_tier && !after.is_tier) else { return Ok(()) };
    for stored in planned.values() {
        match &stored.scope.entity {
            Some(member) if stored.tier() == Some(tier.as_str()) => return Err(still_in_use(tier, member)),
            None if stored.scope.tier.as_ref() == Some(tier) && !stored.is_empty() => {
                let message = format!("the tier cannot go while {} is stored: delete that first", stored.scope);
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            _ => {}
        }
    }
    Ok(())
}
