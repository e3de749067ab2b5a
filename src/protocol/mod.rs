//! Small state machines. Time and replies go in, and steps come out.

mod breaker;
pub(crate) mod bucket;
mod retry_budget;

pub(crate) use breaker::{Breaker, Gate, Transition};
pub(crate) use retry_budget::{Rank, RetryBudget};
