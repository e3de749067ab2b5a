//! What one node holds and owes on one timeline.

use super::purse::{Purse, Slice};
use super::refill::Refill;
use super::rule::Rule;
use super::time::{Nanos, within};
use super::timeline::Timeline;
use super::units::{Length, Level, Weight};
use crate::model::{Limit, LimitSource};

/// Invariant: the table has charged all that is in the purse, and none of what is owed. Both are counted under `burst`.
#[derive(Debug)]
pub(crate) struct Account {
    timeline: Timeline,
    refill: Refill,
    /// As the latest request had it.
    limit: Limit,
    source: LimitSource,
    capacity: Length,
    used_at: Nanos,
    burst: Burst,
    purse: Purse,
    /// Debt that no write has yet taken on.
    owed: Weight,
    /// Debt in payments that are not yet known to be made.
    paying: Weight,
    /// The level of the whole bucket, by the last images. `Level::MIN` is none, in half the memory of an `Option`.
    estimate: Level,
}

/// The largest burst that requests have lately brought.
#[derive(Debug)]
struct Burst {
    units: u64,
    since: Nanos,
    used_at: Nanos,
}

impl Account {
    pub(super) fn new(rule: &Rule, timeline: Timeline, estimate: Option<Level>, now: Nanos) -> Self {
        Self {
            refill: timeline.refill(),
            timeline,
            limit: rule.limit.clone(),
            source: rule.source,
            capacity: rule.capacity(),
            used_at: now,
            burst: Burst { units: rule.limit.capacity(), since: now, used_at: now },
            purse: Purse::default(),
            owed: Weight::ZERO,
            paying: Weight::ZERO,
            estimate: estimate.unwrap_or(Level::MIN),
        }
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    #[inline]
    pub(crate) fn refill(&self) -> Refill {
        self.refill
    }

    pub(crate) fn limit(&self) -> (&Limit, LimitSource) {
        (&self.limit, self.source)
    }

    pub(crate) fn capacity(&self) -> Length {
        self.capacity
    }

    pub(crate) fn burst(&self) -> u64 {
        self.burst.units
    }

    #[inline]
    pub(crate) fn estimate(&self) -> Option<Level> {
        Some(self.estimate).filter(|level| *level != Level::MIN)
    }

    pub(crate) fn owed(&self) -> Weight {
        self.owed
    }

    /// What the purse has for a request that began at `began`.
    #[inline(always)]
    pub(crate) fn in_purse(&self, began: Nanos) -> Weight {
        self.purse.weight_from(self.refill.valid_from(began))
    }

    /// The same, less the debt.
    #[inline(always)]
    pub(crate) fn held(&self, began: Nanos) -> Weight {
        self.in_purse(began) - self.owed - self.paying
    }

    /// What may still be claimed on a shard at `level`.
    #[inline]
    pub(crate) fn room(&self, level: Option<Level>, now: Nanos) -> Length {
        self.refill.room(self.capacity, level, now)
    }

    #[inline]
    pub(crate) fn estimated_room(&self, now: Nanos) -> Weight {
        self.room(self.estimate(), now).whole()
    }

    /// What the tenant has left, in the table and on this node.
    #[inline(always)]
    pub(crate) fn available(&self, now: Nanos) -> Weight {
        self.estimated_room(now) + self.held(now)
    }

    /// Whether it is a spent quota, whose requests go on at the cost of its balance.
    pub(crate) fn has_fallen_back(&self, now: Nanos) -> bool {
        self.limit.fallback_name().is_some() && self.estimated_room(now) < Length::new(1).whole()
    }

    /// The most that the guarantees allow a node in hand, or in debt that it does not write at once: the refill of the
    /// time that it may plan `ahead`, or a thousandth of the limit.
    pub(crate) fn most_in_hand(&self, ahead: Nanos, now: Nanos) -> Weight {
        let refill = self.refill.full(now + ahead) - self.refill.full(now);
        refill.whole().max(self.capacity.whole().max(self.estimated_room(now)) / 1_000)
    }

    /// The most that may be claimed on top of `want`, which is what waiting requests lack.
    pub(crate) fn most_prefetched(&self, want: Weight, ahead: Nanos, now: Nanos) -> Weight {
        // A purse that lacks something has nothing to spare.
        let in_hand = if want.is_positive() { Weight::ZERO } else { self.held(now).max(Weight::ZERO) };
        (self.most_in_hand(ahead, now) - in_hand).max(Weight::ZERO)
    }

    /// When the first slice must go back to the table, if no request has taken it.
    pub(crate) fn first_due(&self) -> Option<Nanos> {
        self.slices().iter().filter(|slice| !slice.lapses(&self.timeline)).map(|slice| slice.due).min()
    }

    pub(super) fn slices(&self) -> &[Slice] {
        self.purse.slices()
    }

    pub(super) fn purse(&mut self) -> &mut Purse {
        &mut self.purse
    }

    /// Takes note of the rule that a request has brought, and says whether its limit differs from the last one's.
    pub(super) fn follow(&mut self, rule: &Rule, now: Nanos) -> bool {
        let has_changed = self.limit != rule.limit;
        if has_changed {
            self.limit = rule.limit.clone();
        }
        (self.source, self.capacity, self.used_at) = (rule.source, rule.capacity(), now);
        has_changed
    }

    /// Whether this is the account of `rule`, and last served a request under that very rule.
    #[inline(always)]
    pub(super) fn is_following(&self, rule: &Rule, now: Nanos) -> bool {
        self.limit == rule.limit
            && (self.source, self.capacity, self.burst.units) == (rule.source, rule.capacity(), rule.limit.capacity())
            && (rule.is_rate() || rule.has_timeline(&self.timeline, now))
    }

    /// The piece of the purse's first slice that pays for `weight`, unless a debt or an overdrawn quota stands against
    /// it.
    #[inline(always)]
    pub(super) fn plain_piece(&self, weight: Weight, now: Nanos) -> Option<Slice> {
        let is_clear = !self.has_debt() && (self.refill.is_rate() || self.estimated_room(now) >= Weight::ZERO);
        if is_clear { self.purse.front(weight, self.refill.valid_from(now)) } else { None }
    }

    /// Spends a [plain piece](Self::plain_piece), for a request under the rule that it is following.
    #[inline]
    pub(super) fn spend(&mut self, piece: &Slice, now: Nanos) {
        self.purse.take_front(piece);
        (self.used_at, self.burst.used_at) = (now, now);
    }

    pub(super) fn set_capacity(&mut self, capacity: Length) {
        self.capacity = capacity;
    }

    pub(super) fn set_estimate(&mut self, estimate: Option<Level>) {
        self.estimate = estimate.unwrap_or(Level::MIN);
    }

    pub(super) fn used_at(&self) -> Nanos {
        self.used_at
    }

    /// Whether forgetting it would lose nothing. Nobody can pay or spend a period that `has_ended`.
    pub(super) fn is_settled(&self, has_ended: bool) -> bool {
        !self.paying.is_positive() && (has_ended || (!self.owed.is_positive() && self.purse.slices().is_empty()))
    }

    #[inline]
    pub(super) fn has_debt(&self) -> bool {
        (self.owed + self.paying).is_positive()
    }

    pub(super) fn owe(&mut self, debt: Weight) {
        self.owed = (self.owed + debt).min(Length::DEEPEST_DEBT.whole());
    }

    pub(super) fn pay_from_purse(&mut self, now: Nanos) {
        self.owed = self.purse.take(self.owed, self.refill.valid_from(now), drop);
    }

    /// Hands what is owed to a payment.
    pub(super) fn take_debt(&mut self) -> Weight {
        std::mem::take(&mut self.owed)
    }

    pub(super) fn set_paying(&mut self, paying: Weight) {
        self.paying = paying;
    }

    /// The burst that a lease of `rule` was counted under, and the one that counts now.
    pub(super) fn bursts_since(&self, rule: &Rule, admitted_at: Nanos) -> (u64, u64) {
        let old = rule.limit.capacity();
        (old, if rule.is_rate() && self.burst.since >= admitted_at { self.burst.units } else { old })
    }

    /// Moves to the burst of a request that has just come, and gives the one that it has left. A smaller one must wait
    /// until the larger has not been used for `patience`, since each step back up would shorten the purse and the debt.
    pub(super) fn adopt_burst(&mut self, rule: &Rule, patience: Option<Nanos>, now: Nanos) -> Option<u64> {
        let (old, new) = (self.burst.units, rule.limit.capacity());
        if new == old {
            self.burst.used_at = now;
            return None;
        }
        let is_old_in_use = patience.is_none_or(|patience| within(self.burst.used_at, patience, now));
        if !rule.is_rate() || (new < old && is_old_in_use) {
            return None;
        }
        self.burst = Burst { units: new, since: now, used_at: now };
        self.purse.shrink(old, new, Level::at(now));
        self.owed = self.owed.shrunk(old, new);
        Some(old)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_raise_keeps_the_units_of_the_purse_and_the_debt(old in 1..500_u64, new in 500..5_000_u64, held in 0..500_u64, owed in 0..500_u64) {
        let [old, new] = [old, new].map(|burst| Rule::new(Limit::per_hour("a", burst), LimitSource::Entity).unwrap());
        let mut account = Account::new(&old, old.timeline(0), None, 0);
        account.purse.add(Slice { end: Level::ZERO + old.length(held), ..Slice::default() });
        account.owe(old.weight(owed));
        account.adopt_burst(&new, None, 0);
        let is_near = |weight: Weight, units| (weight - new.weight(units)).get().abs() < new.weight(1).get() / 1_000_000;
        assert!(is_near(account.in_purse(0), held) && is_near(account.owed, owed));
    }
}
