//! Fleets of real limiters on a simulated table, under paused time. `docs/testing.md` describes the method.

#[path = "../support/mod.rs"]
mod support;

mod directed;
mod fleet;
mod oracle;
mod rig;
mod scale;
mod simulated_table;
