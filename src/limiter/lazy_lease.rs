//! A lease that is made only if something needs it. Most requests are admitted, told where they stand, and charged
//! their estimates, and for that a ticket is enough.

use super::lease::Lease;
use crate::runtime::Ticket;

/// Invariant: while there is a ticket, the lease is empty.
pub(crate) struct LazyLease {
    pub(super) ticket: Option<Ticket>,
    pub(super) lease: Lease,
}

impl LazyLease {
    #[inline]
    pub(crate) fn new(lease: Lease) -> Self {
        Self { ticket: None, lease }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self::new(Lease::empty())
    }

    pub(crate) fn lease(&mut self) -> &mut Lease {
        if let Some(ticket) = self.ticket.take() {
            self.lease.buckets.push(ticket.into_bucket_lease());
        }
        &mut self.lease
    }

    pub(crate) fn into_lease(mut self) -> Lease {
        self.lease();
        self.lease
    }

    /// `None` once the lease has been made.
    #[inline]
    pub(crate) fn ticket(&self) -> Option<&Ticket> {
        self.ticket.as_ref()
    }

    #[inline]
    pub(crate) fn has_permits(&self) -> bool {
        self.ticket.is_none() && self.lease.has_permits()
    }

    /// Does what dropping it would, and leaves it empty.
    #[inline]
    pub(crate) fn clear(&mut self) {
        match self.ticket {
            Some(_) => self.ticket = None,
            None => self.lease = Lease::empty(),
        }
    }
}
