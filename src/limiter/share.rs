//! One bucket's part of a lease.

use std::sync::Arc;

use super::portions::Portions;
use super::slot::Slot;
use crate::bucket::{Alone, Ask, Costs, Receipt};
use crate::model::{LimitStatus, Reading};

/// Gives back all that it took if it is dropped unsettled, which is what makes an acquire safe to cancel.
#[derive(Debug)]
pub(super) struct Share {
    pub(super) slot: Arc<Slot>,
    pub(super) ask: Ask,
    pub(super) portions: Portions,
    receipt: Receipt,
    /// What it has been settled at, if that is not the estimates.
    charged: Option<Costs>,
    /// The outage, if the node admitted it alone.
    alone: Option<Alone>,
    is_settled: bool,
}

impl Share {
    pub(super) fn new(slot: Arc<Slot>, ask: Ask, receipt: Receipt) -> Self {
        Self { slot, ask, portions: Portions::default(), receipt, charged: None, alone: None, is_settled: false }
    }

    pub(super) fn admitted_alone(mut self, alone: Alone) -> Self {
        self.alone = Some(alone);
        self
    }

    /// Moves what it took, and the duty to settle that, into another share. This one keeps the figures.
    pub(super) fn hand_over(&mut self) -> Self {
        self.is_settled = true;
        let (slot, ask, receipt) = (self.slot.clone(), self.ask.clone(), self.receipt.hand_over());
        let portions = std::mem::take(&mut self.portions);
        Self { slot, ask, portions, receipt, charged: None, alone: self.alone, is_settled: false }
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

    /// Settles at the cost that `last` gives for each unit and estimate. Settling again charges only the
    /// difference. Says whether the table may need a write.
    pub(super) fn settle(&mut self, mut last: impl FnMut(&str, u64) -> u64) -> bool {
        self.is_settled = true;
        let mut finals = Costs::new();
        for (index, (rule, cost)) in self.ask.rules().enumerate() {
            finals.push(self.portions.of(index, cost, |estimate| last(rule.limit.unit_name(), estimate)));
        }
        let charged = self.charged.as_ref().unwrap_or(&self.ask.costs);
        if finals == *charged {
            return false;
        }
        let (mut state, cx) = (self.slot.state.lock(), self.slot.node.context());
        match self.alone {
            Some(alone) => state.bucket.settle_alone(&self.ask.plan, &mut self.receipt, charged, &finals, alone, &cx),
            None => state.bucket.settle(&self.ask.plan, &mut self.receipt, charged, &finals, &cx),
        }
        self.charged = Some(finals);
        if self.alone.is_some() {
            return false;
        }
        let is_due = state.bucket.has_settlement_due(&cx);
        if is_due || state.errand.is_none() || state.bucket.wants_step() {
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
