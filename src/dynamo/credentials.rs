//! The credentials that sign a store's calls, fetched apart from those calls.
//!
//! The SDK's own caches fetch inside the call that needs them. A limiter gives up on a call well within a second, so a
//! source that takes longer, as STS, SSO and credential processes can, would never finish.

use std::sync::Arc;
use std::time::SystemTime;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::identity::{
    Identity, IdentityFuture, ResolveCachedIdentity, ResolveIdentity, SharedIdentityResolver,
};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::failure::causes;
use crate::ledger::time::{duration, nanos};
use crate::model::Failure;
use crate::strategy::tuning;

#[derive(Clone, Default)]
pub(super) struct Credentials(Arc<Mutex<State>>);

/// Stops the timer when the last store is dropped. The timer itself keeps the [`Credentials`] alive.
#[derive(Debug)]
pub(super) struct Owner(pub(super) Credentials);

impl Drop for Owner {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.used_at = None;
        state.timer.take().inspect(AbortHandle::abort);
    }
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    /// Why the last fetch failed, if it did.
    error: Option<String>,
    /// The fetches in a row that have failed.
    failures: u32,
    /// When the last fetch began, and a lock that it holds for writing until it ends.
    fetch: Option<(Instant, Arc<RwLock<()>>)>,
    /// Whether the table has turned credentials down since it last took any.
    is_suspect: bool,
    /// When a call last asked for them.
    used_at: Option<Instant>,
    /// Fetches credentials that expire even if no call does, so that a quiet node has them for its next request.
    timer: Option<AbortHandle>,
}

struct Held {
    identity: Identity,
    fetched_at: Instant,
    refresh_at: SystemTime,
}

impl Credentials {
    /// Takes in the result of a call that left at `sent_at`. Credentials that are turned down are replaced, and only
    /// when their replacement is turned down too is that a misconfiguration.
    pub(super) fn review<T>(&self, result: Result<T, Failure>, sent_at: Instant) -> Result<T, Failure> {
        let mut state = self.0.lock();
        let failure = match result {
            Err(failure) if failure.blames_credentials => failure,
            other => {
                state.is_suspect &= other.is_err();
                return other;
            }
        };
        let is_suspect = state.is_suspect;
        match state.held.as_mut().filter(|held| held.fetched_at <= sent_at) {
            None => Err(failure.passing()),
            Some(held) if is_suspect => {
                held.refresh_at = SystemTime::UNIX_EPOCH;
                Err(failure)
            }
            Some(_) => {
                (state.held, state.is_suspect) = (None, true);
                Err(failure.passing())
            }
        }
    }

    /// Why there are none, if their last fetch has failed.
    pub(super) fn fault(&self) -> Option<String> {
        let state = self.0.lock();
        state.error.clone().filter(|_| state.held.is_none())
    }

    async fn get(&self, source: SharedIdentityResolver, components: &RuntimeComponents) -> Result<Identity, BoxError> {
        let fetch = {
            let (mut state, now) = (self.0.lock(), now(components));
            state.used_at = Some(Instant::now());
            state.held.take_if(|held| held.identity.expiration().is_some_and(|expiry| expiry <= now));
            let is_wanted = state.held.as_ref().is_none_or(|held| held.refresh_at <= now);
            if is_wanted && state.may_fetch() {
                state.fetch = Some((Instant::now(), self.start_fetch(source, components.clone())));
            }
            if let Some(held) = &state.held {
                return Ok(held.identity.clone());
            }
            state.fetch.as_ref().map(|(_, fetch)| fetch.clone())
        };
        if let Some(fetch) = fetch {
            drop(fetch.read().await);
        }
        let state = self.0.lock();
        let identity = state.held.as_ref().map(|held| held.identity.clone());
        identity.ok_or_else(|| state.error.as_deref().unwrap_or("the fetch of credentials was cut short").into())
    }

    fn start_fetch(&self, source: SharedIdentityResolver, components: RuntimeComponents) -> Arc<RwLock<()>> {
        let (shared, ended) = (self.clone(), Arc::new(RwLock::new(())));
        let running = ended.clone().try_write_owned();
        tokio::spawn(async move {
            let fetched =
                timeout(tuning::LONGEST_FETCH, source.resolve_identity(&components, &ConfigBag::base())).await;
            let mut state = shared.0.lock();
            match fetched {
                Ok(Ok(identity)) => (state.held, state.error) = (Some(Held::new(identity, now(&components))), None),
                Ok(Err(error)) => state.error = Some(causes(&*error)),
                Err(_) => state.error = Some(format!("their source did not answer in {:?}", tuning::LONGEST_FETCH)),
            }
            state.failures = if state.error.is_some() { state.failures.saturating_add(1) } else { 0 };
            let expiring = state.held.as_ref().filter(|held| held.identity.expiration() > Some(now(&components)));
            if let Some(refresh_at) = expiring.map(|held| held.refresh_at)
                && state.used_at.is_some_and(|at| at.elapsed() < tuning::LONGEST_IDLE)
            {
                let timer = shared.start_timer(refresh_at, source, components);
                state.timer.replace(timer).inspect(AbortHandle::abort);
            }
            drop(running);
        });
        ended
    }

    fn start_timer(
        &self,
        at: SystemTime,
        source: SharedIdentityResolver,
        components: RuntimeComponents,
    ) -> AbortHandle {
        let (shared, wait) = (self.clone(), at.duration_since(now(&components)).unwrap_or_default());
        let timer = tokio::spawn(async move {
            sleep(wait.clamp(tuning::SHORTEST_FETCH_TIMER, tuning::LONGEST_IDLE)).await;
            let mut state = shared.0.lock();
            if state.may_fetch() {
                state.fetch = Some((Instant::now(), shared.start_fetch(source, components)));
            }
        });
        timer.abort_handle()
    }
}

impl State {
    fn may_fetch(&self) -> bool {
        let Some((began, fetch)) = &self.fetch else { return true };
        let (has_ended, is_urgent) = (fetch.try_read().is_ok(), self.held.is_none() && self.error.is_none());
        // Requests must not hammer a source that is failing. A process has its source to itself, so it needs no jitter.
        let spacing = tuning::SLOW_BACKOFF.pause(self.failures.saturating_sub(1), u64::MAX);
        has_ended && (is_urgent || nanos(began.elapsed()) >= spacing)
    }
}

impl Held {
    fn new(identity: Identity, now: SystemTime) -> Self {
        let fresh_for = match identity.expiration() {
            None => tuning::CREDENTIALS_MARGIN,
            Some(expiry) => {
                let life = expiry.duration_since(now).unwrap_or_default();
                life.saturating_sub(tuning::CREDENTIALS_MARGIN)
                    .max(duration(tuning::CREDENTIALS_LEAST_USE.of(nanos(life))))
            }
        };
        Self { identity, fetched_at: Instant::now(), refresh_at: now.checked_add(fresh_for).unwrap_or(now) }
    }
}

fn now(components: &RuntimeComponents) -> SystemTime {
    components.time_source().unwrap_or_default().now()
}

impl ResolveCachedIdentity for Credentials {
    fn resolve_cached_identity<'a>(
        &'a self,
        source: SharedIdentityResolver,
        components: &'a RuntimeComponents,
        _: &'a ConfigBag,
    ) -> IdentityFuture<'a> {
        IdentityFuture::new(self.get(source, components))
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
