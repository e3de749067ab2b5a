//! Keeps the entities a forest with a depth of at most four, whatever changes run at once.
//!
//! A change that puts an entity below another requires each new ancestor to have the parent that was read, and gives it
//! a new revision. A move or a delete requires its own entity's revision. So of two changes that could together make a
//! cycle, too deep a tree or an orphan, the second fails its condition and is planned again.

use futures_util::future::try_join_all;

use super::Admin;
use crate::dynamo::{Found, Write};
use crate::model::{Entity, Entry, Error, ErrorKind, Id, MOST_DEPTH, Scope};
use crate::strategy::tuning;

impl Admin {
    /// Checks the parent of `entity`, notes its further ancestors, and gives the writes that put it there.
    pub(super) async fn place(&self, entity: &mut Entity, before: Option<&Entity>) -> Result<Vec<Write>, Error> {
        let ancestors = self.ancestors(entity).await?;
        entity.further_ancestors = ancestors.iter().map_while(Entity::payer).cloned().collect();
        let (id, old_parent) = (&entity.id, before.and_then(|before| before.parent.clone()));
        if old_parent == entity.parent {
            return Ok(Vec::new());
        }
        if before.is_some()
            && !ancestors.is_empty()
            && self.has_descendants_at(id, MOST_DEPTH - ancestors.len()).await?
        {
            return Err(too_deep(id));
        }
        let unlink = old_parent.map(|parent| Write::Unlink { parent, child: id.clone() });
        let link = entity.parent.clone().map(|parent| Write::Link { parent, child: id.clone() });
        Ok(ancestors.into_iter().map(Write::Ancestor).chain(unlink).chain(link).collect())
    }

    pub(super) async fn child_ids(&self, parent: &Id) -> Result<Vec<Id>, Error> {
        let pick = |found| if let Found::Child(child) = found { Some(child) } else { None };
        self.list(self.table.store.keys.children_of(parent), pick).await
    }

    pub(super) async fn require_no_children(&self, id: &Id) -> Result<(), Error> {
        let Some(child) = self.child_ids(id).await?.into_iter().next() else { return Ok(()) };
        let message = format!("entity {id:?} has children, such as {child:?}: move or delete them first");
        Err(Error::new(ErrorKind::Conflict, message))
    }

    /// The parent first.
    async fn ancestors(&self, entity: &Entity) -> Result<Vec<Entity>, Error> {
        let mut ancestors: Vec<Entity> = Vec::new();
        while let Some(parent) = ancestors.last().unwrap_or(entity).parent.clone() {
            if parent == entity.id {
                return Err(own_ancestor(&parent));
            }
            if ancestors.len() == MOST_DEPTH - 1 {
                return Err(too_deep(&entity.id));
            }
            ancestors.push(self.registered(&parent).await?);
        }
        Ok(ancestors)
    }

    async fn has_descendants_at(&self, id: &Id, depth: usize) -> Result<bool, Error> {
        let mut generation = vec![id.clone()];
        for _ in 0..depth {
            generation = self.links_below(&generation).await?.into_iter().map(|(_, child)| child).collect();
        }
        Ok(!generation.is_empty())
    }

    /// The entity, then its children, then theirs. No generation is empty.
    pub(super) async fn generations(&self, id: &Id) -> Result<Vec<Vec<Id>>, Error> {
        let mut generations = vec![vec![id.clone()]];
        while let Some(last) = generations.last().filter(|_| generations.len() < MOST_DEPTH) {
            let next: Vec<_> = self.links_below(last).await?.into_iter().map(|(_, child)| child).collect();
            if next.is_empty() {
                break;
            }
            generations.push(next);
        }
        Ok(generations)
    }

    /// Each child of each of `parents`, after its parent.
    pub(super) async fn links_below(&self, parents: &[Id]) -> Result<Vec<(Id, Id)>, Error> {
        let mut links = Vec::new();
        for parents in parents.chunks(tuning::CALLS_AT_ONCE) {
            let families = try_join_all(parents.iter().map(|parent| self.child_ids(parent))).await?;
            for (parent, children) in parents.iter().zip(families) {
                links.extend(children.into_iter().map(|child| (parent.clone(), child)));
            }
        }
        Ok(links)
    }

    /// The entry of the entity, and then that of each ancestor that its requests are charged to.
    pub(super) async fn cascade(&self, id: &Id) -> Result<Vec<(Id, Entry)>, Error> {
        let (mut cascade, mut next) = (Vec::new(), Some(id.clone()));
        while let Some(id) = next.filter(|_| cascade.len() < MOST_DEPTH) {
            let entry = self.entry(&Scope::of_entity(&id)).await?;
            next = entry.entity.as_ref().and_then(Entity::payer).cloned();
            cascade.push((id, entry));
        }
        Ok(cascade)
    }
}

pub(super) fn own_ancestor(id: &Id) -> Error {
    Error::new(ErrorKind::Cycle, format!("entity {id:?} would be its own ancestor"))
}

pub(super) fn too_deep(id: &Id) -> Error {
    Error::invalid(format!("entity {id:?} cannot go there: a tree is at most {MOST_DEPTH} deep"))
}
