//! What an operator does through the library, on the simulated table.

mod adjust;
mod cascade;
mod entities;
mod fleet;
mod format;
mod limits;
mod manifest;
mod parsing;
mod reports;
mod usage;
