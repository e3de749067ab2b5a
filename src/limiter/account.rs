//! The part of a lease that a shutdown must be able to settle while the lease is still open.
//!
//! Most leases never need one: with no true cost and no usage to count, their estimates are in the table already.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::lease::{Settlement, Shares};
use super::node::Node;
use super::tally::Tally;
use crate::model::UnitCosts;

const STRIPES: usize = 16;

/// What a lease has taken, and what it is known to have cost.
#[derive(Debug, Default)]
pub(super) struct Books {
    pub(super) shares: Shares,
    pub(super) true_costs: UnitCosts,
    /// Only when usage is recorded.
    pub(super) tally: Option<Tally>,
}

impl Books {
    /// Charges what has changed since it last did. `is_refunded` is asked about each unit, and told whether its true cost
    /// was set.
    pub(super) fn settle(&mut self, mut is_refunded: impl FnMut(&str, bool) -> bool) -> Settlement {
        // So that a policy which panics leaves the estimates charged.
        self.shares.iter_mut().for_each(|share| share.keep_estimate());
        let mut last = |unit: &str, estimate| {
            let true_cost = self.true_costs.get(unit);
            if is_refunded(unit, true_cost.is_some()) { 0 } else { true_cost.unwrap_or(estimate) }
        };
        let mut settlement = Settlement::default();
        for share in self.shares.iter_mut().rev() {
            let needs_write = share.settle(&mut last);
            settlement.0.extend(needs_write.then(|| share.slot.clone()));
        }
        if let Some(tally) = &mut self.tally {
            settlement.0.extend(tally.count(&self.true_costs, last));
        }
        settlement
    }
}

/// One lease's [`Books`], listed with its node for as long as this lives.
#[derive(Debug)]
pub(super) struct Account {
    pub(super) books: Arc<Mutex<Books>>,
    pub(super) node: Arc<Node>,
    number: u64,
}

/// A node's open accounts. Each stripe has a lock, so that no lock is taken by all requests.
#[derive(Debug, Default)]
pub(super) struct Accounts {
    stripes: [Mutex<BTreeMap<u64, Weak<Mutex<Books>>>>; STRIPES],
    opened: AtomicU64,
}

impl Account {
    pub(super) fn open(node: Arc<Node>, shares: Shares) -> Self {
        let books = Arc::new(Mutex::new(Books { shares, ..Books::default() }));
        let number = node.accounts.opened.fetch_add(1, Relaxed);
        node.accounts.stripe(number).lock().insert(number, Arc::downgrade(&books));
        Self { books, node, number }
    }

    pub(super) fn close(self) -> Books {
        std::mem::take(&mut self.books.lock())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.node.accounts.stripe(self.number).lock().remove(&self.number);
    }
}

impl Accounts {
    /// Settles every open lease at the true costs that it has so far.
    pub(super) fn settle_all(&self) {
        for stripe in &self.stripes {
            let open: Vec<_> = stripe.lock().values().filter_map(Weak::upgrade).collect();
            open.iter().for_each(|books| drop(books.lock().settle(|_, _| false)));
        }
    }

    fn stripe(&self, number: u64) -> &Mutex<BTreeMap<u64, Weak<Mutex<Books>>>> {
        &self.stripes[number as usize % STRIPES]
    }
}
