//! Tower middleware that rate-limits a whole fleet with token buckets in one DynamoDB table.
//!
//! A limit holds across every server and Lambda function that shares the table. A tenant with steady traffic is
//! answered from memory, out of units that the node claimed ahead, so it neither runs up the bill nor throttles its
//! neighbours. An occasional one, and any on Lambda, costs about one write a request.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use tower_dynamo_limit::{Limit, RateLimitLayer, RateLimiter, extract};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let builder = RateLimiter::from_env("rate-limits").await;
//!     let limiter = builder.default_limits([Limit::per_minute("rpm", 100)]).build()?;
//!     limiter.warm_up().await?; // Connects, and checks the table.
//!
//!     let app = Router::new()
//!         .route("/", get(async || "Hello!"))
//!         .layer(RateLimitLayer::new(limiter.clone(), extract::api_key("x-api-key")));
//!     axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await?;
//!     Ok(limiter.shutdown().await?)
//! }
//! ```
//!
//! Make the table once, outside the app: with `dynamo-limit table create`, or from the CloudFormation or Terraform that
//! `dynamo-limit table template` prints. To try it with no AWS account, turn on the feature `local` and start from
//! `RateLimiter::local()`.
//!
//! # The way of a request
//!
//! 1. An [extractor](extract) makes a [`Charge`] of it: who pays (the *entity*), for what (the *resource*), and how
//!    much. Each entity and resource has a *bucket*.
//! 2. The [`RateLimiter`] takes the cost from every [`Limit`] of the bucket, or from none. It gives a [`Lease`] or a
//!    [`Rejection`].
//! 3. The [`RateLimitLayer`] answers a rejection itself, with 429 and `Retry-After` if a limit had no room. Otherwise
//!    it calls your service, which can report the true cost through a [`LeaseHandle`].
//! 4. When the response has ended, the lease is committed, or given back if the server was at fault.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | limit tokens or bytes, or charge a user and a team together | [`Charge::cost`], [`Charge::also`] |
//! | cap the requests in flight | [`Limit::concurrent`] |
//! | limit work that is not HTTP | [`RateLimiter::acquire`] |
//! | settle in another process, such as a queue's worker | [`Lease::into_token`] |
//! | wait for room instead of being refused | [`Charge::max_wait`] |
//! | choose what happens when DynamoDB is down | [`FailureMode`] |
//! | change one customer's limits with no deploy | [`admin`] |
//! | sell plans, budgets and credits | [`admin::Scope::tier`], [`Limit::pooled`], [`Limit::fallback`] |
//! | change what is refunded, or how a refusal reads | [`RateLimitLayer::refund_if`], [`RateLimitLayer::on_reject`] |
//! | try a limit without enforcing it | [`Limit::shadow`] |
//!
//! The package's `docs` folder has a longer guide, recipes, the guarantees, and how to size and run a table.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `local` | `RateLimiter::local()`, on a table embedded in the process, for examples and tests |
//! | `axum` | the matched route of axum 0.8 as the resource, and its peer address |
//! | `tonic` | the peer address of a tonic 0.14 server |
//! | `lambda` | the source address of a `lambda_http` 1 event |
//! | `blocking` | a limiter for programs with no async runtime |
//! | `metrics` | counters and histograms, through `metrics` 0.25 |
//! | `serde` | `Serialize` for limits, statuses and usage |
//! | `cli` | the operator's `dynamo-limit` binary |
//!
//! The layer itself works with axum, hyper, tonic and `lambda_http` with no feature on. A feature sees only the version
//! of the other crate that it names.
//!
//! # Stability
//!
//! Everything in this documentation keeps working in later releases. Items that are hidden from it serve the crate's
//! own CLI and tests, and may change, as may the wording of errors and logs. The minimum Rust version is 1.94.1, and
//! follows the AWS SDK's.

pub mod admin;
#[cfg(feature = "blocking")]
pub mod blocking;
mod dynamo;
pub mod extract;
mod ledger;
mod limiter;
mod middleware;
mod model;
mod policy;
mod protocol;
mod runtime;
mod strategy;
#[cfg(feature = "metrics")]
mod telemetry;

pub use limiter::{Lease, RateLimiter, RateLimiterBuilder};
pub use middleware::{
    Extraction, HeaderStyle, LeaseHandle, Outcome, RateLimit, RateLimitLayer, ResponseBody, ResponseFuture,
};
pub use model::{
    CallOutcome, Charge, Error, ErrorKind, Event, FailureMode, LeaseToken, Limit, LimitSource, LimitStatus, Period,
    PermitHolder, Rejection, RejectionKind,
};

#[cfg(all(doctest, feature = "local", feature = "axum", feature = "blocking", feature = "metrics"))]
#[doc = include_str!("../docs/recipes.md")]
struct Recipes;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/tenants.md")]
struct Tenants;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/budgets.md")]
struct Budgets;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/pricing.md")]
struct Pricing;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/concurrency.md")]
struct Concurrency;

#[cfg(all(doctest, feature = "local"))]
#[doc = include_str!("../docs/tokens.md")]
struct Tokens;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
