//! From a charge to the buckets that it falls on, and what it asks of each.

use std::sync::Arc;

use futures_util::future::{join, try_join_all};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::cache::Cache;
use super::consult::{Consultation, Ruling, Trust};
use super::host::step_deadline;
use super::load::load;
use super::slot::Slot;
use super::target::Target;
use super::timers::Timers;
use crate::ledger::{Costs, Plan};
use crate::model::{Access, Ancestry, BucketId, BucketKind, Charge, Class, Failure, Id, Item, MOST_DEPTH, Rejection};
use crate::policy::{Config, InForce, Role, beyond_outer_layers, borrow_units};
use crate::protocol::bucket::{Ask, Context};

#[derive(Debug, Default)]
pub(crate) struct Targets {
    /// A child's come before its ancestors'. Each bucket is here once, but for a balance that is a fallback.
    pub(crate) enforced: SmallVec<[Target; 1]>,
    pub(super) shadows: SmallVec<[Target; 1]>,
    pub(super) timers: Timers,
    is_disabled: bool,
    /// The slots that must be read before the rest can be believed.
    pub(super) cold: Vec<Arc<Slot>>,
}

/// A bucket that one of a charge's items names, or reaches by its cascade.
struct Reached<'a> {
    slot: Arc<Slot>,
    item: &'a Item,
    in_force: InForce,
    /// A bucket that is not charged still says what its limits count.
    is_charged: bool,
}

/// Resolves `charge`, reading the config that it needs.
pub(super) async fn resolve_by(cache: &Cache, charge: &Charge, until: Instant) -> Result<Targets, Failure> {
    if !cache.is_up_to_date(&cache.node.context()) {
        // A new key needs both reads, and only a change makes it read its config again.
        match join(read_configs(cache, charge, until), cache.catch_up(step_deadline(until))).await.0 {
            // What was wrong may be what has changed, such as a tier that did not exist.
            Err(failure) if failure.class != Class::Misconfigured => return Err(failure),
            _ => {}
        }
    }
    read_configs(cache, charge, until).await
}

async fn read_configs(cache: &Cache, charge: &Charge, until: Instant) -> Result<Targets, Failure> {
    let mut read = Vec::new();
    loop {
        let targets = resolve(cache, charge, Trust::Fresh(&read), &cache.node.context())?;
        if targets.cold.is_empty() {
            return Ok(targets);
        }
        try_join_all(targets.cold.iter().map(|slot| load(slot, until))).await?;
        read.extend(targets.cold);
    }
}

pub(crate) fn resolve(cache: &Cache, charge: &Charge, trust: Trust<'_>, cx: &Context) -> Result<Targets, Failure> {
    let (mut targets, mut consultation) = (Targets::default(), Consultation { cache, trust, cx, cold: Vec::new() });
    let mut reached = SmallVec::<[Reached<'_>; MOST_DEPTH]>::new();
    for item in charge.items() {
        let bucket_of = |entity: &Id| BucketId::new(entity.clone(), item.bucket.resource.clone());
        let (mut slot, mut is_exempt) = (cache.slot(&item.bucket)?, false);
        let mut from_child: Option<Arc<Ancestry>> = None;
        for depth in 1..=MOST_DEPTH {
            let (role, tier) = if depth == 1 { (role(item), item.tier.as_deref()) } else { (Role::Ancestor, None) };
            let Some(Ruling { in_force, ancestry }) = consultation.ruling(&slot, role, tier)? else {
                // A child's config, or one that has expired, hints at the ancestors, which are then read beside it.
                let expired = slot.lock().loaded.config().and_then(Config::ancestry).cloned();
                if let Some(hint) = from_child.or(expired) {
                    let ancestors = [&hint.parent].into_iter().chain(&hint.further).skip(usize::from(depth > 1));
                    consultation.cold.extend(ancestors.filter_map(|entity| cache.slot(&bucket_of(entity)).ok()));
                }
                break;
            };
            if let Some(in_force) = in_force {
                // An exempt entity charges no ancestor, but a disabled ancestor still refuses it.
                is_exempt |= depth == 1 && in_force.access == Access::Exempt;
                targets.is_disabled |= in_force.access == Access::Disabled;
                let is_named_too = depth > 1 && charge.items().iter().any(|named| named.bucket == slot.id);
                let is_charged = !is_exempt && !is_named_too && in_force.access != Access::Exempt;
                reached.push(Reached { slot, item, in_force, is_charged });
            }

            let Some(ancestry) = ancestry.filter(|_| depth < MOST_DEPTH) else { break };
            slot = cache.slot(&bucket_of(&ancestry.parent))?;
            from_child = Some(ancestry);
        }
    }
    if consultation.cold.is_empty() {
        for bucket in reached.iter().filter(|bucket| bucket.is_charged) {
            targets.add(cache, bucket, &reached, charge)?;
        }
        if reached.iter().any(|bucket| bucket.in_force.has_timers) {
            for target in &mut targets.enforced {
                targets.timers.consult(target, &mut consultation)?;
            }
        }
    }
    targets.cold = consultation.cold;
    Ok(targets)
}

impl Targets {
    /// The enforced ones, and then the shadows.
    pub(super) fn all(&self) -> impl Iterator<Item = &Target> {
        self.enforced.iter().chain(&self.shadows)
    }

    /// The refusal of a charge that is disabled or under a penalty, which asks no bucket for anything.
    pub(super) fn bar(&self, cx: &Context) -> Option<Rejection> {
        if self.is_disabled {
            return Some(Rejection::disabled());
        }
        self.timers
            .has_penalty()
            .then(|| {
                let mut statuses: Vec<_> = self.enforced.iter().flat_map(|target| target.statuses(cx)).collect();
                self.timers.show_penalties(&mut statuses, cx.now);
                Rejection::by_limits(statuses)
            })
            .filter(|refusal| refusal.violated().next().is_some())
    }

    pub(super) fn is_barred(&self) -> bool {
        self.is_disabled || self.timers.has_penalty()
    }

    fn add(
        &mut self,
        cache: &Cache,
        bucket: &Reached<'_>,
        all: &[Reached<'_>],
        charge: &Charge,
    ) -> Result<(), Failure> {
        let Reached { slot: own, item, in_force, .. } = bucket;
        if in_force.plans().next().is_none() && item.bucket == own.id && charge.paid().is_none() {
            cache.note_unlimited(&own.id);
        }
        for plan in in_force.plans().filter(|plan| charge.takes_permits() || !plan.rules[0].limit.is_concurrent()) {
            let limit = &plan.rules[0].limit;
            let slot = if limit.is_shadow() || limit.is_pooled() || limit.is_concurrent() {
                cache.slot(&own.id.counting(limit))
            } else {
                Ok(own.clone())
            };
            let (slot, known) = match slot {
                // A full cache must not let a shadow limit refuse anything.
                Err(_) if limit.is_shadow() => continue,
                slot => (slot?, if limit.is_shadow() { &mut self.shadows } else { &mut self.enforced }),
            };
            let Some(ask) = ask_among(all, plan, &slot.id, charge, item) else { continue };
            // Two of a charge's entities may share an ancestor, and two of its resources a pool.
            let is_twin = |other: &&mut Target| {
                Arc::ptr_eq(&other.slot, &slot) && other.ask.fallback_name() == ask.fallback_name()
            };
            match known.iter_mut().find(is_twin) {
                Some(twin) if slot.id.kind != BucketKind::Usual => twin.ask.absorb(&ask),
                Some(_) => {}
                None => known.push(Target { slot, ask }),
            }
        }
        Ok(())
    }
}

/// What `item` asks of `bucket`, given `all` that the charge reaches. `None` if outer layers have paid for all of it.
fn ask_among(all: &[Reached<'_>], plan: &Arc<Plan>, bucket: &BucketId, charge: &Charge, item: &Item) -> Option<Ask> {
    if plan.rules[0].is_fallback {
        return Some(Ask { costs: Costs::from_elem(0, 1), ..ask(plan.clone(), charge, item) });
    }
    // A namesake in the same cascade is the nearest in meaning. After that the charge's own bucket comes first.
    let cascade = all.iter().filter(|other| other.item.bucket == item.bucket);
    let lenders = cascade.chain(all).flat_map(|other| other.in_force.lenders());
    let lenders = lenders.chain(charge.paid().unwrap_or_default().iter().map(|paid| &paid.limit));
    let plan = borrow_units(plan, lenders, |unit| charge.stated_cost(item, unit).is_some());
    let mut ask = match charge.paid().filter(|paid| paid.iter().any(|paid| paid.bucket == *bucket)) {
        None => ask(plan, charge, item),
        Some(paid) => {
            let (plan, costs) = beyond_outer_layers(&plan, bucket, paid, |unit| charge.cost_for(item, unit))?;
            Ask { costs, ..ask(plan, charge, item) }
        }
    };
    if ask.is_for_permit() {
        ask.costs[0] = ask.costs[0].min(1);
    }
    Some(ask)
}

fn ask(plan: Arc<Plan>, charge: &Charge, item: &Item) -> Ask {
    Ask { costs: costs(&plan, charge, item), plan, is_patient: !charge.patience().is_zero() }
}

#[inline(always)]
pub(super) fn costs(plan: &Plan, charge: &Charge, item: &Item) -> Costs {
    let mut costs = Costs::new();
    for rule in &plan.rules {
        costs.push(charge.cost_for(item, rule.limit.unit_name()));
    }
    costs
}

#[inline]
pub(super) fn role(item: &Item) -> Role<'_> {
    Role::Named(item.limits.as_deref().unwrap_or_default())
}
