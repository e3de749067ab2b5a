//! A request's lease, shared between its handler and its response.

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use triomphe::UniqueArc;

use super::headers::{HeaderStyle, describe_admission};
use super::outcome::{Ending, Outcome, RefundPolicy};
use crate::limiter::LazyLease;
use crate::model::{BucketId, UnitCosts};
use crate::runtime::{PermitWatch, Settlement, any_lost};
use crate::{Lease, LimitStatus};

/// Lets a handler report what its request really cost.
///
/// The layer puts one in the extensions of every request that it admits, also when the request is exempt or the limiter
/// failed open. Under stacked layers it reaches every enclosing lease, but none that is taken further in.
///
/// The lease settles once, when the response body has ended and the last handle is gone, so a stream or a spawned task
/// can keep a clone and report last. In serverless mode it settles when the body ends, and a later report is ignored.
///
/// The permits of limits on [concurrency](crate::Limit::concurrent) are freed when the body ends, or when the app drops
/// an upgraded connection such as a WebSocket. No handle keeps them for longer.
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
pub struct LeaseHandle(
    /// `None` only while it is dropped. This `Arc` has no weak count, so it can tell that it is alone with no atomic
    /// write.
    Option<triomphe::Arc<Shared>>,
);

#[derive(Default)]
struct Shared {
    held: Mutex<Held>,
    ending: Ending,
    policy: Option<Arc<RefundPolicy>>,
    enclosing: Option<Enclosing>,
    /// Whether a layer further in has had the request.
    ///
    /// What a layer paid covers one request. If that is retried or fanned out further in, the rest pay for themselves.
    is_passed_on: AtomicBool,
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
        let is_first = !lease.shared().is_passed_on.swap(true, Relaxed);
        Some(Self { lease, is_first })
    }
}

#[derive(Default)]
struct Held {
    /// `None` once settled, or when detached.
    lease: Option<LazyLease>,
    true_costs: UnitCosts,
    /// What the response tells besides `lease`: the limits that outer layers charged on the same buckets, and those of
    /// a lease that a handler has taken.
    statuses: Vec<LimitStatus>,
}

impl LeaseHandle {
    /// A handle on no lease, for testing a handler alone. [`cost`](Self::cost) shows what the handler set.
    #[inline]
    pub fn detached() -> Self {
        let mut handle = FreshHandle::new(None, None);
        handle.0.held.get_mut().lease = None;
        handle.share()
    }

    #[inline]
    fn shared(&self) -> &Shared {
        self.0.as_ref().expect("a handle is used after it was dropped")
    }

    /// Sets the true cost for each limit that counts `unit`. The last call wins.
    ///
    /// Less than the estimate is a refund, and more is owed even if the bucket has no room for it.
    pub fn set_cost(&self, unit: impl AsRef<str>, cost: u64) {
        let unit = unit.as_ref();
        for handle in std::iter::successors(Some(self), |handle| Some(&handle.enclosing()?.lease)) {
            handle.shared().held.lock().set_cost(unit, cost);
        }
    }

    /// The true cost that was last set for `unit`, if any.
    pub fn cost(&self, unit: impl AsRef<str>) -> Option<u64> {
        let unit = unit.as_ref();
        self.shared().held.lock().true_costs.get(unit)
    }

    /// Takes this layer's lease over, to settle it by hand or to make a [token](Lease::into_token) of it. The layer
    /// then neither settles it nor frees its permits. `None` if it has been taken or settled, or the handle is
    /// [detached](Self::detached).
    pub fn take_lease(&self) -> Option<Lease> {
        let mut held = self.shared().held.lock();
        let lease = held.lease.take()?.into_lease();
        held.statuses.extend(lease.statuses());
        Some(lease)
    }

    /// As [`Lease::is_permit_lost`], for this layer's lease and all that enclose it.
    pub fn is_permit_lost(&self) -> bool {
        self.permits().iter().any(PermitWatch::is_lost)
    }

    /// As [`Lease::permit_lost`], for this layer's lease and all that enclose it.
    pub fn permit_lost(&self) -> impl Future<Output = ()> + Send + use<> {
        any_lost(self.permits())
    }

    fn permits(&self) -> Vec<PermitWatch> {
        let handles = std::iter::successors(Some(self), |handle| Some(&handle.enclosing()?.lease));
        handles
            .filter_map(|handle| handle.with_lease(|lease| Vec::from_iter(lease.permits().cloned())))
            .flatten()
            .collect()
    }

    #[inline]
    pub(super) fn ending(&self) -> &Ending {
        &self.shared().ending
    }

    pub(super) fn enclosing(&self) -> Option<&Enclosing> {
        self.shared().enclosing.as_ref()
    }

    /// `None` once the lease has settled. `visit` runs under the handle's lock.
    pub(super) fn with_lease<T>(&self, visit: impl FnOnce(&mut Lease) -> T) -> Option<T> {
        self.shared().held.lock().lease().map(visit)
    }

    /// Records the response, and adds the headers that tell the client where it stands.
    pub(super) fn handle_response(&self, status: StatusCode, headers: &mut HeaderMap, style: HeaderStyle) {
        let Shared { held, ending, .. } = self.shared();
        ending.record_response(status, headers);
        let Held { lease, statuses, .. } = &mut *held.lock();
        describe_admission(style, lease.as_mut(), statuses, headers, ending.is_refusal());
    }

    /// Has the response say where `buckets` stand now, since a layer further in has had their units given back. Gives
    /// the lease's new statuses.
    pub(super) fn read_again(&self, buckets: &[BucketId]) -> Option<Vec<LimitStatus>> {
        let Held { lease, statuses, .. } = &mut *self.shared().held.lock();
        let lease = lease.as_mut()?.lease();
        lease.read_again(buckets);
        // The layers further out tell of theirs.
        statuses.clear();
        Some(lease.statuses())
    }

    /// Settles without waiting for the other handles to go.
    pub(super) fn settle_now(&self) -> Option<Settlement> {
        // The policy is the user's code, so it runs after the lock is released.
        let lease = self.shared().held.lock().lease.take()?;
        Some(self.shared().settle(lease))
    }
}

impl Drop for LeaseHandle {
    #[inline]
    fn drop(&mut self) {
        if let Some(Ok(mut last)) = self.0.take().map(triomphe::Arc::try_unique) {
            last.end();
            let _ = SPARE.try_with(|spare| spare.set(Some(last)));
        }
    }
}

/// The limiter's answer to a request that it admits.
pub(super) struct Grant {
    pub(super) lease: Lease,
    /// Where the limits stood that outer layers charged on the same buckets.
    pub(super) shared: Vec<LimitStatus>,
}

impl Grant {
    pub(super) fn alone(lease: Lease) -> Self {
        Self { lease, shared: Vec::new() }
    }
}

/// A handle that has no clone yet, and so needs no lock. A lease is large, so it is filled in the place where it will
/// stay.
pub(super) struct FreshHandle(UniqueArc<Shared>);

thread_local! {
    /// The memory of the last lease that ended on this thread, for the next.
    static SPARE: Cell<Option<UniqueArc<Shared>>> = const { Cell::new(None) };
}

impl FreshHandle {
    #[inline(always)]
    pub(super) fn new(policy: Option<Arc<RefundPolicy>>, enclosing: Option<Enclosing>) -> Self {
        let mut shared = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(|| UniqueArc::new(Shared::default()));
        (shared.policy, shared.enclosing) = (policy, enclosing);
        Self(shared)
    }

    /// Empty until the limiter has filled it.
    #[inline]
    pub(super) fn lease(&mut self) -> &mut LazyLease {
        self.0.held.get_mut().lease.get_or_insert_with(LazyLease::empty)
    }

    pub(super) fn fill(&mut self, Grant { lease, shared }: Grant) {
        let held = self.0.held.get_mut();
        (held.lease, held.statuses) = (Some(LazyLease::new(lease)), shared);
    }

    #[inline]
    pub(super) fn share(self) -> LeaseHandle {
        LeaseHandle(Some(self.0.shareable()))
    }
}

impl Held {
    fn lease(&mut self) -> Option<&mut Lease> {
        self.lease.as_mut().map(LazyLease::lease)
    }

    /// The lease is told at once, so that a shutdown finds the cost while the response is still running.
    fn set_cost(&mut self, unit: &str, cost: u64) {
        self.true_costs.set(unit, cost);
        if let Some(lease) = self.lease() {
            lease.set_cost(unit, cost);
        }
    }
}

impl Shared {
    /// Settles the lease if that is still to do, and leaves all as new.
    #[inline]
    fn end(&mut self) {
        let held = self.held.get_mut();
        // Most requests cost their estimates, and a lease commits those when it is dropped.
        if self.policy.is_some() || !held.true_costs.is_empty() || self.ending.is_server_fault() {
            held.true_costs = UnitCosts::default();
            drop(held.lease.take().map(|lease| self.settle(lease)));
        }
        let Held { lease, statuses, .. } = self.held.get_mut();
        if let Some(lease) = lease {
            lease.clear();
        }
        statuses.clear();
        (self.ending, self.is_passed_on, self.policy, self.enclosing) = Default::default();
    }

    fn settle(&self, lease: LazyLease) -> Settlement {
        lease.into_lease().settle(|unit, has_true_cost| {
            let outcome = Outcome::new(&self.ending, unit, has_true_cost);
            let Some(policy) = &self.policy else { return outcome.is_refunded_by_default() };
            // This may run in a drop while a handler's panic unwinds, where a second panic would abort the process.
            catch_unwind(AssertUnwindSafe(|| policy(&outcome))).unwrap_or(false)
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for LeaseHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let true_costs = self.shared().held.lock().true_costs.clone();
        f.debug_struct("LeaseHandle").field("true_costs", &true_costs).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_inherits_nothing_from_the_one_whose_memory_it_has() {
        let outer = Enclosing { lease: LeaseHandle::detached(), is_first: true };
        let first = FreshHandle::new(Some(Arc::new(|_| true)), Some(outer)).share();
        first.set_cost("tokens", 7);
        first.ending().record_error();
        first.shared().is_passed_on.store(true, Relaxed);
        let memory = std::ptr::from_ref(first.shared());
        drop(first);

        let second = LeaseHandle::detached();
        assert_eq!(std::ptr::from_ref(second.shared()), memory);
        assert!(second.cost("tokens").is_none() && !second.ending().is_server_fault());
        assert!(!second.shared().is_passed_on.load(Relaxed));
    }
}
