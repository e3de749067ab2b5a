//! Settling and renewing a lease by its token.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::RateLimiter;
use super::bill::Bill;
use super::issue::check_life;
use super::tally::Tally;
use crate::ledger::StoredLease;
use crate::ledger::time::{Nanos, duration};
use crate::model::{Error, ErrorKind, Failure, LeaseToken};
use crate::protocol::CallKind;
use crate::runtime::{Table, adopt, move_holdings};
use crate::strategy::tuning;

impl RateLimiter {
    /// Settles the lease of `token` as [`Lease::commit`](crate::Lease::commit) would, at these true costs by unit, and
    /// frees its permits. The result is `false` if an earlier call had settled it, and then no cost changes.
    ///
    /// It takes a read and a write, besides the writes of the costs and the permits. A process that dies or loses the
    /// table between those leaves the lease settled at its estimate. If the future is dropped, the call either does
    /// nothing or is carried through.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the token has expired or was not issued in this namespace. After any other
    /// error it is safe to call again.
    pub async fn commit_token(
        &self,
        token: &LeaseToken,
        true_costs: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
    ) -> Result<bool, Error> {
        let true_costs = Vec::from_iter(true_costs.into_iter().map(|(unit, cost)| (unit.as_ref().to_owned(), cost)));
        self.settle_token(token, true_costs, false).await
    }

    /// The same for work that was not done: it gives back the estimates, as
    /// [`Lease::compensate`](crate::Lease::compensate) would.
    ///
    /// # Errors
    ///
    /// As for [`commit_token`](Self::commit_token).
    pub async fn compensate_token(&self, token: &LeaseToken) -> Result<bool, Error> {
        self.settle_token(token, Vec::new(), true).await
    }

    /// Makes `token` and its permits last for at least `life` from now, and gives the time at which they then expire.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) as for [`commit_token`](Self::commit_token), and
    /// [`Conflict`](ErrorKind::Conflict) if it has been settled. Either way it has no permits, so stop the work.
    /// [`Invalid`](ErrorKind::Invalid) if `life` is not from a second to 7 days.
    pub async fn renew_token(&self, token: &LeaseToken, life: Duration) -> Result<SystemTime, Error> {
        let (life, table, until) = (check_life(life)?, self.table(), self.table().host.deadline());
        if *token == LeaseToken::BLANK {
            return Ok(UNIX_EPOCH + duration(table.host.now() + life));
        }
        let before = self.read_lease(token, until).await?;
        let (now, prolong) = (table.host.now(), CallKind::UPDATE.repeatable());
        let prolong = || table.call(prolong, until, table.store.prolong_lease(token, now + life, now), |_| true);
        let after = table.persist(until, prolong).await?.lease()?.ok_or_else(unknown)?;
        if after.is_settled {
            return Err(Error::new(ErrorKind::Conflict, "the lease has been settled"));
        }
        check_expiry(&after, now)?;
        if !move_holdings(table, &after.buckets, [Some(before.expires_at), Some(after.expires_at)], until).await? {
            return Err(Error::new(ErrorKind::NotFound, "the lease has lost its permits"));
        }
        Ok(UNIX_EPOCH + duration(after.expires_at))
    }

    async fn settle_token(
        &self,
        token: &LeaseToken,
        true_costs: Vec<(String, u64)>,
        is_compensated: bool,
    ) -> Result<bool, Error> {
        let (table, until) = (self.table().clone(), self.table().host.deadline());
        if *token == LeaseToken::BLANK {
            return Ok(true);
        }
        let mut stored = self.read_lease(token, until).await?;
        if stored.is_settled {
            // The first call may have failed before it got this far.
            free_permits(&table, &stored).await?;
            return Ok(false);
        }
        check_expiry(&stored, table.host.now())?;
        true_costs.iter().for_each(|(unit, cost)| stored.true_costs.set(unit, *cost));
        let tally = Tally::resume(self.cache(), std::mem::take(&mut stored.usage))?;
        let mut bill = Bill {
            buckets: adopt(self.cache(), &stored.buckets, until).await?,
            true_costs: stored.true_costs.clone(),
            tally,
        };

        // A task of its own, since nobody else can settle the lease once it is marked.
        let (token, (reply, replied)) = (token.clone(), oneshot::channel());
        self.table().host.spawn(async move {
            let settled = async {
                if !mark_settled(&table, &token, until).await? {
                    return Ok(false);
                }
                let writes = bill.settle(|_, has_true_cost| is_compensated && !has_true_cost);
                let (written, freed) = join(writes.finish(), free_permits(&table, &stored)).await;
                written.and(freed).map(|()| true)
            };
            let _ = reply.send(settled.await);
        });
        let answer = timeout(2 * self.table().host.settings.deadline, replied).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Err(self.table().late().into()))
    }

    /// The reply also checks the clock, by which the expiry is judged.
    async fn read_lease(&self, token: &LeaseToken, until: Instant) -> Result<StoredLease, Error> {
        let (table, key) = (self.table(), [self.table().store.keys.lease(token)]);
        let mut records = table.persist(until, || table.read(CallKind::READ, &key, true, until)).await?;
        records.pop().unwrap_or_default().lease()?.ok_or_else(unknown)
    }
}

/// Says whether this call is the one that settles the lease.
async fn mark_settled(table: &Arc<Table>, token: &LeaseToken, until: Instant) -> Result<bool, Failure> {
    let (settler, is_in_doubt) = (table.host.random(), &AtomicBool::new(false));
    let mark = |until| async move {
        let call = table.store.mark_settled(token, settler);
        let result = table.call(CallKind::UPDATE.repeatable(), until, call, |is_first| *is_first).await;
        result.inspect_err(|failure| _ = is_in_doubt.fetch_or(failure.is_unclear, Relaxed))
    };
    match table.persist(until, || mark(until)).await {
        // If the mark is there, the true costs are lost unless this node finds that out.
        Err(_) if is_in_doubt.load(Relaxed) && table.host.is_lasting() => {
            table.insist(Instant::now() + tuning::OPERATOR_PATIENCE, || mark(table.host.deadline())).await
        }
        result => result,
    }
}

async fn free_permits(table: &Arc<Table>, stored: &StoredLease) -> Result<(), Error> {
    move_holdings(table, &stored.buckets, [Some(stored.expires_at), None], table.host.deadline()).await?;
    Ok(())
}

fn check_expiry(stored: &StoredLease, now: Nanos) -> Result<(), Error> {
    if stored.expires_at <= now {
        return Err(Error::new(ErrorKind::NotFound, "the lease token has expired, and its estimate stays charged"));
    }
    Ok(())
}

fn unknown() -> Error {
    Error::new(ErrorKind::NotFound, "the lease token was not issued in this namespace, or has long expired")
}
