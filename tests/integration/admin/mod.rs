//! What an operator does through the library, on the simulated table.

mod adjust;
mod cascade;
mod entities;
mod explain;
mod fleet;
mod format;
mod growth;
mod import;
mod limits;
mod manifest;
mod parsing;
mod release;
mod removal;
mod reports;
mod review;
mod summaries;
mod transactions;
mod usage;
