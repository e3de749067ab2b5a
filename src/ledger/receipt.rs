//! Admitting a request, and settling it at its true cost.

use smallvec::SmallVec;

use super::node::{Ledger, Need};
use super::purse::Slice;
use super::time::Nanos;
use super::units::Weight;
use crate::model::Balance;

/// One for each rule of a plan.
pub(crate) type Balances = SmallVec<[Balance; 1]>;

/// What an admitted request took. Invariant: its slices are in no purse, and only they can be refunded.
#[derive(Debug)]
pub(crate) struct Receipt {
    /// Each with the position of its rule in the plan.
    pub(super) slices: SmallVec<[(usize, Slice); 1]>,
    /// Where each limit stood afterwards.
    pub(crate) balances: Balances,
    admitted_at: Nanos,
}

impl Receipt {
    pub(super) fn empty(admitted_at: Nanos) -> Self {
        Self { slices: SmallVec::new(), balances: Balances::new(), admitted_at }
    }

    /// Admits a request that began at `began`, if the purses have all that it needs. Otherwise it takes nothing.
    pub(crate) fn draw(ledger: &mut Ledger, needs: &[Need<'_>], began: Nanos, now: Nanos) -> Option<Self> {
        if needs.iter().any(|need| ledger.accounts()[need.account].in_purse(began) < need.weight) {
            return None;
        }
        let (mut receipt, shift) = (Self::empty(now), ledger.shards().layout().shift);
        for (position, need) in needs.iter().enumerate() {
            let account = &mut ledger.accounts_mut()[need.account];
            let from = account.timeline().valid_from(began);
            account.purse().take(need.weight, from, |slice| receipt.slices.push((position, slice)));
            receipt.balances.push(need.rule.balance(account.available(now), shift, now));
        }
        Some(receipt)
    }

    /// It decides which period of a quota pays, however late the true cost comes.
    pub(crate) fn admitted_at(&self) -> Nanos {
        self.admitted_at
    }

    /// Moves out what can be given back, and keeps the figures.
    pub(crate) fn hand_over(&mut self) -> Self {
        Self { slices: std::mem::take(&mut self.slices), ..Self::empty(self.admitted_at) }
    }

    /// Moves the rule at `position` from what it was `charged` to the cost `last`, and gives the debt that this adds. A
    /// refund goes to the purse until `due`.
    pub(crate) fn settle(
        &mut self,
        ledger: &mut Ledger,
        (position, charged): (usize, &Need<'_>),
        last: u64,
        due: Nanos,
        now: Nanos,
    ) -> Weight {
        let (rule, account) = (charged.rule, &mut ledger.accounts_mut()[charged.account]);
        let (old, new) = account.bursts_since(rule, self.admitted_at);
        let from = account.timeline().valid_from(now);

        // The end of what it took is the part that stays good for longest.
        let mut refund = rule.weight(charged.cost.saturating_sub(last));
        for (_, taken) in self.slices.iter_mut().rev().filter(|(own, _)| *own == position) {
            let start = taken.start.max(taken.end - taken.shard.length_within(refund));
            let returned = Slice { start, due, is_spare: false, ..*taken };
            (taken.end, refund) = (start, refund - returned.weight());
            if returned.start < returned.end {
                account.purse().put_back(returned.shrunk(old, new, from));
            }
        }
        let debt = rule.weight(last.saturating_sub(charged.cost)).shrunk(old, new);
        account.owe(debt);
        account.pay_from_purse(now);
        debt
    }
}
