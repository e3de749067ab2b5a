//! What the usual request has taken, in a fraction of the memory and the time of a bucket lease.

use std::sync::Arc;

use super::bucket_lease::BucketLease;
use super::slot::Slot;
use crate::ledger::time::Nanos;
use crate::ledger::{Costs, Draw, Plan, Receipt};
use crate::model::{Balance, Limit};
use crate::protocol::bucket::Ask;

/// One cost under one enforced limit. Dropping it commits the cost, and anything else needs its bucket lease.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(super) slot: Arc<Slot>,
    /// It has one rule.
    pub(super) plan: Arc<Plan>,
    pub(super) cost: u64,
    pub(super) draw: Draw,
    pub(super) admitted_at: Nanos,
}

impl Ticket {
    /// Its limit, and where that stood.
    #[inline(always)]
    pub(crate) fn standing(&self) -> (&Limit, Balance) {
        let rule = &self.plan.rules[0];
        (&rule.limit, self.draw.balance(rule, self.admitted_at))
    }

    pub(crate) fn into_bucket_lease(self) -> BucketLease {
        let mut receipt = Receipt::empty(self.admitted_at, None);
        receipt.add(&self.plan.rules[0], self.draw);
        let ask = Ask { plan: self.plan, costs: Costs::from_slice(&[self.cost]), is_patient: false };
        BucketLease::new(self.slot, ask, receipt)
    }
}
