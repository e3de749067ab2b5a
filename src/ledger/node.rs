//! One node's ledger for one bucket: its accounts, its payments, and what it has seen of the shards.

use fastrand::Rng;
use smallvec::SmallVec;

use super::account::Account;
use super::image::{Image, Written};
use super::payment::{Payment, Payments};
use super::rule::Rule;
use super::shard::Shard;
use super::shard_map::ShardMap;
use super::time::{Nanos, within};
use super::timeline::Timeline;
use super::units::{Length, Weight};
use crate::model::Balance;

/// Invariant: a timeline has at most one account, which stays while a payment is pending, and while it holds or owes
/// anything of a period that has not ended.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// The first is inline, which spares a request a cache miss.
    accounts: SmallVec<[Account; 1]>,
    shards: ShardMap,
    /// Made for the first debt.
    payments: Option<Box<Payments>>,
}

/// What one request asks of one rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) cost: u64,
    pub(crate) weight: Weight,
    /// An index, which is good until an account is closed.
    pub(crate) account: usize,
}

/// How a request stands, by what the node knows. The worst of its rules' decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Covered,
    NeedsTable,
    NoRoom,
}

impl Ledger {
    #[inline]
    pub(crate) fn accounts(&self) -> &[Account] {
        &self.accounts
    }

    #[inline]
    pub(super) fn accounts_mut(&mut self) -> &mut [Account] {
        &mut self.accounts
    }

    pub(crate) fn shards(&self) -> &ShardMap {
        &self.shards
    }

    /// The shortest window among the accounts.
    pub(crate) fn window(&self) -> Nanos {
        self.accounts.iter().map(|account| account.timeline().window()).min().unwrap_or(Nanos::MAX)
    }

    /// The account that `rule` had at `time`.
    pub(crate) fn find(&self, rule: &Rule, time: Nanos) -> Option<usize> {
        self.accounts.iter().position(|account| rule.has_timeline(account.timeline(), time))
    }

    pub(crate) fn position(&self, timeline: &Timeline) -> Option<usize> {
        self.accounts.iter().position(|account| account.timeline() == timeline)
    }

    /// Opens the account that [`find`](Self::find) has not found.
    pub(crate) fn open(&mut self, rule: &Rule, time: Nanos, now: Nanos) -> usize {
        let timeline = rule.timeline(time);
        let estimate = self.shards.estimate(&timeline, Length::ZERO);
        self.accounts.reserve_exact(1);
        self.accounts.push(Account::new(rule, timeline, estimate, now));
        self.accounts.len() - 1
    }

    /// Closes one account that is settled, if it was last used `life` before another or its period is over. Gives its
    /// index.
    ///
    /// A clock that may have jumped must not end a period, nor leave a use so late that all others look old.
    pub(crate) fn close_one(&mut self, life: Nanos, is_clock_checked: bool, now: Nanos) -> Option<usize> {
        let last_use = self.accounts.iter().map(Account::used_at).max()?.min(now);
        let index = self.accounts.iter().position(|account| {
            let has_ended = is_clock_checked && account.timeline().has_ended(now);
            account.is_settled(has_ended) && (has_ended || !within(account.used_at(), life, last_use))
        })?;
        self.accounts.remove(index);
        Some(index)
    }

    /// Holds an account to the rule that a request has brought, and says whether its limit has changed.
    pub(crate) fn follow(&mut self, account: usize, rule: &Rule, now: Nanos) -> bool {
        self.accounts[account].follow(rule, now)
    }

    /// Holds the next claim to the amount of `rule`. It may be for requests that give one limit different amounts.
    pub(crate) fn hold_to(&mut self, account: usize, rule: &Rule) {
        self.accounts[account].set_capacity(rule.capacity());
    }

    /// Counts the purse and the debts under the burst of a request that has just come, and says whether that is new. A
    /// smaller burst waits until the larger has not been used for `patience`, and with `None` for ever.
    #[inline]
    pub(crate) fn adopt_burst(&mut self, need: &Need<'_>, patience: Option<Nanos>, now: Nanos) -> bool {
        let Some(old) = self.accounts[need.account].adopt_burst(need.rule, patience, now) else { return false };
        if let Some(payments) = &mut self.payments {
            payments.shrink(&mut self.accounts, &need.rule.timeline(now), old, need.rule.limit.capacity());
        }
        true
    }

    /// Judges a request that began at `began`, and is queued behind others who want `ahead` of the same account.
    /// `is_fresh` is whether the last image is recent enough to answer on.
    pub(crate) fn verdict(&self, need: &Need<'_>, ahead: Weight, began: Nanos, is_fresh: bool, now: Nanos) -> Verdict {
        if need.rule.waives(need.cost) {
            // Only the figures of its status depend on the table.
            return if is_fresh || self.shards.is_known() { Verdict::Covered } else { Verdict::NeedsTable };
        }
        let (account, wanted) = (&self.accounts[need.account], need.weight + ahead);
        let short = wanted - account.held(began);
        let is_free = need.cost == 0;

        // A debt holds back even a request that costs nothing. A quota can also be overdrawn by a cut, and what is in
        // the purse must then go to fill the hole.
        let minds_overdraft =
            if is_free { short >= Weight::ZERO } else { !short.is_positive() && !need.rule.is_rate() };
        if minds_overdraft && account.estimated_room(now) < short {
            // One shard's debt is no proof that the whole bucket owes.
            let is_certain = self.shards.lacks(account, short, now) || self.shards.is_surveyed();
            return if is_certain { Verdict::NoRoom } else { Verdict::NeedsTable };
        }
        if is_free {
            return if is_fresh || !minds_overdraft { Verdict::Covered } else { Verdict::NeedsTable };
        }
        if !short.is_positive() {
            return Verdict::Covered;
        }
        if self.shards.lacks(account, short, now) {
            return Verdict::NoRoom;
        }
        // Debts may come faster than they are written, so one that the table has room for does not block the purse.
        let is_only_debt = account.in_purse(began) >= wanted && self.shards.total_room(account, now) >= short;
        if is_fresh && is_only_debt { Verdict::Covered } else { Verdict::NeedsTable }
    }

    /// Where a limit stands by what the node knows, with the wait that `need` would have.
    pub(crate) fn balance(&self, need: &Need<'_>, now: Nanos) -> Balance {
        need.rule.balance_for(need.cost, self.accounts[need.account].available(now), self.shards.layout().shift, now)
    }

    /// Whether `shard` may have room for `wants`, which has a weight for each account.
    pub(crate) fn has_room(&self, shard: Shard, wants: &[Weight], now: Nanos) -> bool {
        let mut wanted = self.accounts.iter().zip(wants).filter(|(_, want)| want.is_positive());
        wanted.all(|(account, want)| shard.length(*want) <= self.shards.room(shard, account, now))
    }

    /// Takes in an image. `own` gives the length that this node's write has just added to a timeline.
    pub(crate) fn handle_image(&mut self, shard: Shard, image: &Image, own: impl Fn(&Timeline) -> Length, now: Nanos) {
        self.shards.handle_image(shard, image, now);
        for account in &mut self.accounts {
            account.set_estimate(self.shards.estimate(account.timeline(), own(account.timeline())));
            // A quota that has been reset gives its whole amount again, so what was claimed before must not be spent
            // too.
            let origin = self.shards.layout().carried(account.timeline()).lineage.origin;
            if !account.refill().is_rate() {
                account.purse().remove(|slice| slice.lineage.origin != origin);
            }
        }
    }

    /// Makes the node read shard 0 before it writes again.
    pub(crate) fn doubt_layout(&mut self) {
        self.shards.doubt_layout();
    }

    /// Makes the node ask the table before it refuses again.
    pub(crate) fn doubt_levels(&mut self) {
        self.shards.doubt_levels();
    }

    /// Whether any debt is not yet known to be paid.
    pub(crate) fn has_debt(&self) -> bool {
        self.accounts.iter().any(Account::has_debt)
    }

    /// Whether any debt is not yet in a payment.
    pub(crate) fn owes(&self) -> bool {
        self.accounts.iter().any(|account| account.owed().is_positive())
    }

    pub(crate) fn payments(&self) -> &[Payment] {
        self.payments.as_deref().map_or(&[], Payments::pending)
    }

    /// Turns what is owed into payments, on `spread` shards, unless some are pending.
    pub(crate) fn start_payments(&mut self, spread: u16, rng: &mut Rng, now: Nanos) {
        let (layout, first) = (self.shards.layout(), rng.u16(..));
        let shards: Vec<_> =
            (0..spread.clamp(1, layout.count())).map(|n| layout.shard(first.wrapping_add(n))).collect();
        if self.payments().is_empty() {
            self.payments.get_or_insert_default().start(&mut self.accounts, &shards, &self.shards, rng, now);
        }
    }

    pub(crate) fn handle_payment(&mut self, shard: Shard, written: &Written) {
        if let Some(payments) = &mut self.payments {
            payments.handle_reply(&mut self.accounts, shard, written);
        }
    }

    pub(crate) fn handle_lost_payment(&mut self, shard: Shard, may_be_applied: bool) {
        if let Some(payments) = &mut self.payments {
            payments.handle_no_reply(&mut self.accounts, shard, may_be_applied);
        }
    }

    /// When the first slice must go back to the table.
    pub(crate) fn first_slice_due(&self) -> Option<Nanos> {
        self.accounts.iter().filter_map(Account::first_due).min()
    }

    /// Lets each quota keep its purse until `due`, if the last image shows it to be under a thousandth of what remains.
    pub(crate) fn keep_quotas_until(&mut self, due: Nanos, now: Nanos) {
        for account in self.accounts.iter_mut().filter(|account| !account.refill().is_rate()) {
            if account.in_purse(now) * 1_000 <= account.available(now) {
                account.purse().keep_until(due);
            }
        }
    }

    /// Makes all that is in the purses due at once.
    pub(crate) fn give_up_purses(&mut self, now: Nanos) {
        for account in &mut self.accounts {
            let timeline = account.timeline().clone();
            account.purse().remove(|slice| slice.lapses(&timeline));
            account.purse().keep_until(now);
        }
    }

    /// Pays what is owed out of the purses, as far as they go.
    pub(crate) fn pay_from_purses(&mut self, now: Nanos) {
        self.accounts.iter_mut().for_each(|account| account.pay_from_purse(now));
    }
}
