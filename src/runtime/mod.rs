//! Tasks, timers, caches and caps. It carries out the steps of `protocol` against the table.
//!
//! A [`Cache`] keeps a [`Slot`] for each bucket that the node has seen lately. A request is answered under that slot's
//! lock if it can be. Otherwise it joins the bucket's queue, and the slot's driver task makes the calls.

mod admission;
mod adoption;
mod bucket_calls;
mod bucket_lease;
mod cache;
mod call_queue;
mod changes;
mod consult;
mod create_table;
mod driver;
mod fallbacks;
mod fetch;
mod host;
mod keeper;
mod line;
mod load;
mod log_pace;
mod lone;
mod meter;
mod monitor;
mod node;
mod open_leases;
mod permit;
mod permit_driver;
mod reshard;
mod resolve;
mod settings;
mod settlement;
mod shared_policies;
mod slot;
mod status;
mod storage;
mod table;
mod take;
mod target;
mod timers;
mod token_holdings;
mod wait;
mod waiters;
mod watcher;

pub(crate) use admission::Waiting;
pub(crate) use adoption::{adopt, forgive, owe};
pub(crate) use bucket_lease::{BucketLease, BucketLeases};
pub(crate) use cache::Cache;
pub(crate) use consult::Trust;
pub(crate) use create_table::create_table;
pub(crate) use driver::flush;
pub(crate) use log_pace::LogPace;
pub(crate) use lone::take_lone;
pub(crate) use node::Node;
pub(crate) use open_leases::OpenLease;
pub(crate) use permit::{PermitWatch, any_lost};
pub(crate) use reshard::rescue_reshard;
pub(crate) use resolve::resolve;
pub(crate) use settings::Settings;
pub(crate) use settlement::Settlement;
pub(crate) use slot::Slot;
pub(crate) use status::{read_permits, read_snapshot, read_statuses};
pub(crate) use table::Table;
pub(crate) use take::{Taken, take_from_memory, take_from_table};
pub(crate) use timers::penalize;
pub(crate) use token_holdings::move_holdings;
pub(crate) use wait::{must_queue, wait_and_take};
