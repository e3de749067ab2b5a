//! The scopes at which an operator stores limits, and what is stored at one.

use std::collections::BTreeMap;
use std::fmt;

use super::{Access, Id, Limit, Policy};

/// A place where limits are stored. [`LimitSource`](crate::LimitSource) gives the order in which they win.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub(crate) entity: Option<Id>,
    pub(crate) resource: Option<Id>,
}

impl Scope {
    /// Every bucket in the namespace.
    pub fn system() -> Self {
        Self { entity: None, resource: None }
    }

    /// Each entity's bucket for `resource`.
    pub fn resource(resource: impl AsRef<str>) -> Self {
        Self { entity: None, resource: Some(Id::listed(resource.as_ref())) }
    }

    /// Each of the buckets of `entity`, which has one for every resource.
    pub fn entity(entity: impl AsRef<str>) -> Self {
        Self::of_entity(&Id::listed(entity.as_ref()))
    }

    /// The one bucket of `entity` for `resource`.
    pub fn entity_resource(entity: impl AsRef<str>, resource: impl AsRef<str>) -> Self {
        Self { entity: Some(Id::listed(entity.as_ref())), ..Self::resource(resource) }
    }

    /// The entity, unless the scope covers all of them.
    pub fn entity_id(&self) -> Option<&str> {
        self.entity.as_ref().map(Id::as_str)
    }

    /// The resource, unless the scope covers all of them.
    pub fn resource_id(&self) -> Option<&str> {
        self.resource.as_ref().map(Id::as_str)
    }

    pub(crate) fn of_entity(entity: &Id) -> Self {
        Self { entity: Some(entity.clone()), resource: None }
    }

    /// The four scopes that bear on a bucket: the system, the resource, the entity, and the two together.
    pub(crate) fn over(entity: &Id, resource: &Id) -> [Self; 4] {
        [(None, None), (None, Some(resource)), (Some(entity), None), (Some(entity), Some(resource))]
            .map(|(entity, resource)| Self { entity: entity.cloned(), resource: resource.cloned() })
    }

    /// Whether it names this entity and this resource, as far as it names either.
    pub(crate) fn covers(&self, entity: Option<&Id>, resource: Option<&Id>) -> bool {
        self.entity.as_ref().is_none_or(|own| Some(own) == entity)
            && self.resource.as_ref().is_none_or(|own| Some(own) == resource)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.entity, &self.resource) {
            (None, None) => f.write_str("the system"),
            (None, Some(resource)) => write!(f, "resource {resource:?}"),
            (Some(entity), None) => write!(f, "entity {entity:?}"),
            (Some(entity), Some(resource)) => write!(f, "entity {entity:?} on resource {resource:?}"),
        }
    }
}

/// The limits and the access that are stored at one [`Scope`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPolicy {
    pub(crate) scope: Scope,
    pub(crate) policy: Policy,
    /// The manifest that manages each limit, by the limit's name.
    pub(crate) managers: BTreeMap<String, String>,
    pub(crate) access_manager: Option<String>,
}

impl StoredPolicy {
    pub(crate) fn empty(scope: Scope) -> Self {
        Self { scope, policy: Policy::default(), managers: BTreeMap::new(), access_manager: None }
    }

    /// Where it is stored.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The limits, by name.
    pub fn limits(&self) -> &[Limit] {
        &self.policy.limits
    }

    /// Whether the scope is disabled or exempt.
    pub fn access(&self) -> Access {
        self.policy.access
    }

    /// The name of the manifest that manages the limit called `limit`, if one does.
    pub fn managed_by(&self, limit: &str) -> Option<&str> {
        self.managers.get(limit).map(String::as_str)
    }

    /// The name of the manifest that manages the access, if one does.
    pub fn access_managed_by(&self) -> Option<&str> {
        self.access_manager.as_deref()
    }

    /// Whether nothing is stored.
    pub fn is_empty(&self) -> bool {
        self.policy == Policy::default() && self.access_manager.is_none()
    }

    pub(crate) fn put(&mut self, limit: Limit) {
        match self.policy.limits.binary_search_by(|known| known.name().cmp(limit.name())) {
            Ok(index) => self.policy.limits[index] = limit,
            Err(index) => self.policy.limits.insert(index, limit),
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.policy.limits.retain(|limit| limit.name() != name);
        self.managers.remove(name);
    }
}
