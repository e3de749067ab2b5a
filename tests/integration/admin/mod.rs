//! What an operator does through the library, on the simulated table.

mod adjust;
mod entities;
mod fleet;
mod limits;
