//! Admitting a request, and settling it at its true cost.

use smallvec::SmallVec;

use super::draw::Draw;
use super::node::{Ledger, Need};
use super::purse::Slice;
use super::rule::Rule;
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
    /// If so, its slices are of a local share, and must never enter a purse.
    alone: Option<Alone>,
}

/// The outage in which a node answers alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alone {
    /// The size of the fleet.
    pub(crate) nodes: u32,
    /// How many outages of the whole table have ended before this one.
    pub(crate) outage: u32,
}

impl Receipt {
    #[inline]
    pub(crate) fn empty(admitted_at: Nanos, alone: Option<Alone>) -> Self {
        Self { slices: SmallVec::new(), balances: Balances::new(), admitted_at, alone }
    }

    /// Admits a request that began at `began`, if the purses have all that it needs. Otherwise it takes nothing.
    /// Each need is of another account, since a plan has each name once.
    pub(crate) fn draw(ledger: &mut Ledger, needs: &[Need<'_>], began: Nanos, now: Nanos) -> Option<Self> {
        if needs.iter().any(|need| ledger.accounts()[need.account].in_purse(began) < need.weight) {
            return None;
        }
        let (mut receipt, shift) = (Self::empty(now, None), ledger.shards().layout().shift);
        for (position, need) in needs.iter().enumerate() {
            let account = &mut ledger.accounts_mut()[need.account];
            let from = account.refill().valid_from(began);
            account.purse().take(need.weight, from, |slice| receipt.slices.push((position, slice)));
            receipt.balances.push(need.rule.balance(account.available(now), shift, now));
        }
        Some(receipt)
    }

    /// Adds what `rule`, the next of its plan, has given.
    #[inline]
    pub(crate) fn add(&mut self, rule: &Rule, draw: Draw) {
        self.slices.push((self.balances.len(), draw.piece));
        self.balances.push(draw.balance(rule, self.admitted_at));
    }

    /// It decides which period of a quota pays, however late the true cost comes.
    pub(crate) fn admitted_at(&self) -> Nanos {
        self.admitted_at
    }

    pub(crate) fn alone(&self) -> Option<Alone> {
        self.alone
    }

    /// Moves out what can be given back, and keeps the figures.
    pub(crate) fn hand_over(&mut self) -> Self {
        Self { slices: std::mem::take(&mut self.slices), ..Self::empty(self.admitted_at, self.alone) }
    }

    /// Moves the rule at `position` from what it was `charged` to its `true_cost`, and gives the debt that this adds. A
    /// refund goes to the purse until `due`.
    pub(crate) fn settle(
        &mut self,
        ledger: &mut Ledger,
        (position, charged): (usize, &Need<'_>),
        true_cost: u64,
        due: Nanos,
        now: Nanos,
    ) -> Weight {
        let (rule, account) = (charged.rule, &mut ledger.accounts_mut()[charged.account]);
        let (old, new) = account.bursts_since(rule, self.admitted_at);
        let from = account.refill().valid_from(now);

        // The end of what it took is the part that stays good for longest.
        let mut refund = rule.weight(charged.cost.saturating_sub(true_cost));
        for (_, taken) in self.slices.iter_mut().rev().filter(|(own, _)| *own == position && self.alone.is_none()) {
            let start = taken.start.max(taken.end - taken.shard.length_within(refund));
            let returned = Slice { start, due, is_prefetched: false, ..*taken };
            (taken.end, refund) = (start, refund - returned.weight());
            if returned.start < returned.end {
                account.purse().put_back(returned.shrunk(old, new, from));
            }
        }
        let debt = rule.weight(true_cost.saturating_sub(charged.cost)).shrunk(old, new);
        account.owe(debt);
        account.pay_from_purse(now);
        debt
    }
}
