//! Registering entities.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::{Duration, UNIX_EPOCH};

use super::change::Draft;
use super::{Admin, EntityFields};
use crate::dynamo::Write;
use crate::ledger::time::SECOND;
use crate::model::{Action, Entity, Entry, Error, ErrorKind, Id, Scope};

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
            let entity = Entity {
                id: id.clone(),
                name: None,
                parent: None,
                cascade: true,
                further_ancestors: Vec::new(),
                metadata: BTreeMap::new(),
                subscription: entry.stored.policy.subscription.clone(),
                created_at: UNIX_EPOCH + Duration::from_secs((self.table.host.now() / SECOND).unsigned_abs()),
            };
            self.draft_entity(Draft::new(Action::CreateEntity, entry), entity, fields).await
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
    /// [`NotFound`](ErrorKind::NotFound) if the entity or its new parent is not registered, or its new tier does not exist;
    /// [`Cycle`](ErrorKind::Cycle) if it would be its own ancestor; [`Invalid`](ErrorKind::Invalid) if a field is too
    /// long, its time zone or billing day does not exist, or the tree would be more than four deep.
    pub async fn update_entity(&self, id: impl AsRef<str>, fields: EntityFields) -> Result<Entity, Error> {
        let (id, fields) = (&Id::listed(id.as_ref()), &fields);
        let plan = |entry: Entry| async move {
            let entity = registered(id, entry.clone())?;
            let is_move = fields.parent.as_ref().is_some_and(|parent| *parent != entity.parent);
            let action = if is_move { Action::MoveEntity } else { Action::UpdateEntity };
            self.draft_entity(Draft::new(action, entry), entity, fields).await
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
        let mut fields = EntityFields::new();
        fields.parent = Some(parent.map(Id::listed));
        self.update_entity(id, fields).await
    }

    /// Deletes an entity, and the limits and access that are stored for it. Its buckets, balances, usage and audit records stay.
    ///
    /// Its id is then limited like any that is not registered. To shut it out, [disable](Self::set_access) it instead.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if it is not registered, and [`Conflict`](ErrorKind::Conflict) if it has
    /// children.
    pub async fn delete_entity(&self, id: impl AsRef<str>) -> Result<(), Error> {
        let id = &Id::listed(id.as_ref());
        let plan = |entry: Entry| async move {
            let entity = registered(id, entry.clone())?;
            if let Some(child) = self.child_ids(id).await?.first() {
                let message = format!("entity {id:?} has children, such as {child:?}: move or delete them first");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            // There may be more than one transaction takes. They go first, so that a delete cut short can be repeated.
            for own in self.list_entries(self.table.store.keys.entries_of(id)).await? {
                let clear = |entry| ready(Ok(Draft::deletion(Action::DeleteLimits, entry)));
                self.change(&own.stored.scope, clear).await?;
            }
            let mut draft = Draft::deletion(Action::DeleteEntity, entry);
            draft.others.extend(entity.parent.map(|parent| Write::Unlink { parent, child: id.clone() }));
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
        for scopes in scopes.chunks(1000) {
            children.extend(self.entries(scopes).await?.into_iter().filter_map(|entry| entry.entity));
        }
        // One may have been moved between the two reads.
        children.retain(|child| child.parent.as_ref() == Some(&id));
        children.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(children)
    }

    /// Every registered entity, by id. It scans the table.
    pub async fn entities(&self) -> Result<Vec<Entity>, Error> {
        let holds_entity = |scope: &Scope| scope.entity.is_some() && scope.resource.is_none();
        let entries = self.list_entries_needing([self.table.store.keys.all_entries()], holds_entity).await?;
        Ok(entries.into_iter().filter_map(|entry| entry.entity).collect())
    }

    pub(super) async fn registered(&self, id: &Id) -> Result<Entity, Error> {
        registered(id, self.entry(&Scope::of_entity(id)).await?)
    }

    async fn draft_entity(&self, mut draft: Draft, mut entity: Entity, fields: &EntityFields) -> Result<Draft, Error> {
        fields.set_on(&mut entity)?;
        draft.others = self.place(&mut entity, draft.before.entity.as_ref()).await?;
        draft.after.stored.policy.subscription.clone_from(&entity.subscription);
        draft.after.entity = Some(entity);
        Ok(draft)
    }
}

fn registered(id: &Id, entry: Entry) -> Result<Entity, Error> {
    entry.entity.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("entity {id:?} is not registered")))
}
