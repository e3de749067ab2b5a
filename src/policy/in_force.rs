//! Which limits apply to a bucket, and where each came from.

use std::cmp::Reverse;
use std::sync::Arc;

use super::fallback::fallback_rules;
use super::units::{lacks_unit, names_unit};
use crate::ledger::time::Nanos;
use crate::ledger::{Plan, Rule};
use crate::model::{Access, Error, Id, Limit, LimitSource, MOST_LIMITS, Period, Policy};

/// Why a bucket is charged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role<'a> {
    /// The charge names it, and brings these limits.
    Named(&'a [Limit]),
    /// A cascade reaches it, so only the limits stored on its entity and its tier apply.
    Ancestor,
}

/// What a tier stores for one resource.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tier {
    /// `None` stands for no tier.
    pub(crate) name: Option<Id>,
    pub(crate) all_resources: Policy,
    pub(crate) resource: Policy,
}

/// All that can set a bucket's limits, besides the charge.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) defaults: &'a [Limit],
    /// Those of the scopes of [`Scope::over`](crate::model::Scope::over).
    pub(crate) stored: [&'a Policy; 4],
    /// The entity's, or if it is on none the charge's.
    pub(crate) tier: Option<&'a Tier>,
}

/// What a request is held to on one bucket. A plan with no rule is `None`.
#[derive(Clone, Debug)]
pub(crate) struct InForce {
    pub(crate) access: Access,
    pub(crate) enforced: Option<Arc<Plan>>,
    pub(crate) shadow: Option<Arc<Plan>>,
    /// The plans for pools, balances and permits. Each fallback and each limit on concurrency has one of its own.
    pub(crate) others: Option<Arc<Vec<Arc<Plan>>>>,
    /// Whether any rule is a session or has a penalty.
    pub(crate) has_timers: bool,
    /// When something that it rests on expires.
    pub(super) ends_at: Nanos,
    lenders: Option<Arc<[Limit]>>,
}

impl InForce {
    /// The limits that can lend their units to other buckets. One that is lifted here still says what its name counts.
    pub(crate) fn lenders(&self) -> &[Limit] {
        self.lenders.as_deref().unwrap_or_default()
    }

    /// Each is for the bucket that is [`counting`](crate::model::BucketId::counting) its rules.
    pub(crate) fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.enforced.iter().chain(&self.shadow).chain(self.others.iter().flat_map(|plans| plans.iter()))
    }
}

/// Merges the limits in code with those that are stored. Requests and an operator's status both go by this, so they
/// cannot disagree.
pub(crate) fn in_force(sources: Sources<'_>, role: Role<'_>, now: Nanos) -> Result<InForce, Error> {
    let (Sources { defaults, stored, tier }, no_tier) = (sources, Tier::default());
    let ([system, resource, entity, entity_resource], tier) = (stored, tier.unwrap_or(&no_tier));
    let (of_charge, is_named) = match role {
        Role::Named(limits) => (limits, true),
        Role::Ancestor => (&[][..], false),
    };
    Limit::validate_all(of_charge)?;
    let tier_sources = match entity.subscription.tier {
        Some(_) => [LimitSource::Tier, LimitSource::TierResource],
        None => [LimitSource::ChargeTier; 2],
    };
    let layers = [
        (defaults, LimitSource::Default),
        (&system.limits, LimitSource::System),
        (&resource.limits, LimitSource::Resource),
        (of_charge, LimitSource::Charge),
        (&tier.all_resources.limits, tier_sources[0]),
        (&tier.resource.limits, tier_sources[1]),
        (&entity.limits, LimitSource::Entity),
        (&entity_resource.limits, LimitSource::EntityResource),
    ];
    let merged = merge(&layers, now);
    let lenders: Vec<_> = merged.iter().map(|(limit, _)| limit).filter(|limit| names_unit(limit)).cloned().collect();

    let calendar = entity.subscription.has_calendar().then(|| Arc::new(entity.subscription.clone()));
    let applies = |source: LimitSource| is_named || source.is_entitys();
    let applying = merged.into_iter().filter(|(_, source)| applies(*source));
    let mut rules: Vec<_> =
        applying.filter_map(|(limit, source)| Rule::of_entity(limit, source, calendar.clone())).collect();
    let stated = layers.iter().filter(|(_, source)| applies(*source)).flat_map(|(limits, _)| *limits);
    let stated = stated.filter(|limit| limit.end() > now && !limit.is_shadow());
    let (has_timers, fallbacks) = (rules.iter().any(has_timer), fallback_rules(&mut rules, stated)?);

    let concurrent: Vec<_> = rules.extract_if(.., |rule| rule.limit.is_concurrent()).collect();
    let mut take = |is_wanted: fn(&Limit) -> bool| plan(rules.extract_if(.., |rule| is_wanted(&rule.limit)).collect());
    let enforced = take(|limit| !limit.is_pooled() && !limit.is_shadow())?;
    let shadow = take(|limit| !limit.is_pooled())?;
    let (balances, pool_shadow, pool) = (take(Limit::is_balance)?, take(Limit::is_shadow)?, take(|_| true)?);
    let alone = fallbacks.into_iter().chain(concurrent).map(|rule| Arc::new(Plan { rules: vec![rule] }));
    let others: Vec<_> = [pool, pool_shadow, balances].into_iter().flatten().chain(alone).collect();

    let policies = || stored.into_iter().chain([&tier.all_resources, &tier.resource]);
    let ends = policies().flat_map(Policy::ends).chain(defaults.iter().chain(of_charge).map(Limit::end));
    Ok(InForce {
        access: policies().fold(Access::Limited, |access, policy| access.and(policy.access_at(now).0)),
        enforced,
        shadow,
        others: (!others.is_empty()).then(|| Arc::new(others)),
        has_timers,
        ends_at: ends.filter(|end| *end > now).min().unwrap_or(Nanos::MAX),
        lenders: (!lenders.is_empty()).then(|| lenders.into()),
    })
}

fn has_timer(rule: &Rule) -> bool {
    rule.limit.penalty_time().is_some() || matches!(rule.limit.period(), Period::Session(_))
}

/// Merges by name. A later source wins, and within one source the limit that ends first.
fn merge(sources: &[(&[Limit], LimitSource)], now: Nanos) -> Vec<(Limit, LimitSource)> {
    let mut merged: Vec<(Limit, LimitSource)> = Vec::new();
    for &(limits, source) in sources {
        let mut running: Vec<_> = limits.iter().filter(|limit| limit.end() > now).collect();
        running.sort_by_key(|limit| Reverse(limit.end()));
        for limit in running {
            match merged.iter_mut().find(|(earlier, _)| earlier.name() == limit.name()) {
                Some(entry) => *entry = (replacing(limit.clone(), source, &entry.0), source),
                None => merged.push((limit.clone(), source)),
            }
        }
    }
    merged
}

/// An operator who raises `tpm` and names no unit still means tokens. A limit in code means only what it says.
fn replacing(limit: Limit, source: LimitSource, replaced: &Limit) -> Limit {
    let limit = if lacks_unit(&limit, source) { limit.unit(replaced.unit_name()) } else { limit };
    if source.is_code() { limit } else { limit.inheriting(replaced) }
}

fn plan(mut rules: Vec<Rule>) -> Result<Option<Arc<Plan>>, Error> {
    if rules.len() > MOST_LIMITS {
        return Err(Error::invalid(format!("{} limits apply to a bucket, which takes at most 32", rules.len())));
    }
    // A node may keep a plan for each bucket.
    rules.shrink_to_fit();
    Ok((!rules.is_empty()).then(|| Arc::new(Plan { rules })))
}
