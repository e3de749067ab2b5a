//! The limiter's calls, each waited for.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Lease;
use super::worker::{Shared, Worker};
use crate::{Charge, Error, LeaseToken, LimitStatus, RateLimiterBuilder, Rejection};

/// A [`RateLimiter`](crate::RateLimiter) whose calls block. Make one for each process and clone it, which is cheap.
///
/// Dropping the last clone and the last lease does a [`shutdown`](Self::shutdown), and logs it if that fails.
#[derive(Clone)]
pub struct RateLimiter(Arc<Shared>);

impl RateLimiter {
    /// Builds a limiter and starts its thread. It makes no call.
    ///
    /// # Errors
    ///
    /// As for [`RateLimiterBuilder::build`], or if the system cannot start a runtime.
    pub fn new(builder: RateLimiterBuilder) -> Result<Self, Error> {
        Self::build(builder, Worker::start()?)
    }

    /// As [`new`](Self::new), on `table` with the region, credentials and endpoint of the standard AWS environment.
    /// `configure` sets the limits and any other option.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn from_env(
        table: impl Into<String>,
        configure: impl FnOnce(RateLimiterBuilder) -> RateLimiterBuilder,
    ) -> Result<Self, Error> {
        let (table, worker) = (table.into(), Worker::start()?);
        let builder = worker.run(async { Ok::<_, Error>(crate::RateLimiter::from_env(table).await) })?;
        Self::build(configure(builder), worker)
    }

    fn build(builder: RateLimiterBuilder, worker: Worker) -> Result<Self, Error> {
        let limiter = worker.run(async { builder.build() })?;
        Ok(Self(Arc::new(Shared { limiter, worker })))
    }

    /// Fetches credentials, opens a connection and checks the table, so that the first request does not pay for those.
    ///
    /// # Errors
    ///
    /// As for the async [`warm_up`](crate::RateLimiter::warm_up).
    pub fn warm_up(&self) -> Result<(), Error> {
        self.0.run(|limiter| async move { limiter.warm_up().await })
    }

    /// Takes `charge` from all of its buckets, or from none. It blocks for up to the deadline and any
    /// [`max_wait`](Charge::max_wait).
    ///
    /// # Errors
    ///
    /// A [`Rejection`], whose [`kind`](Rejection::kind) says why.
    pub fn acquire(&self, charge: Charge) -> Result<Lease, Rejection> {
        let lease = self.0.run(|limiter| async move { limiter.acquire(charge).await })?;
        Ok(Lease::new(lease, self.0.clone()))
    }

    /// Settles the lease of `token` at these true costs, and says whether this call is the first to do so.
    ///
    /// # Errors
    ///
    /// As for the async [`commit_token`](crate::RateLimiter::commit_token).
    pub fn commit_token(
        &self,
        token: &LeaseToken,
        true_costs: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
    ) -> Result<bool, Error> {
        let (token, true_costs) = (
            token.clone(),
            Vec::from_iter(true_costs.into_iter().map(|(unit, cost)| (unit.as_ref().to_owned(), cost))),
        );
        self.0.run(|limiter| async move { limiter.commit_token(&token, true_costs).await })
    }

    /// The same for work that was not done.
    ///
    /// # Errors
    ///
    /// As for the async [`compensate_token`](crate::RateLimiter::compensate_token).
    pub fn compensate_token(&self, token: &LeaseToken) -> Result<bool, Error> {
        let token = token.clone();
        self.0.run(|limiter| async move { limiter.compensate_token(&token).await })
    }

    /// Makes `token` and its permits last for at least `life` from now, and gives the time at which they then expire.
    ///
    /// # Errors
    ///
    /// As for the async [`renew_token`](crate::RateLimiter::renew_token).
    pub fn renew_token(&self, token: &LeaseToken, life: Duration) -> Result<SystemTime, Error> {
        let token = token.clone();
        self.0.run(|limiter| async move { limiter.renew_token(&token, life).await })
    }

    /// Reads where each limit stands for `charge`, and spends nothing.
    ///
    /// # Errors
    ///
    /// As for the async [`status`](crate::RateLimiter::status).
    pub fn status(&self, charge: Charge) -> Result<Vec<LimitStatus>, Error> {
        self.0.run(|limiter| async move { limiter.status(charge).await })
    }

    /// Creates the table if it is missing, waits until it is active, and turns its TTL on.
    ///
    /// # Errors
    ///
    /// As for the async [`create_table`](crate::RateLimiter::create_table).
    pub fn create_table(&self) -> Result<(), Error> {
        self.0.run(|limiter| async move { limiter.create_table().await })
    }

    /// Writes the debts, refunds and usage that are pending, and gives back what was claimed ahead.
    ///
    /// # Errors
    ///
    /// As for the async [`shutdown`](crate::RateLimiter::shutdown).
    pub fn shutdown(&self) -> Result<(), Error> {
        self.0.shutdown()
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.limiter.fmt(f)
    }
}
