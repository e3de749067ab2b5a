//! Reading a bucket's config: before a request when there is none to use, and otherwise ahead of need.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tokio::sync::RwLock;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::calls::Operation;
use super::config::{Config, Own};
use super::slot::{Slot, State};
use crate::dynamo::{Class, Failure, Scope};
use crate::ledger::Shard;
use crate::ledger::time::{Nanos, SECOND, nanos, within};
use crate::model::BucketId;

/// How long after one refresh has begun the next may.
const REFRESH_INTERVAL: Nanos = SECOND;
/// How long old config is used after reads of it have failed. A refresh that fails in that time renews it.
const STAND_IN_TIME: Nanos = 2 * REFRESH_INTERVAL;
/// Only config that was in use when the failures began stands in. Any that expired longer ago than this may be of any age.
const LONGEST_GAP: Nanos = 60 * SECOND;

/// A config, and how long it may be used.
#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) config: Config,
    since: Nanos,
    life: Nanos,
    /// The age at which it is read again ahead of need. It is never above `life`.
    refresh_age: Nanos,
}

/// A read of a bucket's config. It is a task of its own, so that it neither ends with a request that has given up, nor is
/// cut short to leave that request time for a claim.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// The task holds it for writing. Readers are let in in the order in which they came, which `max_wait` relies on.
    /// It stays `None` if the task's runtime shuts down.
    result: Arc<RwLock<Option<Result<(), Failure>>>>,
    /// Whether a read has failed, and is being tried again.
    is_retrying: AtomicBool,
}

impl Loaded {
    pub(super) fn is_usable(&self, now: Nanos) -> bool {
        within(self.since, self.life, now)
    }

    /// Has it read again before its next use. An outage can still fall back on it.
    pub(super) fn expire(&mut self) {
        (self.life, self.refresh_age) = (0, 0);
    }

    /// Says, once in a while, that it is time to read the next.
    pub(super) fn starts_refresh(&mut self, now: Nanos) -> bool {
        let starts = self.needs_care(now);
        if starts {
            self.refresh_age = (now.saturating_sub(self.since).saturating_add(REFRESH_INTERVAL)).min(self.life);
        }
        starts
    }

    /// Whether it must be read again, now or ahead of need, before it is next used.
    pub(super) fn needs_care(&self, now: Nanos) -> bool {
        !within(self.since, self.refresh_age, now)
    }

    fn may_stand_in(&self, now: Nanos) -> bool {
        within(self.since, self.life + LONGEST_GAP, now)
    }

    /// Keeps it in use for a moment, since it cannot be read again. Says whether it may be.
    fn stand_in(&mut self, now: Nanos) -> bool {
        let may = self.may_stand_in(now);
        if may && !self.is_usable(now + STAND_IN_TIME) {
            (self.since, self.life, self.refresh_age) = (now, STAND_IN_TIME, REFRESH_INTERVAL / 2);
        }
        may
    }
}

impl State {
    /// A runtime that shuts down drops its tasks, and the limiter may live on in another.
    fn running_load(&self) -> Option<Arc<Load>> {
        self.load.clone().filter(|load| load.result.try_read().is_err())
    }

    fn stand_in(&mut self, failure: &Failure, now: Nanos) -> bool {
        failure.class != Class::Misconfigured && self.loaded.as_mut().is_some_and(|loaded| loaded.stand_in(now))
    }
}

impl Slot {
    pub(super) fn refresh(self: &Arc<Self>) {
        self.start_load();
    }

    /// Leaves the slot with a config, unless it fails. One read serves all who wait for it.
    pub(super) async fn load(self: &Arc<Self>, until: Instant) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let running = {
                let (mut state, now) = (self.state.lock(), self.node.store.clock.now());
                if state.loaded.as_ref().is_some_and(|loaded| loaded.is_usable(now)) {
                    return Ok(());
                }
                if let Err(failure) = self.node.health.check().and_then(|()| state.check_cut_off()) {
                    return if state.stand_in(&failure, now) { Ok(()) } else { Err(failure) };
                }
                state.running_load()
            };
            let has_joined = running.is_some();
            match self.follow(&running.unwrap_or_else(|| self.start_load()), began, until).await {
                // That read had less time than this request has.
                Err(failure) if has_joined && failure.class != Class::Misconfigured && Instant::now() < until => {}
                result => return result,
            }
        }
    }

    /// Waits for the end of the read that is under way, if there is one.
    pub(super) async fn outwait_load(&self) {
        let running = self.state.lock().running_load();
        if let Some(load) = running {
            drop(load.result.read().await);
        }
    }

    async fn follow(&self, load: &Load, began: Instant, until: Instant) -> Result<(), Failure> {
        let mut ended = pin!(load.result.read());
        let halfway = began + until.saturating_duration_since(began) / 2;
        let result = match timeout_at(halfway, &mut ended).await {
            Ok(result) => Ok(result),
            // If reads are failing, and not just slow, old config leaves the request half of its deadline for the claim.
            Err(_) if load.is_retrying.load(Relaxed) && self.keeps_old_config() => return Ok(()),
            Err(_) => timeout_at(until, ended).await,
        };
        result.ok().and_then(|result| result.clone()).unwrap_or_else(|| Err(self.overdue(began)))
    }

    fn keeps_old_config(&self) -> bool {
        let now = self.node.store.clock.now();
        self.state.lock().loaded.as_mut().is_some_and(|loaded| loaded.stand_in(now))
    }

    /// Gives the load that is under way, which may be another's.
    fn start_load(self: &Arc<Self>) -> Arc<Load> {
        let load = Arc::new(Load::default());
        let Ok(mut result) = load.result.clone().try_write_owned() else { return load };
        {
            let mut state = self.state.lock();
            if let Some(running) = state.running_load() {
                return running;
            }
            state.load = Some(load.clone());
        }
        let (slot, own, until) = (self.clone(), load.clone(), self.node.deadline());
        // The rest of a crowd of new keys must see this call in the queue before its task has run.
        let queued = self.node.calls.announce();
        let task = async move {
            drop(queued);
            let read = slot.keep_reading(until, &own).await;
            let (mut state, now) = (slot.state.lock(), slot.node.store.clock.now());
            *result = Some(read.or_else(|failure| if state.stand_in(&failure, now) { Ok(()) } else { Err(failure) }));
            state.load = None;
        };
        self.node.spawn(task.in_current_span());
        load
    }

    async fn keep_reading(&self, until: Instant, load: &Load) -> Result<(), Failure> {
        let (failures, mut throttles) = (AtomicU32::new(0), 0_u8);
        let attempt = || async {
            let tried_at = Instant::now();
            let result = self.read_config(Operation::READ.after(failures.fetch_add(1, Relaxed)), until).await;
            let (mut state, now) = (self.state.lock(), self.node.store.clock.now());
            match &result {
                Ok(()) if state.errand.is_none() => state.clear_trouble(),
                // While old config stands in, the bucket's own item may be healthy.
                Err(failure) if !state.loaded.as_ref().is_some_and(|loaded| loaded.may_stand_in(now)) => {
                    state.note_trouble(failure, tried_at);
                }
                _ => {}
            }
            result
        };
        let may_retry = |failure: &Failure| {
            load.is_retrying.store(true, Relaxed);
            let mut state = self.state.lock();
            throttles = throttles.saturating_add(1);
            match failure.class {
                Class::Throttled(_) => self.node.health.may_retry(&self.id.entity, &mut state.rank, throttles),
                _ => !state.is_cut_off(),
            }
        };
        self.node.persist_while(until, attempt, may_retry).await
    }

    /// One read of every level that is not cached, and of shard 0 if the first claim would need it.
    async fn read_config(&self, operation: Operation, until: Instant) -> Result<(), Failure> {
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

        let mut records = node.read_as(operation, &keys, true, until).await?.into_iter();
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
        state.loaded = Some(Loaded { config: Config::new(common, own), since, life, refresh_age: life / 4 * 3 });
        // An unreadable shard is left for the driver to report, since the request may not need it.
        if let Some(image) = next().image().ok().filter(|_| reads_layout && state.needs_layout(cx.now)) {
            state.bucket.handle_image(Shard::default(), image, &cx);
        }
        Ok(())
    }
}
