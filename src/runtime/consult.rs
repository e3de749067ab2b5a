//! Looking at what slots have cached, and noting those that must be read first.

use std::sync::Arc;

use super::cache::Cache;
use super::load::start_load;
use super::slot::{Loaded, Slot};
use crate::model::{Ancestry, BucketId, Class, Failure, FailureMode, Id};
use crate::policy::{Config, InForce, Own, Role, Tier};
use crate::protocol::bucket::Context;
use crate::protocol::{Freshness, Timer};

/// Which configs may be used.
#[derive(Clone, Copy)]
pub(crate) enum Trust<'a> {
    /// Those within the cache time, and those of these slots, which were read for this charge.
    Fresh(&'a [Arc<Slot>]),
    /// The table is out of reach, so any. A bucket with none gets what is known of its resource.
    Anything,
}

/// One pass over the slots of one charge.
pub(super) struct Consultation<'a> {
    pub(super) cache: &'a Cache,
    pub(super) trust: Trust<'a>,
    pub(super) cx: &'a Context,
    /// Those that must be read before the rest can be believed.
    pub(super) cold: Vec<Arc<Slot>>,
}

/// What one bucket's config says about a charge.
pub(super) struct Ruling {
    /// `None` while its tier is cold.
    pub(super) in_force: Option<InForce>,
    /// Whom else it charges.
    pub(super) ancestry: Option<Arc<Ancestry>>,
}

impl Consultation<'_> {
    /// `None` if the slot is cold. `named_tier` is the charge's.
    pub(super) fn ruling(
        &mut self,
        slot: &Arc<Slot>,
        role: Role<'_>,
        named_tier: Option<&Id>,
    ) -> Result<Option<Ruling>, Failure> {
        let now = self.cx.now;
        let in_force = |config: &mut Config, tier: Option<&Arc<Tier>>| {
            config.in_force(role, tier, now).cloned().map_err(|error| Failure::misconfigured(error.to_string()))
        };
        // No two slots are locked at once, so a bucket with a tier is looked at twice.
        let found = self.look(slot, |loaded| {
            with_config(slot, loaded, |config| match config.tier().or(named_tier) {
                Some(tier) => (Err(tier.clone()), config.ancestry().cloned()),
                None => (Ok(in_force(config, None)), config.ancestry().cloned()),
            })
        });
        let Some((in_force_or_tier, ancestry)) = found else { return Ok(None) };
        let in_force = match in_force_or_tier {
            Ok(in_force) => in_force.map(Some),
            Err(tier) => self.tier(&tier, &slot.id.resource).and_then(|tier| {
                let merge = |tier: Option<_>| {
                    with_config(slot, &mut slot.lock().loaded, |config| in_force(config, tier.as_ref()))
                };
                tier.map(merge).transpose()
            }),
        };
        let log = |failure: &Failure| {
            if failure.class == Class::Misconfigured {
                slot.node.table.monitor.log_fault(failure);
            }
        };
        Ok(Some(Ruling { in_force: in_force.inspect_err(log)?, ancestry }))
    }

    /// `None` if it is cold. Only a node that fails open goes on with no tier.
    fn tier(&mut self, name: &Id, resource: &Id) -> Result<Option<Option<Arc<Tier>>>, Failure> {
        let slot = self.cache.slot(&BucketId::tier(name, resource))?;
        let fails_open = slot.node.host.settings.failure_mode == FailureMode::Open;
        let tier = self.look(&slot, |loaded| match loaded {
            Loaded::Tier(Some(tier)) => Ok(Some(tier.clone())),
            Loaded::Tier(None) => Err(Failure::misconfigured(format!("tier {name:?} does not exist"))),
            _ if fails_open => Ok(None),
            _ => Err(Failure::new(Class::Busy, format!("tier {name:?} cannot be read"))),
        });
        tier.transpose()
    }

    /// `None` if it is cold.
    pub(super) fn timer(&mut self, slot: &Arc<Slot>) -> Option<Timer> {
        self.look(slot, |loaded| loaded.timer())
    }

    /// Shows `read` what the slot has, unless it is cold.
    fn look<T>(&mut self, slot: &Arc<Slot>, read: impl FnOnce(&mut Loaded) -> T) -> Option<T> {
        let mut state = slot.lock();
        let freshness = state.refresh.handle_request(self.cx.is_lasting, self.cx.now);
        if let (Freshness::Expired, Trust::Fresh(already_read)) = (freshness, self.trust)
            && !already_read.iter().any(|other| Arc::ptr_eq(other, slot))
        {
            self.cold.push(slot.clone());
            return None;
        }
        let found = read(&mut state.loaded);
        state.is_reused |= matches!(self.trust, Trust::Fresh([]));
        drop(state);
        if freshness == Freshness::Ageing {
            start_load(slot);
        }
        Some(found)
    }
}

fn with_config<T>(slot: &Slot, loaded: &mut Loaded, read: impl FnOnce(&mut Config) -> T) -> T {
    match loaded {
        Loaded::Config(config) => read(config),
        _ => read(&mut Config::new(slot.node.policies.last_known(&slot.id.resource), Own::default())),
    }
}
