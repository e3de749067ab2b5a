//! Charges and refunds that have no lease, for protocols that report them on their own.

use super::RateLimiter;
use super::bill::Bill;
use super::tally::Tally;
use crate::model::{Charge, Error};
use crate::runtime::{Settlement, forgive, owe};

impl RateLimiter {
    /// Charges for work that has been done already, whether or not there is room. What does not fit is a debt.
    ///
    /// It takes no permit, starts no session, and counts in usage as units and not as a request.
    ///
    /// # Errors
    ///
    /// If the charge's limits cannot be read, and then nothing is charged. Otherwise as for
    /// [`Lease::commit`](crate::Lease::commit).
    pub async fn record(&self, charge: Charge) -> Result<(), Error> {
        let mut writes = Settlement::default();
        let statuses = owe(self.cache(), &charge, &mut writes).await?;
        let mut tally = self.cache().node.meter.as_ref().and_then(|_| Tally::new(self.cache(), &charge, &statuses));
        tally.iter_mut().for_each(Tally::leave_out_requests);
        writes.and(Bill { tally, ..Bill::default() }.settle(|_, _| false)).finish().await
    }

    /// Gives back the costs of `charge`, with no lease to show that they were taken. Use a lease or a
    /// [token](crate::LeaseToken) where you can: this is not safe to repeat, and leaves usage as it is.
    ///
    /// It reads the buckets, and gives back no more than they have used. Refunds on several nodes at once may each
    /// count on the same used units. A balance gets nothing.
    ///
    /// # Errors
    ///
    /// As for [`record`](Self::record).
    pub async fn refund(&self, charge: Charge) -> Result<(), Error> {
        let mut writes = Settlement::default();
        forgive(self.cache(), &charge, &mut writes).await?;
        writes.finish().await
    }
}
