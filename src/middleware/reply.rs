//! The default reply to a refused request. It names limits, but never an entity or a rejection's cause.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_EXPOSE_HEADERS, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::grpc::{self, Protocol};
use super::grpc_web;
use super::headers::number;
use super::memo::Memo;
use super::window::whole_seconds;
use crate::policy::public_name;
use crate::{LimitStatus, Rejection, RejectionKind};

/// The headers of a reply with those of any [`HeaderStyle`](super::HeaderStyle).
const MOST_HEADERS: usize = 6;
const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types";

thread_local! {
    /// A flood is made of these.
    static LIMITED_PROBLEMS: Memo<Bytes> = const { Memo::new() };
}

pub(super) fn to(rejection: &Rejection, request: &Parts) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.headers_mut() = HeaderMap::with_capacity(MOST_HEADERS);
    response.headers_mut().insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    match Protocol::of(request) {
        Some(protocol) => write_grpc(rejection, protocol, request, response.headers_mut()),
        None => write_problem(rejection, &mut response),
    }
    response
}

/// Does what the protocol demands of the reply as the app has left it.
pub(super) fn finish(response: &mut Response<Bytes>, request: &Parts, challenge: &HeaderValue) {
    if response.status() == StatusCode::UNAUTHORIZED && !response.headers().contains_key(WWW_AUTHENTICATE) {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge.clone());
    }
    // Every browser's POST has an origin. Other clients can read the headers.
    if response.body().is_empty() && request.headers.contains_key(ORIGIN) {
        *response.body_mut() = grpc_web::status_frame(response.headers()).unwrap_or_default();
    }
    if request.method == Method::HEAD {
        // hyper drops the body on HTTP/1, but sends it on HTTP/2, where the client takes it for a protocol error.
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}

/// The HTTP status, the gRPC status, and the reason in words.
fn describe(kind: RejectionKind) -> (StatusCode, u32, &'static str) {
    use RejectionKind::*;
    match kind {
        Limited => (StatusCode::TOO_MANY_REQUESTS, grpc::RESOURCE_EXHAUSTED, "Rate limit exceeded"),
        NeverFits => {
            (StatusCode::TOO_MANY_REQUESTS, grpc::RESOURCE_EXHAUSTED, "The request costs more than the limit allows")
        }
        Disabled => (StatusCode::FORBIDDEN, grpc::PERMISSION_DENIED, "Access is disabled"),
        Unidentified => (StatusCode::UNAUTHORIZED, grpc::UNAUTHENTICATED, "The caller could not be identified"),
        Unavailable => (StatusCode::SERVICE_UNAVAILABLE, grpc::UNAVAILABLE, "Rate limits cannot be checked now"),
        Misconfigured => (StatusCode::INTERNAL_SERVER_ERROR, grpc::INTERNAL, "Rate limits cannot be checked"),
    }
}

pub(super) fn retry_seconds(rejection: &Rejection) -> Option<u64> {
    rejection.retry_after().map(|wait| whole_seconds(wait).max(1))
}

fn write_problem(rejection: &Rejection, response: &mut Response<Bytes>) {
    *response.status_mut() = describe(rejection.kind()).0;
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
    if let Some(seconds) = retry_seconds(rejection) {
        response.headers_mut().insert(RETRY_AFTER, number(seconds));
    }
    *response.body_mut() = match rejection.kind() {
        RejectionKind::Limited => Memo::recall(
            &LIMITED_PROBLEMS,
            rejection.violated().map(LimitStatus::limit),
            || problem(rejection),
            Bytes::clone,
        ),
        _ => problem(rejection),
    };
}

/// An RFC 9457 problem. A limit's name has no character that JSON escapes.
fn problem(rejection: &Rejection) -> Bytes {
    let (status, _, detail) = describe(rejection.kind());
    let (problem_type, title) = match status {
        StatusCode::TOO_MANY_REQUESTS => (format!("{PROBLEM_TYPES}#quota-exceeded"), "Quota Exceeded"),
        StatusCode::SERVICE_UNAVAILABLE => {
            (format!("{PROBLEM_TYPES}#temporary-reduced-capacity"), "Temporary Reduced Capacity")
        }
        _ => ("about:blank".to_owned(), status.canonical_reason().unwrap_or_default()),
    };
    let violated = match violated_names(rejection).join(r#"",""#) {
        names if names.is_empty() => names,
        names => format!(r#","violated-policies":["{names}"]"#),
    };
    let status = status.as_u16();
    format!(r#"{{"type":"{problem_type}","title":"{title}","status":{status},"detail":"{detail}"{violated}}}"#).into()
}

fn violated_names(rejection: &Rejection) -> Vec<&str> {
    let mut names: Vec<_> = rejection.violated().map(|status| public_name(status.limit())).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// A "trailers-only" reply: HTTP 200, the status in the headers, and no message.
fn write_grpc(rejection: &Rejection, protocol: Protocol, request: &Parts, headers: &mut HeaderMap) {
    let (_, code, reason) = describe(rejection.kind());
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(protocol.content_type()));
    if protocol == Protocol::Native && request.headers.contains_key(ORIGIN) {
        // A browser's call was translated further out, and its status will stay in the headers.
        let exposed = HeaderValue::from_static("grpc-status, grpc-message, grpc-retry-pushback-ms");
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    }
    headers.insert(&grpc::STATUS, number(code.into()));
    let message = match violated_names(rejection).join(", ") {
        names if names.is_empty() => reason.to_owned(),
        names => format!("{reason}: {names}"),
    };
    if let Ok(message) = HeaderValue::try_from(message) {
        headers.insert(&grpc::MESSAGE, message);
    }
    // A negative pushback tells a client not to retry.
    headers.insert(&grpc::PUSHBACK, rejection.retry_after().map_or(HeaderValue::from_static("-1"), pushback));
}

/// Whole milliseconds, within the 32 bits that gRPC clients parse.
fn pushback(wait: Duration) -> HeaderValue {
    number(wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64)
}
