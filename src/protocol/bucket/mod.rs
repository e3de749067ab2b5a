//! One node's side of one bucket: requests and replies go in, and answers and steps come out.
//!
//! [`Bucket`] asks its strategy what to do, and its ledger to do it. It adds the order of things: requests are served
//! first come first, one step is under way at a time, and debts take turns with claims.

mod admission;
mod ask;
mod describe;
mod machine;
mod queue;
mod raise;
mod seal_wait;
mod settlement;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod thresholds;
mod throttling;
mod writer;

pub(crate) use ask::{Answer, Ask, Grant, Outlook};
pub(crate) use machine::Bucket;
pub(crate) use step::Step;
pub(crate) use thresholds::Crossing;

pub(crate) use crate::ledger::{Balances, Claim, Credit, Receipt};
pub(crate) use crate::strategy::Context;
