//! Turning a lease into a token.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::Instant;

use super::Lease;
use super::bill::Bill;
use crate::ledger::time::{Nanos, nanos};
use crate::ledger::{LONGEST_TOKEN_LIFE, StoredLease};
use crate::model::{Class, Error, Failure, LeaseToken};
use crate::protocol::CallKind;
use crate::runtime::{BucketLease, Node, Settlement, move_holdings};
use crate::strategy::tuning;

const LIVES: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_nanos(LONGEST_TOKEN_LIFE.unsigned_abs());

/// A lease on its way into the table. Nobody has its token yet, so it is compensated if this is dropped too soon.
struct Issue {
    node: Arc<Node>,
    /// It has the permits.
    lease: Lease,
    /// Out of a shutdown's reach, which must not settle what the token will.
    bill: Bill,
    stored: StoredLease,
    is_done: bool,
}

pub(super) fn check_life(life: Duration) -> Result<Nanos, Error> {
    LIVES
        .contains(&life)
        .then(|| nanos(life))
        .ok_or_else(|| Error::invalid("a lease token lasts from a second to 7 days"))
}

impl Lease {
    /// Leaves the lease to whoever gets the token, who has `life` in which to
    /// [commit](crate::RateLimiter::commit_token), [compensate](crate::RateLimiter::compensate_token) or
    /// [renew](crate::RateLimiter::renew_token) it. After that it stays charged at its estimate, and its permits
    /// expire.
    ///
    /// It takes one write, and one more for each permit. A lease with nothing to settle takes none. Neither does one
    /// that meets an outage in which the [`FailureMode`](crate::FailureMode) admits: it is committed, and its token
    /// settles nothing.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if `life` is not from a second to 7 days, or stacked layers share the
    /// lease's limits. Otherwise as for any write. After an error, or if the future is dropped before the token is
    /// stored, the lease is [compensated](Self::compensate).
    pub async fn into_token(mut self, life: Duration) -> Result<LeaseToken, Error> {
        let Some(node) = self.node().cloned() else { return check_life(life).map(|_| LeaseToken::BLANK) };
        let bill = self.take_bill();
        let mut issue = Issue { node, lease: self, bill, stored: StoredLease::default(), is_done: false };
        let result = issue.store(life).await;
        // A serverless process may be frozen next. The caller can do nothing about a write that fails here.
        let _ = issue.end().finish().await;
        result
    }
}

impl Issue {
    async fn store(&mut self, life: Duration) -> Result<LeaseToken, Error> {
        let (life, host) = (check_life(life)?, self.node.host.clone());
        self.stored.buckets = BucketLease::store_all(&self.bill.buckets)?;
        self.stored
            .buckets
            .extend(self.lease.buckets.iter().filter_map(|leased| leased.store_permit(host.random() as u32)));
        self.stored.true_costs = self.bill.true_costs.clone();
        self.stored.usage = self.bill.tally.as_ref().map(|tally| tally.estimates()).unwrap_or_default();
        if self.stored.buckets.is_empty() && self.stored.usage.is_empty() {
            self.is_done = true;
            return Ok(LeaseToken::BLANK);
        }
        let token = LeaseToken(u128::from(host.random()) << 64 | u128::from(host.random()));
        match self.write(&token, life).await {
            Ok(()) => self.hand_over(),
            Err(failure) if host.settings.failure_mode.may_admit(&failure) => {
                self.is_done = true;
                return Ok(LeaseToken::BLANK);
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(token)
    }

    async fn write(&mut self, token: &LeaseToken, life: Nanos) -> Result<(), Failure> {
        let (table, until) = (&self.node.table, self.node.host.deadline());
        table.check_clock(until).await?;
        self.stored.expires_at = table.host.now() + life;
        let store =
            || table.call(CallKind::PUT.repeatable(), until, table.store.store_lease(token, &self.stored), |()| true);
        let holdings = move_holdings(table, &self.stored.buckets, [None, Some(self.stored.expires_at)], until);
        try_join(table.persist(until, store), holdings).await?;
        if self.lease.is_permit_lost() {
            return Err(Failure::new(Class::Busy, "the lease has lost its permit"));
        }
        Ok(())
    }

    /// From here on only the token can settle the units. Usage gets the request now, in case it never does.
    fn hand_over(&mut self) {
        self.lease.buckets.iter().for_each(BucketLease::cede_permit);
        std::mem::take(&mut self.bill.buckets).iter_mut().for_each(BucketLease::keep_estimate);
        if let Some(tally) = &mut self.bill.tally {
            tally.keep_only_requests();
        }
        (self.bill.true_costs, self.stored, self.is_done) = (Default::default(), StoredLease::default(), true);
    }

    /// Settles what has not been handed over, and takes back any holdings of a token that nobody gets.
    fn end(&mut self) -> Settlement {
        let (table, stored) = (self.node.table.clone(), std::mem::take(&mut self.stored));
        if stored.expires_at > 0 && stored.buckets.iter().any(|bucket| bucket.permit.is_some()) {
            let until = Instant::now() + tuning::OPERATOR_PATIENCE;
            self.node.host.spawn(async move {
                let remove =
                    || move_holdings(&table, &stored.buckets, [Some(stored.expires_at), None], table.host.deadline());
                let _ = table.insist(until, remove).await;
            });
        }
        let is_done = self.is_done;
        std::mem::take(&mut self.bill)
            .settle(|_, has_true_cost| !is_done && !has_true_cost)
            .and(self.lease.free_permits())
    }
}

impl Drop for Issue {
    fn drop(&mut self) {
        self.end();
    }
}
