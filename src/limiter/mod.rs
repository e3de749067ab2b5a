//! The limiter: it runs each bucket's protocol against the table, within deadlines and caps.
//!
//! A [`RateLimiter`] keeps a [`Slot`](slot::Slot) for each bucket that it has seen lately. A request is answered under
//! that slot's lock if it can be. Otherwise it joins the slot's queue, and the slot's driver task makes the calls.

mod account;
mod acquire;
mod builder;
mod cache;
mod calls;
mod config;
mod create_table;
mod driver;
mod extractor_log;
mod handle;
mod health;
mod lease;
mod lifecycle;
mod line;
mod load;
mod meter;
mod node;
mod operator;
mod portions;
mod reshard;
mod resolve;
mod settings;
mod share;
mod slot;
mod stacked;
mod stacked_usage;
mod status;
mod tally;
mod turnstile;
mod wait;
mod waiters;

pub use builder::RateLimiterBuilder;
pub(crate) use calls::Operation;
pub use handle::RateLimiter;
pub use lease::Lease;
pub(crate) use lease::Settlement;
pub(crate) use node::Node;
pub(crate) use operator::{InCode, InForce};
pub use settings::FailureMode;
