//! A limiter for programs with no async runtime. It needs the feature `blocking`.
//!
//! It has one thread of its own, which makes the calls to the table. A request that memory can answer stays on the
//! caller's thread.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use tower_dynamo_limit::{Charge, Limit, blocking};
//!
//! let limiter = blocking::RateLimiter::from_env("rate-limits", |builder| {
//!     builder.default_limits([Limit::per_minute("rows", 10_000)])
//! })?;
//! let charge = Charge::new("importer", "crm").cost("rows", 500).max_wait(Duration::from_secs(60));
//! let mut lease = limiter.acquire(charge)?;
//! lease.set_cost("rows", 420);
//! lease.commit()?;
//! limiter.shutdown()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It can be built, used and dropped inside an async runtime too, though each call then holds up that thread. An
//! [event hook](crate::RateLimiterBuilder::on_event) may run on the limiter's thread, so it must not call the limiter.

mod lease;
mod limiter;
mod worker;

pub use lease::Lease;
pub use limiter::RateLimiter;
