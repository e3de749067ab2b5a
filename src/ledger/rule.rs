//! A limit in force, and the conversion between its units and lengths on its timeline.

use std::sync::Arc;

use smallvec::SmallVec;

use super::refill::Refill;
use super::schedule::Schedule;
use super::shard::Shard;
use super::time::{Nanos, SECOND};
use super::timeline::{Timeline, second, unit_length};
use super::units::{Length, Level, Weight};
use crate::model::{Balance, Limit, LimitSource, Subscription};

/// What a request pays to each rule of a plan, in units.
pub(crate) type Costs = SmallVec<[u64; 2]>;

/// The rules that one write checks together.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub(crate) rules: Vec<Rule>,
}

/// A valid limit, ready for arithmetic. Costs that fit add up exactly, and a larger cost never weighs less.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) limit: Limit,
    pub(crate) source: LimitSource,
    /// Whether it is a balance that pays only for what quotas have no room for.
    pub(crate) is_fallback: bool,
    /// Whether a cost of zero passes whatever the level.
    passes_free_calls: bool,
    first_timeline: Timeline,
    refill: Refill,
    schedule: Schedule,
    /// The entity's, if that has a calendar.
    subscription: Option<Arc<Subscription>>,
    /// The length of one unit on an unsharded bucket.
    unit: Length,
    /// The length of a full bucket, on any shard.
    capacity: Length,
}

impl Rule {
    /// `None` for an unlimited one.
    pub(crate) fn new(limit: Limit, source: LimitSource) -> Option<Self> {
        Self::of_entity(limit, source, None)
    }

    /// The same, for an entity whose `subscription` has a calendar.
    pub(crate) fn of_entity(
        limit: Limit,
        source: LimitSource,
        subscription: Option<Arc<Subscription>>,
    ) -> Option<Self> {
        let (first_timeline, unit) = (Timeline::of(&limit)?, unit_length(&limit));
        Some(Self {
            is_fallback: false,
            // What a balance has paid in full costs the quota nothing.
            passes_free_calls: limit.allows_free_calls() || limit.fallback_name().is_some(),
            schedule: Schedule::new(&limit, subscription.as_deref()),
            capacity: unit * limit.capacity().into(),
            refill: first_timeline.refill(),
            first_timeline,
            subscription,
            unit,
            limit,
            source,
        })
    }

    pub(crate) fn fallback(balance: Limit, source: LimitSource) -> Option<Self> {
        Some(Self { is_fallback: true, passes_free_calls: true, ..Self::new(balance, source)? })
    }

    /// The rule of another limit in the same place.
    pub(crate) fn with_limit(&self, limit: Limit, source: LimitSource) -> Option<Self> {
        if self.is_fallback {
            Self::fallback(limit, source)
        } else {
            Self::of_entity(limit, source, self.subscription.clone())
        }
    }

    /// The rule of the session that ends at `end`, which must be a whole second.
    pub(crate) fn in_session(&self, end: Nanos) -> Self {
        self.on_span((end / SECOND).unsigned_abs())
    }

    /// The rule that stays on the timeline of this [span](Self::span_at), whatever the time.
    pub(crate) fn on_span(&self, span: u64) -> Self {
        Self { schedule: Schedule::Fixed(span), ..self.clone() }
    }

    /// A rate's window in nanoseconds, or the Unix second at which a quota's period ends if `time` is in it.
    pub(crate) fn span_at(&self, time: Nanos) -> u64 {
        self.schedule.span_at(time)
    }

    pub(crate) fn timeline(&self, time: Nanos) -> Timeline {
        self.first_timeline.with_span(self.schedule.span_at(time))
    }

    pub(super) fn has_timeline(&self, timeline: &Timeline, time: Nanos) -> bool {
        timeline.is(&self.first_timeline, || self.schedule.span_at(time))
    }

    /// Whether `cost` passes with no regard to the level.
    #[inline]
    pub(crate) fn waives(&self, cost: u64) -> bool {
        cost == 0 && self.passes_free_calls
    }

    #[inline]
    pub(crate) fn is_rate(&self) -> bool {
        self.refill.is_rate()
    }

    pub(crate) fn capacity(&self) -> Length {
        self.capacity
    }

    /// The length of `cost` units on an unsharded bucket.
    #[inline]
    pub(crate) fn length(&self, cost: u64) -> Length {
        // Every request comes here, and an unsigned product is the quicker to check.
        let length = self.unit.get().unsigned_abs().saturating_mul(cost.into());
        Length::new(length.min(Length::LONGEST_COST.get().unsigned_abs()).cast_signed())
    }

    #[inline]
    pub(crate) fn weight(&self, cost: u64) -> Weight {
        self.length(cost).whole()
    }

    /// Whether a full bucket holds `cost`, so that some wait is enough. A balance may hold any.
    #[inline]
    pub(crate) fn can_fit(&self, cost: u64) -> bool {
        (self.capacity.is_positive() && cost <= self.limit.capacity()) || self.waives(cost) || self.limit.is_balance()
    }

    /// Whether the table must be asked before `cost` is refused. A top-up can take a quota above its amount.
    #[inline]
    pub(crate) fn may_fit(&self, cost: u64) -> bool {
        self.can_fit(if self.is_rate() { cost } else { 0 })
    }

    /// How long until the bucket has gained `weight`, which for a quota is the end of its period. A balance never does.
    #[inline]
    pub(crate) fn time_to_gain(&self, weight: Weight, now: Nanos) -> Nanos {
        if self.is_rate() { Shard::WHOLE.length(weight).time() } else { self.time_to_end(now) }
    }

    fn time_to_end(&self, now: Nanos) -> Nanos {
        if self.limit.is_balance() { 0 } else { (second(self.schedule.span_at(now)) - Level::at(now)).time() }
    }

    /// The [`Balance::wait_nanos`] of a cost that fits a full bucket, and for which this one is `short`.
    pub(super) fn wait_for(&self, short: Weight, now: Nanos) -> u64 {
        if self.limit.is_balance() { Balance::NEVER } else { self.time_to_gain(short, now).max(1).unsigned_abs() }
    }

    /// The figures of a bucket with `room` left on its `2^shift` shards, for a request that has been admitted.
    #[inline(always)]
    pub(crate) fn balance(&self, room: Weight, shift: u8, now: Nanos) -> Balance {
        let full = self.capacity.whole();
        let room = if self.is_rate() { room.min(full) } else { room };
        let (length, unit) = (Shard::WHOLE.length_within(room).get(), self.unit.get());
        // Every admission comes here, and an unsigned division is the quicker.
        let units = match u128::try_from(length) {
            Ok(length) => (length / unit.unsigned_abs()).cast_signed(),
            Err(_) => length.div_euclid(unit),
        };
        let full_in_nanos = self.time_to_gain(full - room, now).unsigned_abs();
        Balance { units, full_in_nanos, wait_nanos: 0, shards: 1 << shift }
    }

    /// The same, with the wait of a request that asks for `cost`.
    pub(crate) fn balance_for(&self, cost: u64, room: Weight, shift: u8, now: Nanos) -> Balance {
        let short = self.weight(cost) - room;
        let wait_nanos = if self.waives(cost) {
            0
        } else if !self.may_fit(cost) || (short.is_positive() && !self.can_fit(cost)) {
            Balance::NEVER
        } else if short.is_positive() {
            self.wait_for(short, now)
        } else {
            0
        };
        Balance { wait_nanos, ..self.balance(room, shift, now) }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ledger::time::{LONGEST, nanos};
    use crate::model::arbitrary::{amount, limit, seeded};

    pub(in crate::ledger) fn rule() -> impl Strategy<Value = Rule> {
        limit().prop_filter_map("counted", |limit| Rule::new(limit, LimitSource::Default))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn costs_that_fit_add_up_exactly(rule in rule(), a in amount(), b in amount(), now in 0..LONGEST) {
            let a = a.min(rule.limit.capacity());
            let b = b.min(rule.limit.capacity() - a);
            assert_eq!(rule.length(a) + rule.length(b), rule.length(a + b));
            let left = rule.balance(rule.capacity.whole() - rule.weight(a + b), 0, now);
            assert_eq!(left.units, i128::from(rule.limit.capacity() - a - b));
        }

        #[test]
        fn a_larger_cost_never_weighs_less(rule in rule(), a in amount(), b in amount()) {
            assert!((Weight::ZERO..=rule.weight(a.max(b))).contains(&rule.weight(a.min(b))));
            assert_eq!(rule.can_fit(a), rule.length(a) <= rule.capacity && rule.capacity.is_positive());
        }

        #[test]
        fn a_rates_wait_is_just_enough(rule in rule(), spent in amount(), cost in amount(), now in 0..LONGEST) {
            prop_assume!(rule.is_rate());
            let (spent, cost) = (spent.min(rule.limit.capacity()), cost.min(rule.limit.capacity()));
            let room = rule.capacity - rule.length(spent);
            let wait = nanos(rule.balance_for(cost, room.whole(), 0, now).wait().unwrap());
            let fits_after = |wait| rule.length(cost) <= room + Length::of_time(wait);
            assert!(fits_after(wait) && (wait == 0 || !fits_after(wait - 1)));
        }
    }
}
