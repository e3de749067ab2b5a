//! One situation to a test, with the outcome that it must have.

mod accounting;
mod bad_input;
mod bad_items;
mod cancelling;
mod caps;
mod clock_skew;
mod format;
mod outage;
mod prefetch;
mod service_errors;
mod set_up;
mod settlement;
mod sharding;
mod shutdown;
mod status;
