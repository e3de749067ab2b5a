//! Which limits apply to a charge, and where each came from. Nothing here reads a table or a clock.

mod config;
mod fallback;
mod in_force;
mod notes;
mod split;
mod stack;
mod units;

pub(crate) use config::{Common, Config, Own};
pub(crate) use fallback::{Division, cover_by_balances};
pub(crate) use in_force::{InForce, Role, Sources, Tier, in_force};
pub(crate) use notes::{Changes, Line, Notes, Subject};
pub(crate) use split::{CostSplit, Holder};
pub(crate) use stack::{beyond_outer_layers, public_name};
pub(crate) use units::{borrow_units, borrow_units_among};
