//! The server's flags, each with its environment variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use tower_dynamo_limit::{FailureMode, Limit, RateLimiterBuilder};
use tracing::level_filters::LevelFilter;

use super::auth;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The address for all routes, over HTTP/1.1 and HTTP/2. Any but loopback needs a secret
    #[arg(long, env = "RATE_LIMIT_LISTEN", default_value = "127.0.0.1:8080", value_name = "IP:PORT")]
    pub(super) listen: SocketAddr,
    /// Use a table in memory, to try the server out
    #[arg(long, env = "RATE_LIMIT_LOCAL", value_parser = BoolishValueParser::new())]
    pub(super) local: bool,
    /// A limit for every bucket, unless the table has one of its name, such as rpm=100/min. Repeat it, or put `;`
    /// between several
    #[arg(long = "limit", env = "RATE_LIMIT_LIMITS", value_name = "LIMIT", value_delimiter = ';')]
    pub(super) limits: Vec<Limit>,
    /// A file with the secret that callers must send in x-rate-limit-secret [default: the variable RATE_LIMIT_SECRET]
    #[arg(long, env = "RATE_LIMIT_SECRET_FILE", value_name = "FILE")]
    pub(super) secret_file: Option<PathBuf>,
    /// Listen beyond loopback with no secret, so that whoever can reach the port can spend and refund any customer's
    /// limits
    #[arg(long, env = "RATE_LIMIT_NO_SECRET", value_parser = BoolishValueParser::new())]
    pub(super) no_secret: bool,
    /// What to do while the table is down: closed, open, or local:NODES for a share of each limit
    #[arg(long, env = "RATE_LIMIT_FAILURE_MODE", default_value = "closed", value_name = "MODE", value_parser = failure_mode)]
    failure_mode: FailureMode,
    /// How long a decision may wait for the table
    #[arg(long, env = "RATE_LIMIT_DEADLINE_MS", default_value_t = 1000, value_name = "MS", value_parser = 1..=60_000)]
    deadline_ms: i64,
    /// Record usage, and keep it for this many days
    #[arg(long, env = "RATE_LIMIT_USAGE_DAYS", value_name = "DAYS", value_parser = 1..=3_650)]
    usage_days: Option<i64>,
    /// What `status` calls this server beside its permits
    #[arg(long, env = "RATE_LIMIT_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// The most connections that may be open
    #[arg(long, env = "RATE_LIMIT_MAX_CONNECTIONS", default_value_t = 900, value_name = "N", value_parser = 1..=1_000_000)]
    max_connections: i64,
    /// How long a client may take to send a head or a body, or to read, and how long an HTTP/1.1 connection may be idle
    #[arg(long, env = "RATE_LIMIT_CLIENT_TIMEOUT_SECONDS", default_value_t = 30, value_name = "SECONDS", value_parser = 1..=3_600)]
    client_timeout_seconds: i64,
    /// How long requests have to finish after SIGTERM
    #[arg(long, env = "RATE_LIMIT_DRAIN_SECONDS", default_value_t = 20, value_name = "SECONDS", value_parser = 0..=3_600)]
    drain_seconds: i64,
    /// The least severe lines to log: off, error, warn, info or debug
    #[arg(long, env = "RATE_LIMIT_LOG", default_value = "info", value_name = "LEVEL")]
    pub(super) log: LevelFilter,
    /// Charge nothing for hits that are refused. Give this if Envoy sends no reports at the end of a stream
    #[arg(long, env = "RATE_LIMIT_ENVOY_NO_REPORTS", value_parser = BoolishValueParser::new(), help_heading = "Envoy")]
    pub(super) envoy_no_reports: bool,
    #[command(flatten)]
    pub(super) auth: auth::Arguments,
}

impl Arguments {
    pub(super) fn configure(&self, builder: RateLimiterBuilder) -> RateLimiterBuilder {
        let builder = builder.default_limits(self.limits.clone()).failure_mode(self.failure_mode);
        let mut builder = builder.deadline(Duration::from_millis(self.deadline_ms.unsigned_abs()));
        if let Some(days) = self.usage_days {
            builder = builder.record_usage(Duration::from_secs(days.unsigned_abs() * 86_400));
        }
        if let Some(name) = &self.node_name {
            builder = builder.node_name(name);
        }
        builder
    }

    pub(super) fn max_connections(&self) -> usize {
        self.max_connections as usize
    }

    pub(super) fn client_timeout(&self) -> Duration {
        Duration::from_secs(self.client_timeout_seconds.unsigned_abs())
    }

    pub(super) fn drain_time(&self) -> Duration {
        Duration::from_secs(self.drain_seconds.unsigned_abs())
    }
}

fn failure_mode(text: &str) -> Result<FailureMode, &'static str> {
    let nodes = text.strip_prefix("local:").and_then(|nodes| nodes.parse().ok()).filter(|nodes| *nodes > 0);
    match (text, nodes) {
        ("closed", _) => Ok(FailureMode::Closed),
        ("open", _) => Ok(FailureMode::Open),
        (_, Some(nodes)) => Ok(FailureMode::local(nodes)),
        _ => Err("write closed, open, or local: and the size of the fleet, such as local:4"),
    }
}
