//! What can go wrong between a node and the table.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::clock::ms;

/// The fate of one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Not applied, and answered with this error.
    Refuse(ServiceError),
    /// Applied, and answered with a 500.
    FailAfter,
    /// Not applied: the connection fails.
    Disconnect,
    /// Neither applied nor answered.
    Hang,
    /// Applied, and never answered.
    LoseReply,
    /// Applied and answered this much later, even if the node has given up by then.
    Late(Duration),
    /// Applied on time, and answered this much later.
    SlowReply(Duration),
    /// An eventually consistent read sees the table as it was up to a second ago.
    Stale,
    /// A batch read leaves some of its keys unprocessed.
    Unprocessed,
    /// Not applied, and answered with this status and body.
    Reply(u16, &'static str),
    /// The node dies as it sends the call, which is not applied.
    KillBefore,
    /// The node dies once the call is applied.
    KillAfter,
}

/// How a link behaves. Each `f64` is the share of calls that meet the [`Fault`] of that name.
#[derive(Clone, Debug)]
pub(crate) struct Faults {
    /// The round trip in milliseconds. It is split at a random point, so calls overtake each other.
    pub(crate) latency_ms: RangeInclusive<u64>,
    pub(crate) fail_before: f64,
    pub(crate) fail_after: f64,
    pub(crate) throttle: f64,
    pub(crate) disconnect: f64,
    pub(crate) hang: f64,
    pub(crate) lose_reply: f64,
    pub(crate) late: f64,
    pub(crate) slow_reply: f64,
    pub(crate) stale: f64,
    pub(crate) unprocessed: f64,
    /// The longest that a late call or a slow reply is held.
    pub(crate) longest_delay: Duration,
}

impl Default for Faults {
    fn default() -> Self {
        Self::latency_ms(4..=6)
    }
}

impl Faults {
    /// A healthy link with this round trip.
    pub(crate) fn latency_ms(latency_ms: RangeInclusive<u64>) -> Self {
        Self {
            latency_ms,
            fail_before: 0.0,
            fail_after: 0.0,
            throttle: 0.0,
            disconnect: 0.0,
            hang: 0.0,
            lose_reply: 0.0,
            late: 0.0,
            slow_reply: 0.0,
            stale: 0.0,
            unprocessed: 0.0,
            longest_delay: ms(3_000),
        }
    }

    pub(crate) fn draw(&self, rng: &mut Rng) -> Option<Fault> {
        let delay = ms(rng.u64(1..=self.longest_delay.as_millis() as u64));
        let shares = [
            (self.fail_before, Fault::Refuse(ServiceError::Internal)),
            (self.fail_after, Fault::FailAfter),
            (self.throttle, Fault::Refuse(ServiceError::HotPartition)),
            (self.disconnect, Fault::Disconnect),
            (self.hang, Fault::Hang),
            (self.lose_reply, Fault::LoseReply),
            (self.late, Fault::Late(delay)),
            (self.slow_reply, Fault::SlowReply(delay)),
            (self.stale, Fault::Stale),
            (self.unprocessed, Fault::Unprocessed),
        ];
        let mut roll = rng.f64();
        shares.into_iter().find_map(|(share, fault)| {
            roll -= share;
            (roll < 0.0).then_some(fault)
        })
    }
}

/// An error that the service answers without applying the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServiceError {
    Internal,
    ServiceUnavailable,
    /// One partition is over its throughput.
    HotPartition,
    /// A provisioned table is over its throughput.
    TableProvisioned,
    /// An on-demand table is over its maximum.
    TableOnDemandMaximum,
    AccountLimit,
    /// Throttled with no reason given.
    Throttled,
    TransactionConflict,
    AccessDenied,
    UnknownCredentials,
    ExpiredToken,
    TableMissing,
    Validation,
}

impl ServiceError {
    pub(crate) fn is_throttle(self) -> bool {
        use ServiceError::*;
        matches!(self, HotPartition | TableProvisioned | TableOnDemandMaximum | AccountLimit | Throttled)
    }

    /// The status and body, for a read or for a write.
    pub(super) fn reply(self, is_write: bool) -> (u16, String) {
        let (status, code, reason) = match self {
            Self::Internal => (500, "InternalServerError", None),
            Self::ServiceUnavailable => (503, "ServiceUnavailable", None),
            Self::HotPartition => (400, "ProvisionedThroughputExceededException", Some("KeyRangeThroughput")),
            Self::TableProvisioned => (400, "ProvisionedThroughputExceededException", Some("ProvisionedThroughput")),
            Self::TableOnDemandMaximum => (400, "ThrottlingException", Some("MaxOnDemandThroughput")),
            Self::AccountLimit => (400, "RequestLimitExceeded", Some("AccountLimit")),
            Self::Throttled => (400, "ThrottlingException", None),
            Self::TransactionConflict => (400, "TransactionConflictException", None),
            Self::AccessDenied => (400, "AccessDeniedException", None),
            Self::UnknownCredentials => (400, "UnrecognizedClientException", None),
            Self::ExpiredToken => (400, "ExpiredTokenException", None),
            Self::TableMissing => (400, "ResourceNotFoundException", None),
            Self::Validation => (400, "ValidationException", None),
        };
        let mut body = json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "simulated"});
        if let Some(reason) = reason {
            // The service spells this member differently on one of its three throttling errors.
            let member = if code == "ThrottlingException" { "throttlingReasons" } else { "ThrottlingReasons" };
            let access = if is_write { "Write" } else { "Read" };
            body[member] = json!([{"reason": format!("Table{access}{reason}Exceeded")}]);
        }
        (status, body.to_string())
    }
}
