//! One node's side of one limit on concurrency: requests and replies go in, and answers and steps come out.
//!
//! [`Stake`](crate::ledger::Stake) keeps it exact. This adds the order of things: one step is under way at a time, it
//! makes all the writes that are due at once, and waiting requests are served first come first.

mod requests;
mod state;
mod steps;

pub(crate) use state::Permits;
pub(crate) use steps::PermitStep;
