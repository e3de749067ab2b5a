//! A model of a rate, which says whether a refusal had a reason.
//!
//! It is one bucket that is charged what the fleet admitted. Where the order of events is in doubt, it takes the one
//! that leaves least room. Amounts are seconds of refill, in floating point.

use std::time::Duration;

use super::{Account, Conditions, Fate, Rate, Refusal, UNSEEN, Use};

/// Far above the error of the sums, and far below a unit that matters.
const ROUNDING: f64 = 1e-5;

pub(crate) struct RateModel<'a> {
    rate: Rate,
    account: &'a Account,
    conditions: Conditions,
    /// In the order in which they land.
    events: Vec<Event>,
}

struct Event {
    /// It cannot have reached the bucket before this.
    earliest: f64,
    /// It has by this time, from which it refills.
    lands: f64,
    effect: Effect,
}

enum Effect {
    /// From `back_by` on, every node knows that only `kept` of it stays.
    Charge { weight: f64, kept: f64, back_by: f64 },
    /// From `seen_by` on, what was used is scaled by `keeps`, and then `gives` comes off it.
    Relief { keeps: f64, gives: f64, seen_by: f64 },
}

impl<'a> RateModel<'a> {
    pub(crate) fn new(rate: Rate, account: &'a Account, conditions: Conditions) -> Self {
        let mut model = Self { rate, account, conditions, events: Vec::new() };
        account.uses.iter().for_each(|used| model.add_use(used));
        model.add_doubts();
        model.add_gifts();
        model.add_raise();
        model.events.sort_by(|one, other| one.lands.total_cmp(&other.lands));
        model
    }

    /// Fails if the rate certainly had room for the refused charge, or would have had within its patience.
    pub(crate) fn explain(&self, refusal: Refusal) -> Result<(), String> {
        let (account, Conditions { skew, hold, purses, claim_ahead, .. }) = (self.account, self.conditions);
        let (refused, window) = (&account.uses[refusal.index], self.rate.window().as_secs_f64());
        let cost = self.weigh(refused.units, refused.amount);
        let queued = account
            .uses
            .iter()
            .filter(|used| matches!(used.fate, Fate::Refused) && account.stood_before(used, refusal));
        let queued: f64 = queued.map(|used| self.weigh(used.units, used.amount)).sum();
        let used = self.most_used((refusal.heard - skew).as_secs_f64(), refused.acquire.ended.as_secs_f64());

        // A claim may be padded by a hold, and purses or other shards may keep the last quarter of a burst out of
        // reach.
        let share = if purses > 0 || account.shards > 1 { (1.25 * claim_ahead).max(0.25) } else { 0.0 };
        let out_of_reach = hold.as_secs_f64() + window * share;
        // A sharded bucket may quote the wait for one shard, and a flooded one its pause.
        let patience = refusal.patience.saturating_sub(UNSEEN).as_secs_f64();
        let spare = window + patience - used - queued - out_of_reach;
        if cost > window || spare < ROUNDING {
            return Ok(());
        }
        Err(format!("at least {:.2} units would have been left after it", spare / self.weigh(1, refused.amount)))
    }

    /// The most that is used at any moment from `from` to `until`.
    fn most_used(&self, from: f64, until: f64) -> f64 {
        let (mut used, mut at) = (0.0_f64, 0.0);
        for event in self.events.iter().filter(|event| event.earliest <= until) {
            let now = event.lands.min(from);
            (used, at) = ((used - (now - at)).max(0.0), now);
            match event.effect {
                Effect::Charge { weight, kept, back_by } => used += if back_by < from { kept } else { weight },
                Effect::Relief { keeps, gives, seen_by } if seen_by < from => used = (used * keeps - gives).max(0.0),
                Effect::Relief { .. } => {}
            }
        }
        (used - (from - at)).max(0.0)
    }

    fn add_use(&mut self, used: &Use) {
        let (estimate, linger) = (self.weigh(used.units, used.amount), self.conditions.linger());
        let life = used.life().extended(linger);
        let is_reset_near = self.account.gifts.iter().any(|gift| gift.units.is_none() && gift.during.overlaps(life));
        let back_by = if used.is_disturbed || is_reset_near { f64::MAX } else { (life.ended + UNSEEN).as_secs_f64() };
        // Only what has not refilled meanwhile comes back.
        let refilled = (life.ended - life.began).as_secs_f64().min(estimate);
        let kept = match used.fate {
            Fate::Refused => return,
            Fate::Abandoned => refilled,
            Fate::Refunded { units, .. } => self.weigh(used.units - units, used.amount).max(refilled),
            Fate::Kept | Fate::Owed { .. } | Fate::Degraded { .. } => estimate,
        };
        let claim = Effect::Charge { weight: estimate, kept, back_by };
        self.add_charge(used.acquire.began, (used.acquire.ended + self.conditions.delay).as_secs_f64(), claim);

        let (debt, during) = match used.fate {
            Fate::Owed { units, during, .. } => (units, during),
            Fate::Degraded { true_cost, during } if true_cost > used.units => (true_cost - used.units, during),
            _ => return,
        };
        // A debt that trouble put off waits for the bucket's next write, however late that is.
        let lands = if used.is_disturbed { f64::MAX } else { life.ended.as_secs_f64() };
        self.add_charge(during.began, lands, lasting(self.weigh(debt, used.amount)));
    }

    /// A claim whose reply is lost may be charged and never used.
    fn add_doubts(&mut self) {
        let Conditions { purses, ahead, .. } = self.conditions;
        let ahead = ahead.as_secs_f64().max(self.rate.window().as_secs_f64() / 1_000.0);
        for doubt in &self.account.doubts {
            let waiting = self.account.waiting_at(doubt.began).map(|used| self.weigh(used.units, used.amount));
            let weight = waiting.sum::<f64>() + if purses > 0 { ahead } else { 0.0 };
            self.add_charge(doubt.began, doubt.ended.as_secs_f64(), lasting(weight));
        }
    }

    fn add_gifts(&mut self) {
        let largest = self.account.uses.iter().map(|used| used.amount).max().unwrap_or(1);
        for gift in self.account.gifts.iter().filter(|gift| gift.is_confirmed) {
            let (keeps, gives) = gift.units.map_or((0.0, 0.0), |units| (1.0, self.weigh(units, largest)));
            let seen_by = (gift.during.ended + UNSEEN).as_secs_f64();
            let at = (gift.during.began - self.conditions.skew).as_secs_f64();
            self.events.push(Event { earliest: at, lands: at, effect: Effect::Relief { keeps, gives, seen_by } });
        }
    }

    /// A raise keeps the units that are used, which are a smaller share of the new amount.
    fn add_raise(&mut self) {
        let mut admitted = self.account.uses.iter().filter(|used| used.is_admitted() && used.units > 0);
        let Some(first) = admitted.next() else { return };
        let mut asked = self.account.uses.iter().filter(|used| used.amount > first.amount);
        let Some(raised) = asked.next().filter(|raised| raised.acquire.began > first.acquire.ended) else { return };
        if !self.conditions.is_troubled {
            let (at, keeps) = (raised.acquire.began.as_secs_f64(), first.amount as f64 / raised.amount as f64);
            let seen_by = raised.acquire.began.saturating_sub(self.conditions.skew + UNSEEN).as_secs_f64();
            self.events.push(Event { earliest: at, lands: at, effect: Effect::Relief { keeps, gives: 0.0, seen_by } });
        }
    }

    fn add_charge(&mut self, earliest: Duration, lands: f64, effect: Effect) {
        // One shard refills at its share of the rate, so a charge on it can take the whole window to refill.
        let slowed = if self.account.shards > 1 { self.rate.window().as_secs_f64() } else { 0.0 };
        self.events.push(Event { earliest: earliest.as_secs_f64(), lands: lands + slowed, effect });
    }

    fn weigh(&self, units: u64, amount: u64) -> f64 {
        self.rate.period.as_secs_f64() * units as f64 / amount as f64
    }
}

fn lasting(weight: f64) -> Effect {
    Effect::Charge { weight, kept: weight, back_by: f64::MAX }
}

#[test]
fn a_refusal_needs_a_cost_above_what_has_refilled() {
    use super::Span;
    use crate::support::{ms, secs};

    let is_explained = |cost, patience| {
        let spend = |at, units, fate| Use::new(Span::instant(ms(at)), units, 10, fate);
        let uses = vec![spend(5_000, 10, Fate::Kept), spend(5_450, cost, Fate::Refused)];
        let (account, rate) = (Account { uses, ..Account::default() }, Rate { amount: 10, period: secs(1), burst: 10 });
        let refusal = Refusal { index: 1, heard: ms(5_450), patience };
        RateModel::new(rate, &account, Conditions::default()).explain(refusal).is_ok()
    };
    assert!(!is_explained(4, ms(0)));
    assert!(is_explained(5, ms(0)));
    assert!(!is_explained(5, secs(2)));
}
