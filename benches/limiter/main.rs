//! The benchmarks of `docs/benchmarks.md`. Name some to run only those: `cargo bench -- layer cost`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod chart;
mod cost;
#[cfg(feature = "serve")]
mod doors;
mod fleet;
mod governed;
mod layer;
mod memory;
mod mix;
mod server;

use aws_sdk_dynamodb::Client;
use tower_dynamo_limit::{Limit, RateLimiter, RateLimiterBuilder};

const TABLE: &str = "limits";

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let all: &[(&str, fn())] = &[
        ("layer", layer::run),
        ("server", server::run),
        #[cfg(feature = "serve")]
        ("doors", doors::run),
        ("mix", mix::run),
        ("cost", cost::run),
        ("guesses", cost::run_guesses),
        ("memory", memory::run),
    ];
    for (name, run) in all.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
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

/// Three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}

/// A draw with a mean of one.
fn exponential(rng: &mut fastrand::Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
