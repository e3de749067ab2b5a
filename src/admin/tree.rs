//! Keeps the entities a forest with a depth of at most four, whatever changes run at once.
//!
//! A change that puts an entity below another requires each new ancestor to have the parent that was read, and gives it
//! a new revision. A move or a delete requires its own entity's revision. So of two changes that could together make a
//! cycle, too deep a tree or an orphan, the second fails its condition and is planned again.

use futures_util::future::try_join_all;

use super::Admin;
use crate::dynamo::{Found, Write};
use crate::model::{Entity, Error, ErrorKind, Id, MOST_DEPTH};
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

    /// The parent first.
    async fn ancestors(&self, entity: &Entity) -> Result<Vec<Entity>, Error> {
        let mut ancestors: Vec<Entity> = Vec::new();
        while let Some(parent) = ancestors.last().unwrap_or(entity).parent.clone() {
            if parent == entity.id {
                return Err(Error::new(ErrorKind::Cycle, format!("entity {parent:?} would be its own ancestor")));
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
            let mut next = Vec::new();
            for parents in generation.chunks(tuning::CALLS_AT_ONCE) {
                next.extend(try_join_all(parents.iter().map(|parent| self.child_ids(parent))).await?.concat());
            }
            generation = next;
        }
        Ok(!generation.is_empty())
    }
}

fn too_deep(id: &Id) -> Error {
    Error::invalid(format!("entity {id:?} cannot go there: a tree is at most {MOST_DEPTH} deep"))
}
