//! A simulated DynamoDB for the real SDK: in process, under tokio's paused clock, and reproducible from one seed.
//!
//! A [`Table`] runs calls on the embedded engine, and bills and throttles them as the service does. Each node reaches
//! it through its own [`Link`], which has the node's clock and its share of the [`Faults`].

// Each test binary and benchmark that includes this module uses a part of it.
#![allow(dead_code, unused_imports)]

mod call;
mod capacity;
mod clock;
mod credentials;
mod engine;
mod faults;
mod link;
mod log;
mod table;

pub(crate) use call::{Call, ItemKey, Logged, Operation, Outcome};
pub(crate) use capacity::{Bill, Capacity};
pub(crate) use clock::{Clock, ms, run_paused, secs};
pub(crate) use faults::{Fault, Faults, ServiceError};
pub(crate) use link::Link;
pub(crate) use log::Log;
pub(crate) use table::Table;
