//! A registered entity, and the item that holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::{Id, Scope, StoredPolicy};

/// A key, user, team or organisation that has been registered, to give it a parent, a name or metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entity {
    pub(crate) id: Id,
    pub(crate) name: Option<String>,
    pub(crate) parent: Option<Id>,
    pub(crate) cascade: bool,
    /// As in [`Ancestry`](super::Ancestry).
    pub(crate) further_ancestors: Vec<Id>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) created_at: SystemTime,
}

impl Entity {
    /// The id that charges name. One over 128 bytes is given as its start and a hash: [`Admin`](crate::admin::Admin)
    /// takes that form too, but a [`Charge`](crate::Charge) needs the whole text.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The name for people to read.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The id of the entity above it.
    pub fn parent(&self) -> Option<&str> {
        self.parent.as_ref().map(Id::as_str)
    }

    /// Whether what charges this entity also charges its parent.
    pub fn cascades(&self) -> bool {
        self.cascade
    }

    /// Text that the limiter keeps and never reads.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// When it was registered, to the second.
    pub fn created_at(&self) -> SystemTime {
        self.created_at
    }

    /// The parent, if requests charge it.
    pub(crate) fn payer(&self) -> Option<&Id> {
        self.parent.as_ref().filter(|_| self.cascade)
    }
}

/// All that is stored for one scope, which is one item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) stored: StoredPolicy,
    pub(crate) entity: Option<Entity>,
    /// The id of the last change to the item, or to the tree below its entity.
    pub(crate) revision: Option<u64>,
    /// The names of the item's attributes that this release does not know. A change leaves them as they are.
    pub(crate) unknown: BTreeSet<String>,
}

impl Entry {
    pub(crate) fn empty(scope: Scope) -> Self {
        Self { stored: StoredPolicy::empty(scope), entity: None, revision: None, unknown: BTreeSet::new() }
    }

    /// Takes everything out, unknown attributes too, so that writing the entry deletes its item.
    pub(crate) fn clear(&mut self) {
        *self = Self { revision: self.revision, ..Self::empty(self.stored.scope.clone()) };
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.entity.is_none() && self.unknown.is_empty()
    }
}
