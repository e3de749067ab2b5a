//! The parts of gRPC over HTTP that the layer reads and writes.

use http::header::{ACCEPT, CONTENT_TYPE};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Native,
    Web,
    WebText,
}

impl Protocol {
    /// The protocol to answer in, if the request is a gRPC or gRPC-Web call.
    pub(super) fn of(request: &Parts) -> Option<Self> {
        if request.method != Method::POST {
            return None;
        }
        let sent = Self::named(request.headers.get(CONTENT_TYPE)?)?;
        // A browser may send in one form and ask for the other.
        match request.headers.get(ACCEPT).and_then(Self::named) {
            Some(accepted) if sent != Self::Native && accepted != Self::Native => Some(accepted),
            _ => Some(sent),
        }
    }

    pub(super) fn named(content_type: &HeaderValue) -> Option<Self> {
        let base = content_type.as_bytes().split(|byte| matches!(byte, b'+' | b';')).next()?.trim_ascii();
        let all = [Self::Native, Self::Web, Self::WebText];
        all.into_iter().find(|known| base.eq_ignore_ascii_case(known.content_type().as_bytes()))
    }

    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Native => "application/grpc",
            Self::Web => "application/grpc-web",
            Self::WebText => "application/grpc-web-text",
        }
    }
}
