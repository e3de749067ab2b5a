//! What an operator stores for a scope: the system, a resource, an entity, or an entity's use of a resource.

use std::fmt;

use super::{Id, Limit};

/// The most entities that one cascade charges: the entity and three ancestors.
pub(crate) const MOST_DEPTH: usize = 4;

/// Whether requests are limited as usual, all refused, or all admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// The limits apply.
    #[default]
    Limited,
    /// Every request is refused, with 403. This wins over an exemption at any other scope.
    Disabled,
    /// Every request is admitted, and nothing is charged.
    Exempt,
}

impl Access {
    /// The access of a request that two scopes bear on.
    pub(crate) fn and(self, other: Self) -> Self {
        if self == Self::Disabled || other == Self::Limited { self } else { other }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Limited => "limited",
            Self::Disabled => "disabled",
            Self::Exempt => "exempt",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) limits: Vec<Limit>,
    pub(crate) access: Access,
}

/// Whom an entity's requests charge besides itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ancestry {
    pub(crate) parent: Id,
    /// The parent's ancestors when the entity was last written. Only a hint, so that a cold node can read them all at
    /// once: each entity's own `parent` decides.
    pub(crate) further: Vec<Id>,
}
