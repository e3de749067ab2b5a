//! What one request costs, and who pays.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{BucketId, Id, Limit, LimitSource, UnitCosts};

/// What to take from which buckets for one request.
///
/// A bucket is named by an *entity* (who pays) and a *resource* (for what). Both may be any text, and neither needs to
/// be registered. They are stored in the table and appear in logs, so hash a secret before you use it as one.
///
/// ```
/// use tower_dynamo_limit::{Charge, Limit};
///
/// let charge = Charge::new("key-1", "gpt-4")
///     .cost("tokens", 500)
///     .also(Charge::new("acme", "gpt-4").limits([Limit::per_minute("org-tpm", 1_000_000).unit("tokens")]));
/// assert_eq!(charge.entity(), Some("key-1"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Charge {
    /// Empty when exempt. No two name the same bucket.
    items: SmallVec<[Item; 1]>,
    max_wait: Duration,
    default_cost: u64,
    takes_permits: bool,
    /// What outer layers have charged for the same request, nearest first.
    paid: Option<Arc<[Paid]>>,
}

/// What an outer layer took from one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Paid {
    pub(crate) bucket: BucketId,
    pub(crate) limit: Limit,
    pub(crate) source: LimitSource,
    pub(crate) cost: u64,
}

impl Paid {
    pub(crate) fn is_for(&self, bucket: &BucketId, limit: &Limit) -> bool {
        self.bucket == *bucket && self.limit.name() == limit.name()
    }
}

/// The part of a charge that falls on one bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) bucket: BucketId,
    pub(crate) limits: Option<Arc<[Limit]>>,
    /// Boxed, since few have one and every request moves a charge.
    pub(crate) tier: Option<Box<Id>>,
    pub(crate) costs: UnitCosts,
}

impl Charge {
    /// Charges `entity` for a use of `resource`. Each limit costs 1 unless its unit is given a [`cost`](Self::cost).
    #[inline(always)]
    pub fn new(entity: impl AsRef<str>, resource: impl AsRef<str>) -> Self {
        let bucket = BucketId::new(Id::new(entity.as_ref()), Id::new(resource.as_ref()));
        let items = SmallVec::from_buf([Item { bucket, limits: None, tier: None, costs: UnitCosts::default() }]);
        Self { items, max_wait: Duration::ZERO, default_cost: 1, takes_permits: true, paid: None }
    }

    /// Charges nobody, so the request is admitted with no call to the table.
    pub fn exempt() -> Self {
        Self { items: SmallVec::new(), max_wait: Duration::ZERO, default_cost: 1, takes_permits: true, paid: None }
    }

    /// Sets the cost, or an estimate of it, for each limit that counts `unit`.
    ///
    /// A cost of zero takes nothing, and is refused only by a limit that is in debt and does not
    /// [allow free calls](Limit::allow_free_calls).
    pub fn cost(mut self, unit: impl AsRef<str>, cost: u64) -> Self {
        if let Some(item) = self.items.first_mut() {
            item.costs.set(unit.as_ref(), cost);
        }
        self
    }

    /// Sets the cost for each limit whose unit is given none, in place of 1. It holds for the buckets that are added by
    /// [`also`](Self::also) too, whatever theirs was.
    pub fn default_cost(mut self, cost: u64) -> Self {
        self.default_cost = cost;
        self
    }

    /// Leaves out every limit on concurrency, for a caller that will not hear when the work ends. A permit that it took
    /// and freed at once would cost writes, and refuse only the requests that happen to ask in the same instant.
    pub fn without_permits(mut self) -> Self {
        self.takes_permits = false;
        self
    }

    /// Sets the limits for this charge's own bucket, in place of any from an earlier call.
    ///
    /// Limits merge by name. These win over the resource's, the system's and the defaults, and lose to those stored
    /// for the entity. An invalid one refuses the request as
    /// [`Misconfigured`](crate::RejectionKind::Misconfigured).
    pub fn limits(mut self, limits: impl IntoIterator<Item = Limit>) -> Self {
        if let Some(item) = self.items.first_mut() {
            item.limits = Some(limits.into_iter().collect());
        }
        self
    }

    /// Holds this charge's own bucket to the limits of a [tier](crate::admin::Scope::tier), unless its entity is on
    /// one.
    ///
    /// A tier that does not exist refuses the request as [`Misconfigured`](crate::RejectionKind::Misconfigured).
    pub fn tier(mut self, tier: impl AsRef<str>) -> Self {
        if let Some(item) = self.items.first_mut() {
            item.tier = Some(Box::new(Id::new(tier.as_ref())));
        }
        self
    }

    /// Adds the buckets of `other` to the same all-or-nothing lease. They inherit the costs that they do not set.
    ///
    /// A bucket that is named twice is charged once, under the limits of both.
    pub fn also(mut self, other: Charge) -> Self {
        let inherited = other.items.first().map(|first| first.costs.clone()).unwrap_or_default();
        for mut item in other.items {
            for (unit, cost) in inherited.iter() {
                item.costs.set(unit, item.costs.get(unit).unwrap_or(cost));
            }
            match self.items.iter_mut().find(|own| own.bucket == item.bucket) {
                Some(own) => own.absorb(item),
                None => self.items.push(item),
            }
        }
        self.max_wait = self.max_wait.max(other.max_wait);
        self
    }

    /// Waits up to `max_wait` for room instead of being refused.
    ///
    /// A node admits its waiting charges in the order they came. One that cannot get room in time is refused at once,
    /// and one that is dropped while it waits costs nothing. The limiter's deadline applies to each try on top of this.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.max_wait = max_wait;
        self
    }

    /// Who pays, or `None` when exempt. An id over 128 bytes is given as its start and a hash.
    pub fn entity(&self) -> Option<&str> {
        self.items.first().map(|item| item.bucket.entity.as_str())
    }

    /// What is paid for, or `None` when exempt. An id over 128 bytes is given as its start and a hash.
    pub fn resource(&self) -> Option<&str> {
        self.items.first().map(|item| item.bucket.resource.as_str())
    }

    /// Moves the charge's own bucket to `resource`. Buckets added by [`also`](Self::also) keep theirs.
    pub fn with_resource(mut self, resource: impl AsRef<str>) -> Self {
        let Some((own, others)) = self.items.split_first_mut() else { return self };
        own.bucket.resource = Id::new(resource.as_ref());
        if let Some(index) = others.iter().position(|other| other.bucket == own.bucket) {
            let twin = self.items.remove(index + 1);
            self.items[0].absorb(twin);
        }
        self
    }

    /// Makes the charge take only what `paid` does not cover.
    pub(crate) fn after(mut self, paid: Vec<Paid>) -> Self {
        self.paid = Some(paid.into());
        self
    }

    pub(crate) fn paid(&self) -> Option<&[Paid]> {
        self.paid.as_deref()
    }

    #[inline]
    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    pub(crate) fn takes_permits(&self) -> bool {
        self.takes_permits
    }

    pub(crate) fn patience(&self) -> Duration {
        self.max_wait
    }

    /// What `item`, one of this charge's, pays to a limit that counts `unit`.
    #[inline(always)]
    pub(crate) fn cost_for(&self, item: &Item, unit: &str) -> u64 {
        self.stated_cost(item, unit).unwrap_or(self.default_cost)
    }

    #[inline(always)]
    pub(crate) fn stated_cost(&self, item: &Item, unit: &str) -> Option<u64> {
        match item.costs.get(unit) {
            None if self.items.len() > 1 => self.items[0].costs.get(unit),
            own => own,
        }
    }
}

impl Item {
    fn absorb(&mut self, other: Item) {
        other.costs.iter().for_each(|(unit, cost)| self.costs.set(unit, cost));
        self.tier = other.tier.or(self.tier.take());
        if let Some(added) = other.limits {
            let own = self.limits.iter().flat_map(|limits| limits.iter());
            let kept = own.filter(|limit| added.iter().all(|new| new.name() != limit.name()));
            self.limits = Some(kept.chain(added.iter()).cloned().collect());
        }
    }
}
