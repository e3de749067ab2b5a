//! The stored policies that bear on a bucket. They remember what [`in_force`] made of them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::in_force::{InForce, Role, Sources, Tier, in_force};
use crate::ledger::time::Nanos;
use crate::model::{Ancestry, Error, Id, Limit, Policy};

/// The different sets of limits from charges that one bucket remembers having merged.
const MOST_ROLES: usize = 4;
/// More threads than this share the copies of a [`Common`]'s limits, a few to each.
const COPIES: usize = 16;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The one that this thread uses.
    static COPY: usize = THREADS.fetch_add(1, Relaxed) % COPIES;
}

/// The policies of one resource that are the same for every entity.
#[derive(Debug)]
pub(crate) struct Common {
    pub(crate) defaults: Arc<[Limit]>,
    pub(crate) system: Arc<Policy>,
    pub(crate) resource: Policy,
    /// When the last of what they hold has expired, so that what is in force no longer changes.
    steady_from: Nanos,
    /// For a bucket with no limits of its own, which is most of them. Each lease holds a reference to its plan, so with
    /// one copy all requests would contend for one count.
    in_force: [OnceLock<Box<Result<InForce, Error>>>; COPIES],
}

impl Common {
    pub(crate) fn new(defaults: Arc<[Limit]>, system: Arc<Policy>, resource: Policy) -> Arc<Self> {
        let of_defaults = defaults.iter().filter(|limit| limit.expires_at().is_some()).map(Limit::end);
        let steady_from = system.ends().chain(resource.ends()).chain(of_defaults).max().unwrap_or(Nanos::MIN);
        Arc::new(Self { defaults, system, resource, steady_from, in_force: Default::default() })
    }

    #[inline(always)]
    fn steady_in_force(&self) -> Result<&InForce, Error> {
        let copy = self.in_force[COPY.with(|copy| *copy)]
            .get_or_init(|| Box::new(self.merge(&Own::default(), None, Role::Named(&[]), self.steady_from)));
        (**copy).as_ref().map_err(Error::clone)
    }

    fn merge(&self, own: &Own, tier: Option<&Tier>, role: Role<'_>, now: Nanos) -> Result<InForce, Error> {
        let stored = [&*self.system, &self.resource, &own.entity, &own.entity_resource];
        in_force(Sources { defaults: &self.defaults, stored, tier }, role, now)
    }
}

/// What is stored for one bucket's entity.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Own {
    pub(crate) entity: Policy,
    pub(crate) entity_resource: Policy,
    pub(crate) ancestry: Option<Arc<Ancestry>>,
}

#[derive(Debug)]
pub(crate) struct Config {
    common: Arc<Common>,
    own: Option<Box<Own>>,
    /// The latest is first.
    merged: Box<[Merged]>,
}

/// What is in force for one kind of charge.
#[derive(Debug)]
struct Merged {
    /// The charge's, or `None` for an ancestor.
    limits: Option<Arc<[Limit]>>,
    tier: Option<Arc<Tier>>,
    in_force: InForce,
}

impl Config {
    pub(crate) fn new(common: Arc<Common>, own: Own) -> Self {
        Self { common, own: (own != Own::default()).then(|| Box::new(own)), merged: Box::default() }
    }

    #[inline]
    pub(crate) fn ancestry(&self) -> Option<&Arc<Ancestry>> {
        self.own.as_ref()?.ancestry.as_ref()
    }

    /// The tier that the entity is on.
    #[inline]
    pub(crate) fn tier(&self) -> Option<&Id> {
        self.own.as_ref()?.entity.subscription.tier.as_ref()
    }

    /// The entity's tier, and those that requests have lately been held to.
    pub(crate) fn tiers(&self) -> impl Iterator<Item = &Id> {
        self.tier().into_iter().chain(self.merged.iter().filter_map(|merged| merged.tier.as_ref()?.name.as_ref()))
    }

    #[inline(always)]
    pub(crate) fn in_force(&mut self, role: Role<'_>, tier: Option<&Arc<Tier>>, now: Nanos) -> Result<&InForce, Error> {
        match (role, tier) {
            (Role::Named([]), None) if self.own.is_none() && self.common.steady_from <= now => {
                self.common.steady_in_force()
            }
            _ => self.own_in_force(role, tier, now),
        }
    }

    fn own_in_force(&mut self, role: Role<'_>, tier: Option<&Arc<Tier>>, now: Nanos) -> Result<&InForce, Error> {
        let limits = if let Role::Named(limits) = role { Some(limits) } else { None };
        let is_same = |known: &Merged| {
            known.limits.as_deref() == limits
                && known.tier.as_ref().map(Arc::as_ptr) == tier.map(Arc::as_ptr)
                && now < known.in_force.ends_at
        };
        if let Some(index) = self.merged.iter().position(is_same) {
            return Ok(&self.merged[index].in_force);
        }
        let in_force =
            self.common.merge(self.own.as_deref().unwrap_or(&Own::default()), tier.map(|tier| &**tier), role, now)?;
        let kept = std::mem::take(&mut self.merged).into_iter().take(MOST_ROLES - 1);
        self.merged =
            [Merged { limits: limits.map(Arc::from), tier: tier.cloned(), in_force }].into_iter().chain(kept).collect();
        Ok(&self.merged[0].in_force)
    }
}
