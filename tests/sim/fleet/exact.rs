//! No fleet admits more than its limits, whatever goes wrong.

use super::census::Census;
use super::judge::judge;
use super::random::scenario;
use super::run::run;
use super::seeds::{check_each, seeds};

const USUAL_SEEDS: u64 = 300;

fn check(seed: u64, census: &Census) -> Result<(), String> {
    let scenario = scenario(seed);
    let history = run(&scenario);
    census.count(&scenario, &history);
    judge(&scenario, &history)
}

#[test]
fn random_fleets_stay_within_their_limits() {
    let (seeds, census) = (seeds(USUAL_SEEDS), Census::default());
    check_each(seeds.clone(), |seed| check(seed, &census));
    println!("{census}");
    if seeds.start == 0 && seeds.end >= USUAL_SEEDS {
        assert_eq!(census.missing(), [""; 0], "no run had these");
    }
}

#[test]
fn a_seed_reproduces_its_run() {
    check_each(0..8, |seed| {
        let [first, second] = [(); 2].map(|()| {
            let history = run(&scenario(seed));
            format!("{:?}", (history.records, history.sightings, history.grants, history.audits, history.bill.calls))
        });
        if first == second { Ok(()) } else { Err("two runs differed".into()) }
    });
}

/// Each of these once showed a fault.
#[test]
fn seeds_that_have_failed() {
    check_each(
        // A node resharded in the middle of its own gathering.
        [64, 76, 81, 120, 204, 205, 239, 240, 246, 254, 291, 292, 556],
        |seed| check(seed, &Census::default()),
    );
}
