//! Caches the system's and the resources' policies, so that a crowd of cold keys does not read one item hot.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::ledger::time::{Nanos, nanos, within};
use crate::model::{Id, Policy};
use crate::policy::Common;
use crate::strategy::tuning;

/// The resources whose policies are cached. Past it the cache starts again, which costs one more key in some reads.
const MOST_RESOURCES: usize = 4096;

/// A value, and the time before which it was true.
type Dated<T> = (Arc<T>, Nanos);

#[derive(Debug)]
pub(crate) struct SharedPolicies {
    life: Nanos,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// For resources with no policy.
    plain: Dated<Common>,
    resources: HashMap<Id, Dated<Common>>,
    /// When the node last heard that one of them had changed.
    expired_at: Nanos,
    /// Whether the namespace has terms, once a read has told. It never loses them.
    has_terms: Option<bool>,
}

impl SharedPolicies {
    pub(super) fn new(settings: &Settings) -> Self {
        let plain = Common::new(settings.default_limits.as_slice().into(), Arc::default(), Policy::default());
        let state =
            State { plain: (plain, Nanos::MIN), resources: HashMap::new(), expired_at: Nanos::MIN, has_terms: None };
        Self { life: tuning::SHARED_POLICY_AGE.of(nanos(settings.config_cache_time)), state: Mutex::new(state) }
    }

    pub(super) fn young(&self, resource: &Id, now: Nanos) -> Option<Dated<Common>> {
        self.state.lock().resources.get(resource).filter(|(_, at)| within(*at, self.life, now)).cloned()
    }

    pub(super) fn young_system(&self, now: Nanos) -> Option<Dated<Policy>> {
        let (plain, at) = &self.state.lock().plain;
        within(*at, self.life, now).then(|| (plain.system.clone(), *at))
    }

    pub(crate) fn has_terms(&self) -> Option<bool> {
        self.state.lock().has_terms
    }

    pub(crate) fn learn_of_terms(&self, has_terms: bool) {
        let known = &mut self.state.lock().has_terms;
        *known = Some(has_terms).max(*known);
    }

    /// Stops sharing what is known, which an outage can still fall back on.
    pub(super) fn expire(&self, now: Nanos) {
        let State { plain, resources, expired_at, .. } = &mut *self.state.lock();
        *expired_at = now;
        resources.values_mut().chain([plain]).for_each(|(_, at)| *at = Nanos::MIN);
    }

    /// The best that is known, however old.
    pub(super) fn last_known(&self, resource: &Id) -> Arc<Common> {
        let state = self.state.lock();
        state.resources.get(resource).unwrap_or(&state.plain).0.clone()
    }

    /// Keeps what a read found. What has not changed stays shared.
    pub(super) fn learn(&self, id: &Id, resource: Policy, (system, at): Dated<Policy>) -> Dated<Common> {
        let State { plain, resources, expired_at, .. } = &mut *self.state.lock();
        let defaults = plain.0.defaults.clone();
        let is_same = |(known, _): &&Dated<Common>| known.system == system && known.resource == resource;
        let common = match Some(&*plain).filter(is_same).or(resources.get(id).filter(is_same)) {
            Some((same, _)) => same.clone(),
            None => Common::new(defaults.clone(), system.clone(), resource),
        };
        // A read from before the last change may have missed it.
        if within(at + 1, self.life, *expired_at) {
            return (common, at);
        }
        // A slow read must not replace what a later one found.
        if !within(at + 1, self.life, plain.1) {
            if plain.0.system != system {
                plain.0 = Common::new(defaults, system, Policy::default());
            }
            plain.1 = at;
        }
        if resources.len() >= MOST_RESOURCES {
            resources.clear();
        }
        resources.insert(id.clone(), (common.clone(), at));
        (common, at)
    }
}
