//! How a request ended, which decides what it costs.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};

use http::{HeaderMap, StatusCode};

use super::grpc;

pub(super) type RefundPolicy = dyn Fn(&Outcome<'_>) -> bool + Send + Sync;

/// How a request ended, as [`refund_if`](crate::RateLimitLayer::refund_if) sees it for one unit.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    ending: &'a Ending,
    unit: &'a str,
    has_true_cost: bool,
}

impl<'a> Outcome<'a> {
    pub(super) fn new(ending: &'a Ending, unit: &'a str, has_true_cost: bool) -> Self {
        Self { ending, unit, has_true_cost }
    }

    /// The response's status. It is `None` if the inner service failed or panicked, or the client left before then.
    pub fn status(&self) -> Option<StatusCode> {
        self.ending.status()
    }

    /// The `grpc-status` in the response's trailers or headers, or in the trailers that end a gRPC-Web body.
    pub fn grpc_status(&self) -> Option<u32> {
        self.ending.grpc_status()
    }

    /// Whether the inner service returned an error, a 5xx, or the gRPC status `UNKNOWN`, `INTERNAL`, `UNAVAILABLE` or
    /// `DATA_LOSS`.
    ///
    /// A hang-up, a panic, a body that breaks off and a missed gRPC deadline do not count, since a client can cause
    /// them after the work is done.
    pub fn is_server_fault(&self) -> bool {
        self.ending.is_server_fault()
    }

    /// The unit being settled.
    pub fn unit(&self) -> &'a str {
        self.unit
    }

    /// Whether the unit's true cost was [set](crate::LeaseHandle::set_cost).
    pub fn has_true_cost(&self) -> bool {
        self.has_true_cost
    }

    pub(super) fn is_refunded_by_default(&self) -> bool {
        self.is_server_fault() && !self.has_true_cost
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("status", &self.status())
            .field("grpc_status", &self.grpc_status())
            .field("is_server_fault", &self.is_server_fault())
            .field("unit", &self.unit)
            .field("has_true_cost", &self.has_true_cost)
            .finish()
    }
}

/// What the layer has seen of a response. It starts as abandoned.
///
/// Only the response writes it. Another thread reads it only after dropping the last handle, which orders the two.
#[derive(Default)]
pub(super) struct Ending {
    /// Zero for none.
    status: AtomicU16,
    /// One more than the code, and zero for none.
    grpc_status: AtomicU32,
    failed: AtomicBool,
}

impl Ending {
    #[inline]
    pub(super) fn record_response(&self, status: StatusCode, headers: &HeaderMap) {
        self.status.store(status.as_u16(), Relaxed);
        self.record_grpc_status(headers);
    }

    #[inline]
    pub(super) fn record_grpc_status(&self, fields: &HeaderMap) {
        if let Some(code) = fields.get(&grpc::STATUS).and_then(|code| code.to_str().ok()?.parse::<u32>().ok()) {
            self.record_grpc_code(code);
        }
    }

    pub(super) fn record_grpc_code(&self, code: u32) {
        self.grpc_status.store(code.saturating_add(1), Relaxed);
    }

    pub(super) fn record_error(&self) {
        self.failed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_server_fault(&self) -> bool {
        self.failed.load(Relaxed)
            || self.status().is_some_and(|status| status.is_server_error())
            || matches!(self.grpc_status(), Some(grpc::UNKNOWN | grpc::INTERNAL | grpc::UNAVAILABLE | grpc::DATA_LOSS))
    }

    /// Whether a limit further in refused the request.
    #[inline]
    pub(super) fn is_refusal(&self) -> bool {
        self.status() == Some(StatusCode::TOO_MANY_REQUESTS) || self.grpc_status() == Some(grpc::RESOURCE_EXHAUSTED)
    }

    #[inline]
    fn status(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.status.load(Relaxed)).ok()
    }

    #[inline]
    fn grpc_status(&self) -> Option<u32> {
        self.grpc_status.load(Relaxed).checked_sub(1)
    }
}
