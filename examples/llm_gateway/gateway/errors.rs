//! Errors in the shape that OpenAI's clients expect.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Response, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tower_dynamo_limit::{Period, Rejection, RejectionKind};

fn error(kind: &str, code: &str, message: &str) -> Value {
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

pub(super) fn invalid(status: StatusCode, code: &str, message: &str) -> Response<Body> {
    (status, Json(error("invalid_request_error", code, message))).into_response()
}

/// Replaces a refusal's body, and keeps its status and its `Retry-After`.
pub(super) fn reword(rejection: &Rejection, _: &Parts, response: &mut Response<Bytes>) {
    let out_of_quota = rejection.violated().any(|status| status.limit().period() == Period::CalendarMonth);
    // The budget and the credits are the pooled limits. No purchase helps a request that is too large for a rate.
    let is_too_large = rejection.violated().any(|status| status.wait().is_none() && !status.limit().is_pooled());
    let body = match rejection.kind() {
        RejectionKind::Limited | RejectionKind::NeverFits if out_of_quota && !is_too_large => {
            error("insufficient_quota", "insufficient_quota", "This month's budget is too low. Buy credits to go on.")
        }
        RejectionKind::Limited | RejectionKind::NeverFits => {
            let unit = rejection.violated().next().map_or("requests", |status| status.limit().unit_name());
            error(unit, "rate_limit_exceeded", &rejection.to_string())
        }
        RejectionKind::Unidentified => error("invalid_request_error", "invalid_api_key", "The API key is not known."),
        RejectionKind::Disabled => error("invalid_request_error", "access_disabled", "The account is disabled."),
        // The text of these can hold the table's errors.
        _ => error("server_error", "server_error", "The gateway cannot take requests now."),
    };
    *response.body_mut() = body.to_string().into();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if out_of_quota || rejection.retry_after().is_none() {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
}
