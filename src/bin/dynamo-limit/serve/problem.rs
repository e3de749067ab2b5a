//! Errors as RFC 9457 problems.

use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use tonic::{Code, Status};
use tower_dynamo_limit::{Error, ErrorKind, LimitStatus, Rejection, RejectionKind};

use super::telemetry::BAD_REQUESTS;

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
const REDUCED_CAPACITY: &str = "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";

#[derive(Debug)]
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
    /// The path to the part of the request's body that is at fault, such as `also[0].entity`.
    field: Option<String>,
    rejection: Option<Rejection>,
}

#[derive(Serialize)]
struct Body<'a> {
    r#type: &'a str,
    title: &'a str,
    status: u16,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
    #[serde(flatten)]
    refusal: Option<Refusal<'a>>,
}

#[derive(Serialize)]
struct Refusal<'a> {
    #[serde(rename = "violated-policies")]
    violated_policies: Vec<&'a str>,
    retry_after_seconds: Option<f64>,
    limits: &'a [LimitStatus],
}

impl Problem {
    /// For a request that gets no decision through a fault of its caller, or a cap.
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        metrics::counter!(BAD_REQUESTS, "status" => status.as_str().to_owned()).increment(1);
        Self { status, detail: detail.into(), field: None, rejection: None }
    }

    pub(super) fn in_field(field: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..Self::new(StatusCode::BAD_REQUEST, detail) }
    }

    /// For a field of the object at `path`.
    pub(super) fn under(self, path: &str) -> Self {
        Self { field: self.field.map(|field| format!("{path}.{field}")), ..self }
    }

    pub(super) fn into_grpc(self) -> Response {
        let code = match self.status {
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
            StatusCode::REQUEST_TIMEOUT => Code::DeadlineExceeded,
            StatusCode::NOT_FOUND => Code::Unimplemented,
            StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
            _ => Code::InvalidArgument,
        };
        Status::new(code, self.detail).into_http()
    }

    /// A whole HTTP/1.1 response, for a connection that is closed with no request read.
    pub(super) fn into_farewell(self) -> String {
        let (status, body) = (self.status, self.body());
        let length = body.len();
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/problem+json\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
        )
    }

    fn body(&self) -> String {
        let refusal = self.rejection.as_ref().map(|rejection| Refusal {
            violated_policies: rejection.violated().map(|status| status.limit().name()).collect(),
            retry_after_seconds: rejection.retry_after().map(|wait| wait.as_secs_f64()),
            limits: rejection.statuses(),
        });
        let r#type = match self.status {
            StatusCode::TOO_MANY_REQUESTS => QUOTA_EXCEEDED,
            StatusCode::SERVICE_UNAVAILABLE => REDUCED_CAPACITY,
            _ => "about:blank",
        };
        let (title, status) = (self.status.canonical_reason().unwrap_or_default(), self.status.as_u16());
        let body = Body { r#type, title, status, detail: &self.detail, field: self.field.as_deref(), refusal };
        serde_json::to_string(&body).unwrap_or_default()
    }
}

/// In whole seconds, so that a client that waits this long is not early.
pub(super) fn retry_after(rejection: &Rejection) -> Option<u64> {
    rejection.retry_after().map(|wait| (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1))
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection.kind() {
            RejectionKind::Limited | RejectionKind::NeverFits => StatusCode::TOO_MANY_REQUESTS,
            RejectionKind::Disabled => StatusCode::FORBIDDEN,
            RejectionKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, detail: rejection.to_string(), field: None, rejection: Some(rejection) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        // Of the calls that the server makes, only those on a token can meet the first two.
        let (status, field) = match error.kind() {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, Some("token")),
            ErrorKind::Conflict => (StatusCode::CONFLICT, Some("token")),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, None),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        Self { status, detail: error.to_string(), field: field.map(String::from), rejection: None }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let headers = [(CONTENT_TYPE, "application/problem+json"), (CACHE_CONTROL, "no-store")];
        let mut response = (self.status, headers, self.body()).into_response();
        let is_passing = self.status == StatusCode::SERVICE_UNAVAILABLE;
        if let Some(seconds) = self.rejection.as_ref().and_then(retry_after).or(is_passing.then_some(1)) {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Secret"));
        }
        response
    }
}
