//! The promise of a balance: what was bought and not taken back has been spent, is left, or was lost to a fault.
//!
//! A caller does not see how a cost was split between a quota and its fallback, so the two are judged together. A
//! balance that stands alone is the fallback of a quota of nothing.

use std::time::Duration;

use super::books::{Books, refund_of};
use super::{Account, Calendar, Conditions, Fate, Gift, Refusal, Span, UNSEEN, Use};

const ALWAYS: Span = Span { began: Duration::ZERO, ended: Duration::MAX };

/// A balance, and the counts of one limit that go on from it: one for each resource, or one for all.
pub(crate) struct Funds<'a> {
    /// The writes to the balance. Its gifts are the purchases, and it has no uses of its own.
    pub(crate) balance: Account,
    pub(crate) takings: Vec<Gift>,
    pub(crate) quotas: Vec<Quota<'a>>,
    pub(crate) conditions: Conditions,
}

pub(crate) struct Quota<'a> {
    pub(crate) calendar: &'a Calendar,
    /// A use is disturbed only by a death, or by a write with no clear answer.
    pub(crate) account: Account,
    /// The largest that any node knew.
    pub(crate) amount: u64,
    /// What the limiter says that it has counted, once every node has shut down.
    pub(crate) counted: i128,
}

impl Funds<'_> {
    /// At no moment is more out beyond the quotas than has been bought.
    pub(crate) fn check_exact(&self) -> Result<(), String> {
        for now in self.uses().filter(|used| used.is_admitted() && used.units > 0).map(|used| used.acquire.ended) {
            let bought = units(self.balance.gifts.iter().filter(|purchase| purchase.during.began <= now));
            let beyond: i128 = self.quotas.iter().map(|quota| self.least_beyond(quota, now)).sum();
            if beyond > bought {
                return Err(format!("{beyond} units were out of the balance at {now:?}, and {bought} had been bought"));
            }
        }
        Ok(())
    }

    /// What the balance has paid, if `left` is what it holds.
    pub(crate) fn paid(&self, left: i128) -> i128 {
        units(&self.balance.gifts) - units(&self.takings) - left
    }

    /// The balance and the quotas have together counted the true costs, and at most what faults may lose on top.
    pub(crate) fn check_books(&self, now: Duration, left: i128) -> Result<(), String> {
        let (paid, spent) = (self.paid(left), self.uses().map(certain_cost).sum::<i128>());
        let (mut least, mut most) = (paid, paid);
        for quota in &self.quotas {
            let (at_least, at_most) = self.absorbed(quota, now);
            (least, most) = (least + at_least, most + at_most);
        }
        let loss = self.most_lost();
        if most < spent {
            return Err(format!("{spent} units were spent, and at most {most} were counted, {paid} by the balance"));
        }
        if least > spent + loss {
            return Err(format!("{} units of {spent} were lost, where faults allow {loss}", least - spent));
        }
        Ok(())
    }

    /// The most that the quotas had no room for, and that faults may have lost.
    pub(crate) fn most_due(&self) -> i128 {
        let mut due = 0;
        for Quota { calendar, account, .. } in &self.quotas {
            let amount = account.uses.iter().map(|used| i128::from(used.amount)).min().unwrap_or(0);
            for period in calendar.periods_of_uses(account, self.conditions) {
                let books = Books { calendar, period, account, conditions: self.conditions };
                due += (books.most_used(Duration::ZERO, ALWAYS) + books.out_of_reach(amount) - amount).max(0);
            }
        }
        if due > 0 { due + self.most_lost() } else { 0 }
    }

    /// The least that the balance adds to one quota's period at a refusal, before what that period has used.
    pub(crate) fn least_credit(&self, quota: usize, refusal: Refusal) -> i128 {
        let refused = self.quotas[quota].account.uses[refusal.index].acquire;
        let heard = refusal.heard.min(refused.began - UNSEEN);
        let bought = units(self.balance.gifts.iter().filter(|purchase| purchase.during.ended < heard));
        let mut credit = bought - units(self.takings.iter().filter(|taking| taking.during.began <= refused.ended));
        for (index, Quota { calendar, account, .. }) in self.quotas.iter().enumerate() {
            let is_in_count = |used: &Use| {
                let periods = calendar.periods_of(used.acquire.joined(refused), self.conditions);
                index == quota && periods.start() == periods.end() && account.resets().next().is_none()
            };
            let others = account.uses.iter().filter(|used| used.acquire.began <= refused.ended && !is_in_count(used));
            credit -= others.map(largest_cost).sum::<i128>();
        }
        let on_other_shards = if self.balance.shards > 1 { units(&self.balance.gifts) / 4 } else { 0 };
        credit - self.most_lost() - i128::from(self.conditions.purses) * self.purse() - on_other_shards
    }

    /// The least that is out at `now` beyond what `quota` can have given.
    fn least_beyond(&self, Quota { calendar, account, amount, .. }: &Quota<'_>, now: Duration) -> i128 {
        let mut beyond = 0;
        for period in calendar.periods_of_uses(account, self.conditions) {
            let books = Books { calendar, period, account, conditions: self.conditions };
            let mut out = 0;
            for used in &account.uses {
                if used.is_admitted() && used.acquire.ended <= now && books.holds(used.acquire) {
                    let is_back = matches!(used.fate, Fate::Refunded { during, .. } if during.began <= now);
                    out += i128::from(used.units - if is_back { refund_of(used) } else { 0 });
                }
            }
            beyond += (out - books.most_given(*amount)).max(0);
        }
        beyond
    }

    /// The least and the most that `quota` has taken on itself. Only the count of its running period can be read.
    fn absorbed(&self, Quota { calendar, account, amount, counted }: &Quota<'_>, now: Duration) -> (i128, i128) {
        let (mut least, mut most) = (0, 0);
        let mut periods = calendar.periods_of_uses(account, self.conditions);
        periods.insert(calendar.period_of(now));
        for period in periods {
            let books = Books { calendar, period, account, conditions: self.conditions };
            if period == calendar.period_of(now) && !account.resets().any(|reset| books.may_hold(reset)) {
                least += counted + units(account.gifts.iter().filter(|gift| books.is_done(gift, now)));
                most += counted + units(account.gifts.iter().filter(|gift| books.may_hold(gift.during)));
            } else {
                // Nodes that each know of room may together overdraw a quota with their debts.
                let uses = account.uses.iter().filter(|used| books.may_hold(used.acquire));
                let debts: i128 = uses.map(|used| (largest_cost(used) - i128::from(used.units)).max(0)).sum();
                most += books.most_given(*amount) + debts;
            }
        }
        (least, most)
    }

    /// With no death, unclear write or failure mode, this is a unit of rounding for each reshard.
    fn most_lost(&self) -> i128 {
        let accounts = || self.quotas.iter().map(|quota| &quota.account).chain([&self.balance]);
        let mut lost = accounts().map(|account| account.reshards.len() as i128).sum();
        for used in self.uses() {
            if used.is_disturbed || matches!(used.fate, Fate::Degraded { .. }) {
                lost += largest_cost(used) - certain_cost(used) + self.purse();
            }
        }
        for doubt in accounts().flat_map(|account| &account.doubts) {
            let waiting = self.quotas.iter().flat_map(|quota| quota.account.waiting_at(doubt.began));
            lost += waiting.map(|used| i128::from(used.units)).sum::<i128>() + self.purse();
        }
        lost
    }

    /// The most that one node claims ahead: a thousandth of what remains.
    fn purse(&self) -> i128 {
        let of_quota = |quota: &Quota<'_>| i128::from(quota.amount) + units(&quota.account.gifts);
        let whole = units(&self.balance.gifts) + self.quotas.iter().map(of_quota).max().unwrap_or(0);
        if self.conditions.purses == 0 { 0 } else { (whole + 999) / 1_000 }
    }

    fn uses(&self) -> impl Iterator<Item = &Use> {
        self.quotas.iter().flat_map(|quota| &quota.account.uses)
    }
}

fn units<'a>(gifts: impl IntoIterator<Item = &'a Gift>) -> i128 {
    gifts.into_iter().filter_map(|gift| gift.units).map(i128::from).sum()
}

/// What must have been counted for `used` in the end.
fn certain_cost(used: &Use) -> i128 {
    i128::from(match used.fate {
        Fate::Owed { units, recorded: true, .. } => used.units + units,
        _ if used.is_admitted() => used.units - refund_of(used),
        _ => 0,
    })
}

/// The most that is counted for `used` at any moment.
fn largest_cost(used: &Use) -> i128 {
    i128::from(match used.fate {
        Fate::Refused => 0,
        Fate::Owed { units, .. } => used.units + units,
        Fate::Degraded { true_cost, .. } => used.units.max(true_cost),
        Fate::Kept | Fate::Refunded { .. } | Fate::Abandoned => used.units,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::secs;

    static ENDLESS: Calendar = Calendar { ends: Vec::new() };

    fn spend(at: u64, units: u64, fate: Fate) -> Use {
        Use::new(Span::instant(secs(at)), units, 10, fate)
    }

    /// A quota of 10, and a balance of 20 of which 5 were taken back.
    fn funds(uses: &[Use], counted: i128) -> Funds<'static> {
        let gift = |units| Gift { during: Span::instant(secs(1)), units: Some(units), is_confirmed: true };
        let account = Account { uses: uses.to_vec(), ..Account::default() };
        Funds {
            balance: Account { gifts: vec![gift(20)], ..Account::default() },
            takings: vec![gift(5)],
            quotas: vec![Quota { calendar: &ENDLESS, account, amount: 10, counted }],
            conditions: Conditions::default(),
        }
    }

    #[test]
    fn only_a_disturbed_refund_may_be_lost() {
        let may_be_left = |is_disturbed| {
            let refund = Fate::Refunded { units: 2, during: Span::instant(secs(3)) };
            let funds = funds(&[Use { is_disturbed, ..spend(2, 16, refund) }], 10);
            Vec::from_iter((-30..30).filter(|left| funds.check_books(secs(9), *left).is_ok()))
        };
        assert_eq!(may_be_left(false), [11]);
        assert_eq!(may_be_left(true), [9, 10, 11]);
    }

    #[test]
    fn a_balance_pays_only_beyond_the_quota_and_only_what_was_bought() {
        let spending = |units| funds(&[spend(2, units, Fate::Kept)], 10);
        assert_eq!([10, 13].map(|units| spending(units).most_due()), [0, 3]);
        assert_eq!([30, 31].map(|units| spending(units).check_exact().is_ok()), [true, false]);
    }
}
