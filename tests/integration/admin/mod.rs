//! What an operator does through the library, on the simulated table.

mod adjust;
mod cascade;
mod entities;
mod fleet;
mod format;
mod growth;
mod limits;
mod manifest;
mod parsing;
mod release;
mod reports;
mod transactions;
mod usage;
