//! Getting a limiter ready for its first request, and writing what is pending when it ends.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};

use super::RateLimiter;
use super::calls::Operation;
use crate::dynamo::{Class, Failure, Probe, Scope};
use crate::model::Error;

const WARM_UP_TIME: Duration = Duration::from_secs(30);
const SHUTDOWN_PAUSE: Duration = Duration::from_millis(20);

impl RateLimiter {
    /// Fetches credentials, opens a connection, and checks that the table is there and takes the app's calls.
    ///
    /// Call it at start-up. Otherwise the first request pays for those out of its deadline, and a wrong table name or IAM
    /// policy shows only then. It needs only the app's own IAM actions, changes nothing, and costs one read and two
    /// writes.
    ///
    /// # Errors
    ///
    /// [`Misconfigured`](crate::ErrorKind::Misconfigured) if there are no credentials, access is denied, or the table is
    /// missing or has other keys. [`Unavailable`](crate::ErrorKind::Unavailable) if it keeps failing, or has not answered
    /// in 30 s. The limiter can be used all the same.
    pub async fn warm_up(&self) -> Result<(), Error> {
        // It shares the credentials, the connections and the clock, and is not held to a request's deadline.
        let (node, until) = (self.operator_node(), Instant::now() + WARM_UP_TIME);
        let system = [node.store.keys.policy(Scope::System)];
        for record in node.persist(until, || node.read(&system, false, until)).await? {
            record.policy()?;
        }
        for (operation, probe) in [(Operation::UPDATE, Probe::UpdateItem), (Operation::PUT, Probe::PutItem)] {
            node.persist(until, || node.call(operation, until, node.store.probe(probe, node.random()), |()| false))
                .await?;
        }
        Ok(())
    }

    /// Writes the debts, refunds and usage that are pending, and gives back what was claimed ahead.
    ///
    /// Call it when the server has stopped, before the process exits. A lease that is still open, such as a WebSocket's,
    /// is settled at the true costs that it has so far. The limiter still works afterwards, and claims nothing ahead. If
    /// such a lease goes on to cost more, that is charged too.
    ///
    /// # Errors
    ///
    /// If the table did not confirm it all within the deadline. It keeps trying for that long, except that a refund or a
    /// count of usage whose write got no clear answer is never sent again.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let (node, until) = (&self.0.node, self.0.node.deadline());
        let losses = node.losses.load(Relaxed);
        if !self.0.cache.busy_slots().is_empty() || node.has_unwritten_usage() {
            // Refunds and usage can be sent only once, so they wait until a read shows that the table is there. Part of
            // the deadline is kept for them whatever it shows.
            let until = until - node.settings.deadline / 4;
            let read =
                || node.call(Operation::READ, until, node.store.probe(Probe::BatchGetItem, node.random()), |()| true);
            let _ = keep_trying(until, read).await;
        }
        node.close();
        node.accounts.settle_all();
        let slots = self.0.cache.busy_slots();
        let settled = join_all(slots.iter().map(|slot| keep_trying(until, || slot.flush(until))));
        let (settled, counted) = join(settled, keep_trying(until, || node.flush_usage(None))).await;
        settled.into_iter().chain([counted]).collect::<Result<(), _>>()?;
        if node.losses.load(Relaxed) != losses {
            let message = format!("table {:?}: a refund or some usage got no clear answer", node.store.table);
            return Err(Failure::new(Class::Outage, message).into());
        }
        Ok(())
    }
}

/// Unlike a request, a shutdown has nothing to gain from giving up while the breaker is open.
async fn keep_trying<F>(until: Instant, attempt: impl Fn() -> F) -> Result<(), Failure>
where
    F: Future<Output = Result<(), Failure>>,
{
    loop {
        match attempt().await {
            Err(failure) if failure.class != Class::Misconfigured && Instant::now() + SHUTDOWN_PAUSE < until => {
                sleep(SHUTDOWN_PAUSE).await;
            }
            result => return result,
        }
    }
}
