//! From a charge to the buckets that it falls on, and what it asks of each.

use std::sync::Arc;

use futures_util::future::{join, try_join_all};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::cache::Cache;
use super::host::step_deadline;
use super::load::{load, start_load};
use super::slot::Slot;
use super::target::Target;
use crate::ledger::{Costs, Plan};
use crate::model::{Access, Ancestry, BucketId, Charge, Failure, Id, Item, MOST_DEPTH};
use crate::policy::{Config, InForce, Own, Role, beyond_outer_layers, borrow_units};
use crate::protocol::Freshness;
use crate::protocol::bucket::{Ask, Context};

#[derive(Debug, Default)]
pub(crate) struct Targets {
    /// Each bucket once, and a child before its ancestors.
    pub(crate) enforced: SmallVec<[Target; 1]>,
    pub(super) shadows: Vec<Target>,
    pub(super) is_disabled: bool,
    /// The buckets whose config must be read before the rest can be believed.
    pub(super) cold: Vec<Arc<Slot>>,
}

/// Which configs may be used.
#[derive(Clone, Copy)]
pub(crate) enum Trust<'a> {
    /// Those within the cache time, and those of these slots, which were read for this charge.
    Fresh(&'a [Arc<Slot>]),
    /// The table is out of reach, so any. A bucket with none gets what is known of its resource.
    Anything,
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
        join(read_configs(cache, charge, until), cache.catch_up(step_deadline(until))).await.0?;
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
    let mut targets = Targets::default();
    let mut reached = SmallVec::<[Reached<'_>; MOST_DEPTH]>::new();
    for item in charge.items() {
        let bucket_of = |entity: &Id| BucketId::new(entity.clone(), item.bucket.resource.clone());
        let (mut slot, mut is_exempt) = (cache.slot(&item.bucket)?, false);
        let mut from_child: Option<Arc<Ancestry>> = None;
        for depth in 1..=MOST_DEPTH {
            let role = if depth == 1 { role(item) } else { Role::Ancestor };
            let Some((in_force, ancestry)) = consult(&slot, role, trust, cx)? else {
                // A child's config, or one that has expired, hints at the ancestors, which are then read beside it.
                let expired = slot.lock().config.as_ref().and_then(Config::ancestry).cloned();
                targets.cold.push(slot);
                if let Some(hint) = from_child.or(expired) {
                    let ancestors = [&hint.parent].into_iter().chain(&hint.further).skip(usize::from(depth > 1));
                    targets.cold.extend(ancestors.filter_map(|entity| cache.slot(&bucket_of(entity)).ok()));
                }
                break;
            };
            // An exempt entity charges no ancestor, but a disabled ancestor still refuses it.
            is_exempt |= depth == 1 && in_force.access == Access::Exempt;
            targets.is_disabled |= in_force.access == Access::Disabled;
            let is_named_too = depth > 1 && charge.items().iter().any(|named| named.bucket == slot.id);
            let is_charged = !is_exempt && !is_named_too && in_force.access != Access::Exempt;
            reached.push(Reached { slot, item, in_force, is_charged });
            let Some(ancestry) = ancestry.filter(|_| depth < MOST_DEPTH) else { break };
            slot = cache.slot(&bucket_of(&ancestry.parent))?;
            from_child = Some(ancestry);
        }
    }
    for bucket in reached.iter().filter(|bucket| bucket.is_charged) {
        targets.add(cache, bucket, &reached, charge);
    }
    Ok(targets)
}

impl Targets {
    fn add(&mut self, cache: &Cache, bucket: &Reached<'_>, all: &[Reached<'_>], charge: &Charge) {
        let Reached { slot, item, in_force, .. } = bucket;
        let add_to = |known: &[Target], slot: &Arc<Slot>, plan| {
            // Two of a charge's entities may share an ancestor.
            if known.iter().any(|known| Arc::ptr_eq(&known.slot, slot)) {
                return None;
            }
            Some(Target { slot: slot.clone(), ask: ask_among(all, plan, &slot.id, charge, item)? })
        };
        if let Some(plan) = &in_force.shadow {
            // A full cache must not let a shadow limit refuse anything.
            if let Ok(shadow) = cache.slot(&slot.id.shadow()) {
                self.shadows.extend(add_to(&self.shadows, &shadow, plan));
            }
        } else if in_force.enforced.is_none() && item.bucket == slot.id && charge.paid().is_none() {
            cache.note_unlimited(&slot.id);
        }
        if let Some(plan) = &in_force.enforced {
            self.enforced.extend(add_to(&self.enforced, slot, plan));
        }
    }
}

/// What `item` asks of `bucket`, given `all` that the charge reaches. `None` if outer layers have paid for all of it.
fn ask_among(all: &[Reached<'_>], plan: &Arc<Plan>, bucket: &BucketId, charge: &Charge, item: &Item) -> Option<Ask> {
    // A namesake in the same cascade is the nearest in meaning. After that the charge's own bucket comes first.
    let cascade = all.iter().filter(|other| other.item.bucket == item.bucket);
    let lenders = cascade.chain(all).flat_map(|other| other.in_force.lenders());
    let lenders = lenders.chain(charge.paid().unwrap_or_default().iter().map(|paid| &paid.limit));
    let plan = borrow_units(plan, lenders, |unit| charge.stated_cost(item, unit).is_some());
    match charge.paid().filter(|paid| paid.iter().any(|paid| paid.bucket == *bucket)) {
        None => Some(ask(plan, charge, item)),
        Some(paid) => {
            let (plan, costs) = beyond_outer_layers(&plan, bucket, paid, |unit| charge.cost_for(item, unit))?;
            Some(Ask { costs, ..ask(plan, charge, item) })
        }
    }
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

/// What one bucket's config says about a charge, and whom else that charges.
type Ruling = (InForce, Option<Arc<Ancestry>>);

/// `None` if the slot's config must be read first.
fn consult(slot: &Arc<Slot>, role: Role<'_>, trust: Trust<'_>, cx: &Context) -> Result<Option<Ruling>, Failure> {
    let mut state = slot.lock();
    let freshness = state.refresh.handle_request(cx.is_lasting, cx.now);
    if let (Freshness::Expired, Trust::Fresh(read)) = (freshness, trust)
        && !read.iter().any(|read| Arc::ptr_eq(read, slot))
    {
        return Ok(None);
    }
    let config = match &mut state.config {
        Some(config) => config,
        None => &mut Config::new(slot.node.policies.last_known(&slot.id.resource), Own::default()),
    };
    let ruling = config.in_force(role).cloned().map(|in_force| Some((in_force, config.ancestry().cloned())));
    state.is_reused |= ruling.is_ok() && matches!(trust, Trust::Fresh([]));
    drop(state);
    if freshness == Freshness::Ageing {
        start_load(slot);
    }
    let ruling = ruling.map_err(|error| Failure::misconfigured(error.to_string()));
    ruling.inspect_err(|failure| slot.node.table.monitor.log_fault(failure))
}
