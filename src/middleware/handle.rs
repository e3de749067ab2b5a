//! A request's lease, shared between its handler and its response.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;
use parking_lot::Mutex;

use super::headers::{HeaderStyle, Standing};
use super::nesting::Nesting;
use super::outcome::{Ending, Outcome, RefundPolicy};
use crate::Lease;
use crate::model::UnitCosts;
use crate::runtime::Settlement;

/// Lets a handler report what its request really cost.
///
/// The layer puts one in the extensions of every request that it admits, also when the request is exempt or the limiter
/// failed open. Under stacked layers it reaches every enclosing lease.
///
/// The lease settles once, when the response body has ended and the last handle is gone, so a stream or a spawned task
/// can keep a clone and report last. In serverless mode it settles when the body ends, and a later report is ignored.
///
/// ```
/// use axum::Extension;
/// use tower_dynamo_limit::LeaseHandle;
///
/// async fn chat(Extension(lease): Extension<LeaseHandle>) -> &'static str {
///     lease.set_cost("tokens", 42);
///     "hello"
/// }
/// ```
#[derive(Clone)]
pub struct LeaseHandle(Arc<Shared>);

#[derive(Default)]
struct Shared {
    held: Mutex<Held>,
    ending: Ending,
    policy: Option<Arc<RefundPolicy>>,
    enclosing: Option<Enclosing>,
    nesting: Nesting,
}

/// The layer next further out.
pub(super) struct Enclosing {
    pub(super) lease: LeaseHandle,
    /// Whether no copy of the request has been this far in before, so that `lease` was taken for this very one.
    pub(super) is_first: bool,
}

impl Enclosing {
    #[inline]
    pub(super) fn of(request: &Parts) -> Option<Self> {
        let lease = request.extensions.get::<LeaseHandle>()?.clone();
        let is_first = !lease.nesting().is_passed_on.swap(true, Relaxed);
        Some(Self { lease, is_first })
    }
}

#[derive(Default)]
struct Held {
    /// `None` once settled, or when detached.
    lease: Option<Lease>,
    true_costs: UnitCosts,
}

impl LeaseHandle {
    /// A handle on no lease, for testing a handler alone. [`cost`](Self::cost) shows what the handler set.
    #[inline]
    pub fn detached() -> Self {
        Self(Arc::default())
    }

    /// Gives a handle that has no clone yet an empty lease, for the limiter to fill.
    #[inline]
    pub(super) fn attach(&mut self, policy: Option<Arc<RefundPolicy>>, enclosing: Option<Enclosing>) -> &mut Lease {
        let shared = Arc::get_mut(&mut self.0).expect("a handle was cloned before it had a lease");
        (shared.policy, shared.enclosing) = (policy, enclosing);
        shared.held.get_mut().lease.get_or_insert_with(Lease::empty)
    }

    /// Sets the true cost for each limit that counts `unit`. The last call wins.
    ///
    /// Less than the estimate is a refund, and more is owed even if the bucket has no room for it.
    pub fn set_cost(&self, unit: impl AsRef<str>, cost: u64) {
        let unit = unit.as_ref();
        for handle in std::iter::successors(Some(self), |handle| Some(&handle.enclosing()?.lease)) {
            handle.0.held.lock().set_cost(unit, cost);
        }
    }

    /// The true cost that was last set for `unit`, if any.
    pub fn cost(&self, unit: impl AsRef<str>) -> Option<u64> {
        let unit = unit.as_ref();
        self.0.held.lock().true_costs.get(unit)
    }

    #[inline]
    pub(super) fn ending(&self) -> &Ending {
        &self.0.ending
    }

    pub(super) fn enclosing(&self) -> Option<&Enclosing> {
        self.0.enclosing.as_ref()
    }

    pub(super) fn nesting(&self) -> &Nesting {
        &self.0.nesting
    }

    /// `None` once the lease has settled. `visit` runs under the handle's lock.
    pub(super) fn with_lease<T>(&self, visit: impl FnOnce(&mut Lease) -> T) -> Option<T> {
        self.0.held.lock().lease.as_mut().map(visit)
    }

    /// Replaces the client's standing, if a layer further in has made the one at admission untrue.
    #[inline]
    pub(super) fn revise(&self, standing: &mut Standing, style: HeaderStyle) {
        if self.0.nesting.is_withdrawn.load(Relaxed) {
            self.with_lease(|lease| *standing = Standing::new(style, &lease.readings(), None));
        }
    }

    /// Settles without waiting for the other handles to go.
    pub(super) fn settle_now(&self) -> Option<Settlement> {
        // The policy is the user's code, so it runs after the lock is released.
        let lease = self.0.held.lock().lease.take()?;
        Some(self.0.settle(lease))
    }
}

impl Held {
    /// The lease is told at once, so that a shutdown finds the cost while the response is still running.
    fn set_cost(&mut self, unit: &str, cost: u64) {
        self.true_costs.set(unit, cost);
        if let Some(lease) = &mut self.lease {
            lease.set_cost(unit, cost);
        }
    }
}

impl Shared {
    fn settle(&self, lease: Lease) -> Settlement {
        lease.settle(|unit, has_true_cost| {
            let outcome = Outcome::new(&self.ending, unit, has_true_cost);
            self.policy.as_ref().map_or_else(|| outcome.is_refunded_by_default(), |policy| policy(&outcome))
        })
    }
}

impl Drop for Shared {
    #[inline]
    fn drop(&mut self) {
        let held = self.held.get_mut();
        // Most requests cost their estimates, and a lease commits those when it is dropped.
        if self.policy.is_none() && held.true_costs.is_empty() && !self.ending.is_server_fault() {
            return;
        }
        if let Some(lease) = held.lease.take() {
            drop(self.settle(lease));
        }
    }
}

impl fmt::Debug for LeaseHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let true_costs = self.0.held.lock().true_costs.clone();
        f.debug_struct("LeaseHandle").field("true_costs", &true_costs).finish_non_exhaustive()
    }
}
