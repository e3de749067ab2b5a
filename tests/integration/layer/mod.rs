//! The layer, the extractors, and the other ways in which an app meets the limiter.

#[cfg(all(feature = "blocking", feature = "local"))]
mod blocking;
mod budgets;
mod busy_tenant;
mod fuzz;
mod gateway;
mod grpc;
mod grpc_web;
mod harness;
mod headers;
mod identity;
#[cfg(feature = "lambda")]
mod lambda;
#[cfg(feature = "local")]
mod local;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "metrics")]
mod monitoring;
mod observability;
mod permits;
mod refusals;
mod retries;
mod serverless;
mod settlement;
mod shadows;
mod shared_buckets;
mod stacked_contention;
mod stacks;
mod units;
mod waiting;
