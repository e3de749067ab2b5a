//! Acquire, settle, renew and status.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde::{Serialize, Serializer};
use serde_json::json;
use tower_dynamo_limit::{Charge, LimitStatus, Period, RateLimiter};

use super::requests::{ChargeRequest, Json, RenewRequest, SettleRequest};
use crate::serve::problem::Problem;
use crate::times::stamp;

type Answer = Result<Response, Problem>;

#[derive(Serialize)]
struct Admission<'a> {
    token: Option<String>,
    #[serde(serialize_with = "as_standings")]
    limits: &'a [LimitStatus],
}

fn as_standings<S: Serializer>(statuses: &[LimitStatus], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(statuses.iter().map(Standing::from))
}

/// The part of a [`LimitStatus`] that a caller needs for its own headers. Writing the whole would take longer than the
/// decision.
#[derive(Serialize)]
struct Standing<'a> {
    entity: &'a str,
    resource: &'a str,
    limit: NamedLimit<'a>,
    remaining: u64,
    full_in_seconds: f64,
}

#[derive(Serialize)]
struct NamedLimit<'a> {
    name: &'a str,
    capacity: Option<u64>,
}

impl<'a> From<&'a LimitStatus> for Standing<'a> {
    fn from(status: &'a LimitStatus) -> Self {
        let limit = status.limit();
        Self {
            entity: status.entity(),
            resource: status.resource(),
            limit: NamedLimit {
                name: limit.name(),
                capacity: (limit.period() != Period::Balance).then(|| limit.capacity()),
            },
            remaining: status.remaining(),
            full_in_seconds: status.full_in().as_secs_f64(),
        }
    }
}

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
    let (token, statuses) = match life {
        // Boxed, since most requests need none and this future is large.
        Some(life) => Box::pin(issue(&limiter, charge, life)).await?,
        None => (None, limiter.acquire(charge.without_permits()).await?.statuses()),
    };
    reply(&Admission { token, limits: &statuses })
}

async fn issue(
    limiter: &RateLimiter,
    charge: Charge,
    life: Duration,
) -> Result<(Option<String>, Vec<LimitStatus>), Problem> {
    let lease = limiter.acquire(charge).await?;
    let statuses = lease.statuses();
    Ok((Some(lease.into_token(life).await?.to_string()), statuses))
}

async fn settle(State(limiter): State<RateLimiter>, Json(request): Json<SettleRequest>) -> Answer {
    let is_first = match request.check()? {
        (token, Some(costs)) => limiter.commit_token(&token, costs).await?,
        (token, None) => limiter.compensate_token(&token).await?,
    };
    reply(&json!({"changed": is_first}))
}

async fn renew(State(limiter): State<RateLimiter>, Json(request): Json<RenewRequest>) -> Answer {
    let (token, life) = request.check()?;
    reply(&json!({"expires_at": stamp(limiter.renew_token(&token, life).await?)}))
}

async fn status(State(limiter): State<RateLimiter>, Json(request): Json<ChargeRequest>) -> Answer {
    reply(&json!({"limits": limiter.status(request.check()?.0).await?}))
}

fn reply(body: &impl Serialize) -> Answer {
    // Room for an admission under three limits.
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, body).expect("these shapes have only text for keys");
    let mut response = Response::new(bytes.into());
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    Ok(response)
}
