//! No fleet admits more than its limits, whatever goes wrong.

use super::judge::judge;
use super::random::scenario;
use super::run::run;
use super::seeds::{check_each, seeds};

fn check(seed: u64) -> Result<(), String> {
    let scenario = scenario(seed);
    judge(&scenario, &run(&scenario))
}

#[test]
fn random_fleets_stay_within_their_limits() {
    check_each(seeds(150), check);
}

#[test]
fn a_seed_reproduces_its_run() {
    check_each(0..8, |seed| {
        let [first, second] = [(); 2].map(|()| {
            let history = run(&scenario(seed));
            format!("{:?}", (history.records, history.changes, history.grants, history.audits, history.bill.calls))
        });
        if first == second { Ok(()) } else { Err("two runs differed".into()) }
    });
}
