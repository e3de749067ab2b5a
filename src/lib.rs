//! Tower middleware that rate-limits a whole fleet with token buckets in one DynamoDB table.

pub mod admin;
#[cfg(feature = "blocking")]
pub mod blocking;
mod bucket;
mod dynamo;
pub mod extract;
mod limiter;
mod middleware;
mod model;
#[cfg(feature = "metrics")]
mod telemetry;

pub use limiter::{FailureMode, Lease, RateLimiter, RateLimiterBuilder};
pub use middleware::{
    Extraction, HeaderStyle, LeaseHandle, Outcome, RateLimit, RateLimitLayer, ResponseBody, ResponseFuture,
};
pub use model::{
    Access, CallOutcome, Charge, Error, ErrorKind, Event, Limit, LimitSource, LimitStatus, Period, Rejection,
    RejectionKind,
};

#[cfg(all(doctest, feature = "local", feature = "axum", feature = "blocking", feature = "metrics"))]
#[doc = include_str!("../docs/recipes.md")]
struct Recipes;
