//! The short way to take a cost from a purse, for the usual request.
//!
//! A cost is *plain* if there is nothing to judge: its rule is the one that its account last saw, and it is above zero
//! and lies in one slice.

use super::node::{Ledger, Need, Verdict};
use super::purse::Slice;
use super::rule::Rule;
use super::time::Nanos;
use super::units::Weight;
use crate::model::Balance;

/// What one rule has given to a request, and where it then stood.
#[derive(Debug)]
pub(crate) struct Draw {
    pub(crate) account: usize,
    pub(crate) weight: Weight,
    pub(super) piece: Slice,
    /// What the tenant had left afterwards.
    room: Weight,
    /// That of the layout.
    shift: u8,
}

impl Draw {
    pub(crate) fn is_plain(ledger: &Ledger, rule: &Rule, cost: u64, now: Nanos) -> bool {
        plain_piece(ledger, rule, cost, now).is_some()
    }

    /// Takes `cost` if it is plain, and otherwise nothing.
    #[inline(always)]
    pub(crate) fn take(ledger: &mut Ledger, rule: &Rule, cost: u64, now: Nanos) -> Option<Self> {
        let (need, piece) = plain_piece(ledger, rule, cost, now)?;
        debug_assert_eq!(ledger.verdict(&need, Weight::ZERO, now, false, now), Verdict::Covered);
        let shift = ledger.shards().layout().shift;
        let account = &mut ledger.accounts_mut()[need.account];
        account.spend(&piece, now);
        Some(Self { account: need.account, weight: need.weight, piece, room: account.available(now), shift })
    }

    /// The figures of `rule`, which gave this at `time`. They take a division, so they are left until the bucket is
    /// unlocked.
    #[inline(always)]
    pub(crate) fn balance(&self, rule: &Rule, time: Nanos) -> Balance {
        rule.balance(self.room, self.shift, time)
    }
}

#[inline(always)]
fn plain_piece<'a>(ledger: &Ledger, rule: &'a Rule, cost: u64, now: Nanos) -> Option<(Need<'a>, Slice)> {
    for (index, account) in ledger.accounts().iter().enumerate() {
        if account.is_following(rule, now) && (1..=rule.limit.capacity()).contains(&cost) {
            let need = Need { rule, cost, weight: rule.weight(cost), account: index };
            return Some((need, account.plain_piece(need.weight, now)?));
        }
    }
    None
}
