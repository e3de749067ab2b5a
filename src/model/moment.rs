//! The times at which things expire, as numbers and as text.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

/// The start of the year 2100, in nanoseconds since the Unix epoch. The limiter's clock goes little further.
const LATEST: i64 = 4_102_444_800_000_000_000;

/// In nanoseconds since the Unix epoch. What has no `expiry` ends at `i64::MAX`.
pub(crate) fn end_of(expiry: Option<SystemTime>) -> i64 {
    let nanos = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    expiry.and_then(|time| nanos(time).try_into().ok()).unwrap_or(i64::MAX)
}

pub(crate) fn is_valid_expiry(time: SystemTime) -> bool {
    (1..LATEST).contains(&end_of(Some(time)))
}

/// RFC 3339 in UTC, with as many digits as it needs.
pub(crate) fn stamp(time: SystemTime) -> String {
    Timestamp::try_from(time).map_or_else(|_| format!("{time:?}"), |time| time.to_string())
}

pub(crate) fn parse_stamp(text: &str) -> Option<SystemTime> {
    text.parse::<Timestamp>().ok()?.try_into().ok()
}

/// Tells `what` from others of its name that end at other times.
pub(crate) fn with_expiry(what: &str, expiry: Option<SystemTime>) -> String {
    expiry.map_or_else(|| what.into(), |time| format!("{what} until {}", stamp(time)))
}
