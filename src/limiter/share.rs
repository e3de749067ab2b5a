//! One bucket's part of a lease.

use std::sync::Arc;

use super::portions::Portions;
use super::slot::Slot;
use crate::bucket::{Ask, Costs, Receipt};
use crate::model::{LimitStatus, Reading};

/// Gives back all that it took if it is dropped unsettled, which is what makes an acquire safe to cancel.
#[derive(Debug)]
pub(super) struct Share {
    pub(super) slot: Arc<Slot>,
    pub(super) ask: Ask,
    pub(super) portions: Portions,
    receipt: Receipt,
    /// The size of the fleet, if the node admitted it alone in an outage.
    alone_among: Option<u32>,
    is_settled: bool,
}

impl Share {
    pub(super) fn new(slot: Arc<Slot>, ask: Ask, receipt: Receipt) -> Self {
        Self { slot, ask, portions: Portions::default(), receipt, alone_among: None, is_settled: false }
    }

    pub(super) fn alone_among(mut self, nodes: u32) -> Self {
        self.alone_among = Some(nodes);
        self
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = LimitStatus> {
        self.slot.statuses(&self.ask, &self.receipt.balances)
    }

    pub(super) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.ask
            .plan
            .rules
            .iter()
            .zip(&self.receipt.balances)
            .map(|(rule, balance)| Reading { limit: &rule.limit, balance })
    }

    pub(super) fn keep_estimate(&mut self) {
        self.is_settled = !self.portions.is_withdrawn();
    }

    /// Settles at the cost that `last` gives for each unit and estimate. Says whether the table may need a write.
    pub(super) fn settle(&mut self, mut last: impl FnMut(&str, u64) -> u64) -> bool {
        // Set first, so that a policy which panics leaves the estimate charged.
        self.is_settled = true;
        let mut finals = Costs::new();
        for (index, (rule, cost)) in self.ask.rules().enumerate() {
            finals.push(self.portions.of(index, cost, |estimate| last(rule.limit.unit_name(), estimate)));
        }
        if finals == self.ask.costs {
            return false;
        }
        let (mut state, cx) = (self.slot.state.lock(), self.slot.node.context());
        if let Some(nodes) = self.alone_among {
            state.bucket.settle_alone(&self.ask, &finals, nodes, &cx);
            return false;
        }
        state.bucket.settle(&self.ask, &self.receipt, &finals, &cx);
        let is_due = state.bucket.has_settlement_due(&cx);
        if is_due || state.errand.is_none() || state.bucket.wants_top_up() {
            self.slot.rouse(state, None);
        }
        is_due
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(|_, _| 0);
        }
    }
}
