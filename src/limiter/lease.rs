//! What an admitted request holds until its true cost is known.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join_all};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::account::{Account, Books};
use super::node::Node;
use super::share::Share;
use super::slot::Slot;
use super::tally::Tally;
use crate::model::{Error, LimitStatus, Reading};

pub(super) type Shares = SmallVec<[Share; 1]>;

/// The units that an admitted [`Charge`](crate::Charge) took. Dropping it commits them.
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
    pub(super) shares: Shares,
    /// Once there is one, it has what the shares took, and they only show where the limits stood.
    account: Option<Account>,
}

impl Lease {
    #[inline]
    pub(super) fn new(shares: Shares) -> Self {
        Self { shares, account: None }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self::new(Shares::new())
    }

    /// Sets the true cost in `unit`, for every bucket of the lease. The last one set counts.
    ///
    /// When the lease settles, a cost below the estimate is refunded. One above it is charged even if that puts the
    /// bucket in debt, and then nothing is admitted until the debt has refilled.
    pub fn set_cost(&mut self, unit: impl AsRef<str>, cost: u64) {
        if let Some(share) = self.shares.first().filter(|_| self.account.is_none()) {
            self.open_account(share.slot.node.clone());
        }
        if let Some(account) = &self.account {
            account.books.lock().true_costs.set(unit.as_ref(), cost);
        }
    }

    pub(super) fn count_in(&mut self, tally: Tally) {
        self.open_account(tally.slot.node.clone()).books.lock().tally.replace(tally);
    }

    /// The node that it holds anything from.
    pub(super) fn node(&self) -> Option<&Arc<Node>> {
        self.account.as_ref().map(|account| &account.node).or(self.shares.first().map(|share| &share.slot.node))
    }

    /// Shows `visit` the shares that are to be settled, and the tally.
    pub(super) fn with_books<T>(&mut self, visit: impl FnOnce(&mut Shares, Option<&mut Tally>) -> T) -> T {
        let Some(account) = &self.account else { return visit(&mut self.shares, None) };
        let Books { shares, tally, .. } = &mut *account.books.lock();
        visit(shares, tally.as_mut())
    }

    fn open_account(&mut self, node: Arc<Node>) -> &Account {
        self.account.get_or_insert_with(|| Account::open(node, self.shares.iter_mut().map(Share::hand_over).collect()))
    }

    /// Where each enforced limit stood once this lease was taken.
    pub fn statuses(&self) -> Vec<LimitStatus> {
        self.enforced().flat_map(Share::statuses).collect()
    }

    /// Charges the true costs, and the estimate for any unit that has none.
    ///
    /// It makes no call unless a cost changed, and a busy bucket's changes go with its next write.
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

    pub(crate) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.enforced().flat_map(Share::readings)
    }

    /// `is_refunded` is asked about each unit, and told whether its true cost was set.
    pub(crate) fn settle(mut self, is_refunded: impl FnMut(&str, bool) -> bool) -> Settlement {
        let mut books = match self.account.take() {
            Some(account) => account.close(),
            None => Books { shares: std::mem::take(&mut self.shares), ..Books::default() },
        };
        books.settle(is_refunded)
    }

    fn enforced(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| !share.slot.id.shadow)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.account.take() {
            Some(account) => drop(account.close().settle(|_, _| false)),
            None => self.shares.iter_mut().for_each(Share::keep_estimate),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let true_costs =
            self.account.as_ref().map(|account| account.books.lock().true_costs.clone()).unwrap_or_default();
        f.debug_struct("Lease").field("statuses", &self.statuses()).field("true_costs", &true_costs).finish()
    }
}

/// The buckets that have writes to make. They make them whether or not anyone waits.
#[derive(Debug, Default)]
pub(crate) struct Settlement(pub(super) Vec<Arc<Slot>>);

impl Settlement {
    pub(crate) fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn finish(self) -> Result<(), Error> {
        let Some(slot) = self.0.first() else { return Ok(()) };
        let (until, has_usage) = (slot.node.deadline(), slot.node.meter.is_some() && !slot.node.is_lasting());
        // Usage that is not written now is logged, and is no fault of the lease.
        let usage = OptionFuture::from(has_usage.then(|| Box::pin(slot.node.flush_usage(Some(until)))));
        join(self.finish_by(until), usage).await.0
    }

    pub(super) async fn finish_by(&self, until: Instant) -> Result<(), Error> {
        let results = join_all(self.0.iter().map(|slot| slot.flush(until))).await;
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }
}
