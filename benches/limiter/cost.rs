//! What one tenant's requests cost at the table as its rate grows, in simulated time.

use std::time::Duration;

use fastrand::Rng;
use tower_dynamo_limit::{Charge, Limit};

use crate::chart::{self, Series};
use crate::fleet::{Fleet, Outcome, Request, Site};
use crate::support::{ms, run_paused};
use crate::{exponential, figure, heading};

const RATES: [u64; 6] = [1, 10, 100, 1_000, 10_000, 100_000];
const FLEETS: [(&str, Fleet); 4] = [
    ("one write a request", Fleet::PlainWrites),
    ("serverless", Fleet::Serverless),
    ("50 nodes", Fleet::LongLived(50)),
    ("4 nodes", Fleet::LongLived(4)),
];
const REQUEST_TIME: Duration = ms(10);
const MOST_TOKENS: u64 = 499;

pub(crate) fn run() {
    heading(&["Fleet", "Requests a second", "Write units", "Read units", "Wait for the table", "p99, ms", "Refused"]);
    let mut all = Vec::new();
    for (name, fleet) in FLEETS {
        let mut points = Vec::new();
        for rate in RATES {
            let outcome = play(fleet, rate, &[Limit::per_minute("rpm", 60 * 20 * rate)]);
            let [writes, reads] = [outcome.write_units(), outcome.read_units()].map(figure);
            let (waiting, p99, refused) = (outcome.percent_waiting(), outcome.p99_wait_ms(), outcome.refused);
            println!("| {name} | {rate} | {writes} | {reads} | {waiting:.1}% | {p99} | {refused} |");
            points.push((rate as f64, outcome.write_units()));
        }
        all.push(Series { name, points });
    }
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/cost.svg");
    std::fs::write(path, chart::draw(&all)).unwrap();
    println!("\nThe chart is in {path}");
}

/// At half its limit a bucket is idle half the time, which is when the form of a claim is hardest to guess.
pub(crate) fn run_guesses() {
    heading(&["Fleet", "Requests a second", "One limit: wrong", "Write units", "Two limits: wrong", "Write units"]);
    for (name, fleet) in FLEETS.into_iter().skip(1) {
        for rate in &RATES[..4] {
            let both = [Limit::per_minute("rpm", 120 * rate), Limit::per_minute("tpm", 60_000 * rate).unit("tokens")];
            print!("| {name} | {rate} |");
            for limits in [&both[..1], &both] {
                let outcome = play(fleet, *rate, limits);
                let wrong = 100.0 * outcome.bill.failed_conditions as f64 / outcome.bill.writes() as f64;
                print!(" {wrong:.0}% | {} |", figure(outcome.write_units()));
                assert_eq!(outcome.refused, 0);
            }
            println!();
        }
    }
}

/// Poisson arrivals: for long enough to give a steady figure, and briefly where every request is a call.
fn play(fleet: Fleet, rate: u64, limits: &[Limit]) -> Outcome {
    let (least_warm_up, least_measured) = match fleet {
        Fleet::LongLived(_) | Fleet::WritingThrough(_) => (30.0, 60.0),
        Fleet::Serverless => (1.5, 0.5),
        Fleet::PlainWrites => (0.02, 0.1),
    };
    let rate = rate as f64;
    // From nothing to a hundred partitions' worth in an instant is more than splitting can follow, so a serverless load
    // doubles each second from under 10,000.
    let ramp = if fleet == Fleet::Serverless { (rate / 10_000.0).log2().ceil().max(0.0) } else { 0.0 };
    let warm_up = ramp + (200.0 / rate).max(least_warm_up);
    let end = warm_up + (2000.0 / rate).max(least_measured);

    let (mut rng, mut at) = (Rng::with_seed(2), 0.0_f64);
    let requests = std::iter::from_fn(|| {
        at += exponential(&mut rng) / rate * (ramp - at).ceil().max(0.0).exp2();
        let charge = Charge::new("tenant", "api").cost("tokens", rng.u64(1..=MOST_TOKENS));
        (at < end).then(|| Request { at: Duration::from_secs_f64(at), charge, lasts: REQUEST_TIME, true_tokens: None })
    });
    run_paused(async { Site::new(fleet, limits).await.play(requests, Duration::from_secs_f64(warm_up)).await })
}
