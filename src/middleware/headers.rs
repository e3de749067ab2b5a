//! The headers that tell a client where it stands.

use std::cell::Cell;
use std::cmp::Reverse;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::join::{join, shorten_windows};
use super::memo::Memo;
use super::window::{effective_window, whole_seconds};
use crate::model::Reading;
use crate::policy::public_name;
use crate::{Limit, Period};

static RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// The largest integer in a structured field.
const LARGEST: u64 = 999_999_999_999_999;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

thread_local! {
    static POLICIES: Memo<Option<HeaderValue>> = const { Memo::new() };
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The headers that describe a client's limits, on admitted and refused requests alike.
///
/// They give what remained when the request was charged, as the node estimates it for the whole bucket, however many
/// shards that has. Shadow limits are left out. Where several buckets or stacked layers have a limit of the same name,
/// the tightest is given.
///
/// In the drafts' styles the time is the seconds until the limit has more to give: a rate's next unit, a quota's next
/// period, or room for the request that it refused. It is never later than the response's `Retry-After`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// Draft 11 of the IETF's RateLimit header fields. A monthly quota has no `w`, since months differ.
    ///
    /// ```text
    /// RateLimit-Policy: "rpm";q=100;w=60
    /// RateLimit: "rpm";r=42;t=1
    /// ```
    #[default]
    Draft11,
    /// Draft 12, which renames the parameters of `RateLimit`.
    ///
    /// ```text
    /// RateLimit-Policy: "rpm";q=100;w=60
    /// RateLimit: "rpm";a=42;w=1
    /// ```
    Draft12,
    /// The customary three, for the limit that refused the request or has least left. The reset is the seconds until
    /// the request would fit if the limit refused it, and otherwise until the bucket is full.
    ///
    /// ```text
    /// X-RateLimit-Limit: 100
    /// X-RateLimit-Remaining: 42
    /// X-RateLimit-Reset: 35
    /// ```
    XRateLimit,
    /// No headers. A refusal still has `Retry-After`.
    None,
}

/// A client's standing, ready to be added to a response.
pub(super) enum Standing {
    Untold,
    Lists { rate_limit: HeaderValue, policy: HeaderValue },
    Tightest { limit: u64, remaining: u64, reset: u64 },
}

impl Standing {
    /// `retry_after` is the response's, in seconds, if that is known by now.
    pub(super) fn new<'a>(
        style: HeaderStyle,
        readings: impl Iterator<Item = Reading<'a>>,
        retry_after: Option<u64>,
    ) -> Self {
        let readings = readings.filter(|reading| reading.limit.period() != Period::Unlimited);
        let standing = match style {
            HeaderStyle::Draft11 => Self::lists(readings, b"\";r=", b";t=", retry_after),
            HeaderStyle::Draft12 => Self::lists(readings, b"\";a=", b";w=", retry_after),
            HeaderStyle::XRateLimit => readings.max_by_key(tightness).map(|reading| Self::Tightest {
                limit: reading.limit.capacity(),
                remaining: reading.balance.remaining(),
                reset: reset(&reading),
            }),
            HeaderStyle::None => None,
        };
        standing.unwrap_or(Self::Untold)
    }

    fn lists<'a>(
        readings: impl Iterator<Item = Reading<'a>>,
        before_remaining: &[u8; 4],
        before_reset: &[u8; 3],
        retry_after: Option<u64>,
    ) -> Option<Self> {
        let mut unique = SmallVec::<[Reading<'a>; 4]>::new();
        readings.for_each(|reading| {
            match unique.iter_mut().find(|kept| public_name(kept.limit) == public_name(reading.limit)) {
                Some(kept) if tightness(&reading) > tightness(kept) => *kept = reading,
                Some(_) => {}
                None => unique.push(reading),
            }
        });
        let mut list = List::new();
        for reading in &unique {
            list.begin(reading.limit);
            list.parameter(before_remaining, reading.balance.remaining());
            list.parameter(before_reset, effective_window(reading).min(retry_after.unwrap_or(u64::MAX)));
        }
        let rate_limit = list.finish()?;
        let limits = unique.iter().map(|reading| reading.limit);
        let policy = Memo::recall(&POLICIES, limits.clone(), || policy(limits.clone()))?;
        Some(Self::Lists { rate_limit, policy })
    }

    /// Adds the headers to the inner service's response, which may have a `Retry-After` of its own.
    pub(super) fn add_to_response(self, headers: &mut HeaderMap, refused_further_in: bool) {
        let has_windows = matches!(self, Self::Lists { .. });
        self.add_to(headers, refused_further_in);
        if has_windows {
            agree_with_retry_after(headers);
        }
    }

    /// Adds the headers, merged with any from further in. Those win a clash if they explain a refusal.
    pub(super) fn add_to(self, headers: &mut HeaderMap, refused_further_in: bool) {
        // Inserting into a full map would panic, and a proxied response's headers are another server's to choose.
        if matches!(self, Self::Untold) || headers.try_reserve(3).is_err() {
            return;
        }
        match self {
            Self::Untold => {}
            Self::Lists { rate_limit, policy } => {
                if !headers.contains_key(&RATE_LIMIT) {
                    headers.insert(&RATE_LIMIT, rate_limit);
                    headers.insert(&POLICY, policy);
                    return;
                }
                let inner = [&RATE_LIMIT, &POLICY].map(|name| headers.get_all(name));
                if let Some([rate_limit, policy]) = join([&rate_limit, &policy], inner, refused_further_in) {
                    headers.insert(&RATE_LIMIT, rate_limit);
                    headers.insert(&POLICY, policy);
                }
            }
            Self::Tightest { limit, remaining, reset } => {
                let inner = headers.get(&X_REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
                if inner.is_none_or(|inner| remaining < inner && !refused_further_in) {
                    headers.insert(&X_LIMIT, number(limit));
                    headers.insert(&X_REMAINING, number(remaining));
                    headers.insert(&X_RESET, number(reset));
                }
            }
        }
    }
}

/// The seconds in `Retry-After`. A date is not read.
fn retry_after(headers: &HeaderMap) -> Option<u64> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()
}

/// Ends each window in `RateLimit` by the time in `Retry-After`, which the draft says must not come before them.
pub(super) fn agree_with_retry_after(headers: &mut HeaderMap) {
    if let Some(seconds) = retry_after(headers)
        && let Some(list) = headers.get_mut(&RATE_LIMIT)
        && let Some(shortened) = shorten_windows(list, seconds)
    {
        *list = shortened;
    }
}

fn tightness(reading: &Reading<'_>) -> (u64, Reverse<i128>, u64) {
    (reading.balance.wait_nanos, Reverse(reading.balance.units), reading.balance.full_in_nanos)
}

fn reset(reading: &Reading<'_>) -> u64 {
    let wait = reading.balance.wait().filter(|wait| !wait.is_zero());
    whole_seconds(wait.unwrap_or_else(|| reading.balance.full_in()))
}

fn policy<'a>(limits: impl Iterator<Item = &'a Limit>) -> Option<HeaderValue> {
    let mut list = List::new();
    for limit in limits {
        let (quota, window) = match limit.period() {
            // A window is whole seconds, so any other period is given as the same rate over the next whole second.
            Period::Every(period) => {
                let window = whole_seconds(period);
                let scaled = u128::from(limit.amount()).saturating_mul(u128::from(window) * NANOS_PER_SECOND);
                (u64::try_from(scaled / period.as_nanos().max(1)).unwrap_or(u64::MAX), Some(window))
            }
            Period::CalendarDay => (limit.amount(), Some(86_400)),
            Period::CalendarMonth | Period::Unlimited => (limit.amount(), None),
        };
        list.begin(limit);
        list.parameter(b"\";q=", quota);
        if let Some(window) = window {
            list.parameter(b";w=", window);
        }
    }
    list.finish()
}

/// A structured-field list of limits, built in the thread's own buffer. A limit's name has no character that needs an
/// escape.
struct List(Vec<u8>);

impl List {
    #[inline]
    fn new() -> Self {
        Self(BUFFER.try_with(Cell::take).unwrap_or_default())
    }

    /// Starts a member. Its first parameter closes the quotes.
    #[inline]
    fn begin(&mut self, limit: &Limit) {
        if !self.0.is_empty() {
            self.0.extend_from_slice(b", ");
        }
        self.0.push(b'"');
        self.0.extend_from_slice(public_name(limit).as_bytes());
    }

    #[inline]
    fn parameter<const N: usize>(&mut self, prefix: &[u8; N], value: u64) {
        self.0.extend_from_slice(prefix);
        match u8::try_from(value) {
            Ok(digit @ ..10) => self.0.push(b'0' + digit),
            _ => self.0.extend_from_slice(itoa::Buffer::new().format(value.min(LARGEST)).as_bytes()),
        }
    }

    #[inline]
    fn finish(mut self) -> Option<HeaderValue> {
        let value = if self.0.is_empty() { None } else { HeaderValue::from_bytes(&self.0).ok() };
        self.0.clear();
        let _ = BUFFER.try_with(|buffer| buffer.set(self.0));
        value
    }
}

pub(super) fn number(value: u64) -> HeaderValue {
    // One digit, which is most of a flood's waits, needs no allocation.
    let digit = usize::try_from(value).ok().and_then(|digit| "0123456789".get(digit..=digit));
    digit.map_or_else(|| value.min(LARGEST).into(), HeaderValue::from_static)
}
