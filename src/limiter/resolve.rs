//! From a charge to the buckets that it falls on, and what it asks of each.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::config::{Config, Own, Role};
use super::handle::Inner;
use super::slot::{Slot, State};
use crate::dynamo::{Class, Failure};
use crate::ledger::{Costs, Plan};
use crate::model::{Access, Ancestry, BucketId, Charge, Id, Item, MOST_LEVELS};
use crate::policy::{Plans, beyond_outer_layers, borrow_units};
use crate::protocol::bucket::{Ask, Context};

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) slot: Arc<Slot>,
    pub(super) ask: Ask,
}

#[derive(Debug, Default)]
pub(super) struct Targets {
    /// Each bucket once, and a child before its ancestors.
    pub(super) enforced: SmallVec<[Target; 1]>,
    pub(super) shadows: Vec<Target>,
    pub(super) is_disabled: bool,
    /// The buckets whose config must be read before the rest can be believed.
    pub(super) cold: Vec<Arc<Slot>>,
}

/// Which configs may be used.
#[derive(Clone, Copy)]
pub(super) enum Trust<'a> {
    /// Those within the cache time, and those of these slots, which were read for this charge.
    Fresh(&'a [Arc<Slot>]),
    /// The table is out of reach, so any. A bucket with none gets what is known of its resource.
    Anything,
}

/// What one bucket's config says about a charge.
struct Ruling {
    access: Access,
    plans: Plans,
    ancestry: Option<Arc<Ancestry>>,
}

/// A bucket that one of a charge's items names, or reaches by its cascade.
struct Reached<'a> {
    slot: Arc<Slot>,
    item: &'a Item,
    plans: Plans,
    /// A bucket that is not charged still says what its limits count.
    is_charged: bool,
}

impl Inner {
    /// Resolves `charge`, reading the config that it needs.
    pub(super) async fn resolve_by(&self, charge: &Charge, until: Instant) -> Result<Targets, Failure> {
        let mut read = Vec::new();
        loop {
            let targets = self.resolve(charge, Trust::Fresh(&read), &self.node.context())?;
            if targets.cold.is_empty() {
                return Ok(targets);
            }
            try_join_all(targets.cold.iter().map(|slot| slot.load(until))).await?;
            read.extend(targets.cold);
        }
    }

    pub(super) fn resolve(&self, charge: &Charge, trust: Trust<'_>, cx: &Context) -> Result<Targets, Failure> {
        let mut targets = Targets::default();
        let mut reached = SmallVec::<[Reached<'_>; MOST_LEVELS]>::new();
        for item in charge.items() {
            let slot = self.slot(&item.bucket)?;
            let Some(mut ruling) = rule_on(&slot, Role::Named(item.limits.as_ref()), trust, cx)? else {
                // Config that has expired still hints at the ancestors, which are then read beside it.
                let hint = slot.state.lock().loaded.as_ref().and_then(|loaded| loaded.config.ancestry().cloned());
                targets.cold.push(slot);
                let ancestors = hint.iter().flat_map(|hint| [&hint.parent].into_iter().chain(&hint.elders));
                targets.cold.extend(self.slots_of(ancestors, item));
                continue;
            };
            // An exempt entity charges no ancestor, but a disabled ancestor still refuses it.
            let is_charged = ruling.access != Access::Exempt;
            targets.is_disabled |= ruling.access == Access::Disabled;
            let mut ancestry = ruling.ancestry.take();
            reached.push(Reached { slot, item, plans: ruling.plans, is_charged });
            for _ in 1..MOST_LEVELS {
                let Some(Ancestry { parent, elders }) = ancestry.as_deref() else { break };
                let slot = self.slot(&BucketId::new(parent.clone(), item.bucket.resource.clone()))?;
                let Some(ruling) = rule_on(&slot, Role::Ancestor, trust, cx)? else {
                    targets.cold.push(slot);
                    targets.cold.extend(self.slots_of(elders.iter(), item));
                    break;
                };
                targets.is_disabled |= ruling.access == Access::Disabled;
                let is_named = charge.items().iter().any(|named| named.bucket == slot.id);
                let is_charged = is_charged && !is_named && ruling.access != Access::Exempt;
                reached.push(Reached { slot, item, plans: ruling.plans, is_charged });
                ancestry = ruling.ancestry;
            }
        }
        for bucket in reached.iter().filter(|bucket| bucket.is_charged) {
            self.add(&mut targets, bucket, &reached, charge);
        }
        Ok(targets)
    }

    /// The slots that `entities` have for the resource of `item`, as far as the cache has room.
    fn slots_of<'a>(&self, entities: impl Iterator<Item = &'a Id>, item: &Item) -> Vec<Arc<Slot>> {
        let buckets = entities.map(|entity| BucketId::new(entity.clone(), item.bucket.resource.clone()));
        buckets.filter_map(|bucket| self.slot(&bucket).ok()).collect()
    }

    fn add(&self, targets: &mut Targets, bucket: &Reached<'_>, all: &[Reached<'_>], charge: &Charge) {
        let Reached { slot, item, plans, .. } = bucket;
        // Two of a charge's entities may share an ancestor.
        let is_new = |known: &[Target], slot: &Arc<Slot>| known.iter().all(|known| !Arc::ptr_eq(&known.slot, slot));
        if let Some(plan) = &plans.shadow {
            // A full cache must not let a shadow limit refuse anything.
            if let Ok(shadow) = self.slot(&slot.id.shadow())
                && is_new(&targets.shadows, &shadow)
                && let Some(ask) = ask_among(all, plan, &shadow.id, charge, item)
            {
                targets.shadows.push(Target { slot: shadow, ask });
            }
        } else if plans.enforced.is_none() && item.bucket == slot.id && charge.paid().is_none() {
            self.note_unlimited(&slot.id);
        }
        if let Some(plan) = &plans.enforced
            && is_new(&targets.enforced, slot)
            && let Some(ask) = ask_among(all, plan, &slot.id, charge, item)
        {
            targets.enforced.push(Target { slot: slot.clone(), ask });
        }
    }

    pub(super) fn slot(&self, id: &BucketId) -> Result<Arc<Slot>, Failure> {
        let full = || Failure::new(Class::Busy, "too many buckets are in use: see `max_buckets`");
        self.cache.slot(id, &self.node).ok_or_else(full)
    }

    fn note_unlimited(&self, id: &BucketId) {
        if !self.has_noted_unlimited.load(Relaxed) && !self.has_noted_unlimited.swap(true, Relaxed) {
            tracing::warn!(
                resource = ?id.resource,
                "a bucket has no limit of its own, so it admits everything; set `default_limits` or store limits"
            );
        }
    }
}

/// What `item` asks of `bucket`, given `all` that the charge reaches. `None` if outer layers have paid for all of it.
fn ask_among(all: &[Reached<'_>], plan: &Arc<Plan>, bucket: &BucketId, charge: &Charge, item: &Item) -> Option<Ask> {
    // A namesake in the same cascade is the nearest in meaning. After that the charge's own bucket comes first.
    let cascade = all.iter().filter(|other| other.item.bucket == item.bucket);
    let lenders = cascade.chain(all).flat_map(|other| other.plans.lenders());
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

#[inline]
fn ask(plan: Arc<Plan>, charge: &Charge, item: &Item) -> Ask {
    let mut ask = Ask { plan, costs: Costs::new(), is_patient: !charge.patience().is_zero() };
    ask.plan.rules.iter().for_each(|rule| ask.costs.push(charge.cost_for(item, rule.limit.unit_name())));
    ask
}

/// What `item` asks of its bucket, if that is all there is to it: no ancestor, shadow or outer layer, and no config to
/// read.
#[inline]
pub(super) fn plain_ask(state: &mut State, charge: &Charge, item: &Item, cx: &Context) -> Option<Ask> {
    let config = &mut state.loaded.as_mut().filter(|loaded| !loaded.needs_care(cx.now))?.config;
    if config.access() != Access::Limited || config.ancestry().is_some() || charge.paid().is_some() {
        return None;
    }
    let Plans { enforced: Some(plan), shadow: None, .. } = config.plans(Role::Named(item.limits.as_ref())).ok()? else {
        return None;
    };
    let plan = plan.clone();
    state.is_reused = true;
    Some(ask(plan, charge, item))
}

/// `None` if the slot's config must be read first.
fn rule_on(slot: &Arc<Slot>, role: Role<'_>, trust: Trust<'_>, cx: &Context) -> Result<Option<Ruling>, Failure> {
    let rule = |config: &mut Config| {
        let plans = config.plans(role).cloned();
        plans.map(|plans| Some(Ruling { access: config.access(), plans, ancestry: config.ancestry().cloned() }))
    };
    let mut state = slot.state.lock();
    let mut refreshes = false;
    let ruling = match (&mut state.loaded, trust) {
        (Some(loaded), _) if loaded.is_usable(cx.now) => {
            refreshes = cx.is_lasting && loaded.starts_refresh(cx.now);
            rule(&mut loaded.config)
        }
        (Some(loaded), Trust::Anything) => rule(&mut loaded.config),
        (Some(loaded), Trust::Fresh(read)) if read.iter().any(|read| Arc::ptr_eq(read, slot)) => {
            rule(&mut loaded.config)
        }
        (None, Trust::Anything) => {
            rule(&mut Config::new(slot.node.commons.last_known(&slot.id.resource), Own::default()))
        }
        (_, Trust::Fresh(_)) => Ok(None),
    };
    state.is_reused |= matches!((&ruling, trust), (Ok(Some(_)), Trust::Fresh([])));
    drop(state);
    if refreshes {
        slot.refresh();
    }
    ruling.map_err(|error| {
        slot.node.health.log_fault(&error);
        Failure::misconfigured(error.to_string())
    })
}
