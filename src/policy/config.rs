//! The stored policies that bear on a bucket. They remember what [`in_force`] made of them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::in_force::{InForce, Role, in_force};
use crate::model::{Ancestry, Error, Limit, Policy};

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
    /// For a bucket with no limits of its own, which is most of them. Each lease holds a reference to its plan, so with
    /// one copy all requests would contend for one count.
    in_force: [OnceLock<Box<Result<InForce, Error>>>; COPIES],
}

impl Common {
    pub(crate) fn new(defaults: Arc<[Limit]>, system: Arc<Policy>, resource: Policy) -> Arc<Self> {
        Arc::new(Self { defaults, system, resource, in_force: Default::default() })
    }

    #[inline]
    fn in_force(&self) -> Result<&InForce, Error> {
        let copy = self.in_force[COPY.with(|copy| *copy)].get_or_init(|| {
            let none = Policy::default();
            Box::new(in_force(&self.defaults, [&self.system, &self.resource, &none, &none], Role::Named(&[])))
        });
        (**copy).as_ref().map_err(Error::clone)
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

/// What is in force under a charge's limits, or with `None` for an ancestor.
type Merged = (Option<Arc<[Limit]>>, InForce);

impl Config {
    pub(crate) fn new(common: Arc<Common>, own: Own) -> Self {
        Self { common, own: (own != Own::default()).then(|| Box::new(own)), merged: Box::default() }
    }

    #[inline]
    pub(crate) fn ancestry(&self) -> Option<&Arc<Ancestry>> {
        self.own.as_ref()?.ancestry.as_ref()
    }

    #[inline]
    pub(crate) fn in_force(&mut self, role: Role<'_>) -> Result<&InForce, Error> {
        match role {
            Role::Named([]) if self.own.is_none() => self.common.in_force(),
            _ => self.own_in_force(role),
        }
    }

    fn own_in_force(&mut self, role: Role<'_>) -> Result<&InForce, Error> {
        let limits = if let Role::Named(limits) = role { Some(limits) } else { None };
        if let Some(index) = self.merged.iter().position(|(known, _)| known.as_deref() == limits) {
            return Ok(&self.merged[index].1);
        }
        let (common, none) = (&self.common, Own::default());
        let own = self.own.as_deref().unwrap_or(&none);
        let stored = [&*common.system, &common.resource, &own.entity, &own.entity_resource];
        let in_force = in_force(&common.defaults, stored, role)?;
        let kept = std::mem::take(&mut self.merged).into_iter().take(MOST_ROLES - 1);
        self.merged = [(limits.map(Arc::from), in_force)].into_iter().chain(kept).collect();
        Ok(&self.merged[0].1)
    }
}
