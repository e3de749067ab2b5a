//! Many entities to register or update, and what that would do.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::change::changed_fields;
use super::tiers::no_such_tier;
use super::tree::{own_ancestor, too_deep};
use super::{Admin, EntityFields};
use crate::model::{Action, Error, ErrorKind, Id, MOST_DEPTH, Scope};
use crate::strategy::tuning;

/// The rows of an import, in any order: a parent may come after its children.
///
/// ```
/// use tower_dynamo_limit::admin::{EntityFields, Roster};
///
/// let mut roster = Roster::new();
/// roster.push("key-1", EntityFields::new().parent("acme"));
/// roster.push("acme", EntityFields::new().name("Acme"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    pub(super) rows: Vec<(Id, EntityFields)>,
}

/// What importing a [`Roster`] would do, or all that is wrong with it. Made by [`Admin::plan_import`].
#[derive(Clone, Debug)]
pub struct ImportPlan {
    pub(super) roster: Roster,
    /// Parents come before their children.
    pub(super) changes: Vec<RowChange>,
    faults: Vec<RowFault>,
    /// Of each row and each ancestor of one, after the import.
    pub(super) parents: HashMap<Id, Option<Id>>,
}

/// A row that differs from what is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowChange {
    pub(super) row: usize,
    pub(super) entity: Id,
    pub(super) depth: usize,
    action: Action,
    fields: Vec<(String, Option<String>, Option<String>)>,
    manifest: Option<String>,
}

/// Why a row cannot be imported.
#[derive(Clone, Debug)]
pub struct RowFault {
    row: usize,
    error: Error,
}

impl Roster {
    /// One with no row.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row. The entity is registered if need be, and the fields that are not set keep their values.
    pub fn push(&mut self, id: impl AsRef<str>, fields: EntityFields) {
        self.rows.push((Id::listed(id.as_ref()), fields));
    }
}

impl ImportPlan {
    /// By row. Nothing can be imported unless there are none.
    pub fn faults(&self) -> &[RowFault] {
        &self.faults
    }

    /// In the order in which they are made.
    pub fn changes(&self) -> &[RowChange] {
        &self.changes
    }

    /// How many rows the roster has, changed or not.
    pub fn rows(&self) -> usize {
        self.roster.rows.len()
    }

    /// The parent of `entity`, then that one's, and so on. It is cut short if they go round in a circle.
    pub(super) fn ancestors<'a>(&'a self, entity: &'a Id) -> impl Iterator<Item = &'a Id> {
        std::iter::successors(Some(entity), |id| self.parents.get(*id)?.as_ref()).skip(1).take(2 * MOST_DEPTH)
    }

    /// What is wrong with where `entity` would be. A fault further up is left to the row that has it.
    fn misplacement(&self, entity: &Id) -> Option<Error> {
        let ancestors: Vec<_> = self.ancestors(entity).collect();
        let is_below_a_circle = ancestors.iter().enumerate().any(|(index, id)| ancestors[..index].contains(id));
        match ancestors.first()? {
            parent if !self.parents.contains_key(*parent) => {
                let message = format!("parent {parent:?} is neither among the rows nor registered");
                Some(Error::new(ErrorKind::NotFound, message))
            }
            _ if ancestors.contains(&entity) => Some(own_ancestor(entity)),
            _ => (ancestors.len() >= MOST_DEPTH && !is_below_a_circle).then(|| too_deep(entity)),
        }
    }
}

impl RowChange {
    /// Its place in the roster, from 0.
    pub fn row(&self) -> usize {
        self.row
    }

    /// The entity's id.
    pub fn entity(&self) -> &str {
        self.entity.as_str()
    }

    /// Whether the entity is not yet registered.
    pub fn is_new(&self) -> bool {
        self.action == Action::CreateEntity
    }

    /// The manifest that manages a field which the row changes, and whose next apply will change it back.
    pub fn manifest(&self) -> Option<&str> {
        self.manifest.as_deref()
    }

    /// Unless it is new: each field that changes, named as in an [`AuditRecord`](super::AuditRecord), with its old and
    /// new values.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Option<&str>, Option<&str>)> {
        self.fields.iter().map(|(name, old, new)| (name.as_str(), old.as_deref(), new.as_deref()))
    }
}

impl RowFault {
    /// Its place in the roster, from 0.
    pub fn row(&self) -> usize {
        self.row
    }

    /// What creating or updating that entity alone would fail with, or `AlreadyExists` for an id that an earlier row
    /// has.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl Admin {
    /// Compares `roster` with what is stored. It reads only the rows, their ancestors and their tiers, and writes
    /// nothing.
    pub async fn plan_import(&self, roster: Roster) -> Result<ImportPlan, Error> {
        let mut plan = ImportPlan { roster, changes: Vec::new(), faults: Vec::new(), parents: HashMap::new() };
        self.compare_rows(&mut plan).await?;
        self.find_ancestors(&mut plan).await?;
        self.check_tiers_exist(&mut plan).await?;
        self.check_places(&mut plan).await?;
        plan.faults.sort_by_key(|fault| fault.row);
        plan.changes.sort_unstable_by_key(|change| (change.depth, change.row));
        Ok(plan)
    }

    async fn compare_rows(&self, plan: &mut ImportPlan) -> Result<(), Error> {
        let (mut seen, mut rows) = (HashSet::new(), Vec::new());
        for (row, (id, _)) in plan.roster.rows.iter().enumerate() {
            if seen.insert(id) {
                rows.push(row);
            } else {
                let error = Error::new(ErrorKind::AlreadyExists, format!("entity {id:?} is in an earlier row too"));
                plan.faults.push(RowFault { row, error });
            }
        }
        drop(seen);
        for rows in rows.chunks(tuning::ENTITIES_AT_ONCE) {
            let scopes: Vec<_> = rows.iter().map(|row| Scope::of_entity(&plan.roster.rows[*row].0)).collect();
            for (&row, entry) in rows.iter().zip(self.entries(&scopes).await?) {
                let (id, fields) = &plan.roster.rows[row];
                let stored_parent = entry.entity.as_ref().and_then(|entity| entity.parent.clone());
                plan.parents.insert(id.clone(), fields.parent.clone().unwrap_or(stored_parent));
                let draft = match self.with_fields(id, entry, fields) {
                    Ok(draft) => draft,
                    Err(error) => {
                        plan.faults.push(RowFault { row, error });
                        continue;
                    }
                };
                let mut change = RowChange {
                    row,
                    entity: id.clone(),
                    depth: 0,
                    action: draft.action,
                    fields: Vec::new(),
                    manifest: None,
                };
                let (old, new) = changed_fields(&draft.before, &draft.after);
                change.manifest =
                    old.keys().find_map(|field| draft.before.stored.field_managed_by(field)).map(String::from);
                if !change.is_new() {
                    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
                    let field = |name: &String| (name.clone(), old.get(name).cloned(), new.get(name).cloned());
                    change.fields = names.into_iter().map(field).collect();
                    change.fields.shrink_to_fit();
                }
                plan.changes.extend((change.is_new() || !change.fields.is_empty()).then_some(change));
            }
            self.note_items_read(rows.len() as u64);
        }
        Ok(())
    }

    /// Adds the registered ancestors that have no row.
    async fn find_ancestors(&self, plan: &mut ImportPlan) -> Result<(), Error> {
        let mut asked = HashSet::new();
        for _ in 0..MOST_DEPTH {
            let unknown = plan.parents.values().flatten().filter(|parent| !plan.parents.contains_key(*parent));
            let scopes: Vec<_> =
                unknown.filter(|parent| asked.insert((*parent).clone())).map(Scope::of_entity).collect();
            for scopes in scopes.chunks(tuning::ENTITIES_AT_ONCE) {
                let registered = self.entries(scopes).await?.into_iter().filter_map(|entry| entry.entity);
                plan.parents.extend(registered.map(|entity| (entity.id, entity.parent)));
            }
        }
        Ok(())
    }

    async fn check_tiers_exist(&self, plan: &mut ImportPlan) -> Result<(), Error> {
        let rows = plan.roster.rows.iter().enumerate();
        let on_tiers = rows.filter_map(|(row, (_, fields))| Some((row, fields.tier.as_ref()?.as_ref()?)));
        let tiers = Vec::from_iter(BTreeSet::from_iter(on_tiers.clone().map(|(_, tier)| Scope::of_tier(tier, None))));
        let mut existing = HashSet::new();
        for scopes in tiers.chunks(tuning::ENTITIES_AT_ONCE) {
            let stored = self.entries(scopes).await?.into_iter().map(|entry| entry.stored);
            existing.extend(stored.filter(|stored| stored.is_tier).filter_map(|stored| stored.scope.tier));
        }
        let missing = on_tiers.filter(|(_, tier)| !existing.contains(*tier));
        plan.faults.extend(missing.map(|(row, tier)| RowFault { row, error: no_such_tier(tier) }));
        Ok(())
    }

    /// Checks the tree that the import would leave, and notes each change's depth in it.
    async fn check_places(&self, plan: &mut ImportPlan) -> Result<(), Error> {
        let misplaced = |(row, (id, _)): (usize, &(Id, _))| Some(RowFault { row, error: plan.misplacement(id)? });
        let repeats = plan.faults.iter().filter(|fault| fault.error.kind() == ErrorKind::AlreadyExists);
        let repeats: HashSet<_> = repeats.map(|fault| fault.row).collect();
        let rows = plan.roster.rows.iter().enumerate().filter(|(row, _)| !repeats.contains(row));
        let faults: Vec<_> = rows.filter_map(misplaced).collect();
        plan.faults.extend(faults);

        // What is below a moved entity goes with it, unless it has a row that says otherwise.
        let mut carried = HashMap::new();
        for index in 0..plan.changes.len() {
            let depth = 1 + plan.ancestors(&plan.changes[index].entity).count();
            let change = &mut plan.changes[index];
            change.depth = depth;
            if change.action == Action::MoveEntity && (2..=MOST_DEPTH).contains(&depth) {
                carried.insert(change.entity.clone(), (change.row, depth));
            }
        }
        let mut too_low = BTreeSet::new();
        while !carried.is_empty() {
            let (parents, mut next) = (Vec::from_iter(carried.keys().cloned()), HashMap::new());
            for (parent, child) in self.links_below(&parents).await? {
                let stays = plan.parents.get(&child).is_none_or(|planned| planned.as_ref() == Some(&parent));
                match carried.get(&parent).filter(|_| stays) {
                    Some(&(row, MOST_DEPTH)) => drop(too_low.insert(row)),
                    Some(&(row, depth)) => drop(next.insert(child, (row, depth + 1))),
                    None => {}
                }
            }
            carried = next;
        }
        plan.faults.extend(too_low.into_iter().map(|row| RowFault { row, error: too_deep(&plan.roster.rows[row].0) }));
        Ok(())
    }
}
