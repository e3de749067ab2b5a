//! The stored policies that bear on a bucket, and the merged limits that it remembers.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::ledger::time::{Nanos, nanos, within};
use crate::model::{Access, Ancestry, Error, Id, Limit, LimitSource, Policy, validate_limits};
use crate::policy::{Plans, merge};

/// The resources whose policies are cached. Past it the cache starts again, which costs one more key in some reads.
const MOST_RESOURCES: usize = 4096;
/// The different sets of limits from charges that one bucket remembers having merged.
const MOST_ROLES: usize = 4;

/// Why a bucket is charged.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role<'a> {
    /// The charge names it, and may bring limits.
    Named(Option<&'a Arc<[Limit]>>),
    /// A cascade reaches it, so only the limits stored on its entity apply.
    Ancestor,
}

/// The policies of one resource that are the same for every entity.
#[derive(Debug)]
pub(super) struct Common {
    defaults: Arc<[Limit]>,
    system: Arc<Policy>,
    resource: Policy,
    /// For a bucket with no limits of its own, which is most of them.
    plans: Result<Plans, Error>,
}

/// What is stored for one bucket's entity.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Own {
    pub(super) entity: Policy,
    pub(super) entity_resource: Policy,
    pub(super) ancestry: Option<Arc<Ancestry>>,
}

#[derive(Debug)]
pub(super) struct Config {
    common: Arc<Common>,
    own: Option<Box<Own>>,
    /// By the charge's limits, and with `None` for an ancestor.
    merged: Vec<(Option<Arc<[Limit]>>, Plans)>,
}

impl Config {
    pub(super) fn new(common: Arc<Common>, own: Own) -> Self {
        Self { common, own: (own != Own::default()).then(|| Box::new(own)), merged: Vec::new() }
    }

    pub(super) fn ancestry(&self) -> Option<&Arc<Ancestry>> {
        self.own.as_ref()?.ancestry.as_ref()
    }

    pub(super) fn access(&self) -> Access {
        let common = self.common.system.access.and(self.common.resource.access);
        self.own.as_ref().map_or(common, |own| common.and(own.entity.access).and(own.entity_resource.access))
    }

    #[inline]
    pub(super) fn plans(&mut self, role: Role<'_>) -> Result<&Plans, Error> {
        match role {
            Role::Named(None) if self.own.is_none() => self.common.plans.as_ref().map_err(Error::clone),
            Role::Named(limits) => self.own_plans(Some(limits.map_or(&[], |limits| limits))),
            Role::Ancestor => self.own_plans(None),
        }
    }

    fn own_plans(&mut self, limits: Option<&[Limit]>) -> Result<&Plans, Error> {
        if let Some(index) = self.merged.iter().position(|(known, _)| known.as_deref() == limits) {
            return Ok(&self.merged[index].1);
        }
        let mut levels = Vec::from(self.common.levels());
        if let Some(limits) = limits {
            validate_limits(limits)?;
            levels.push((limits, LimitSource::Charge));
        }
        if let Some(own) = &self.own {
            levels.push((&own.entity.limits, LimitSource::Entity));
            levels.push((&own.entity_resource.limits, LimitSource::EntityResource));
        }
        let is_own = |source| matches!(source, LimitSource::Entity | LimitSource::EntityResource);
        let plans = merge(&levels, |source| limits.is_some() || is_own(source))?;
        self.merged.truncate(MOST_ROLES - 1);
        self.merged.reserve_exact(1);
        self.merged.insert(0, (limits.map(Arc::from), plans));
        Ok(&self.merged[0].1)
    }
}

impl Common {
    pub(super) fn new(defaults: Arc<[Limit]>, system: Arc<Policy>, resource: Policy) -> Arc<Self> {
        let mut common = Self { defaults, system, resource, plans: Ok(Plans::default()) };
        common.plans = merge(&common.levels(), |_| true);
        Arc::new(common)
    }

    fn levels(&self) -> [(&[Limit], LimitSource); 3] {
        [
            (&self.defaults, LimitSource::Default),
            (&self.system.limits, LimitSource::System),
            (&self.resource.limits, LimitSource::Resource),
        ]
    }
}

/// A value, and the time before which it was true.
pub(super) type Dated<T> = (T, Nanos);

/// Caches the system's and the resources' policies, so that a crowd of cold keys does not read one item hot.
#[derive(Debug)]
pub(super) struct Commons {
    /// A bucket's config is as old as its oldest part, so a part is shared only while it is young.
    life: Nanos,
    state: Mutex<CommonsState>,
}

#[derive(Debug)]
struct CommonsState {
    /// For resources with no policy.
    plain: Dated<Arc<Common>>,
    resources: HashMap<Id, Dated<Arc<Common>>>,
}

impl Commons {
    pub(super) fn new(settings: &Settings) -> Self {
        let plain = Common::new(settings.default_limits.as_slice().into(), Arc::default(), Policy::default());
        let state = CommonsState { plain: (plain, Nanos::MIN), resources: HashMap::new() };
        Self { life: nanos(settings.config_cache_time) / 8, state: Mutex::new(state) }
    }

    pub(super) fn young(&self, resource: &Id, now: Nanos) -> Option<Dated<Arc<Common>>> {
        self.state.lock().resources.get(resource).filter(|(_, at)| within(*at, self.life, now)).cloned()
    }

    pub(super) fn young_system(&self, now: Nanos) -> Option<Dated<Arc<Policy>>> {
        let (plain, at) = &self.state.lock().plain;
        within(*at, self.life, now).then(|| (plain.system.clone(), *at))
    }

    /// Stops sharing what is known, which an outage can still fall back on.
    pub(super) fn expire(&self) {
        let CommonsState { plain, resources } = &mut *self.state.lock();
        resources.values_mut().chain([plain]).for_each(|(_, at)| *at = Nanos::MIN);
    }

    /// The best that is known, however old.
    pub(super) fn last_known(&self, resource: &Id) -> Arc<Common> {
        let state = self.state.lock();
        state.resources.get(resource).unwrap_or(&state.plain).0.clone()
    }

    /// Keeps what a read found. What has not changed stays shared.
    pub(super) fn learn(&self, id: &Id, resource: Policy, (system, at): Dated<Arc<Policy>>) -> Dated<Arc<Common>> {
        let mut state = self.state.lock();
        let defaults = state.plain.0.defaults.clone();
        let known = [Some(&state.plain), state.resources.get(id)].into_iter().flatten().map(|(common, _)| common);
        let same = known.into_iter().find(|known| known.system == system && known.resource == resource).cloned();
        let common = same.unwrap_or_else(|| Common::new(defaults.clone(), system.clone(), resource));
        // A slow read must not replace what a later one found.
        if !within(at + 1, self.life, state.plain.1) {
            let plain = Some(state.plain.0.clone()).filter(|plain| plain.system == system);
            state.plain = (plain.unwrap_or_else(|| Common::new(defaults, system, Policy::default())), at);
        }
        if state.resources.len() >= MOST_RESOURCES {
            state.resources.clear();
        }
        state.resources.insert(id.clone(), (common.clone(), at));
        (common, at)
    }
}
