//! The part of a lease that a shutdown must be able to settle while the lease is still open.
//!
//! Most leases never need to be listed: with no true cost and no usage to count, their estimates are in the table
//! already.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::tally::Tally;
use crate::model::UnitCosts;
use crate::runtime::{BucketLeases, Node, OpenLease, Settlement};

/// What a lease has taken, and what it is known to have cost.
#[derive(Debug, Default)]
pub(super) struct Bill {
    pub(super) buckets: BucketLeases,
    pub(super) true_costs: UnitCosts,
    /// Only when usage is recorded.
    pub(super) tally: Option<Tally>,
}

impl Bill {
    /// Charges what has changed since it last did. `is_refunded` is asked about each unit, and told whether its true
    /// cost was set.
    pub(super) fn settle(&mut self, mut is_refunded: impl FnMut(&str, bool) -> bool) -> Settlement {
        let mut last = |unit: &str, estimate| {
            let true_cost = self.true_costs.get(unit);
            if is_refunded(unit, true_cost.is_some()) { 0 } else { true_cost.unwrap_or(estimate) }
        };
        let mut settlement = Settlement::default();
        for leased in self.buckets.iter_mut().rev() {
            leased.settle(&mut last, &mut settlement);
        }
        if let Some(tally) = &mut self.tally {
            tally.count(&self.true_costs, last);
            if !tally.slot.node.host.is_lasting() {
                settlement.add(&tally.slot);
            }
        }
        settlement
    }
}

impl OpenLease for Mutex<Bill> {
    fn settle_so_far(&self) {
        self.lock().settle(|_, _| false);
    }
}

/// A bill that is listed with its node for as long as this lives.
#[derive(Debug)]
pub(super) struct OpenBill {
    bill: Arc<Mutex<Bill>>,
    pub(super) node: Arc<Node>,
    number: u64,
}

impl OpenBill {
    pub(super) fn new(node: Arc<Node>, buckets: BucketLeases) -> Self {
        let bill = Arc::new(Mutex::new(Bill { buckets, ..Bill::default() }));
        Self { number: node.open_leases.insert(&bill), bill, node }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Bill> {
        self.bill.lock()
    }

    pub(super) fn close(self) -> Bill {
        std::mem::take(&mut self.lock())
    }
}

impl Drop for OpenBill {
    fn drop(&mut self) {
        self.node.open_leases.remove(self.number);
    }
}
