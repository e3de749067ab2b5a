//! The scopes at which an operator stores limits.

use std::fmt;

use super::Id;

/// A place where limits are stored. [`LimitSource`](crate::LimitSource) gives the order in which they win.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub(crate) entity: Option<Id>,
    /// Never beside an entity.
    pub(crate) tier: Option<Id>,
    pub(crate) resource: Option<Id>,
}

impl Scope {
    /// Every bucket in the namespace.
    pub fn system() -> Self {
        Self::of(None, None)
    }

    /// Each entity's bucket for `resource`.
    pub fn resource(resource: impl AsRef<str>) -> Self {
        Self::of(None, Some(Id::listed(resource.as_ref())))
    }

    /// Each of the buckets of `entity`, which has one for every resource.
    pub fn entity(entity: impl AsRef<str>) -> Self {
        Self::of_entity(&Id::listed(entity.as_ref()))
    }

    /// The one bucket of `entity` for `resource`.
    pub fn entity_resource(entity: impl AsRef<str>, resource: impl AsRef<str>) -> Self {
        Self { entity: Some(Id::listed(entity.as_ref())), ..Self::resource(resource) }
    }

    /// Each bucket of the entities that are on `tier`, and of the charges that [name](crate::Charge::tier) it.
    pub fn tier(tier: impl AsRef<str>) -> Self {
        Self::of_tier(&Id::listed(tier.as_ref()), None)
    }

    /// The same, for `resource` alone.
    pub fn tier_resource(tier: impl AsRef<str>, resource: impl AsRef<str>) -> Self {
        Self { resource: Some(Id::listed(resource.as_ref())), ..Self::tier(tier) }
    }

    /// The tier, if the scope is one or is an override of one.
    pub fn tier_id(&self) -> Option<&str> {
        self.tier.as_ref().map(Id::as_str)
    }

    /// The entity, unless the scope covers all of them.
    pub fn entity_id(&self) -> Option<&str> {
        self.entity.as_ref().map(Id::as_str)
    }

    /// The resource, unless the scope covers all of them.
    pub fn resource_id(&self) -> Option<&str> {
        self.resource.as_ref().map(Id::as_str)
    }

    pub(crate) fn of(entity: Option<Id>, resource: Option<Id>) -> Self {
        Self { entity, tier: None, resource }
    }

    pub(crate) fn of_entity(entity: &Id) -> Self {
        Self::of(Some(entity.clone()), None)
    }

    pub(crate) fn of_tier(tier: &Id, resource: Option<&Id>) -> Self {
        Self { entity: None, tier: Some(tier.clone()), resource: resource.cloned() }
    }

    /// Whether it is a tier itself, and not one of its overrides.
    pub(crate) fn is_whole_tier(&self) -> bool {
        self.tier.is_some() && self.resource.is_none()
    }

    /// The four scopes that bear on a bucket: the system, the resource, the entity, and the two together.
    pub(crate) fn over(entity: &Id, resource: &Id) -> [Self; 4] {
        [(None, None), (None, Some(resource)), (Some(entity), None), (Some(entity), Some(resource))]
            .map(|(entity, resource)| Self::of(entity.cloned(), resource.cloned()))
    }

    /// Whether it names this entity and this resource, as far as it names either.
    pub(crate) fn covers(&self, entity: Option<&Id>, resource: Option<&Id>) -> bool {
        self.entity.as_ref().is_none_or(|own| Some(own) == entity)
            && self.resource.as_ref().is_none_or(|own| Some(own) == resource)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.entity, &self.tier, &self.resource) {
            (None, None, None) => return f.write_str("the system"),
            (None, None, Some(resource)) => return write!(f, "resource {resource:?}"),
            (Some(entity), ..) => write!(f, "entity {entity:?}")?,
            (None, Some(tier), _) => write!(f, "tier {tier:?}")?,
        }
        self.resource.iter().try_for_each(|resource| write!(f, " on resource {resource:?}"))
    }
}
