//! A node's dummy credentials, which can expire and be slow to fetch again.

use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, future};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::clock::Clock;

/// Behaves as a provider behind the SDK's cache does: one caller fetches while the others wait, and a fetch whose
/// caller is dropped starts again from nothing.
#[derive(Clone, Debug)]
pub(super) struct Issuer {
    clock: Clock,
    state: Arc<Mutex<State>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug, Default)]
struct State {
    /// How long a fetch takes, while one is needed.
    fetch_time: Option<Duration>,
    is_expiry_met: bool,
    fetches: Vec<(Duration, Duration)>,
}

impl Issuer {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, state: Arc::default(), turn: Arc::default() }
    }

    pub(super) fn expire(&self, fetch_time: Duration) {
        let mut state = self.state.lock();
        if state.fetch_time.is_none() {
            (state.fetch_time, state.is_expiry_met) = (Some(fetch_time), false);
        }
    }

    pub(super) fn fetches(&self) -> Vec<(Duration, Duration)> {
        self.state.lock().fetches.clone()
    }

    /// How long the caller must fetch for, if at all.
    fn begin_fetch(&self) -> Option<Duration> {
        let mut state = self.state.lock();
        let fetch_time = state.fetch_time?;
        if !std::mem::replace(&mut state.is_expiry_met, true) {
            state.fetches.push((self.clock.now(), fetch_time));
        }
        Some(fetch_time)
    }

    async fn issue(&self) -> Credentials {
        if self.state.lock().fetch_time.is_some() {
            let _turn = self.turn.lock().await;
            if let Some(fetch_time) = self.begin_fetch() {
                sleep(fetch_time).await;
                self.state.lock().fetch_time = None;
            }
        }
        Credentials::new("simulated", "simulated", None, None, "simulator")
    }
}

impl ProvideCredentials for Issuer {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async { Ok(self.issue().await) })
    }
}
