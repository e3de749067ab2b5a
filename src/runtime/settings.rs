//! What a limiter was built with.

use std::time::Duration;

use crate::model::{FailureMode, Limit};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) default_limits: Vec<Limit>,
    pub(crate) deadline: Duration,
    pub(crate) failure_mode: FailureMode,
    pub(crate) serverless: bool,
    /// `None` for a random one.
    pub(crate) node_name: Option<String>,
    /// `None` for the default.
    pub(crate) claim_ahead: Option<f64>,
    pub(crate) partition_wcu: u32,
    pub(crate) max_shards: u32,
    pub(crate) max_buckets: usize,
    pub(crate) max_waiters: usize,
    pub(crate) max_calls: usize,
    pub(crate) config_cache_time: Duration,
    /// `None` unless usage is recorded.
    pub(crate) usage_retention: Option<Duration>,
    pub(crate) usage_flush_interval: Duration,
    pub(crate) random_seed: Option<u64>,
    pub(crate) hostile_seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_limits: Vec::new(),
            deadline: Duration::from_secs(1),
            failure_mode: FailureMode::Closed,
            serverless: may_be_frozen(|name| std::env::var_os(name).is_some()),
            node_name: None,
            claim_ahead: None,
            partition_wcu: 1000,
            max_shards: 32,
            max_buckets: 50_000,
            max_waiters: 16_384,
            max_calls: 512,
            config_cache_time: Duration::from_secs(60),
            usage_retention: None,
            usage_flush_interval: Duration::from_secs(60),
            random_seed: None,
            hostile_seed: None,
        }
    }
}

/// Lambda freezes a process between invocations. Managed Instances keep running, and only they are told a concurrency.
fn may_be_frozen(is_set: impl Fn(&str) -> bool) -> bool {
    is_set("AWS_LAMBDA_FUNCTION_NAME") && !is_set("AWS_LAMBDA_MAX_CONCURRENCY")
}

#[cfg(test)]
mod tests {
    use super::may_be_frozen;

    #[test]
    fn lambda_is_serverless_but_for_managed_instances() {
        let is_serverless = |variables: &[&str]| may_be_frozen(|name| variables.contains(&name));
        assert!(!is_serverless(&[]));
        assert!(is_serverless(&["AWS_LAMBDA_FUNCTION_NAME"]));
        assert!(!is_serverless(&["AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_MAX_CONCURRENCY"]));
    }
}
