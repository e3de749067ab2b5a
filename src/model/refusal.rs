//! What usage keeps of why requests were refused.

use super::{Id, Limit, LimitSource, LimitStatus, Rejection, RejectionKind};

/// What refused a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Disabled,
    Limit(Obstacle),
}

/// The limit that gave a request its longest wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub(crate) entity: Id,
    /// `*` for a pooled limit or a balance.
    pub(crate) resource: Id,
    pub(crate) limit: Limit,
    pub(crate) source: LimitSource,
    pub(crate) never_fits: bool,
    pub(crate) is_penalized: bool,
    /// Whether it is the limit of the entity that counts the refusal, or of an ancestor. Callers can make up others
    /// without end, so those are counted by the limit's name alone.
    pub(crate) is_in_cascade: bool,
}

/// The refusals of one hour that had one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refused {
    pub(crate) cause: Cause,
    pub(crate) count: u64,
    /// A bit for each minute of the hour in which there was one.
    pub(crate) minutes: u64,
}

impl Cause {
    pub(crate) fn of(rejection: &Rejection, is_in_cascade: impl Fn(&Id) -> bool) -> Option<Self> {
        if rejection.kind() == RejectionKind::Disabled {
            return Some(Self::Disabled);
        }
        let enforced = rejection.violated().filter(|status| !status.limit.is_shadow());
        // A fallback has the wait of its quota, which is the limit that somebody has set.
        let status: &LimitStatus =
            enforced.max_by_key(|status| (status.balance.wait_nanos, !status.limit.is_balance()))?;
        Some(Self::Limit(Obstacle {
            entity: status.bucket.entity.clone(),
            resource: Id::stored(status.resource()),
            limit: status.limit.clone(),
            source: status.source,
            never_fits: rejection.kind() == RejectionKind::NeverFits,
            is_penalized: status.is_penalized,
            is_in_cascade: is_in_cascade(&status.bucket.entity),
        }))
    }

    pub(crate) fn is_counted_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Limit(a), Self::Limit(b)) if !a.is_in_cascade && !b.is_in_cascade => {
                a.limit.name() == b.limit.name()
            }
            _ => self == other,
        }
    }
}
