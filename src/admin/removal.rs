//! Removing a customer: an entity, all that is below it, and what their requests left behind.

use std::collections::HashSet;

use futures_util::future::join_all;

use super::Admin;
use crate::dynamo::{Found, Key, Remnant};
use crate::model::{Action, AuditRecord, Entity, Error, ErrorKind, Id, Scope};
use crate::protocol::CallKind;
use crate::strategy::tuning;

/// What [`Admin::plan_removal`] is to take.
///
/// ```
/// use tower_dynamo_limit::admin::Removal;
///
/// let everything = Removal::new("acme").recursive().purge();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Removal {
    entity: Id,
    is_recursive: bool,
    purges: bool,
}

/// What a [`Removal`] would delete.
#[derive(Clone, Debug)]
pub struct RemovalPlan {
    root: Id,
    registered: Option<Entity>,
    generations: Vec<Vec<Id>>,
    remnants: Vec<(Remnant, Key)>,
}

impl Removal {
    /// The entity, with the limits and access that are stored for it.
    pub fn new(entity: impl AsRef<str>) -> Self {
        Self { entity: Id::listed(entity.as_ref()), is_recursive: false, purges: false }
    }

    /// Also every entity below it.
    pub fn recursive(mut self) -> Self {
        self.is_recursive = true;
        self
    }

    /// Also their buckets, balances and usage, which a scan of the table finds. The entity then need not be registered.
    ///
    /// Audit records stay, and so does what was charged to ancestors. A request that comes later starts a full bucket.
    pub fn purge(mut self) -> Self {
        self.purges = true;
        self
    }
}

impl RemovalPlan {
    /// The entity that was named, if it is registered.
    pub fn entity(&self) -> Option<&Entity> {
        self.registered.as_ref()
    }

    /// Its id, and then those of the entities below it.
    pub fn entities(&self) -> impl Iterator<Item = &str> {
        self.generations.iter().flatten().map(Id::as_str)
    }

    /// How many items hold their buckets, permits, sessions and penalties.
    pub fn bucket_items(&self) -> usize {
        self.count(Remnant::Bucket)
    }

    /// How many hold their balances.
    pub fn balance_items(&self) -> usize {
        self.count(Remnant::Balances)
    }

    /// How many hold their usage.
    pub fn usage_items(&self) -> usize {
        self.count(Remnant::Usage)
    }

    fn count(&self, wanted: Remnant) -> usize {
        self.remnants.iter().filter(|(remnant, _)| *remnant == wanted).count()
    }
}

impl Admin {
    /// Finds what `removal` would delete, and writes nothing.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is nothing to delete, and [`Conflict`](ErrorKind::Conflict) if the
    /// entity has children and the removal is not recursive.
    pub async fn plan_removal(&self, removal: Removal) -> Result<RemovalPlan, Error> {
        let (root, keys) = (removal.entity, &self.table.store.keys);
        let (entry, generations) = (
            self.entry(&Scope::of_entity(&root)).await?,
            match removal.is_recursive {
                true => self.generations(&root).await?,
                false => self.require_no_children(&root).await.map(|()| vec![vec![root.clone()]])?,
            },
        );
        if !removal.purges {
            let registered = Some(self.registered(&root).await?);
            return Ok(RemovalPlan { root, registered, generations, remnants: Vec::new() });
        }
        let family: HashSet<_> = generations.iter().flatten().collect();
        let pick = |found| {
            let Found::Key(key) = found else { return None };
            let (_, remnant) = key.remnant().filter(|(entity, _)| family.contains(entity))?;
            Some((remnant, key))
        };
        let remnants = self.list(keys.all_remnants(), pick).await?;
        let has_nothing = entry.entity.is_none() && entry.stored.is_empty() && remnants.is_empty();
        if has_nothing && self.list_entries(keys.entries_of(&root)).await?.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, format!("the table holds nothing of entity {root:?}")));
        }
        Ok(RemovalPlan { root, registered: entry.entity, generations, remnants })
    }

    /// Deletes what `plan` lists. The entity that was named goes last, so after a failure, plan and remove again.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if one of the entities has gained a child since the plan.
    pub async fn remove(&self, plan: &RemovalPlan) -> Result<(), Error> {
        let (mut done, all) = (0, plan.remnants.len() + plan.entities().count());
        let mut count = |results: Vec<Result<(), Error>>| {
            done += results.iter().flatten().count();
            self.note_steps(done, all);
            results.into_iter().collect::<Result<(), _>>()?;
            if done < all { self.step(done, all) } else { Ok(()) }
        };
        count(Vec::new())?;
        // Before the entities, since only they lead from the one that was named to the items of those below it.
        if !plan.remnants.is_empty() {
            self.record_purge(plan).await?;
        }
        for remnants in plan.remnants.chunks(tuning::CALLS_AT_ONCE) {
            count(join_all(remnants.iter().map(|(_, key)| self.delete_item(key))).await)?;
        }
        for generation in plan.generations.iter().rev() {
            for entities in generation.chunks(tuning::CHANGES_AT_ONCE) {
                count(join_all(entities.iter().map(|entity| self.erase(entity))).await)?;
            }
        }
        Ok(())
    }

    async fn delete_item(&self, key: &Key) -> Result<(), Error> {
        Ok(self.call(CallKind::new("DeleteItem", 1).repeatable(), || self.table.store.delete(key)).await?)
    }

    async fn record_purge(&self, plan: &RemovalPlan) -> Result<(), Error> {
        let counts =
            [("buckets", plan.bucket_items()), ("balances", plan.balance_items()), ("usage", plan.usage_items())];
        let fields = counts.into_iter().filter(|(_, items)| *items > 0);
        let before = fields.map(|(kind, items)| (format!("items.{kind}"), items.to_string())).collect();
        let record = AuditRecord { before, ..self.record(Action::DeleteEntity, &Scope::of_entity(&plan.root)) };
        self.commit(&record, &[]).await.map(drop)
    }
}
