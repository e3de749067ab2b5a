//! One situation to a test, with the outcome that it must have.

mod accounting;
mod bad_input;
mod bad_items;
mod cancelling;
mod caps;
mod changed_limits;
mod clock_skew;
mod credentials;
mod debts;
mod format;
mod isolation;
mod local_share;
mod outage;
mod prefetch;
mod quotas;
mod races;
mod recovery;
mod service_errors;
mod set_up;
mod settlement;
mod sharding;
mod shutdown;
mod slowness;
mod status;
mod thrift;
