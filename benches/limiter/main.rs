//! The benchmarks of `docs/benchmarks.md`. Name some to run only those: `cargo bench -- layer cost`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod chart;
mod cost;
mod governed;
mod layer;
mod memory;
mod server;
mod traffic;

use aws_sdk_dynamodb::Client;
use tower_dynamo_limit::{Limit, RateLimiter, RateLimiterBuilder};

const TABLE: &str = "limits";

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let all: [(&str, fn()); 6] = [
        ("layer", layer::run),
        ("server", server::run),
        ("cost", cost::run),
        ("prices", cost::run_prices),
        ("guesses", cost::run_guesses),
        ("memory", memory::run),
    ];
    for (name, run) in all.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
        println!("\n## {name}\n");
        run();
    }
}

fn builder(client: Client, limits: &[Limit]) -> RateLimiterBuilder {
    RateLimiter::builder(client, TABLE).default_limits(limits.to_vec()).serverless(false)
}

/// Prints the head of a Markdown table.
fn heading(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
