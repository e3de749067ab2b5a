//! What a lease has taken from one bucket.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::wake;
use super::settlement::Settlement;
use super::slot::Slot;
use crate::ledger::Costs;
use crate::model::{LimitStatus, Paid, Reading};
use crate::policy::{CostSplit, Holder};
use crate::protocol::bucket::{Ask, Receipt};

pub(crate) type BucketLeases = SmallVec<[BucketLease; 1]>;

/// A bucket lease that was taken for several layers at once. It changes only as they settle their parts of it.
type Joint = Arc<Mutex<BucketLease>>;

/// Gives back all that it took if it is dropped unsettled, which is what makes an acquire safe to cancel.
#[derive(Debug)]
pub(crate) struct BucketLease {
    pub(crate) slot: Arc<Slot>,
    ask: Ask,
    receipt: Receipt,
    /// What it has been settled at, if that is not the estimates.
    charged: Option<Costs>,
    /// Only if several layers have charged the bucket for one request.
    split: Option<Box<CostSplit<Joint>>>,
    is_settled: bool,
}

impl BucketLease {
    #[inline(always)]
    pub(super) fn new(slot: Arc<Slot>, ask: Ask, receipt: Receipt) -> Self {
        Self { slot, ask, receipt, charged: None, split: None, is_settled: false }
    }

    /// Moves what it took, and the duty to settle that, into another bucket lease. This one keeps the figures.
    pub(crate) fn hand_over(&mut self) -> Self {
        let mut heir = Self::new(self.slot.clone(), self.ask.clone(), self.receipt.hand_over());
        (heir.charged, heir.split, self.is_settled) = (self.charged.take(), self.split.take(), true);
        heir
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = LimitStatus> {
        self.slot.statuses(&self.ask, &self.receipt.balances)
    }

    #[inline]
    pub(crate) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        let balances = self.ask.plan.rules.iter().zip(&self.receipt.balances);
        balances.map(|(rule, balance)| Reading { limit: &rule.limit, balance })
    }

    pub(crate) fn paid(&self) -> impl Iterator<Item = Paid> {
        let bucket = &self.slot.id;
        self.ask.rules().map(|(rule, cost)| Paid {
            bucket: bucket.clone(),
            limit: rule.limit.clone(),
            source: rule.source,
            cost,
        })
    }

    /// Replaces its figures with the node's present estimate.
    pub(crate) fn read_again(&mut self) {
        if self.receipt.alone().is_none() {
            self.receipt.balances = self.slot.lock().bucket.balances(&self.ask, &self.slot.node.context());
        }
    }

    #[inline]
    pub(crate) fn keep_estimate(&mut self) {
        self.is_settled = true;
    }

    /// Settles at the cost that `last` gives for each unit and estimate. Settling again charges only the
    /// difference. Says whether the table may need a write.
    pub(crate) fn settle(&mut self, mut last: impl FnMut(&str, u64) -> u64) -> bool {
        self.is_settled = true;
        let mut finals = Costs::new();
        for (index, (rule, cost)) in self.ask.rules().enumerate() {
            let mut last = |estimate| last(rule.limit.unit_name(), estimate);
            finals.push(if let Some(split) = &self.split { split.part(index, cost, last) } else { last(cost) });
        }
        // A withdrawal began its refund earlier, and nobody has waited for that yet.
        self.move_to(finals) || self.split.as_ref().is_some_and(|split| split.is_withdrawn)
    }

    /// Gives back all that it took, however the request ends.
    pub(crate) fn withdraw(&mut self) {
        self.split().is_withdrawn = true;
        self.settle(|_, _| 0);
    }

    /// Gives back what it took from the limits of `parts`, and adds the write that this needs to `refunds`.
    pub(crate) fn release(&mut self, parts: &[Paid], refunds: &mut Settlement) {
        for (index, rule) in self.ask.plan.clone().rules.iter().enumerate() {
            if parts.iter().any(|part| part.is_for(&self.slot.id, &rule.limit)) {
                let mut finals = self.charged().clone();
                finals[index] = 0;
                if self.move_to(finals) {
                    refunds.add(&self.slot);
                }
                self.split().stretch(index).holder = Holder::Released;
            }
        }
    }

    /// Divides the final costs with `outer`, on top of which this was taken from the same bucket.
    pub(crate) fn stack_inside(&mut self, outer: &mut Self) {
        for (outer_index, (outer_rule, taken)) in outer.ask.clone().rules().enumerate() {
            let namesake = self.ask.rules().position(|(rule, _)| rule.limit.name() == outer_rule.limit.name());
            let Some(index) = namesake else { continue };
            let outer_stretch = outer.split().stretch(outer_index);
            outer_stretch.is_capped = true;
            if matches!(outer_stretch.holder, Holder::Released) {
                // This bucket lease has taken that part again with the whole cost, and `outer` is still to settle it.
                outer_stretch.holder = self.joint_holder(index);
                self.ask.costs[index] = self.ask.costs[index].saturating_sub(taken);
                if let Some(charged) = &mut outer.charged {
                    charged[outer_index] = taken;
                }
            }
            let stretch = self.split().stretch(index);
            stretch.start = stretch.start.saturating_add(taken);
        }
    }

    /// Moves what it took into a joint bucket lease, unless it has done so, and gives the place of `rule` in that.
    fn joint_holder(&mut self, rule: usize) -> Holder<Joint> {
        if matches!(self.split().stretch(rule).holder, Holder::Own) {
            let mut joint = Self::new(self.slot.clone(), self.ask.clone(), self.receipt.hand_over());
            joint.keep_estimate();
            let joint = Arc::new(Mutex::new(joint));
            for index in 0..self.ask.costs.len() {
                self.split().stretch(index).holder = Holder::Joint(joint.clone(), index);
            }
        }
        self.split().stretch(rule).holder.clone()
    }

    fn split(&mut self) -> &mut CostSplit<Joint> {
        self.split.get_or_insert_with(|| Box::new(CostSplit::new()))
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
            if let Some(Holder::Joint(joint, index)) = self.split.as_ref().and_then(|split| split.holder(rule)) {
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
        let (mut state, cx) = (self.slot.lock(), self.slot.node.context());
        let (finals, was_due_at) = (self.charged.insert(finals), state.bucket.next_due());
        state.bucket.settle(&self.ask.plan, &mut self.receipt, charged, finals, &cx);
        if self.receipt.alone().is_some() {
            return false;
        }
        let is_due = state.bucket.has_settlement_due(&cx);
        if is_due || state.bucket.next_due() != was_due_at || state.bucket.wants_step() {
            wake(&self.slot, state);
        }
        is_due
    }
}

impl Drop for BucketLease {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(|_, _| 0);
        }
    }
}
