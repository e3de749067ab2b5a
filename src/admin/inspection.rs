//! Reading all that bears on one entity's use of one resource, with no cache.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};

use super::Admin;
use crate::ledger::time::Nanos;
use crate::ledger::{Plan, Rule, Snapshot, Weight};
use crate::model::{
    Access, BucketId, BucketKind, Entry, Error, ErrorKind, Limit, LimitSource, LimitStatus, Period, Policy, Scope,
};
use crate::policy::{self, InForce, Role, Sources, Tier};
use crate::protocol::Timer;
use crate::runtime::read_snapshot;

#[derive(Debug)]
pub(super) struct Inspection {
    /// Those of [`Scope::over`], and then any of the entity's tier.
    pub(super) entries: Vec<Entry>,
    pub(super) access: Access,
    /// The bucket itself and its shadow, and then those that span the entity's resources.
    pub(super) buckets: Vec<Inspected>,
    /// The limits on concurrency.
    pub(super) concurrent: Vec<Rule>,
}

#[derive(Debug)]
pub(super) struct Inspected {
    pub(super) id: BucketId,
    pub(super) snapshot: Snapshot,
    pub(super) plan: Arc<Plan>,
    /// Those of its sessions and penalties, each with its end.
    pub(super) timers: Vec<(BucketId, Nanos)>,
}

impl Inspected {
    /// The timers that its rules may have.
    fn timer_ids(&self) -> impl Iterator<Item = BucketId> {
        self.plan.rules.iter().filter(|_| !self.id.shadow).flat_map(|Rule { limit, .. }| {
            let session = matches!(limit.period(), Period::Session(_)).then(|| self.id.session(limit.name()));
            session.into_iter().chain(limit.penalty_time().map(|_| self.id.penalty(limit.name())))
        })
    }

    /// Takes in its timers, of which `end_of` gives each one's end.
    pub(super) fn learn_timers(&mut self, end_of: impl Fn(&BucketId) -> Option<Nanos>) {
        self.timers = self.timer_ids().filter_map(|timer| end_of(&timer).map(|end| (timer, end))).collect();
    }

    /// The end of `timer`, if it is running.
    pub(super) fn running(&self, timer: &BucketId, now: Nanos) -> Option<Nanos> {
        self.timers.iter().find(|(own, end)| own == timer && *end > now).map(|(_, end)| *end)
    }

    /// Its rules, with each session as the next request would find it.
    pub(super) fn plan_at(&self, now: Nanos) -> Plan {
        let current = |rule: &Rule| match rule.limit.period() {
            Period::Session(length) => {
                let running = self.running(&self.id.session(rule.limit.name()), now);
                rule.in_session(running.unwrap_or_else(|| Timer::session_end(length, now)))
            }
            _ => rule.clone(),
        };
        Plan { rules: self.plan.rules.iter().map(current).collect() }
    }

    /// For a cost of 1, of which a fallback is at first asked nothing.
    pub(super) fn statuses(&self, now: Nanos) -> impl Iterator<Item = LimitStatus> {
        self.plan_at(now).rules.into_iter().map(move |rule| {
            let balance = self.snapshot.balance(&rule, (!rule.is_fallback).into(), Weight::ZERO, now);
            let mut status = LimitStatus::new(&self.id, &rule.limit, rule.source, balance);
            status.penalize(self.running(&self.id.penalty(rule.limit.name()), now).map_or(0, |end| end - now));
            status
        })
    }
}

impl Admin {
    /// `is_named` is false for a bucket that a cascade reaches.
    pub(super) async fn inspect(&self, id: &BucketId, is_named: bool) -> Result<Inspection, Error> {
        let [pool, balances] = [BucketKind::Pool, BucketKind::Balances].map(|kind| BucketId::across(&id.entity, kind));
        let (ids, until) = ([id.clone(), id.shadow(), pool.clone(), pool.shadow(), balances], self.until());
        let snapshots = try_join_all(ids.iter().map(async |id| Ok(read_snapshot(&self.table, id, until).await?)));
        let (mut entries, snapshots) =
            try_join(self.entries(&Scope::over(&id.entity, &id.resource)), snapshots).await?;
        if let Some(tier) = entries[2].stored.policy.subscription.tier.clone() {
            entries.extend(
                self.entries(&[None, Some(&id.resource)].map(|resource| Scope::of_tier(&tier, resource))).await?,
            );
        }
        let stored = || entries.iter().map(|entry| &entry.stored).filter(|stored| !stored.is_empty());
        let policy_at = |scope: &Scope| stored().find(|stored| stored.scope == *scope).map(|stored| &stored.policy);
        let mut described: Vec<_> = snapshots.iter().flat_map(Snapshot::described).collect();
        described.extend(self.described_permits(id).await?);
        let in_force = self.in_force(id, policy_at, described, is_named)?;

        let mut buckets = Vec::new();
        for (own, snapshot) in ids.into_iter().zip(snapshots) {
            let rules = in_force.plans().flat_map(|plan| &plan.rules).filter(|rule| id.counting(&rule.limit) == own);
            let plan = Arc::new(Plan { rules: rules.cloned().collect() });
            buckets.push(Inspected { id: own, snapshot, plan, timers: Vec::new() });
        }
        for bucket in &mut buckets {
            let timers: Vec<_> = bucket.timer_ids().collect();
            let keys: Vec<_> = timers.iter().map(|timer| self.table.store.keys.timer(timer)).collect();
            let ends =
                self.read(&keys).await?.iter().map(|record| record.timer_end()).collect::<Result<Vec<_>, _>>()?;
            bucket.timers = timers.into_iter().zip(ends).collect();
        }
        let concurrent =
            in_force.plans().flat_map(|plan| &plan.rules).filter(|rule| rule.limit.is_concurrent()).cloned().collect();
        Ok(Inspection { entries, access: in_force.access, buckets, concurrent })
    }

    /// What the first parts of the bucket's permits describe: pooled or not, and enforced or shadows.
    async fn described_permits(&self, id: &BucketId) -> Result<Vec<(Limit, LimitSource)>, Error> {
        let ids = [false, true].map(|is_pooled| id.permits("any", is_pooled));
        let keys: Vec<_> = ids
            .iter()
            .flat_map(|id| [id.clone(), id.shadow()])
            .map(|id| self.table.store.keys.permits(&id, 0))
            .collect();
        let described: Result<Vec<_>, _> =
            self.read(&keys).await?.iter().map(|record| record.described_permits()).collect();
        Ok(described?.concat())
    }

    /// What is in force for the bucket `id`, by what is stored and by what its items have `described` of the last
    /// charges.
    pub(super) fn in_force<'a>(
        &self,
        id: &BucketId,
        policy_at: impl Fn(&Scope) -> Option<&'a Policy>,
        described: Vec<(Limit, LimitSource)>,
        is_named: bool,
    ) -> Result<InForce, Error> {
        let (mut defaults, mut of_charge, mut tier) = (self.defaults.clone(), Vec::new(), Tier::default());
        for (limit, source) in described {
            let limits: &mut Vec<Limit> = match source {
                LimitSource::Charge => &mut of_charge,
                LimitSource::ChargeTier => &mut tier.resource.limits,
                _ => &mut defaults,
            };
            if limits.iter().all(|known| known.name() != limit.name()) {
                limits.push(limit);
            }
        }
        let policy = |scope: Scope| policy_at(&scope).cloned().unwrap_or_default();
        let stored = Scope::over(&id.entity, &id.resource).map(policy);
        if let Some(name) = &stored[2].subscription.tier {
            if policy_at(&Scope::of_tier(name, None)).is_none() {
                let message = format!("entity {:?} is on tier {name:?}, which does not exist", id.entity);
                return Err(Error::new(ErrorKind::Misconfigured, message));
            }
            let [all_resources, resource] =
                [None, Some(&id.resource)].map(|resource| policy(Scope::of_tier(name, resource)));
            tier = Tier { name: Some(name.clone()), all_resources, resource };
        }
        let sources = Sources { defaults: &defaults, stored: stored.each_ref(), tier: Some(&tier) };
        policy::in_force(
            sources,
            if is_named { Role::Named(&of_charge) } else { Role::Ancestor },
            self.table.host.now(),
        )
    }
}
