//! Why a request would be refused, from the table alone.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::Admin;
use super::inspection::Inspection;
use crate::dynamo::Found;
use crate::model::moment::end_of;
use crate::model::{Access, BucketId, Error, Id, LimitStatus, MOST_DEPTH, Scope, Subscription, subscription_getters};
use crate::policy;
use crate::runtime::read_permits;

/// Where an entity stands for one resource. Made by [`Admin::status`].
#[derive(Clone, Debug, Default)]
pub struct Standing {
    access: Access,
    access_scope: Option<Scope>,
    access_until: Option<SystemTime>,
    subscription: Subscription,
    statuses: Vec<LimitStatus>,
}

impl Standing {
    /// Whether requests are limited, all refused, or all admitted.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Where the access was set, unless it is [`Access::Limited`]. A disabled scope may be an ancestor's.
    pub fn access_scope(&self) -> Option<&Scope> {
        self.access_scope.as_ref()
    }

    /// When the access that is set there expires, if it does.
    pub fn access_until(&self) -> Option<SystemTime> {
        self.access_until
    }

    subscription_getters!(subscription);

    /// Each limit that a request is charged to: the entity's own, and then each ancestor's. A wait is for a cost of 1,
    /// and a spent quota has none while its balance can pay.
    pub fn statuses(&self) -> &[LimitStatus] {
        &self.statuses
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Standing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        crate::model::shapes::shape!(serializer, "Standing" {
            access: self.access.to_string(),
            access_until: self.access_until.map(crate::model::moment::stamp),
            tier: self.tier(),
            time_zone: self.time_zone(),
            billing_day: self.billing_day(),
            billing_month: self.billing_month(),
            limits: self.statuses,
        })
    }
}

impl Admin {
    /// Reads where `entity` stands for `resource`, with no cache, and spends nothing.
    ///
    /// Unlike [`RateLimiter::status`](crate::RateLimiter::status) it needs none of the app's settings: limits that are
    /// set in code, or by a charge's tier, are known from the last request that wrote the bucket. Units that nodes have
    /// claimed ahead count as spent.
    pub async fn status(&self, entity: impl AsRef<str>, resource: impl AsRef<str>) -> Result<Standing, Error> {
        let (mut next, resource) = (Some(Id::listed(entity.as_ref())), Id::listed(resource.as_ref()));
        let (mut standing, mut is_exempt) = (Standing::default(), false);
        for depth in 1..=MOST_DEPTH {
            let Some(id) = next.map(|entity| BucketId::new(entity, resource.clone())) else { break };
            let Inspection { entries, access, buckets, concurrent } = self.inspect(&id, depth == 1).await?;
            let now = self.table.host.now();
            if depth == 1 {
                is_exempt = access == Access::Exempt;
                standing.subscription.clone_from(&entries[2].stored.policy.subscription);
            }
            if standing.access != Access::Disabled && (depth == 1 || access == Access::Disabled) {
                let settings = entries.iter().map(|entry| (&entry.stored.scope, entry.stored.policy.access_at(now)));
                let setters = settings.filter(|(_, (own, _))| access != Access::Limited && *own == access);
                let setter = setters.max_by_key(|(_, (_, expiry))| end_of(*expiry));
                (standing.access, standing.access_scope) = (access, setter.map(|(scope, _)| scope.clone()));
                standing.access_until = setter.and_then(|(_, (_, expiry))| expiry);
            }
            if !is_exempt && access != Access::Exempt {
                standing.statuses.extend(buckets.iter().flat_map(|bucket| bucket.statuses(now)));
                for rule in &concurrent {
                    standing
                        .statuses
                        .push(read_permits(&self.table, &id.counting(&rule.limit), rule, None, self.until()).await?);
                }
            }
            next = entries.iter().find_map(|entry| entry.entity.as_ref()?.payer().cloned());
        }
        policy::borrow_units_among(&mut standing.statuses);
        policy::cover_by_balances(&mut standing.statuses, |_| 1);
        Ok(standing)
    }

    /// The resources for which `entity` has a bucket or stored limits, in order. It scans the table.
    pub async fn resources(&self, entity: impl AsRef<str>) -> Result<Vec<String>, Error> {
        self.resources_of(&[Id::listed(entity.as_ref())]).await
    }

    /// The same, with those of the ancestors that it cascades to. Their limits can refuse an entity that has none of
    /// its own.
    pub async fn resources_in_cascade(&self, entity: impl AsRef<str>) -> Result<Vec<String>, Error> {
        let cascade = self.cascade(&Id::listed(entity.as_ref())).await?;
        self.resources_of(&Vec::from_iter(cascade.into_iter().map(|(id, _)| id))).await
    }

    async fn resources_of(&self, entities: &[Id]) -> Result<Vec<String>, Error> {
        let keys = &self.table.store.keys;
        let pick = |found| match found {
            Found::Shard(BucketId { resource, .. }, None, _) | Found::Permits(resource) => Some(resource),
            _ => None,
        };
        let mut resources = BTreeSet::from_iter(self.list(keys.shards_of(entities), pick).await?);
        for entity in entities {
            let stored = self.list_entries(keys.entries_of(entity)).await?.into_iter().map(|entry| entry.stored);
            resources.extend(stored.filter(|stored| !stored.is_empty()).filter_map(|stored| stored.scope.resource));
        }
        Ok(resources.iter().map(|resource| resource.as_str().into()).collect())
    }
}
