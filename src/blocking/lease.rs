//! A lease whose settlement is waited for.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, future};

use super::worker::Shared;
use crate::{Error, LeaseToken, LimitStatus};

/// The units that an admitted [`Charge`](crate::Charge) took. Dropping it commits them, in the background.
#[derive(Debug)]
#[must_use = "a lease commits its estimate when it is dropped"]
pub struct Lease {
    /// `None` once it is being settled.
    lease: Option<crate::Lease>,
    shared: Arc<Shared>,
}

impl Lease {
    pub(super) fn new(lease: crate::Lease, shared: Arc<Shared>) -> Self {
        Self { lease: Some(lease), shared }
    }

    /// Sets the true cost in `unit`. Less than the estimate is a refund, and more is owed. The last one set counts.
    pub fn set_cost(&mut self, unit: impl AsRef<str>, cost: u64) {
        if let Some(lease) = &mut self.lease {
            lease.set_cost(unit, cost);
        }
    }

    /// Where each enforced limit stood once this lease was taken.
    pub fn statuses(&self) -> Vec<LimitStatus> {
        self.lease.as_ref().map(crate::Lease::statuses).unwrap_or_default()
    }

    /// As the async [`is_permit_lost`](crate::Lease::is_permit_lost). Long work should ask now and then.
    pub fn is_permit_lost(&self) -> bool {
        self.lease.as_ref().is_some_and(crate::Lease::is_permit_lost)
    }

    /// Charges the true costs, and the estimate for any unit that has none.
    ///
    /// # Errors
    ///
    /// As for the async [`commit`](crate::Lease::commit).
    pub fn commit(mut self) -> Result<(), Error> {
        self.lease.take().map_or(Ok(()), |lease| self.shared.worker.run(lease.commit()))
    }

    /// Leaves the lease to whoever gets the token.
    ///
    /// # Errors
    ///
    /// As for the async [`into_token`](crate::Lease::into_token).
    pub fn into_token(mut self, life: Duration) -> Result<LeaseToken, Error> {
        self.shared.worker.run(self.lease.take().unwrap_or_else(crate::Lease::empty).into_token(life))
    }

    /// Gives back the estimates, for work that was not done. A unit whose true cost was set is charged that cost.
    ///
    /// # Errors
    ///
    /// As for the async [`compensate`](crate::Lease::compensate).
    pub fn compensate(mut self) -> Result<(), Error> {
        self.lease.take().map_or(Ok(()), |lease| self.shared.worker.run(lease.compensate()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (worker, lease) = (&self.shared.worker, self.lease.take());
        match worker.enter() {
            Some(_entered) => drop(lease),
            // Once a test has paused tokio's clock, reading it panics on a thread that is dropping its thread-locals.
            None => drop(worker.run(future::ready(lease).map(drop).map(Ok::<(), Error>))),
        }
    }
}
