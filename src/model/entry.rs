//! All that is stored for one scope, as an operator's change reads and writes it.

use std::collections::BTreeSet;

use super::{Entity, Scope, StoredPolicy};

/// It is kept in two items: the *policy*, with what version 0.1.0 can express, and the *terms*, with the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) stored: StoredPolicy,
    pub(crate) entity: Option<Entity>,
    pub(crate) policy_item: ItemState,
    /// `None` if there is no such item.
    pub(crate) terms_item: Option<ItemState>,
}

/// What a change must know of an item that it rewrites.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ItemState {
    /// The id of the last change to the item, or to the tree below its entity.
    pub(crate) revision: Option<u64>,
    /// On a tier, the id of the last change that put an entity on it.
    pub(crate) joined: Option<u64>,
    /// The names of the attributes that this release does not know. A change leaves them as they are.
    pub(crate) unknown: BTreeSet<String>,
}

impl Entry {
    pub(crate) fn empty(scope: Scope) -> Self {
        Self { stored: StoredPolicy::empty(scope), entity: None, policy_item: ItemState::default(), terms_item: None }
    }

    /// Adds what the scope's other item holds.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        if self.terms_item.is_some() {
            std::mem::swap(self, &mut other);
        }
        self.stored.add_terms(other.stored);
        self.terms_item = other.terms_item;
        if let Some(entity) = &mut self.entity {
            entity.subscription.clone_from(&self.stored.policy.subscription);
        }
    }

    /// Takes everything out, unknown attributes too, so that writing the entry deletes its items.
    pub(crate) fn clear(&mut self) {
        *self = Self::empty(self.stored.scope.clone());
    }

    pub(crate) fn needs_policy_item(&self) -> bool {
        !self.stored.plain().is_empty() || self.entity.is_some() || !self.policy_item.unknown.is_empty()
    }

    /// The system's stays for good, since it tells nodes that the namespace has terms.
    pub(crate) fn needs_terms_item(&self) -> bool {
        let stays = |item: &ItemState| !item.unknown.is_empty() || self.stored.scope == Scope::system();
        !self.stored.terms().is_empty() || self.terms_item.as_ref().is_some_and(stays)
    }

    pub(crate) fn unknown_attributes(&self) -> impl Iterator<Item = &String> {
        self.policy_item.unknown.iter().chain(self.terms_item.iter().flat_map(|item| &item.unknown))
    }

    pub(crate) fn has_same_revisions(&self, other: &Self) -> bool {
        self.policy_item == other.policy_item && self.terms_item == other.terms_item
    }
}
