//! One bucket's part of a lease.

use std::sync::Arc;

use parking_lot::Mutex;

use super::portions::{Holder, Portions};
use super::slot::Slot;
use crate::ledger::Costs;
use crate::model::{LimitStatus, Reading};
use crate::protocol::bucket::{Alone, Ask, Receipt};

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
        Self { slot, ask, portions, receipt, charged: self.charged.take(), alone: self.alone, is_settled: false }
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
        self.is_settled = true;
    }

    /// Settles at the cost that `last` gives for each unit and estimate. Settling again charges only the
    /// difference. Says whether the table may need a write.
    pub(super) fn settle(&mut self, mut last: impl FnMut(&str, u64) -> u64) -> bool {
        self.is_settled = true;
        let mut finals = Costs::new();
        for (index, (rule, cost)) in self.ask.rules().enumerate() {
            finals.push(self.portions.of(index, cost, |estimate| last(rule.limit.unit_name(), estimate)));
        }
        // A withdrawal began its refund earlier, and nobody has waited for that yet.
        self.move_to(finals) || self.portions.is_withdrawn()
    }

    /// Gives back all that it took, however the request ends.
    pub(super) fn withdraw(&mut self) {
        self.portions.withdraw();
        self.settle(|_, _| 0);
    }

    /// Gives back what it took for the rule at index `rule`. Says whether the table may need a write.
    pub(super) fn release(&mut self, rule: usize) -> bool {
        let mut finals = self.charged().clone();
        finals[rule] = 0;
        let needs_write = self.move_to(finals);
        self.portions.set_holder(rule, Holder::Released);
        needs_write
    }

    /// Lets `outer` settle the part that it released, which this share has just taken as part of the whole cost.
    pub(super) fn restore(&mut self, rule: usize, outer: &mut Self, outer_rule: usize) {
        if matches!(self.portions.holder(rule), Holder::Own) {
            self.make_joint();
        }
        let part = outer.ask.costs[outer_rule];
        self.ask.costs[rule] = self.ask.costs[rule].saturating_sub(part);
        if let Some(charged) = &mut outer.charged {
            charged[outer_rule] = part;
        }
        outer.portions.set_holder(outer_rule, self.portions.holder(rule).clone());
    }

    /// Replaces its figures with the node's present estimate.
    pub(super) fn read_again(&mut self) {
        if self.alone.is_none() {
            self.receipt.balances = self.slot.state.lock().bucket.balances(&self.ask, &self.slot.node.context());
        }
    }

    /// Moves what it took into a share that changes only as the layers settle their parts of it.
    fn make_joint(&mut self) {
        let mut joint = Self::new(self.slot.clone(), self.ask.clone(), self.receipt.hand_over());
        (joint.alone, joint.is_settled) = (self.alone, true);
        let joint = Arc::new(Mutex::new(joint));
        for rule in 0..self.ask.costs.len() {
            self.portions.set_holder(rule, Holder::Joint(joint.clone(), rule));
        }
    }

    fn charged(&self) -> &Costs {
        self.charged.as_ref().unwrap_or(&self.ask.costs)
    }

    /// Charges or refunds the way to `finals`, wherever the units are held.
    fn move_to(&mut self, finals: Costs) -> bool {
        if finals == *self.charged() {
            return false;
        }
        let (mut own, mut needs_write) = (self.charged().clone(), false);
        for (rule, (charged, &last)) in own.iter_mut().zip(&finals).enumerate() {
            if let Holder::Joint(joint, index) = self.portions.holder(rule) {
                let mut joint = joint.lock();
                let mut totals = joint.charged().clone();
                totals[*index] = totals[*index].saturating_sub(*charged).saturating_add(last);
                needs_write |= joint.move_to(totals);
                *charged = last;
            }
        }
        self.move_own(&own, finals) || needs_write
    }

    fn move_own(&mut self, charged: &Costs, finals: Costs) -> bool {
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
