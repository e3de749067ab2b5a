//! A registered entity.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{Id, Subscription, subscription_getters};

/// A key, user, team or organisation that has been registered, to give it a parent, a tier, a name or metadata.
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
    /// A copy of its policy's.
    pub(crate) subscription: Subscription,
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

    subscription_getters!(subscription);

    /// The parent, if requests charge it.
    pub(crate) fn payer(&self) -> Option<&Id> {
        self.parent.as_ref().filter(|_| self.cascade)
    }
}
