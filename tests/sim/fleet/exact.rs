//! Random fleets keep every promise, whatever features they mix and whatever goes wrong.

use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::census::Census;
use super::judge::judge;
use super::random::{self, without_budgets};
use super::relay;
use super::rule::{Kind, Rule};
use super::run::run;
use super::scenario::{Action, Node, Request, Scenario, Tenant};
use super::seeds::{check_each, seeds, seeds_in_time};
use crate::oracle::Rate;
use crate::support::{ms, secs};

const USUAL_SEEDS: u64 = 300;

fn scenario(seed: u64) -> Scenario {
    let mut scenario = random::scenario(seed);
    relay::add(&mut scenario);
    scenario
}

fn check(seed: u64, census: &Census) -> Result<(), String> {
    let scenario = scenario(seed);
    let history = run(&scenario);
    census.count(&scenario, &history);
    if std::env::var_os("SIM_DIGESTS").is_some() {
        println!("digest {seed} {:016x}", history.digest());
    }
    judge(&scenario, &history)
}

#[test]
fn random_fleets_stay_within_their_limits() {
    let census = Census::default();
    let outcome = panic::catch_unwind(|| check_each(seeds_in_time(USUAL_SEEDS), |seed| check(seed, &census)));
    println!("{census}");
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
    if (0..USUAL_SEEDS).all(|seed| census.has_counted(seed)) {
        assert_eq!(census.missing(), [""; 0], "no run had these");
    }
}

#[test]
fn hostile_advice_admits_nothing_more() {
    let (admitted, asked) = (AtomicUsize::new(0), AtomicUsize::new(0));
    check_each(seeds_in_time(USUAL_SEEDS), |seed| {
        let scenario = Scenario { is_ill_advised: true, ..scenario(seed) };
        let history = run(&scenario);
        admitted.fetch_add(history.admitted().count(), Relaxed);
        asked.fetch_add(history.records.len(), Relaxed);
        judge(&scenario, &history)
    });
    // Fleets that admitted next to nothing would pass whatever their ledger did.
    let (admitted, asked) = (admitted.into_inner(), asked.into_inner());
    println!("{admitted} of {asked} requests were admitted");
    assert!(4 * admitted > asked);
}

/// Among prompt refunds, their allowances would hide a late one that gave too much. Here every refund is late.
#[test]
fn refunds_that_have_refilled_add_nothing() {
    check_each(seeds(20), |seed| {
        let (mut rng, mut scenario) = (Rng::with_seed(seed), Scenario::empty(seed));
        let rate = Rate { amount: 12, period: secs(1), burst: 12 };
        scenario.nodes = (0..rng.usize(1..=3)).map(|_| Node::new(rng.bool())).collect();
        scenario.tenants = vec![Tenant::new(0, vec![vec![Rule::new(0, Kind::Rate(rate))]])];
        for tick in 0..40 {
            let plain = Request::plain(rng.usize(..scenario.nodes.len()), [rng.u64(1..=6); 3]);
            // A refund comes just as a later request waits for its claim.
            let work = ms(100 * rng.u64(11..15) - 3);
            let request = Request { true_costs: [0; 3], work, ..plain };
            scenario.actions.push((ms(100 * tick), Action::Request(request)));
        }
        judge(&scenario, &run(&scenario))
    });
}

#[test]
fn a_seed_reproduces_its_run() {
    check_each(0..8, |seed| {
        let [first, second] = [(); 2].map(|()| run(&scenario(seed)).digest());
        if first == second { Ok(()) } else { Err("two runs differed".into()) }
    });
}

/// Each of these once showed a fault, with no budgets or permits in its scenario.
#[test]
fn seeds_that_have_failed() {
    let never_recovered_from_a_brief_outage = [34];
    let starved_claims_behind_debts = [64, 387];
    let refunded_more_than_a_local_debit = [203, 716];
    let counted_a_parents_tokens_as_requests = [29, 40];
    let refused_on_a_seed_that_a_refund_had_lowered = [389];
    let raised_to_an_amount_that_had_been_cut = [808, 1997];
    let raised_a_rate_for_another_limits_top_up = [3336];
    let refused_on_a_breaker_that_opened_long_ago = [6356, 9327];
    let blamed_a_quota_for_one_shards_lack = [6623];
    let missed_the_time_of_a_new_epoch = [7365];
    let seeds = [
        &never_recovered_from_a_brief_outage[..],
        &starved_claims_behind_debts,
        &refunded_more_than_a_local_debit,
        &counted_a_parents_tokens_as_requests,
        &refused_on_a_seed_that_a_refund_had_lowered,
        &raised_to_an_amount_that_had_been_cut,
        &raised_a_rate_for_another_limits_top_up,
        &refused_on_a_breaker_that_opened_long_ago,
        &blamed_a_quota_for_one_shards_lack,
        &missed_the_time_of_a_new_epoch,
    ];
    check_each(seeds.concat(), |seed| {
        let (scenario, _) = without_budgets(seed);
        judge(&scenario, &run(&scenario))
    });
}

/// The same for whole scenarios, under good advice or bad.
#[test]
fn seeds_that_have_failed_with_budgets_or_permits() {
    let refused_for_its_own_refund_in_flight = [130, 790, 820, 3407];
    let took_a_borrowed_unit_for_another = [958];
    let waited_for_debts_that_came_later = [1968];
    let gave_a_pool_a_local_share_for_each_calendar = [2369];
    let missed_a_change_to_a_tier_that_was_being_refreshed = [5113];
    let queued_for_permits_without_end = [6203];
    let counted_the_tries_of_two_fallbacks_together = [7855];
    let reported_a_threshold_of_a_session_that_had_not_started = [8758];
    let fell_back_for_what_a_shard_was_guessed_to_lack = [7524];
    let took_a_penalty_for_an_empty_quota = [2779];
    let shut_down_with_a_refund_unwritten = [3509, 5137, 5794, 9686];
    let seeds = [
        &refused_for_its_own_refund_in_flight[..],
        &took_a_borrowed_unit_for_another,
        &waited_for_debts_that_came_later,
        &gave_a_pool_a_local_share_for_each_calendar,
        &missed_a_change_to_a_tier_that_was_being_refreshed,
        &queued_for_permits_without_end,
        &counted_the_tries_of_two_fallbacks_together,
        &reported_a_threshold_of_a_session_that_had_not_started,
        &fell_back_for_what_a_shard_was_guessed_to_lack,
        &took_a_penalty_for_an_empty_quota,
        &shut_down_with_a_refund_unwritten,
    ];
    check_each(seeds.concat(), |seed| {
        [false, true].into_iter().try_for_each(|is_ill_advised| {
            let scenario = Scenario { is_ill_advised, ..scenario(seed) };
            judge(&scenario, &run(&scenario))
        })
    });
}
