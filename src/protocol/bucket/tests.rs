//! A bucket on its own, with one item in place of the table.

use std::sync::Arc;

use super::*;
use crate::ledger::time::{MILLI, SECOND};
use crate::ledger::{Image, Plan, Rule, Shard, Weight};
use crate::model::{Limit, LimitSource};
use crate::strategy::tuning;

const CX: Context = Context {
    now: SECOND,
    round_trip: MILLI,
    deadline: SECOND,
    partition_wcu: 1_000.0,
    claim_ahead: tuning::CLAIM_AHEAD,
    is_crowded: false,
    most_shift: 0,
    is_lasting: true,
    is_clock_checked: true,
};

fn ask(limit: Limit, cost: u64) -> Ask {
    let rules = Rule::new(limit, LimitSource::Charge).into_iter().collect();
    Ask { plan: Arc::new(Plan { rules }), costs: [cost][..].into(), is_patient: false }
}

#[test]
fn waiters_share_one_read_and_one_claim_and_the_rest_are_refused_from_memory() {
    let (mut bucket, mut answers, two_of_five) = (Bucket::new(1, None), Vec::new(), ask(Limit::per_hour("a", 5), 2));
    for token in 0..3 {
        assert!(bucket.answer(&two_of_five, &CX).is_none());
        bucket.join(token, two_of_five.clone(), CX.now, &CX);
    }
    assert!(matches!(bucket.next_step(&CX, &mut answers), Step::Read { .. }));
    bucket.handle_image(Shard::WHOLE, Image::default(), &CX);
    let Step::Claim(claims) = bucket.next_step(&CX, &mut answers) else { panic!("no claim") };
    bucket.handle_claim(&claims[0], Image::default().apply(&claims[0]), &CX);
    assert!(matches!(bucket.next_step(&CX, &mut answers), Step::Rest));
    assert!(matches!(answers[..], [(2, Answer::Refused(_)), (0, Answer::Admitted(_)), (1, Answer::Admitted(_))]));
    assert!(matches!(bucket.answer(&two_of_five, &CX), Some(Answer::Refused(_))));
}

#[test]
fn endless_limits_that_never_fit_are_forgotten() {
    let mut bucket = Bucket::<()>::new(1, None);
    for now in 0..1_000 {
        let answer = bucket.answer(&ask(Limit::per_hour(format!("limit-{now}"), 1), 2), &Context { now, ..CX });
        assert!(matches!(answer, Some(Answer::Refused(_))));
    }
    assert!(format!("{bucket:?}").matches("Account {").count() <= state::MOST_ACCOUNTS + 1);
}

#[test]
fn no_advice_puts_more_than_a_hold_and_a_half_in_the_purse() {
    let (one, mut most) = (ask(Limit::per_second("a", 1_000), 1), Weight::ZERO);
    for seed in 0..200 {
        let (mut bucket, mut item) = (Bucket::new(seed, Some(seed)), Image::default());
        bucket.handle_image(Shard::WHOLE, item.clone(), &CX);
        bucket.join((), one.clone(), CX.now, &CX);
        for _ in 0..20 {
            if let Step::Claim(claims) = bucket.next_step(&CX, &mut Vec::new()) {
                bucket.handle_claim(&claims[0], item.apply(&claims[0]), &CX);
            }
            bucket.answer(&one, &CX);
            most = most.max(bucket.held(&one.plan.rules[0], CX.now));
        }
    }
    // A hold is 100 ms here, and one more unit is the waiter's own.
    assert_eq!(most, one.plan.rules[0].weight(151));
}
