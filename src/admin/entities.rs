//! Registering entities.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::{Duration, UNIX_EPOCH};

use super::change::Draft;
use super::handle::Pages;
use super::{Admin, EntityFields};
use crate::dynamo::{Found, Record, Write};
use crate::ledger::time::SECOND;
use crate::model::{Action, Entity, Entry, Error, ErrorKind, Id, Scope};
use crate::strategy::tuning;

impl Admin {
    /// Registers an entity. Limits that are already stored for its id stay.
    ///
    /// # Errors
    ///
    /// [`AlreadyExists`](ErrorKind::AlreadyExists) if it is registered, and otherwise as for
    /// [`update_entity`](Self::update_entity).
    pub async fn create_entity(&self, id: impl AsRef<str>, fields: EntityFields) -> Result<Entity, Error> {
        let (id, fields) = (&Id::listed(id.as_ref()), &fields);
        let plan = |entry: Entry| async move {
            if entry.entity.is_some() {
                return Err(Error::new(ErrorKind::AlreadyExists, format!("entity {id:?} already exists")));
            }
            self.draft_entity(id, entry, fields).await
        };
        registered(id, self.change(&Scope::of_entity(id), plan).await?.1)
    }

    /// Reads a registered entity.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if it is not registered, even if it has buckets or stored limits.
    pub async fn entity(&self, id: impl AsRef<str>) -> Result<Entity, Error> {
        let id = Id::listed(id.as_ref());
        self.registered(&id).await
    }

    /// Changes the fields that are set in `fields`.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the entity or its new parent is not registered, or its new tier does not
    /// exist; [`Cycle`](ErrorKind::Cycle) if it would be its own ancestor; [`Invalid`](ErrorKind::Invalid) if a field
    /// is too long, its time zone or billing day does not exist, or the tree would be more than four deep.
    pub async fn update_entity(&self, id: impl AsRef<str>, fields: EntityFields) -> Result<Entity, Error> {
        let (id, fields) = (&Id::listed(id.as_ref()), &fields);
        let plan = |entry: Entry| async move {
            registered(id, entry.clone())?;
            self.draft_entity(id, entry, fields).await
        };
        registered(id, self.change(&Scope::of_entity(id), plan).await?.1)
    }

    /// Moves an entity, with all that is below it, under `parent` or to the top. What it has spent stays charged to its
    /// old ancestors.
    ///
    /// # Errors
    ///
    /// As for [`update_entity`](Self::update_entity).
    pub async fn move_entity(&self, id: impl AsRef<str>, parent: Option<&str>) -> Result<Entity, Error> {
        self.update_entity(id, parent.into_iter().fold(EntityFields::new().no_parent(), EntityFields::parent)).await
    }

    /// Deletes an entity, and the limits and access that are stored for it. Its buckets, balances, usage and audit
    /// records stay. [`plan_removal`](Self::plan_removal) can take more.
    ///
    /// Its id is then limited like any that is not registered. To shut it out, [disable](Self::set_access) it instead.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if it is not registered, and [`Conflict`](ErrorKind::Conflict) if it has
    /// children.
    pub async fn delete_entity(&self, id: impl AsRef<str>) -> Result<(), Error> {
        let id = Id::listed(id.as_ref());
        self.registered(&id).await?;
        self.erase(&id).await
    }

    /// Deletes what is stored for an entity, whether or not it is registered.
    pub(super) async fn erase(&self, id: &Id) -> Result<(), Error> {
        let plan = |entry: Entry| async move {
            let parent = entry.entity.as_ref().and_then(|entity| entity.parent.clone());
            self.require_no_children(id).await?;
            // There may be more than one transaction takes. They go first, so that a delete cut short can be repeated.
            for own in self.list_entries(self.table.store.keys.entries_of(id)).await? {
                let clear = |entry| ready(Ok(Draft::deletion(Action::DeleteLimits, entry)));
                self.change(&own.stored.scope, clear).await?;
            }
            let mut draft = Draft::deletion(Action::DeleteEntity, entry);
            draft.others.extend(parent.map(|parent| Write::Unlink { parent, child: id.clone() }));
            Ok(draft)
        };
        self.change(&Scope::of_entity(id), plan).await.map(drop)
    }

    /// The entities directly below one, by id.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if it is not registered.
    pub async fn children(&self, id: impl AsRef<str>) -> Result<Vec<Entity>, Error> {
        let id = Id::listed(id.as_ref());
        self.registered(&id).await?;
        let scopes: Vec<_> = self.child_ids(&id).await?.iter().map(Scope::of_entity).collect();
        let mut children = Vec::new();
        for scopes in scopes.chunks(tuning::ENTITIES_AT_ONCE) {
            children.extend(self.entries(scopes).await?.into_iter().filter_map(|entry| entry.entity));
        }
        // One may have been moved between the two reads.
        children.retain(|child| child.parent.as_ref() == Some(&id));
        children.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(children)
    }

    /// Every registered entity, by id. It scans the table.
    pub async fn entities(&self) -> Result<Vec<Entity>, Error> {
        let (mut entities, mut pages) = (Vec::new(), self.entity_pages());
        while let Some(page) = pages.next().await? {
            entities.extend(page);
        }
        entities.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(entities)
    }

    /// The same a page at a time, in the table's own order, so that any number take little memory.
    pub fn entity_pages(&self) -> EntityPages<'_> {
        EntityPages { admin: self, pages: Pages::of(self.table.store.keys.all_entities()) }
    }

    pub(super) async fn registered(&self, id: &Id) -> Result<Entity, Error> {
        registered(id, self.entry(&Scope::of_entity(id)).await?)
    }

    /// Registers the entity with `fields`, or sets them if it is registered.
    pub(super) async fn draft_entity(&self, id: &Id, entry: Entry, fields: &EntityFields) -> Result<Draft, Error> {
        let mut draft = self.with_fields(id, entry, fields)?;
        if let Some(entity) = &mut draft.after.entity {
            draft.others = self.place(entity, draft.before.entity.as_ref()).await?;
        }
        Ok(draft)
    }

    /// The part of that which needs no other entity.
    pub(super) fn with_fields(&self, id: &Id, entry: Entry, fields: &EntityFields) -> Result<Draft, Error> {
        let mut entity = entry.entity.clone().unwrap_or_else(|| Entity {
            id: id.clone(),
            name: None,
            parent: None,
            cascade: true,
            further_ancestors: Vec::new(),
            metadata: BTreeMap::new(),
            subscription: entry.stored.policy.subscription.clone(),
            created_at: UNIX_EPOCH + Duration::from_secs((self.table.host.now() / SECOND).unsigned_abs()),
        });
        fields.set_on(&mut entity)?;
        let action = match &entry.entity {
            None => Action::CreateEntity,
            Some(old) if old.parent != entity.parent => Action::MoveEntity,
            Some(_) => Action::UpdateEntity,
        };
        let mut draft = Draft::new(action, entry);
        draft.after.stored.policy.subscription.clone_from(&entity.subscription);
        draft.after.entity = Some(entity);
        Ok(draft)
    }
}

/// The registered entities, as a scan finds them. Made by [`Admin::entity_pages`].
#[derive(Debug)]
pub struct EntityPages<'a> {
    admin: &'a Admin,
    pages: Pages,
}

impl EntityPages<'_> {
    /// The next page, which may be empty, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<Entity>>, Error> {
        let (admin, keys) = (self.admin, &self.admin.table.store.keys);
        let Some(page) = admin.next_page(&mut self.pages, |scope| scope.resource.is_none()).await? else {
            return Ok(None);
        };
        let pick = |found| if let Found::Entry(entry) = found { entry.entity } else { None };
        let mut entities: Vec<_> = page.into_iter().filter_map(pick).collect();
        // Tiers and calendars are in other items, which a namespace has only if its system has terms.
        if !entities.is_empty() && admin.read(&[keys.terms(&Scope::system())]).await?.iter().any(Record::exists) {
            for entities in entities.chunks_mut(tuning::ENTITIES_AT_ONCE) {
                let wanted: Vec<_> = entities.iter().map(|entity| keys.terms(&Scope::of_entity(&entity.id))).collect();
                for (entity, record) in entities.iter_mut().zip(admin.read(&wanted).await?) {
                    entity.subscription = record.terms()?.unwrap_or_default().subscription;
                }
            }
        }
        Ok(Some(entities))
    }
}

fn registered(id: &Id, entry: Entry) -> Result<Entity, Error> {
    entry.entity.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("entity {id:?} is not registered")))
}
