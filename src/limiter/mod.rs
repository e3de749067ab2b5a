//! The limiter as users hold it: its builder, the one path of an acquire, and the lease that this gives.

mod acquire;
mod bill;
mod builder;
mod extractor_log;
mod handle;
mod issue;
mod lazy_lease;
mod lease;
mod lifecycle;
mod redeem;
mod stacked;
mod tally;
mod unleased;

pub use builder::RateLimiterBuilder;
pub use handle::RateLimiter;
pub(crate) use lazy_lease::LazyLease;
pub use lease::Lease;
