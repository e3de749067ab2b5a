//! Which limits apply to a charge, and where each came from. Nothing here reads a table or a clock.

mod merge;
mod stack;
mod units;

pub(crate) use merge::{Plans, merge};
pub(crate) use stack::{beyond_outer_layers, public_name};
pub(crate) use units::{borrow_units, borrow_units_among};
