//! Small state machines. Time and replies go in, and steps come out.

mod breaker;
pub(crate) mod bucket;
pub(crate) mod cascade;
mod health;
pub(crate) mod line;
pub(crate) mod permits;
mod refresh;
pub(crate) mod reshard;
mod retry;
mod retry_budget;
mod timer;
mod trouble;
mod watch;

pub(crate) use breaker::{Gate, Transition};
pub(crate) use health::{Backlog, CallKind, Health};
pub(crate) use refresh::{Freshness, Refresh};
pub(crate) use retry::Retry;
pub(crate) use retry_budget::Rank;
pub(crate) use timer::{Start, Timer};
pub(crate) use trouble::{Progress, Reaction, Trouble};
pub(crate) use watch::Watch;
