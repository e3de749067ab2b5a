//! The server's log and metrics.

use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

pub(super) const CONNECTIONS: &str = "dynamo_limit_server_connections";
pub(super) const BAD_REQUESTS: &str = "dynamo_limit_server_bad_requests_total";

/// In seconds. Histograms can be added up over a fleet, and the exporter's default summaries cannot.
const BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];
/// The exporter keeps each sample until this or a scrape.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn install(level: LevelFilter) -> Result<PrometheusHandle> {
    // Only our own lines: those of the SDK and of HTTP/2 can hold headers.
    let own = Targets::new().with_target("tower_dynamo_limit", level).with_target("dynamo_limit", level);
    let lines = tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).with_max_level(level);
    tracing::subscriber::set_global_default(lines.finish().with(own))?;

    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    metrics::describe_gauge!(CONNECTIONS, "Open connections.");
    metrics::describe_counter!(
        BAD_REQUESTS,
        "Requests and connections that got no decision through a fault of the caller, or a cap."
    );
    let kept = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            kept.run_upkeep();
        }
    });
    Ok(handle)
}
