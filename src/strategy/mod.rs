//! Advice, which may be wrong: it can cost writes or refuse too much, and can never admit too much.

mod backoff;
pub(crate) mod tuning;

pub(crate) use backoff::Backoff;
