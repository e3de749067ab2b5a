//! One situation to a test, with the outcome that it must have.

mod bad_input;
mod cancelling;
mod settlement;
mod status;
