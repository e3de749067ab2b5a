//! From the limiter's answers to Envoy's.

use std::cmp::Reverse;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::HeaderValue;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use envoy_types::pb::google::protobuf;
use tonic::Status;
use tower_dynamo_limit::{LimitStatus, Period, Rejection, RejectionKind};

use crate::serve::problem::retry_after;

/// What the limiter made of one descriptor.
pub(super) type Answer = Result<Vec<LimitStatus>, Rejection>;

/// A refusal is certain, so it wins over a failure. To that Envoy applies its own failure mode.
pub(super) fn reply<'a>(answers: impl Iterator<Item = &'a Answer> + Clone) -> Result<RateLimitResponse, Status> {
    let rejections = || answers.clone().filter_map(|answer| answer.as_ref().err());
    let waits = rejections().filter(|rejection| is_refusal(rejection)).map(retry_after);
    // `None` is no end to the wait.
    let longest_wait = waits.max_by_key(|wait| wait.unwrap_or(u64::MAX));
    if let (None, Some(failure)) = (longest_wait, rejections().next()) {
        let code =
            if failure.kind() == RejectionKind::Unavailable { tonic::Code::Unavailable } else { tonic::Code::Internal };
        return Err(Status::new(code, failure.to_string()));
    }
    let header =
        |seconds: u64| HeaderValue { key: "retry-after".into(), value: seconds.to_string(), ..HeaderValue::default() };
    Ok(RateLimitResponse {
        overall_code: if longest_wait.is_some() { Code::OverLimit } else { Code::Ok }.into(),
        statuses: answers.map(descriptor_status).collect(),
        response_headers_to_add: longest_wait.flatten().map(header).into_iter().collect(),
        ..RateLimitResponse::default()
    })
}

fn is_refusal(rejection: &Rejection) -> bool {
    matches!(rejection.kind(), RejectionKind::Limited | RejectionKind::NeverFits | RejectionKind::Disabled)
}

fn descriptor_status(answer: &Answer) -> DescriptorStatus {
    let (code, statuses) = match answer {
        Ok(statuses) => (Code::Ok, &statuses[..]),
        Err(rejection) if is_refusal(rejection) => (Code::OverLimit, rejection.statuses()),
        Err(_) => (Code::Unknown, &[][..]),
    };
    // A balance has no amount and no period to give, so it is shown only when it refuses.
    let limits = statuses
        .iter()
        .filter(|status| status.limit().period() != Period::Balance || status.wait() != Some(Duration::ZERO));
    let tightest = limits.max_by_key(|status| (status.wait().unwrap_or(Duration::MAX), Reverse(status.remaining())));
    let reset = |status: &LimitStatus| {
        let time = status.wait().filter(|wait| !wait.is_zero()).unwrap_or(status.full_in());
        protobuf::Duration { seconds: time.as_secs().cast_signed(), nanos: time.subsec_nanos().cast_signed() }
    };
    DescriptorStatus {
        code: code.into(),
        current_limit: tightest.map(current_limit),
        limit_remaining: tightest.filter(|_| code == Code::Ok).map_or(0, |status| capped(status.remaining())),
        duration_until_reset: tightest.map(reset),
        quota: None,
    }
}

fn current_limit(status: &LimitStatus) -> RateLimit {
    const UNITS: [(u64, Unit); 5] =
        [(1, Unit::Second), (60, Unit::Minute), (3_600, Unit::Hour), (86_400, Unit::Day), (604_800, Unit::Week)];
    let unit = match status.limit().period() {
        Period::Every(period) => UNITS
            .into_iter()
            .find(|(seconds, _)| Duration::from_secs(*seconds) == period)
            .map_or(Unit::Unknown, |(_, unit)| unit),
        Period::CalendarHour => Unit::Hour,
        Period::CalendarDay => Unit::Day,
        Period::CalendarWeek => Unit::Week,
        Period::CalendarMonth => Unit::Month,
        Period::CalendarYear => Unit::Year,
        _ => Unit::Unknown,
    };
    RateLimit {
        name: status.limit().name().into(),
        requests_per_unit: capped(status.limit().amount()),
        unit: unit.into(),
    }
}

fn capped(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
