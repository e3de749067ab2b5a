//! What one tenant's requests cost at the table as its rate grows, in simulated time.

use std::time::Duration;

use tower_dynamo_limit::Limit;

use crate::chart::{self, Series};
use crate::heading;
use crate::traffic::{Fleet, Traffic};

const RATES: [u64; 6] = [1, 10, 100, 1_000, 10_000, 100_000];
const FLEETS: [(&str, Fleet); 4] = [
    ("one write a request", Fleet::PlainWrites),
    ("serverless", Fleet::Serverless),
    ("50 nodes", Fleet::LongLived(50)),
    ("4 nodes", Fleet::LongLived(4)),
];

/// On-demand list prices in us-east-1, for a million units.
const WRITE_DOLLARS: f64 = 0.625;
const READ_DOLLARS: f64 = 0.125;

pub(crate) fn run() {
    heading(&["Fleet", "Requests a second", "Write units", "Calls", "Mean wait, ms", "p99, ms", "Refused"]);
    let mut all = Vec::new();
    for (name, fleet) in FLEETS {
        let mut points = Vec::new();
        for rate in RATES {
            let outcome = traffic(fleet, rate, vec![Limit::per_minute("rpm", 60 * 20 * rate)], 1).run();
            let write_units = outcome.per_request(outcome.bill.write_units);
            let calls = outcome.per_request(outcome.bill.reads() + outcome.bill.writes());
            let (mean, p99, refused) = (outcome.mean_wait_ms(), outcome.p99_wait_ms(), outcome.refused);
            println!(
                "| {name} | {rate} | {} | {} | {mean:.2} | {p99} | {refused} |",
                figure(write_units),
                figure(calls)
            );
            points.push((rate as f64, write_units));
        }
        all.push(Series { name, points });
    }
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/cost.svg");
    std::fs::write(path, chart::draw(&all)).unwrap();
    println!("\nThe chart is in {path}");
}

/// The whole bill, for the rates at which it is more than a few cents on long-lived nodes.
pub(crate) fn run_prices() {
    heading(&["Fleet", "Requests a second", "Write units", "Read units", "Dollars for a million requests"]);
    for (name, fleet) in FLEETS.into_iter().skip(1) {
        for rate in &RATES[..4] {
            let outcome = traffic(fleet, *rate, vec![Limit::per_minute("rpm", 60 * 20 * rate)], 1).run();
            let writes = outcome.per_request(outcome.bill.write_units);
            let reads = outcome.bill.read_units / outcome.waits.len() as f64;
            let dollars = writes * WRITE_DOLLARS + reads * READ_DOLLARS;
            println!("| {name} | {rate} | {} | {reads:.3} | {dollars:.3} |", figure(writes));
        }
    }
}

/// At half its limit a bucket is idle half the time, which is when the form of a claim is hardest to guess.
pub(crate) fn run_guesses() {
    heading(&["Fleet", "Requests a second", "One limit: wrong", "Write units", "Two limits: wrong", "Write units"]);
    for (name, fleet) in FLEETS.into_iter().skip(1) {
        for rate in &RATES[..4] {
            let both = [Limit::per_minute("rpm", 120 * rate), Limit::per_minute("tpm", 60_000 * rate).unit("tokens")];
            print!("| {name} | {rate} |");
            for limits in [&both[..1], &both] {
                let outcome = traffic(fleet, *rate, limits.to_vec(), 499).run();
                let wrong = 100.0 * outcome.bill.failed_conditions as f64 / outcome.bill.writes() as f64;
                print!(" {wrong:.0}% | {} |", figure(outcome.per_request(outcome.bill.write_units)));
                assert_eq!(outcome.refused, 0);
            }
            println!();
        }
    }
}

/// Long enough for a steady figure, and short where every request is a call.
fn traffic(fleet: Fleet, rate: u64, limits: Vec<Limit>, most_tokens: u64) -> Traffic {
    let (least_warm_up, least_measured) = match fleet {
        Fleet::LongLived(_) => (3.0, 5.0),
        Fleet::Serverless => (1.5, 0.5),
        Fleet::PlainWrites => (0.0, 0.0),
    };
    let seconds = |requests: f64, least: f64| Duration::from_secs_f64((requests / rate as f64).max(least));
    let (warm_up, measured) = (seconds(200.0, least_warm_up), seconds(2000.0, least_measured));
    Traffic { fleet, limits, per_second: rate as f64, most_tokens, warm_up, measured }
}

/// Three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}
