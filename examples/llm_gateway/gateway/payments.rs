//! The webhook by which a payment provider reports that a customer has bought credits.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::Admin;

use super::accounts::{self, CREDITS};

/// Stands in for the provider's signature, which a real gateway verifies.
const SECRET: &str = "whsec-demo";

#[derive(Deserialize)]
pub(super) struct Payment {
    id: String,
    customer: String,
    tokens: u64,
}

/// A provider sends a payment again until it gets a 2xx. With its id as the operation id, it is credited once.
pub(super) async fn receive(
    State(admin): State<Admin>,
    headers: HeaderMap,
    Json(payment): Json<Payment>,
) -> (StatusCode, &'static str) {
    if headers.get("x-webhook-secret").is_none_or(|secret| secret != SECRET) {
        return (StatusCode::UNAUTHORIZED, "wrong secret\n");
    }
    // Any id can have a balance, so money for a mistyped one would be stranded.
    if !accounts::is_customer(&payment.customer) {
        return (StatusCode::NOT_FOUND, "no such customer\n");
    }
    match admin.add_to_balance(&payment.customer, CREDITS, payment.tokens, &payment.id).await {
        Ok(true) => (StatusCode::OK, "credited\n"),
        Ok(false) => (StatusCode::OK, "already credited\n"),
        Err(error) => {
            tracing::warn!(%error, "a payment was not credited");
            match error.kind() {
                ErrorKind::Invalid | ErrorKind::Conflict => (StatusCode::UNPROCESSABLE_ENTITY, "invalid payment\n"),
                _ => (StatusCode::SERVICE_UNAVAILABLE, "send it again\n"),
            }
        }
    }
}
