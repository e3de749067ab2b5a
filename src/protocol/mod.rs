//! Small state machines about the table as a whole. Time and replies go in, and decisions come out.

mod breaker;
mod retry_budget;

pub(crate) use breaker::{Breaker, Gate, Transition};
pub(crate) use retry_budget::{Rank, RetryBudget};
