//! The bodies of requests, and what is wrong with one.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;
use tower_dynamo_limit::{Charge, LeaseToken, Limit};

use crate::serve::problem::Problem;

const MOST_BUCKETS_BESIDE: usize = 8;
const MOST_UNITS: usize = 32;
const LONGEST_UNIT: usize = 64;
const LONGEST_WAIT_MS: u64 = 60_000;
const LONGEST_LEASE_SECONDS: u64 = 7 * 86_400;

type Costs = BTreeMap<String, u64>;

/// A body, whose faults become problems that name their fields.
pub(super) struct Json<T>(pub(super) T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct ChargeRequest {
    entity: Option<String>,
    api_key: Option<String>,
    resource: Option<String>,
    tier: Option<String>,
    costs: Option<Costs>,
    limits: Option<Vec<Limit>>,
    also: Option<Vec<ChargeRequest>>,
    max_wait_ms: Option<u64>,
    lease_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct SettleRequest {
    token: String,
    costs: Option<Costs>,
    compensate: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct RenewRequest {
    token: String,
    lease_seconds: u64,
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(mut request: Request, _: &S) -> Result<Self, Problem> {
        // A web page can post any other type to a loopback address with no preflight.
        let kind =
            request.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().split(|byte| *byte == b';').next());
        if !kind.is_some_and(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"application/json")) {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send the header content-type: application/json",
            ));
        }
        // It has been read whole and within its cap before it was routed, so it is one frame or none.
        let frame = poll_fn(|cx| Pin::new(request.body_mut()).poll_frame(cx)).await;
        let bytes = frame.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // serde would take the items of an array for the fields, in order.
        if bytes.trim_ascii_start().starts_with(b"[") {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "the body is an array, and this route takes an object"));
        }
        serde_json::from_slice(bytes).map(Self).map_err(|error| explain::<T>(bytes, &error))
    }
}

/// Parses again and keeps track of the path, which a sound body need not pay for.
fn explain<T: DeserializeOwned>(bytes: &[u8], error: &serde_json::Error) -> Problem {
    let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)).err();
    let (path, detail) =
        (traced.filter(|_| error.is_data()).map(|traced| traced.path().to_string()), error.to_string());
    let missing = detail.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    match missing.or(path.as_deref().filter(|path| *path != ".")) {
        Some(field) => Problem::in_field(field, &detail),
        None => {
            Problem::new(StatusCode::BAD_REQUEST, format!("the body is not the JSON that this route takes: {detail}"))
        }
    }
}

impl ChargeRequest {
    /// The charge, and the life of its token if it is to have one.
    pub(super) fn check(mut self) -> Result<(Charge, Option<Duration>), Problem> {
        let (also, wait) = (self.also.take().unwrap_or_default(), self.max_wait_ms.take().unwrap_or(0));
        require(also.len() <= MOST_BUCKETS_BESIDE, "also", "it takes at most 8 buckets")?;
        require(wait <= LONGEST_WAIT_MS, "max_wait_ms", "it is at most 60000")?;
        let life = self.lease_seconds.take().map(life).transpose()?;
        let mut charge = self.bucket()?.max_wait(Duration::from_millis(wait));
        for (index, other) in also.into_iter().enumerate() {
            charge = charge.also(other.bucket().map_err(|problem| problem.under(&format!("also[{index}]")))?);
        }
        Ok((charge, life))
    }

    fn bucket(self) -> Result<Charge, Problem> {
        let of_whole = [
            ("also", self.also.is_some()),
            ("max_wait_ms", self.max_wait_ms.is_some()),
            ("lease_seconds", self.lease_seconds.is_some()),
        ];
        for (field, is_given) in of_whole {
            require(!is_given, field, "it belongs to the whole request, and not to one bucket")?;
        }
        for (field, text) in
            [("entity", &self.entity), ("api_key", &self.api_key), ("resource", &self.resource), ("tier", &self.tier)]
        {
            require(text.as_deref() != Some(""), field, "it is empty")?;
        }
        let resource = self.resource.as_deref().unwrap_or(DEFAULT_RESOURCE);
        let mut charge = match (self.entity, self.api_key) {
            (Some(entity), None) => Charge::new(entity, resource),
            (None, Some(key)) => Charge::for_api_key(key, resource),
            _ => return Err(Problem::in_field("entity", "give either entity or api_key")),
        };
        if let Some(costs) = self.costs {
            charge = checked(costs)?.into_iter().fold(charge, |charge, (unit, cost)| charge.cost(unit, cost));
        }
        if let Some(limits) = self.limits {
            Limit::validate_all(&limits).map_err(|error| Problem::in_field("limits", error.to_string()))?;
            charge = charge.limits(limits);
        }
        Ok(self.tier.into_iter().fold(charge, Charge::tier))
    }
}

impl SettleRequest {
    /// The token, and the true costs unless it is to be compensated.
    pub(super) fn check(self) -> Result<(LeaseToken, Option<Costs>), Problem> {
        let (costs, is_compensated) = (checked(self.costs.unwrap_or_default())?, self.compensate == Some(true));
        require(
            !is_compensated || costs.is_empty(),
            "costs",
            "a lease that is compensated has none: give 0 for a unit to refund it",
        )?;
        Ok((token(&self.token)?, (!is_compensated).then_some(costs)))
    }
}

impl RenewRequest {
    pub(super) fn check(self) -> Result<(LeaseToken, Duration), Problem> {
        Ok((token(&self.token)?, life(self.lease_seconds)?))
    }
}

fn token(text: &str) -> Result<LeaseToken, Problem> {
    text.parse().map_err(|error: tower_dynamo_limit::Error| Problem::in_field("token", error.to_string()))
}

fn life(seconds: u64) -> Result<Duration, Problem> {
    require(
        (1..=LONGEST_LEASE_SECONDS).contains(&seconds),
        "lease_seconds",
        "it is from 1 to 604800, which is 7 days",
    )?;
    Ok(Duration::from_secs(seconds))
}

fn checked(costs: Costs) -> Result<Costs, Problem> {
    require(costs.len() <= MOST_UNITS, "costs", "it takes at most 32 units")?;
    require(costs.keys().all(|unit| (1..=LONGEST_UNIT).contains(&unit.len())), "costs", "a unit has 1 to 64 bytes")?;
    Ok(costs)
}

fn require(holds: bool, field: &str, fault: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::in_field(field, fault)) }
}
