//! Where a lease's layer stands among the others of its request.

use std::sync::atomic::AtomicBool;

#[derive(Default)]
pub(super) struct Nesting {
    /// Whether a layer further in has had the request.
    ///
    /// What a layer paid covers one request. If that is retried or fanned out further in, the rest pay for themselves.
    pub(super) is_passed_on: AtomicBool,
    /// Whether a layer further in refused the request, and gave back what this one took from the buckets that they
    /// share.
    pub(super) is_withdrawn: AtomicBool,
}
