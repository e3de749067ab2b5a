//! Why a request would be refused, from the table alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Admin;
use crate::dynamo::Found;
use crate::ledger::time::Nanos;
use crate::ledger::{Plan, Snapshot, Weight};
use crate::model::{Access, BucketId, Entry, Error, Id, LimitSource, LimitStatus, MOST_DEPTH, Policy, Scope};
use crate::policy::{self, InForce, Role};
use crate::runtime::read_snapshot;

/// Where an entity stands for one resource. Made by [`Admin::status`].
#[derive(Clone, Debug)]
pub struct Standing {
    access: Access,
    access_scope: Option<Scope>,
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

    /// Each limit that a request is charged to: the entity's own, and then each ancestor's. A wait is for a cost of 1.
    pub fn statuses(&self) -> &[LimitStatus] {
        &self.statuses
    }
}

/// One bucket and its shadow, with what is stored for them.
#[derive(Debug)]
pub(super) struct Inspection {
    /// Those of [`Scope::over`].
    entries: Vec<Entry>,
    access: Access,
    pub(super) buckets: [Inspected; 2],
}

#[derive(Debug)]
pub(super) struct Inspected {
    pub(super) id: BucketId,
    pub(super) snapshot: Snapshot,
    pub(super) plan: Arc<Plan>,
}

impl Inspected {
    pub(super) fn statuses(&self, now: Nanos) -> impl Iterator<Item = LimitStatus> {
        self.plan.rules.iter().map(move |rule| LimitStatus {
            bucket: self.id.clone(),
            limit: rule.limit.clone(),
            source: rule.source,
            balance: self.snapshot.balance(rule, 1, Weight::ZERO, now),
        })
    }
}

impl Admin {
    /// Reads where `entity` stands for `resource`, with no cache, and spends nothing.
    ///
    /// Unlike [`RateLimiter::status`](crate::RateLimiter::status) it needs none of the app's settings: limits that are
    /// set in code are known from the last request that wrote the bucket. Units that nodes have claimed ahead count as
    /// spent.
    pub async fn status(&self, entity: impl AsRef<str>, resource: impl AsRef<str>) -> Result<Standing, Error> {
        let (mut next, resource) = (Some(Id::listed(entity.as_ref())), Id::listed(resource.as_ref()));
        let mut standing = Standing { access: Access::Limited, access_scope: None, statuses: Vec::new() };
        let mut is_exempt = false;
        for depth in 1..=MOST_DEPTH {
            let Some(entity) = next else { break };
            let Inspection { entries, access, buckets } =
                self.inspect(&BucketId::new(entity, resource.clone()), depth == 1).await?;
            is_exempt |= depth == 1 && access == Access::Exempt;
            if standing.access != Access::Disabled && (depth == 1 || access == Access::Disabled) {
                let setter = entries.iter().rfind(|entry| access != Access::Limited && entry.stored.access() == access);
                (standing.access, standing.access_scope) = (access, setter.map(|entry| entry.stored.scope.clone()));
            }
            if !is_exempt && access != Access::Exempt {
                let now = self.table.host.now();
                standing.statuses.extend(buckets.iter().flat_map(|bucket| bucket.statuses(now)));
            }
            next = entries.iter().find_map(|entry| entry.entity.as_ref()?.payer().cloned());
        }
        policy::borrow_units_among(&mut standing.statuses);
        Ok(standing)
    }

    /// The resources for which `entity` has a bucket or stored limits, in order. It scans the table.
    pub async fn resources(&self, entity: impl AsRef<str>) -> Result<Vec<String>, Error> {
        let (entity, keys) = (Id::listed(entity.as_ref()), &self.table.store.keys);
        let pick = |found| match found {
            Found::Shard(bucket, None, _) => Some(bucket.resource),
            Found::Entry(entry) => entry.stored.scope.resource,
            _ => None,
        };
        let found = [self.list(keys.shards_of(&entity), pick).await?, self.list(keys.entries_of(&entity), pick).await?];
        let resources: BTreeSet<_> = found.iter().flatten().map(Id::as_str).collect();
        Ok(resources.into_iter().map(String::from).collect())
    }

    /// `is_named` is false for a bucket that a cascade reaches.
    pub(super) async fn inspect(&self, id: &BucketId, is_named: bool) -> Result<Inspection, Error> {
        let entries = self.entries(&Scope::over(&id.entity, &id.resource)).await?;
        let (shadow_id, until) = (id.shadow(), self.until());
        let (enforced, shadow) =
            (read_snapshot(&self.table, id, until).await?, read_snapshot(&self.table, &shadow_id, until).await?);
        let policies = std::array::from_fn(|index| entries[index].stored.policy.clone());
        let in_force = self.in_force(policies, &[&enforced, &shadow], is_named)?;
        let inspected = |id, snapshot, plan: Option<_>| Inspected { id, snapshot, plan: plan.unwrap_or_default() };
        let buckets =
            [inspected(id.clone(), enforced, in_force.enforced), inspected(shadow_id, shadow, in_force.shadow)];
        Ok(Inspection { entries, access: in_force.access, buckets })
    }

    pub(super) fn in_force(
        &self,
        policies: [Policy; 4],
        snapshots: &[&Snapshot],
        is_named: bool,
    ) -> Result<InForce, Error> {
        let (mut defaults, mut of_charge) = (self.table.host.settings.default_limits.clone(), Vec::new());
        for (limit, source) in snapshots.iter().flat_map(|snapshot| snapshot.described()) {
            let limits = if source == LimitSource::Charge { &mut of_charge } else { &mut defaults };
            if limits.iter().all(|known| known.name() != limit.name()) {
                limits.push(limit);
            }
        }
        policy::in_force(
            &defaults,
            policies.each_ref(),
            if is_named { Role::Named(&of_charge) } else { Role::Ancestor },
        )
    }
}
