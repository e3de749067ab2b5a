//! Getting a limiter ready for its first request, and writing what is pending when it ends.

use futures_util::future::{join, join_all};
use tokio::time::Instant;

use super::RateLimiter;
use crate::dynamo::Probe;
use crate::model::{Class, Error, Scope};
use crate::protocol::CallKind;
use crate::runtime::flush;
use crate::strategy::tuning;

impl RateLimiter {
    /// Fetches credentials, opens a connection, and checks that the table is there and takes the app's calls.
    ///
    /// Call it at start-up. Otherwise the first request pays for those out of its deadline, and a wrong table name or
    /// IAM policy shows only then. It needs only the app's own IAM actions, changes nothing, and costs one read and two
    /// writes.
    ///
    /// # Errors
    ///
    /// [`Misconfigured`](crate::ErrorKind::Misconfigured) if there are no credentials, access is denied, or the table
    /// is missing or has other keys. [`Unavailable`](crate::ErrorKind::Unavailable) if it keeps failing, or has not
    /// answered in 30 s. The limiter can be used all the same.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let (table, until) = (self.table().for_operator(), Instant::now() + tuning::OPERATOR_PATIENCE);
        let system = [table.store.keys.policy(&Scope::system())];
        for record in table.persist(until, || table.read(CallKind::READ, &system, false, until)).await? {
            record.policy()?;
        }
        for (kind, probe) in [(CallKind::UPDATE, Probe::UpdateItem), (CallKind::PUT, Probe::PutItem)] {
            let write = || table.call(kind, until, table.store.probe(probe, table.host.random()), |()| false);
            table.persist(until, write).await?;
        }
        Ok(())
    }

    /// Writes the debts, refunds and usage that are pending, and gives back what was claimed ahead. Of a rate,
    /// what will refill within a few seconds is left to do so.
    ///
    /// Call it when the server has stopped, before the process exits. A lease that is still open, such as a
    /// WebSocket's, is settled at the true costs that it has so far. The limiter still works afterwards, and claims
    /// nothing ahead. If such a lease goes on to cost more, that is charged too.
    ///
    /// # Errors
    ///
    /// If the table did not confirm it all within the deadline. It keeps trying for that long, except that a refund or
    /// a count of usage whose write got no clear answer is never sent again.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let (node, table) = (&self.cache().node, self.table());
        let (until, lost_writes) = (node.host.deadline(), node.lost_writes());
        if !self.cache().busy_slots().is_empty() || node.meter.as_ref().is_some_and(|meter| !meter.is_empty()) {
            // Refunds and usage can be sent only once, so they wait until a read shows that the table is there.
            let until = until - node.host.settings.deadline / tuning::SHUTDOWN_WRITES_DIVISOR;
            let probe = || table.store.probe(Probe::BatchGetItem, node.host.random());
            let _ = table.insist(until, || table.call(CallKind::READ, until, probe(), |()| true)).await;
        }
        node.close();
        node.open_leases.settle_all();
        let slots = self.cache().busy_slots();
        let settled = join_all(slots.iter().map(|slot| table.insist(until, || flush(slot, until))));
        let counted = join_all(node.meter.iter().map(|meter| table.insist(until, || meter.flush(None))));
        let (settled, counted) = join(settled, counted).await;
        settled.into_iter().chain(counted).collect::<Result<(), _>>()?;
        if node.lost_writes() != lost_writes {
            return Err(table.store.failure(Class::Outage, "a refund or some usage got no clear answer").into());
        }
        Ok(())
    }
}
