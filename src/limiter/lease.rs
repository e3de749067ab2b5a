//! What an admitted request holds until its true cost is known.

use std::fmt;
use std::sync::Arc;

use super::bill::{Bill, OpenBill};
use super::tally::Tally;
use crate::model::{Error, LimitStatus, Readings};
use crate::runtime::{BucketLease, BucketLeases, Node, PermitWatch, Settlement, any_lost};

/// The units and permits that an admitted [`Charge`](crate::Charge) took. Dropping it commits the units, and frees the
/// permits.
///
/// ```
/// # #[cfg(feature = "local")]
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use tower_dynamo_limit::{Charge, Limit, RateLimiter};
///
/// let limiter = RateLimiter::local().default_limits([Limit::daily_quota("tokens", 1000)]).build()?;
/// let charge = Charge::new("key-1", "gpt-4").cost("tokens", 500);
///
/// let mut lease = limiter.acquire(charge.clone()).await?;
/// lease.set_cost("tokens", 120);
/// lease.commit().await?;
/// assert_eq!(limiter.status(charge).await?[0].remaining(), 880);
/// # Ok(())
/// # }
/// # #[cfg(not(feature = "local"))]
/// # fn main() {}
/// ```
#[must_use = "a lease commits its estimate when it is dropped"]
pub struct Lease {
    /// Empty when the charge was exempt, had no limits, or failed open.
    pub(super) buckets: BucketLeases,
    /// Once there is one, it has what the bucket leases took, and they only show where the limits stood.
    bill: Option<OpenBill>,
}

impl Lease {
    #[inline]
    pub(super) fn new(buckets: BucketLeases) -> Self {
        Self { buckets, bill: None }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self::new(BucketLeases::new())
    }

    /// Sets the true cost in `unit`, for every bucket of the lease. The last one set counts.
    ///
    /// When the lease settles, a cost below the estimate is refunded. One above it is charged even if that puts the
    /// bucket in debt, and then nothing is admitted until the debt has refilled.
    pub fn set_cost(&mut self, unit: impl AsRef<str>, cost: u64) {
        self.buckets.iter().for_each(|leased| leased.check_units(std::iter::once(unit.as_ref())));
        if let Some(leased) = self.buckets.first().filter(|_| self.bill.is_none()) {
            self.open_bill(leased.slot.node.clone());
        }
        if let Some(bill) = &self.bill {
            bill.lock().true_costs.set(unit.as_ref(), cost);
        }
    }

    pub(super) fn count_in(&mut self, tally: Tally) {
        self.open_bill(tally.slot.node.clone()).lock().tally.replace(tally);
    }

    /// The node that it holds anything from.
    pub(super) fn node(&self) -> Option<&Arc<Node>> {
        self.bill.as_ref().map(|bill| &bill.node).or(self.buckets.first().map(|leased| &leased.slot.node))
    }

    /// Shows `visit` the bucket leases that are to be settled, and the tally.
    pub(super) fn with_bill<T>(&mut self, visit: impl FnOnce(&mut BucketLeases, Option<&mut Tally>) -> T) -> T {
        let Some(bill) = &self.bill else { return visit(&mut self.buckets, None) };
        let Bill { buckets, tally, .. } = &mut *bill.lock();
        visit(buckets, tally.as_mut())
    }

    fn open_bill(&mut self, node: Arc<Node>) -> &OpenBill {
        self.bill
            .get_or_insert_with(|| OpenBill::new(node, self.buckets.iter_mut().map(BucketLease::hand_over).collect()))
    }

    /// Where each enforced limit stood once this lease was taken.
    pub fn statuses(&self) -> Vec<LimitStatus> {
        let mut statuses = Vec::new();
        self.enforced().for_each(|leased| statuses.extend(leased.statuses()));
        statuses
    }

    /// Whether the node could not renew a permit of this lease, so that other nodes may give it to another request.
    ///
    /// It is never so without a limit on [concurrency](crate::Limit::concurrent).
    pub fn is_permit_lost(&self) -> bool {
        self.permits().any(PermitWatch::is_lost)
    }

    /// Waits until that is so, which is about 5 s before another node can have the permit. Stop the work then, or the
    /// limit may be passed. The future does not borrow the lease.
    pub fn permit_lost(&self) -> impl Future<Output = ()> + Send + use<> {
        any_lost(self.permits().cloned().collect())
    }

    /// Those of shadow limits count too.
    #[inline]
    pub(crate) fn has_permits(&self) -> bool {
        self.buckets.iter().any(|leased| leased.permit().is_some())
    }

    pub(crate) fn permits(&self) -> impl Iterator<Item = &PermitWatch> {
        self.buckets.iter().filter_map(|leased| leased.permit().filter(|_| !leased.slot.id.shadow))
    }

    /// Frees the permits, and leaves the costs open.
    pub(crate) fn free_permits(&mut self) -> Settlement {
        let mut writes = Settlement::default();
        self.buckets.iter_mut().for_each(|leased| leased.free_permit(&mut writes));
        writes
    }

    /// Charges the true costs, and the estimate for any unit that has none. Near a limit on concurrency it waits until
    /// other nodes can have its permit.
    ///
    /// Otherwise it makes no call unless a cost changed, and a busy bucket's changes go with its next write.
    ///
    /// # Errors
    ///
    /// If the table did not confirm a change within the deadline. The limiter keeps trying to write a debt. A refund is
    /// never sent twice, so one whose reply was lost may or may not have been made.
    pub async fn commit(self) -> Result<(), Error> {
        self.settle(|_, _| false).finish().await
    }

    /// Gives back the estimates, for work that was not done. A unit whose true cost was set is charged that cost.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit).
    pub async fn compensate(self) -> Result<(), Error> {
        self.settle(|_, has_true_cost| !has_true_cost).finish().await
    }

    pub(crate) fn readings(&self) -> Readings<'_> {
        let mut readings = Readings::new();
        for leased in self.enforced() {
            leased.readings().for_each(|reading| readings.push(reading));
        }
        readings
    }

    /// `is_refunded` is asked about each unit, and told whether its true cost was set.
    pub(crate) fn settle(mut self, is_refunded: impl FnMut(&str, bool) -> bool) -> Settlement {
        let releases = self.free_permits();
        self.take_bill().settle(is_refunded).and(releases)
    }

    /// Moves out all that is to be settled, but for the permits.
    pub(super) fn take_bill(&mut self) -> Bill {
        match self.bill.take() {
            Some(bill) => bill.close(),
            None if self.has_permits() => {
                Bill { buckets: self.buckets.iter_mut().map(BucketLease::hand_over).collect(), ..Bill::default() }
            }
            None => Bill { buckets: std::mem::take(&mut self.buckets), ..Bill::default() },
        }
    }

    #[inline]
    fn enforced(&self) -> impl Iterator<Item = &BucketLease> {
        self.buckets.iter().filter(|leased| !leased.slot.id.shadow)
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        match self.bill.take() {
            Some(bill) => drop(bill.close().settle(|_, _| false)),
            None => self.buckets.iter_mut().for_each(BucketLease::keep_estimate),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let true_costs = self.bill.as_ref().map(|bill| bill.lock().true_costs.clone()).unwrap_or_default();
        f.debug_struct("Lease").field("statuses", &self.statuses()).field("true_costs", &true_costs).finish()
    }
}
