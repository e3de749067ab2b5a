//! What the arithmetic keeps true for every valid limit, cost and number of shards.

use proptest::collection::vec;
use proptest::prelude::*;

use super::purse::{Purse, Slice};
use crate::ledger::time::{DAY, attos, end_of_day, end_of_month, expiry_seconds};
use crate::ledger::time::{Nanos, SECOND, nanos};
use crate::ledger::*;
use crate::model::arbitrary::{amount, limit, rate, seeded};
use crate::model::{Limit, LimitSource, Period};

fn rule(limit: Limit) -> Rule {
    Rule::new(limit, LimitSource::Default).unwrap()
}

fn counted_rule() -> impl Strategy<Value = Rule> {
    limit().prop_filter("counted", |limit| limit.period() != Period::Unlimited).prop_map(rule)
}

fn time() -> impl Strategy<Value = Nanos> {
    0..Nanos::MAX / 2
}

fn slices() -> impl Strategy<Value = Vec<Slice>> {
    let slice = (0..1_000_i128, 1..100_i128, 0..3_u8).prop_map(|(start, length, shift)| Slice {
        start,
        end: start + length,
        shard: Shard { shift, ..Shard::default() },
        lineage: Lineage::default(),
        due: 0,
        spare: false,
    });
    vec(slice, 0..60)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rate_is_never_exceeded_and_loses_under_an_attosecond_a_unit(limit in rate()) {
        let Period::Every(period) = limit.period() else { unreachable!() };
        let (amount, period) = (Level::from(limit.amount()), attos(nanos(period)));
        let length = rule(limit).length(1) * amount;
        prop_assert!((period..period + amount).contains(&length));
    }

    #[test]
    fn costs_that_fit_add_up_exactly(rule in counted_rule(), a in amount(), b in amount()) {
        let a = a.min(rule.limit.capacity());
        let b = b.min(rule.limit.capacity() - a);
        prop_assert_eq!(rule.length(a) + rule.length(b), rule.length(a + b));
        prop_assert!(rule.length(a + b) <= rule.capacity);
    }

    #[test]
    fn a_larger_cost_never_weighs_less(rule in counted_rule(), a in amount(), b in amount()) {
        prop_assert!((0..=rule.weight(a.max(b))).contains(&rule.weight(a.min(b))));
        prop_assert_eq!(rule.can_fit(a), rule.weight(a) <= rule.capacity << MOST_SHIFT && rule.capacity > 0);
    }

    #[test]
    fn what_remains_is_the_capacity_less_the_cost(rule in counted_rule(), cost in amount(), now in time()) {
        let cost = cost.min(rule.limit.capacity());
        let balance = rule.balance((rule.capacity << MOST_SHIFT) - rule.weight(cost), 0, now);
        prop_assert_eq!(balance.remaining(), rule.limit.capacity() - cost);
    }

    #[test]
    fn the_wait_is_just_enough(limit in rate(), spent in amount(), cost in amount(), now in time()) {
        let rule = rule(limit);
        let (spent, cost) = (spent.min(rule.limit.capacity()), cost.min(rule.limit.capacity()));
        let room = (rule.capacity << MOST_SHIFT) - rule.weight(spent);
        let wait = nanos(rule.balance_for(cost, room, 0, now).wait().unwrap());
        let fits_after = |wait| rule.weight(cost) <= room + (attos(wait) << MOST_SHIFT);
        prop_assert!(fits_after(wait) && (wait == 0 || !fits_after(wait - 1)));
    }

    #[test]
    fn a_shards_length_is_the_least_that_covers_a_weight(weight in 0..1_i128 << 110, shift in 0..=MOST_SHIFT) {
        let shard = Shard { shift, ..Shard::default() };
        let length = shard.length(weight);
        prop_assert!(shard.weight(length - 1) < weight && weight <= shard.weight(length));
    }

    #[test]
    fn a_reshard_creates_no_room_and_loses_under_one_step(
        rule in counted_rule(),
        (shift, spent) in (0..5_u8).prop_flat_map(|shift| (Just(shift), vec(amount(), 1 << shift))),
        next_shift in 0..=MOST_SHIFT,
        now in time(),
    ) {
        let attr = rule.attr(now);
        let image = |spent: &u64| Image {
            levels: [(attr.clone(), attr.full(now) + rule.length(*spent))].into_iter().collect(),
            ..Image::default()
        };
        let before = Snapshot { layout: Layout { shift, ..Layout::default() }, images: spent.iter().map(image).collect() };
        let next = before.successor(&Seal { next_epoch: 1, next_shift, at: now, edit: None, amounts: Levels::default() }, now);
        let used = next.levels.get(&attr).or(next.layout.seeds.get(&attr)).unwrap() - attr.full(now);
        let total: Level = spent.iter().map(|spent| rule.length(*spent)).sum();
        prop_assert!((used - 1) << shift < total && total <= used << shift);
    }

    #[test]
    fn a_purse_gives_what_it_has_and_nothing_expired(slices in slices(), wanted in 0..1_i128 << 21, from in 0..1_000_i128) {
        let mut purse = Purse::default();
        slices.into_iter().for_each(|slice| purse.add(slice));
        let (before, mut pieces) = (purse.weight_from(from), Vec::new());
        let short = purse.take(wanted, from, |piece| pieces.push(piece));
        prop_assert_eq!(short, (wanted - before).max(0));
        prop_assert_eq!(pieces.iter().map(Slice::weight).sum::<i128>() + purse.weight_from(from), before);
        prop_assert!(pieces.iter().all(|piece| piece.start >= from));
    }

    #[test]
    fn refunds_keep_their_weight_and_never_stay_valid_longer(slices in slices(), from in 0..1_000_i128) {
        let mut purse = Purse::default();
        slices.iter().for_each(|slice| purse.put_back(*slice));
        let apart = |from| slices.iter().map(|slice| slice.shard.weight(slice.length_from(from))).sum::<i128>();
        prop_assert_eq!(purse.weight_from(Level::MIN), apart(Level::MIN));
        prop_assert!(purse.weight_from(from) <= apart(from));
    }

    #[test]
    fn periods_end_at_the_next_midnight_and_the_next_first(now in time()) {
        let at = |seconds: u64| ::time::UtcDateTime::from_unix_timestamp(seconds as i64).unwrap();
        let (today, day, month) = (at((now / SECOND) as u64).date(), at(end_of_day(now)), at(end_of_month(now)));
        prop_assert_eq!((day.as_hms(), Some(day.date())), ((0, 0, 0), today.next_day()));
        prop_assert_eq!((month.as_hms(), month.day(), month.month()), ((0, 0, 0), 1, today.month().next()));
        prop_assert!((1..=31).contains(&(month.date() - today).whole_days()));
    }

    #[test]
    fn an_item_outlives_its_level_by_one_to_two_days(level in 0..10_i128.pow(33)) {
        let margin = Level::from(expiry_seconds(level)) * attos(SECOND) - level;
        prop_assert!(attos(DAY) < margin && margin <= attos(2 * DAY));
    }
}
