//! A model of a calendar quota: the least and the most that it may have counted at a moment, given what callers saw.
//!
//! A count is the units used less those topped up, so what is left is the amount less the count.

use std::time::Duration;

use super::{Account, Calendar, Conditions, Fate, Gift, Refusal, Span, UNSEEN, Use};

/// Compares the true costs with what the limiter says is `counted` at `now`, once every node has shut down.
pub(crate) fn check_books(
    calendar: &Calendar,
    account: &Account,
    conditions: Conditions,
    (now, counted): (Duration, i128),
) -> Result<(), String> {
    let books = Books { calendar, period: calendar.period_of(now), account, conditions };
    let (least, most) = (books.least(), books.most(Span::instant(now)));
    if (least..=most).contains(&counted) {
        return Ok(());
    }
    Err(format!("{counted} units were counted, where true costs and gifts allow {least} to {most}"))
}

/// Fails if the quota certainly had room for the refused charge, with the `credit` that a balance adds to it.
pub(crate) fn explain_quota_refusal(
    calendar: &Calendar,
    account: &Account,
    conditions: Conditions,
    refusal: Refusal,
    credit: i128,
) -> Result<(), String> {
    let refused = &account.uses[refusal.index];
    let during = Span { began: refusal.heard.min(refused.acquire.began - UNSEEN), ..refused.acquire };
    let queued =
        account.uses.iter().filter(|used| matches!(used.fate, Fate::Refused) && account.stood_before(used, refusal));
    let queued: i128 = queued.map(|used| i128::from(used.units)).sum();
    let amount = i128::from(refused.amount);
    let mut least_left = i128::MAX;
    for period in calendar.periods_of(refused.acquire, conditions) {
        let books = Books { calendar, period, account, conditions };
        least_left = least_left.min(amount + credit - books.most(during) - queued - books.out_of_reach(amount));
    }
    if least_left < 0 { Ok(()) } else { Err(format!("at least {least_left} units would have been left after it")) }
}

pub(super) struct Books<'a> {
    pub(super) calendar: &'a Calendar,
    pub(super) period: usize,
    pub(super) account: &'a Account,
    pub(super) conditions: Conditions,
}

impl Books<'_> {
    /// The least that is counted once everything has landed.
    fn least(&self) -> i128 {
        let gifts = || self.account.gifts.iter().filter(|gift| self.may_hold(gift.during));
        let reset = gifts().filter(|gift| gift.units.is_none()).map(|gift| gift.during).max_by_key(|span| span.ended);
        let mut count = -gifts().filter_map(|gift| gift.units).map(i128::from).sum::<i128>();
        for used in self.account.uses.iter().filter(|used| used.is_admitted() && self.holds(used.acquire)) {
            let (estimate, refund) = (i128::from(used.units), i128::from(refund_of(used)));
            // A purse that was filled before a reset is spent after it, and so is a refund that its node still holds.
            let may_be_forgiven = reset.is_some_and(|reset| used.acquire.began <= reset.ended + self.lasting());
            count += match used.fate {
                _ if may_be_forgiven => -refund,
                Fate::Owed { units, recorded: true, .. } => estimate + i128::from(units),
                _ => estimate - refund,
            };
        }
        count
    }

    /// The most that is counted at any moment of `during`.
    fn most(&self, during: Span) -> i128 {
        let done = || self.account.gifts.iter().filter(|gift| self.is_done(gift, during.began));
        let top_ups = |is_wanted: &dyn Fn(Span) -> bool| -> i128 {
            done().filter(|gift| is_wanted(gift.during)).filter_map(|gift| gift.units).map(i128::from).sum()
        };
        let reset = done().filter(|gift| gift.units.is_none()).map(|gift| gift.during).max_by_key(|span| span.ended);
        let Some(reset) = reset else { return self.most_used(Duration::ZERO, during) - top_ups(&|_| true) };

        // The plan's units are spent first, and a reset keeps what is left of the top-ups.
        let bought = top_ups(&|gift| gift.ended < reset.began);
        let amount = self.account.uses.iter().map(|used| i128::from(used.amount)).min().unwrap_or(0);
        let left =
            amount + bought - self.most_used(Duration::ZERO, reset) - i128::from(self.conditions.purses) * self.purse();
        self.most_used(reset.began, during) - left.clamp(0, bought) - top_ups(&|gift| gift.began > reset.ended)
    }

    /// The most that writes landing from `since` on have added, at any moment of `during`.
    pub(super) fn most_used(&self, since: Duration, during: Span) -> i128 {
        let (account, linger) = (self.account, self.conditions.linger());
        let resets: Vec<_> = account.resets().collect();
        let mut count = 0;
        for used in account.uses.iter().filter(|used| used.acquire.began <= during.ended && self.may_hold(used.acquire))
        {
            let life = used.life().extended(linger);
            if life.ended < since && !used.is_disturbed {
                continue;
            }
            let is_back =
                life.ended < during.began && !used.is_disturbed && resets.iter().all(|reset| !reset.overlaps(life));
            count += i128::from(match used.fate {
                Fate::Refused => 0,
                Fate::Abandoned if is_back => 0,
                Fate::Refunded { units, .. } if is_back => used.units - units,
                // A debt that is spread over shards is rounded up.
                Fate::Owed { units, during: owed, .. } if owed.began <= during.ended => {
                    used.units + units + u64::from(account.shards > 1)
                }
                Fate::Degraded { true_cost, .. } => used.units.max(true_cost),
                _ => used.units,
            });
        }
        for doubt in account.doubts.iter().filter(|doubt| doubt.overlaps(Span { began: since, ..during })) {
            count += account.waiting_at(doubt.began).map(|used| i128::from(used.units)).sum::<i128>() + self.purse();
        }
        // Trouble loses a purse even with no write in doubt, and so does a reset that it was filled just before.
        let lost_purses = account.uses.iter().filter(|used| used.is_disturbed).count()
            + resets.len() * self.conditions.purses as usize;
        let rounding = account.reshards.len() * account.shards as usize;
        count + lost_purses as i128 * self.purse() + rounding as i128
    }

    /// The most that the period can give out. A reset gives the amount again.
    pub(super) fn most_given(&self, amount: u64) -> i128 {
        let gifts = self.account.gifts.iter().filter(|gift| self.may_hold(gift.during));
        gifts.map(|gift| gift.units.unwrap_or(amount)).chain([amount]).map(i128::from).sum()
    }

    /// The most that is in purses or on other shards, when a node finds no room.
    pub(super) fn out_of_reach(&self, amount: i128) -> i128 {
        i128::from(self.conditions.purses) * self.purse() + if self.account.shards > 1 { amount / 4 } else { 0 }
    }

    /// The most that one node claims ahead: a thousandth of what remains.
    fn purse(&self) -> i128 {
        let amount = self.account.uses.iter().map(|used| used.amount).max().unwrap_or(0);
        let bought: u64 = self.account.gifts.iter().filter_map(|gift| gift.units).sum();
        if self.conditions.purses == 0 { 0 } else { (amount + bought).div_ceil(1_000).into() }
    }

    /// How long a node may keep units in hand. Nothing makes a quota's expire while their return keeps failing.
    fn lasting(&self) -> Duration {
        self.conditions.linger() + if self.conditions.is_troubled { Duration::from_secs(10) } else { Duration::ZERO }
    }

    pub(super) fn is_done(&self, gift: &Gift, now: Duration) -> bool {
        gift.is_confirmed && gift.during.ended < now && self.holds(gift.during)
    }

    pub(super) fn holds(&self, span: Span) -> bool {
        self.calendar.periods_of(span, self.conditions) == (self.period..=self.period)
    }

    pub(super) fn may_hold(&self, span: Span) -> bool {
        self.calendar.periods_of(span, self.conditions).contains(&self.period)
    }
}

pub(super) fn refund_of(used: &Use) -> u64 {
    if let Fate::Refunded { units, .. } = used.fate { units } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::secs;

    fn calendar() -> Calendar {
        Calendar { ends: vec![secs(100)] }
    }

    fn spend(at: u64, units: u64, fate: Fate) -> Use {
        Use::new(Span::instant(secs(at)), units, 10, fate)
    }

    fn gift(at: u64, units: Option<u64>) -> Gift {
        Gift { during: Span::instant(secs(at)), units, is_confirmed: true }
    }

    fn counts_allowed(account: &Account, at: u64) -> Vec<i128> {
        (-30..30)
            .filter(|count| check_books(&calendar(), account, Conditions::default(), (secs(at), *count)).is_ok())
            .collect()
    }

    #[test]
    fn a_true_cost_belongs_to_the_period_of_its_admission() {
        let debt = Fate::Owed { units: 7, during: Span::instant(secs(101)), recorded: true };
        let account = Account { uses: vec![spend(99, 1, debt), spend(102, 3, Fate::Kept)], ..Account::default() };
        assert_eq!(counts_allowed(&account, 110), [3]);
    }

    #[test]
    fn a_reset_keeps_the_top_ups_that_are_unspent() {
        let gifts = vec![gift(2, Some(5)), gift(3, None)];
        let account = Account { uses: vec![spend(1, 10, Fate::Kept)], gifts, ..Account::default() };
        assert_eq!(counts_allowed(&account, 10), [-5]);
    }

    #[test]
    fn a_refusal_needs_a_cost_above_what_is_left() {
        let is_explained = |cost| {
            let account =
                Account { uses: vec![spend(5, 6, Fate::Kept), spend(9, cost, Fate::Refused)], ..Account::default() };
            let refusal = Refusal { index: 1, heard: secs(9), patience: Duration::ZERO };
            explain_quota_refusal(&calendar(), &account, Conditions::default(), refusal, 0).is_ok()
        };
        assert_eq!([4, 5].map(is_explained), [false, true]);
    }
}
