//! Advice: how much to claim ahead, on which shard, in which form, and when to stop asking.
//!
//! Any of it may be wrong. A [`Strategy`] can read the ledger and never change it, so bad advice costs writes or
//! refuses too much, and cannot admit too much. The simulator holds it to that by running fleets on `hostile` advice.

mod advice;
mod advisor;
mod backoff;
mod context;
mod demand;
mod far;
mod flood;
mod forms;
pub(crate) mod heat;
mod hostile;
mod near;
mod pace;
mod prefetch;
mod routing;
mod spares;
mod tuned;
pub(crate) mod tuning;

pub(crate) use advice::{Ahead, Event, Pause, Prefetch, Route, Search, Strategy, View};
pub(crate) use advisor::Advisor;
pub(crate) use backoff::Backoff;
pub(crate) use context::{Context, Horizon};
pub(crate) use spares::{Crowd, Spares};
