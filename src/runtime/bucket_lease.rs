//! What a lease has taken from one bucket.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::driver::wake;
use super::permit::{Permit, PermitWatch};
use super::settlement::Settlement;
use super::slot::Slot;
use crate::ledger::time::Nanos;
use crate::ledger::{Costs, Plan};
use crate::model::{Balance, LimitStatus, Paid, Reading};
use crate::policy::{CostSplit, Division, Holder};
use crate::protocol::bucket::{Ask, Grant, Receipt};

pub(crate) type BucketLeases = SmallVec<[BucketLease; 1]>;

/// A bucket lease that was taken for several layers at once. It changes only as they settle their parts of it.
type Joint = Arc<Mutex<BucketLease>>;

/// What a balance has paid in place of the quotas that fall back on it. It changes only as their leases settle.
#[derive(Debug)]
pub(super) struct Overflow {
    pub(super) balance: BucketLease,
    division: Division,
    /// Each with the position of its rule, and the time at which it admitted the request.
    quotas: Vec<(Arc<Slot>, Arc<Plan>, usize, Nanos)>,
}

/// The part of one rule's cost that a balance has paid, and that the quota therefore does not count.
#[derive(Debug)]
pub(super) struct Relief {
    pub(super) rule: usize,
    pub(super) units: u64,
    pub(super) overflow: Arc<Mutex<Overflow>>,
}

/// Gives back all that it took if it is dropped unsettled, which is what makes an acquire safe to cancel.
#[derive(Debug)]
pub(crate) struct BucketLease {
    pub(crate) slot: Arc<Slot>,
    pub(super) ask: Ask,
    pub(super) receipt: Receipt,
    /// What it has been settled at, if that is not the estimates.
    charged: Option<Costs>,
    /// Only if several layers have charged the bucket for one request.
    pub(super) split: Option<Box<CostSplit<Joint>>>,
    /// Only for quotas with a fallback. All else here is in whole costs, as if the quotas had paid it all.
    pub(super) reliefs: ThinVec<Relief>,
    /// Only for a limit on concurrency, which has nothing else to settle. It is never handed over.
    pub(super) permit: Option<Box<Permit>>,
    is_settled: bool,
}

impl BucketLease {
    #[inline(always)]
    pub(super) fn new(slot: Arc<Slot>, ask: Ask, receipt: Receipt) -> Self {
        Self {
            slot,
            ask,
            receipt,
            charged: None,
            split: None,
            reliefs: ThinVec::new(),
            permit: None,
            is_settled: false,
        }
    }

    pub(super) fn permitted(slot: Arc<Slot>, ask: Ask, grant: Option<Grant>, balance: Balance) -> Self {
        let mut leased = Self::new(slot, ask, Receipt::empty(0, None));
        leased.receipt.balances.push(balance);
        leased.permit = grant.map(|grant| Box::new(Permit::new(leased.slot.clone(), grant)));
        leased
    }

    #[inline]
    pub(crate) fn permit(&self) -> Option<&PermitWatch> {
        self.permit.as_deref().map(Permit::watch)
    }

    pub(crate) fn free_permit(&mut self, writes: &mut Settlement) {
        if let Some(mut permit) = self.permit.take() {
            permit.free(writes);
        }
    }

    /// Moves what it took, and the duty to settle that, into another bucket lease. This one keeps the figures.
    pub(crate) fn hand_over(&mut self) -> Self {
        let mut heir = Self::new(self.slot.clone(), self.ask.clone(), self.receipt.hand_over());
        (heir.charged, heir.split, self.is_settled) = (self.charged.take(), self.split.take(), true);
        heir.reliefs = std::mem::take(&mut self.reliefs);
        heir
    }

    pub(super) fn is_for(&self, slot: &Arc<Slot>, ask: &Ask) -> bool {
        Arc::ptr_eq(&self.slot, slot) && Arc::ptr_eq(&self.ask.plan, &ask.plan)
    }

    /// Leaves what this balance has paid to be settled by the quotas that [share](Self::share_overflow) it.
    pub(super) fn become_overflow(&mut self, division: Division) -> Arc<Mutex<Overflow>> {
        let mut balance = self.hand_over();
        balance.keep_estimate();
        self.ask.costs[0] = 0;
        Arc::new(Mutex::new(Overflow { balance, division, quotas: Vec::new() }))
    }

    /// Takes on the whole `cost` for the quota at `rule`, of which `overflow` has paid the rest.
    pub(super) fn share_overflow(&mut self, rule: usize, cost: u64, overflow: &Arc<Mutex<Overflow>>) {
        overflow.lock().quotas.push((self.slot.clone(), self.ask.plan.clone(), rule, self.receipt.admitted_at()));
        let units = cost - std::mem::replace(&mut self.ask.costs[rule], cost);
        self.reliefs.push(Relief { rule, units, overflow: overflow.clone() });
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = LimitStatus> {
        self.slot.statuses(&self.ask, &self.receipt.balances)
    }

    #[inline]
    pub(crate) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        let balances = self.ask.plan.rules.iter().zip(&self.receipt.balances);
        balances.map(|(rule, balance)| Reading { limit: &rule.limit, balance })
    }

    /// Logs any limit that seems meant to count one of the units that the request has `costed`, and does not.
    pub(crate) fn check_units<'a>(&self, costed: impl Iterator<Item = &'a str> + Clone) {
        for (rule, _) in self.ask.rules().filter(|(_, cost)| *cost == 1) {
            self.slot.node.units.check(&self.slot.id.entity, &rule.limit, costed.clone());
        }
    }

    pub(crate) fn paid(&self) -> impl Iterator<Item = Paid> {
        let bucket = &self.slot.id;
        self.ask.rules().filter(|(rule, _)| !rule.is_fallback).map(|(rule, cost)| Paid {
            bucket: bucket.clone(),
            limit: rule.limit.clone(),
            source: rule.source,
            cost,
        })
    }

    /// Replaces its figures with the node's present estimate.
    pub(crate) fn read_again(&mut self) {
        if self.receipt.alone().is_none() {
            self.receipt.balances = self.slot.lock().balances(&self.ask, &self.slot.context());
        }
    }

    #[inline]
    pub(crate) fn keep_estimate(&mut self) {
        self.is_settled = true;
    }

    /// Settles at the cost that `last` gives for each unit and estimate. Settling again charges only the
    /// difference. The buckets that may need a write are added to `writes`.
    pub(crate) fn settle(&mut self, mut last: impl FnMut(&str, u64) -> u64, writes: &mut Settlement) {
        self.is_settled = true;
        let mut finals = Costs::new();
        for (index, (rule, cost)) in self.ask.rules().enumerate() {
            // A fallback is charged more only through its quotas.
            let most = if rule.is_fallback { cost } else { u64::MAX };
            let mut last = |estimate| last(rule.limit.unit_name(), estimate).min(most);
            finals.push(if let Some(split) = &self.split { split.part(index, cost, last) } else { last(cost) });
        }
        self.move_to(finals, writes);
        // A withdrawal began its refund earlier, and nobody has waited for that yet.
        if self.split.as_ref().is_some_and(|split| split.is_withdrawn) {
            writes.add(&self.slot);
        }
    }

    /// Gives back all that it took, however the request ends.
    pub(crate) fn withdraw(&mut self) {
        self.split().is_withdrawn = true;
        self.settle(|_, _| 0, &mut Settlement::default());
    }

    /// Gives back what it took from the limits of `parts`, and adds the write that this needs to `refunds`.
    pub(crate) fn release(&mut self, parts: &[Paid], refunds: &mut Settlement) {
        for (index, rule) in self.ask.plan.clone().rules.iter().enumerate() {
            if parts.iter().any(|part| part.is_for(&self.slot.id, &rule.limit)) {
                let mut finals = self.charged().clone();
                finals[index] = 0;
                self.move_to(finals, refunds);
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
            joint.reliefs = std::mem::take(&mut self.reliefs);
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

    pub(super) fn charged(&self) -> &Costs {
        self.charged.as_ref().unwrap_or(&self.ask.costs)
    }

    /// Charges or refunds the way to `finals`, wherever the units are held.
    fn move_to(&mut self, finals: Costs, writes: &mut Settlement) {
        if finals == *self.charged() || self.ask.is_for_permit() {
            return;
        }
        let mut own = self.charged().clone();
        for (rule, (charged, &last)) in own.iter_mut().zip(&finals).enumerate() {
            if let Some(Holder::Joint(joint, index)) = self.split.as_ref().and_then(|split| split.holder(rule)) {
                let mut joint = joint.lock();
                let mut totals = joint.charged().clone();
                totals[*index] = totals[*index].saturating_sub(*charged).saturating_add(last);
                joint.move_to(totals, writes);
                *charged = last;
            }
        }
        let mut own_finals = finals.clone();
        self.charged = Some(finals);
        for Relief { rule, units, overflow } in &mut self.reliefs {
            let (from, to) = (&mut own[*rule], &mut own_finals[*rule]);
            let before = *units;
            if from != to {
                *units = overflow.lock().move_to(*to, writes);
            }
            (*from, *to) = (from.saturating_sub(before), to.saturating_sub(*units));
        }
        self.move_own(&own, &own_finals, writes);
    }

    fn move_own(&mut self, charged: &Costs, finals: &Costs, writes: &mut Settlement) {
        let (mut state, cx) = (self.slot.lock(), self.slot.node.context());
        let was_due_at = state.bucket.next_due();
        state.bucket.settle(&self.ask.plan, &mut self.receipt, charged, finals, &cx);
        if self.receipt.alone().is_some() {
            return;
        }
        let is_due = state.bucket.has_settlement_due(&cx);
        if is_due {
            writes.add(&self.slot);
        }
        if is_due || state.bucket.next_due() != was_due_at || state.bucket.wants_step() {
            wake(&self.slot, state);
        }
    }
}

impl Overflow {
    /// Moves the balance to its part of `cost`, and gives that. The first quota to ask decides for all.
    fn move_to(&mut self, cost: u64, writes: &mut Settlement) -> u64 {
        let rooms = self.quotas.iter().map(|(slot, plan, rule, admitted_at)| {
            slot.lock().bucket.remaining(&plan.rules[*rule], *admitted_at, &slot.node.context())
        });
        self.division = self.division.at(cost, || rooms.min().unwrap_or(0));
        self.balance.move_to(Costs::from_elem(self.division.from_balance, 1), writes);
        self.division.from_balance
    }
}

impl Drop for BucketLease {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(|_, _| 0, &mut Settlement::default());
        }
    }
}
