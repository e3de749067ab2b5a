//! Acquire, settle, renew and status.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde_json::json;
use tower_dynamo_limit::{Charge, RateLimiter};

use super::admission;
use super::requests::{ChargeRequest, Json, RenewRequest, SettleRequest};
use crate::serve::problem::Problem;
use crate::times::stamp;

type Answer = Result<Response, Problem>;

pub(in crate::serve) fn routes(limiter: RateLimiter) -> Router {
    Router::new()
        .route("/v1/acquire", post(acquire))
        .route("/v1/settle", post(settle))
        .route("/v1/renew", post(renew))
        .route("/v1/status", post(status))
        .with_state(limiter)
}

async fn acquire(State(limiter): State<RateLimiter>, Json(request): Json<ChargeRequest>) -> Answer {
    let (charge, life) = request.check()?;
    match life {
        // Boxed, since most requests need no token and this future is large.
        Some(life) => Box::pin(acquire_token(&limiter, charge, life)).await,
        None => reply(admission::to_json(None, &limiter.acquire(charge.without_permits()).await?.statuses())),
    }
}

async fn acquire_token(limiter: &RateLimiter, charge: Charge, life: Duration) -> Answer {
    let lease = limiter.acquire(charge).await?;
    let statuses = lease.statuses();
    reply(admission::to_json(Some(lease.into_token(life).await?), &statuses))
}

async fn settle(State(limiter): State<RateLimiter>, Json(request): Json<SettleRequest>) -> Answer {
    let is_first = match request.check()? {
        (token, Some(costs)) => limiter.commit_token(&token, costs).await?,
        (token, None) => limiter.compensate_token(&token).await?,
    };
    reply(json!({"changed": is_first}).to_string())
}

async fn renew(State(limiter): State<RateLimiter>, Json(request): Json<RenewRequest>) -> Answer {
    let (token, life) = request.check()?;
    reply(json!({"expires_at": stamp(limiter.renew_token(&token, life).await?)}).to_string())
}

async fn status(State(limiter): State<RateLimiter>, Json(request): Json<ChargeRequest>) -> Answer {
    reply(json!({"limits": limiter.status(request.check()?.0).await?}).to_string())
}

fn reply(json: impl Into<Body>) -> Answer {
    let mut response = Response::new(json.into());
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    Ok(response)
}
