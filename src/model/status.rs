//! Where a bucket stands against one limit.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{BucketId, Limit, PermitHolder};

/// Where a limit came from.
///
/// When several set the same name, the first of these wins: the entity and resource, the entity, the tier and resource,
/// the tier, the charge, the resource, the system, the defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitSource {
    /// Stored for this entity's use of this resource.
    EntityResource,
    /// Stored for the entity.
    Entity,
    /// Set in code, by [`Charge::limits`](crate::Charge::limits).
    Charge,
    /// Stored for the resource.
    Resource,
    /// Stored for the whole namespace.
    System,
    /// Set in code, by [`default_limits`](crate::RateLimiterBuilder::default_limits).
    Default,
    /// Stored for this resource on the entity's tier.
    TierResource,
    /// Stored on the entity's tier.
    Tier,
    /// Stored on the tier that [`Charge::tier`](crate::Charge::tier) names, for this resource or for all.
    ChargeTier,
}

impl LimitSource {
    pub(crate) fn is_code(self) -> bool {
        matches!(self, Self::Charge | Self::Default)
    }

    /// Whether it counts as stored on the entity, so that it wins over all that charges bring, and cascades.
    pub(crate) fn is_entitys(self) -> bool {
        matches!(self, Self::EntityResource | Self::Entity | Self::TierResource | Self::Tier)
    }

    /// Whether only a bucket's own item can tell an operator that it is in force.
    pub(crate) fn needs_describing(self) -> bool {
        self.is_code() || self == Self::ChargeTier
    }

    /// Whether version 0.1.0 can read a description of `limit` from this source.
    pub(crate) fn is_plain(self, limit: &Limit) -> bool {
        limit.is_plain() && self != Self::ChargeTier
    }

    /// Whether it is stored, and in force only while charges carry no limit of the same name.
    pub(crate) fn yields_to_charges(self) -> bool {
        matches!(self, Self::Resource | Self::System)
    }
}

/// The figures of a [`LimitStatus`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Balance {
    /// The units left, or below zero the units owed.
    pub(crate) units: i128,
    pub(crate) full_in_nanos: u64,
    /// Zero when the cost fits, and [`Self::NEVER`] when no wait is enough.
    pub(crate) wait_nanos: u64,
    pub(crate) shards: u16,
}

impl Balance {
    pub(crate) const NEVER: u64 = u64::MAX;

    pub(crate) fn remaining(&self) -> u64 {
        u64::try_from(self.units.max(0)).unwrap_or(u64::MAX)
    }

    pub(crate) fn is_violated(&self) -> bool {
        self.wait_nanos > 0
    }

    pub(crate) fn wait(&self) -> Option<Duration> {
        (self.wait_nanos != Self::NEVER).then(|| Duration::from_nanos(self.wait_nanos))
    }

    pub(crate) fn full_in(&self) -> Duration {
        Duration::from_nanos(self.full_in_nanos)
    }
}

/// A [`LimitStatus`] that borrows, for writing headers with no copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading<'a> {
    pub(crate) limit: &'a Limit,
    pub(crate) balance: &'a Balance,
}

pub(crate) type Readings<'a> = SmallVec<[Reading<'a>; 4]>;

/// Where one bucket stands against one limit.
///
/// On a lease or a rejection the figures are the node's estimate for the whole bucket, from what it last heard.
/// [`RateLimiter::status`](crate::RateLimiter::status) reads every shard.
#[derive(Clone, Debug)]
pub struct LimitStatus {
    pub(crate) bucket: BucketId,
    pub(crate) limit: Limit,
    pub(crate) source: LimitSource,
    pub(crate) balance: Balance,
    pub(crate) is_penalized: bool,
    /// Whether it is only a node's share in an outage, which earns no penalty.
    pub(crate) is_share: bool,
    pub(crate) holders: Option<Arc<Vec<PermitHolder>>>,
}

impl LimitStatus {
    pub(crate) fn new(bucket: &BucketId, limit: &Limit, source: LimitSource, balance: Balance) -> Self {
        Self {
            bucket: bucket.clone(),
            limit: limit.clone(),
            source,
            balance,
            is_penalized: false,
            is_share: false,
            holders: None,
        }
    }

    /// Shows a penalty that has `nanos` still to run, if that is above zero.
    pub(crate) fn penalize(&mut self, nanos: i64) {
        if nanos > 0 {
            self.balance.units = self.balance.units.min(0);
            self.balance.wait_nanos = self.balance.wait_nanos.max(nanos.unsigned_abs());
            self.is_penalized = true;
        }
    }

    /// Whether the entity is blocked by this limit's [penalty](Limit::penalty).
    pub fn is_penalized(&self) -> bool {
        self.is_penalized
    }
    /// Whose bucket it is: the charge's entity, or one of its ancestors.
    pub fn entity(&self) -> &str {
        self.bucket.entity.as_str()
    }

    /// The bucket's resource, or `*` for a pooled limit or a balance.
    pub fn resource(&self) -> &str {
        self.bucket.shown_resource()
    }

    /// The nodes that have the permits of a limit on concurrency, by name. Only a status that was read from the table
    /// has them, and not one on a lease or a rejection.
    pub fn holders(&self) -> &[PermitHolder] {
        self.holders.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The limit in force.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// Where the limit came from.
    pub fn source(&self) -> LimitSource {
        self.source
    }

    /// The whole units that can be spent now.
    pub fn remaining(&self) -> u64 {
        self.balance.remaining()
    }

    /// The units spent beyond the limit, which must refill before anything is admitted.
    pub fn debt(&self) -> u64 {
        u64::try_from(self.balance.units.min(0).unsigned_abs()).unwrap_or(u64::MAX)
    }

    /// Whether this limit has no room for the charge.
    pub fn is_violated(&self) -> bool {
        self.balance.is_violated()
    }

    /// How long until the charge fits this limit: zero if it fits now, and `None` if it never can.
    pub fn wait(&self) -> Option<Duration> {
        self.balance.wait()
    }

    /// How long until a rate has refilled its burst, or a quota's period ends. It is zero for a balance and for a limit
    /// on concurrency.
    pub fn full_in(&self) -> Duration {
        self.balance.full_in()
    }

    /// The number of items that the bucket is spread over.
    pub fn shards(&self) -> u32 {
        self.balance.shards.into()
    }

    pub(crate) fn reading(&self) -> Reading<'_> {
        Reading { limit: &self.limit, balance: &self.balance }
    }
}
