//! The parts of gRPC over HTTP that the layer reads and writes.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};

pub(super) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(super) static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(super) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

pub(super) const UNKNOWN: u32 = 2;
pub(super) const PERMISSION_DENIED: u32 = 7;
pub(super) const RESOURCE_EXHAUSTED: u32 = 8;
pub(super) const INTERNAL: u32 = 13;
pub(super) const UNAVAILABLE: u32 = 14;
pub(super) const DATA_LOSS: u32 = 15;
pub(super) const UNAUTHENTICATED: u32 = 16;

/// The content type to answer with, if the request is a gRPC or gRPC-Web call.
pub(super) fn content_type(request: &Parts) -> Option<HeaderValue> {
    const TYPES: [&str; 3] = ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
    if request.method != Method::POST {
        return None;
    }
    let content_type = request.headers.get(CONTENT_TYPE)?.as_bytes();
    let base = content_type.split(|byte| matches!(byte, b'+' | b';')).next()?.trim_ascii();
    TYPES.into_iter().find(|known| base.eq_ignore_ascii_case(known.as_bytes())).map(HeaderValue::from_static)
}
