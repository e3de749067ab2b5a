//! Reading a bucket's config: before a request when there is none to use, and otherwise ahead of need.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::config::{Config, Own};
use super::slot::Slot;
use crate::bucket::{Nanos, SECOND, Shard, nanos, within};
use crate::dynamo::{Class, Failure, Scope};
use crate::model::BucketId;

/// How long old config is used, after a read of it has failed, before the next try.
const RETRY_AFTER: Nanos = SECOND;

/// A config, and how long it may be used.
#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) config: Config,
    since: Nanos,
    life: Nanos,
    is_refreshing: bool,
}

impl Loaded {
    pub(super) fn is_usable(&self, now: Nanos) -> bool {
        within(self.since, self.life, now)
    }

    /// Has it read again before its next use. An outage can still fall back on it.
    pub(super) fn expire(&mut self) {
        self.life = 0;
    }

    /// Says, once, that it is time to read the next.
    pub(super) fn starts_refresh(&mut self, now: Nanos) -> bool {
        let starts = self.needs_care(now);
        self.is_refreshing |= starts;
        starts
    }

    /// Whether it must be read again, now or ahead of need, before it is next used.
    pub(super) fn needs_care(&self, now: Nanos) -> bool {
        if self.is_refreshing { !self.is_usable(now) } else { self.is_ageing(now) }
    }

    fn is_ageing(&self, now: Nanos) -> bool {
        !within(self.since, self.life / 4 * 3, now)
    }
}

impl Slot {
    pub(super) fn refresh(self: &Arc<Self>) {
        let slot = self.clone();
        self.node.spawn(async move { drop(slot.load(slot.node.deadline(), Loaded::is_ageing).await) });
    }

    /// Leaves the slot with a config, unless it fails. One read serves all who wait for it.
    pub(super) async fn load(&self, until: Instant, is_due: fn(&Loaded, Nanos) -> bool) -> Result<(), Failure> {
        let (node, began) = (&self.node, Instant::now());
        let turn = timeout_at(until, self.loading.lock()).await;
        let has_config = {
            let state = self.state.lock();
            if state.loaded.as_ref().is_some_and(|loaded| !is_due(loaded, node.store.clock.now())) {
                return Ok(());
            }
            if let Some(fault) = state.trouble_since(began).filter(|failure| failure.class == Class::Misconfigured) {
                return Err(fault);
            }
            state.loaded.is_some()
        };
        let result = match turn {
            Err(_) => Err(self.overdue(began)),
            // With old config to fall back on, the request keeps most of its deadline for the claim.
            Ok(_) if has_config => self.read_config(began + until.saturating_duration_since(began) / 2).await,
            Ok(_) => node.persist(until, || self.read_config(until)).await,
        };
        let Err(failure) = result else { return Ok(()) };
        let (mut state, now) = (self.state.lock(), node.store.clock.now());
        match &mut state.loaded {
            Some(loaded) if failure.class != Class::Misconfigured => {
                if !loaded.is_usable(now + RETRY_AFTER) {
                    (loaded.since, loaded.life, loaded.is_refreshing) = (now, RETRY_AFTER, false);
                }
                Ok(())
            }
            _ => {
                state.note_trouble(&failure);
                Err(failure)
            }
        }
    }

    /// One read of every level that is not cached, and of shard 0 if the first claim would need it.
    async fn read_config(&self, until: Instant) -> Result<(), Failure> {
        let (node, BucketId { entity, resource, .. }) = (&self.node, &self.id);
        let (began, now) = (Instant::now(), node.store.clock.now());
        let (common, system) = (node.commons.young(resource, now), node.commons.young_system(now));
        let scopes = [
            Some(Scope::Entity(entity)),
            Some(Scope::EntityResource(entity, resource)),
            common.is_none().then_some(Scope::Resource(resource)),
            (common.is_none() && system.is_none()).then_some(Scope::System),
        ];
        let mut keys: Vec<_> = scopes.into_iter().flatten().map(|scope| node.store.keys.policy(scope)).collect();
        let reads_layout = self.state.lock().needs_layout(now);
        keys.extend(reads_layout.then(|| node.store.keys.shard(&self.id, Shard::default())));

        let mut records = node.read(&keys, true, until).await?.into_iter();
        let mut next = || records.next().unwrap_or_default();
        let cx = node.context();
        // Counted back, since this reply may have corrected the clock.
        let read_at = cx.now - nanos(began.elapsed());
        let mut decode = || {
            let entity = next();
            let ancestry = entity.ancestry()?.map(Arc::new);
            let own = Own { entity: entity.policy()?, entity_resource: next().policy()?, ancestry };
            let common = match (common.clone(), system.clone()) {
                (Some(common), _) => common,
                (None, Some(system)) => node.commons.learn(resource, next().policy()?, system),
                (None, None) => node.commons.learn(resource, next().policy()?, (Arc::new(next().policy()?), read_at)),
            };
            Ok((own, common))
        };
        let (own, (common, common_at)) = decode().inspect_err(|failure: &Failure| node.health.log_fault(failure))?;

        let mut state = self.state.lock();
        let (since, life) = (read_at.min(common_at), nanos(node.settings.config_cache_time));
        state.loaded = Some(Loaded { config: Config::new(common, own), since, life, is_refreshing: false });
        // An unreadable shard is left for the driver to report, since the request may not need it.
        if let Some(image) = next().image().ok().filter(|_| reads_layout && state.needs_layout(cx.now)) {
            state.bucket.handle_image(Shard::default(), image, &cx);
        }
        Ok(())
    }
}
