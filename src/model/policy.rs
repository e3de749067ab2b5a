//! What an operator stores for a scope, as far as requests need it.

use std::cmp::Reverse;
use std::fmt;
use std::time::SystemTime;

use super::moment::end_of;
use super::{Id, Limit, Subscription};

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
    /// By name, and then the latest end first.
    pub(crate) limits: Vec<Limit>,
    pub(crate) access: Access,
    /// The latest end is first.
    pub(crate) temporary_access: Vec<(Access, SystemTime)>,
    /// Only an entity has one.
    pub(crate) subscription: Subscription,
}

impl Policy {
    /// Replaces the limit of the same name and expiry.
    pub(crate) fn insert(&mut self, limit: Limit) {
        match self.position(&limit) {
            Ok(index) => self.limits[index] = limit,
            Err(index) => self.limits.insert(index, limit),
        }
    }

    fn position(&self, limit: &Limit) -> Result<usize, usize> {
        self.limits
            .binary_search_by_key(&(limit.name(), Reverse(limit.end())), |known| (known.name(), Reverse(known.end())))
    }

    /// Replaces the access of the same expiry.
    pub(crate) fn insert_access(&mut self, access: Access, expiry: Option<SystemTime>) {
        let Some(expiry) = expiry else { return self.access = access };
        self.temporary_access.retain(|(_, known)| *known != expiry);
        self.temporary_access.push((access, expiry));
        self.temporary_access.sort_by_key(|(_, expiry)| Reverse(*expiry));
    }

    /// Adds what the scope's terms hold. A limit is in both only if version 0.1.0 has stored it since, so that one
    /// stays.
    pub(crate) fn add_terms(&mut self, terms: Self) {
        for limit in terms.limits {
            if let Err(index) = self.position(&limit) {
                self.limits.insert(index, limit);
            }
        }
        self.access = self.access.and(terms.access);
        (self.temporary_access, self.subscription) = (terms.temporary_access, terms.subscription);
    }

    /// The access at `now`, in nanoseconds since the Unix epoch, and when that ends.
    pub(crate) fn access_at(&self, now: i64) -> (Access, Option<SystemTime>) {
        let running = self.temporary_access.iter().rfind(|(_, expiry)| now < end_of(Some(*expiry)));
        running.map_or((self.access, None), |(access, expiry)| (*access, Some(*expiry)))
    }

    /// When each part that has an expiry ends.
    pub(crate) fn ends(&self) -> impl Iterator<Item = i64> {
        let of_access = self.temporary_access.iter().map(|(_, expiry)| *expiry);
        self.limits.iter().filter_map(Limit::expires_at).chain(of_access).map(|expiry| end_of(Some(expiry)))
    }
}

/// Whom an entity's requests charge besides itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ancestry {
    pub(crate) parent: Id,
    /// The parent's ancestors when the entity was last written. Only a hint, so that a cold node can read them all at
    /// once: each entity's own `parent` decides.
    pub(crate) further: Vec<Id>,
}
