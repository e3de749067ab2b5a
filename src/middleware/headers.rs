//! The headers that tell a client where it stands.

use std::cmp::Reverse;

use http::header::{Entry, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::join::{join, shorten_windows};
use super::lists::{Keys, LARGEST, Lists};
use super::window::whole_seconds;
use crate::model::{Reading, Readings};
use crate::policy::public_name;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
/// Far fewer than a map holds.
const MANY_HEADERS: usize = 1_000;

/// The headers that describe a client's limits, on admitted and refused requests alike.
///
/// They give what remained when the request was charged, as the node estimates it for the whole bucket, however many
/// shards that has. Shadow limits and balances are left out. Where several buckets or stacked layers have a limit of
/// the same name, the tightest is given.
///
/// In the drafts' styles the time is the seconds until the limit has more to give: a rate's next unit, a quota's next
/// period, or room for the request that it refused. It is never later than the response's `Retry-After`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// Draft 11 of the IETF's RateLimit header fields. A monthly or yearly quota has no `w`, since their lengths
    /// differ.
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
    Lists(Lists),
    Tightest { limit: u64, remaining: u64, reset: u64 },
}

impl Standing {
    /// `retry_after` is the response's, in seconds, if that is known by now.
    pub(super) fn new(style: HeaderStyle, readings: &[Reading<'_>], retry_after: Option<u64>) -> Self {
        Self::inlined(style, readings, retry_after)
    }

    /// The same for an admission under one limit, which compiles to no loops.
    #[inline]
    pub(super) fn of_one(style: HeaderStyle, reading: Reading<'_>) -> Self {
        Self::inlined(style, &[reading], None)
    }

    #[inline(always)]
    fn inlined(style: HeaderStyle, readings: &[Reading<'_>], retry_after: Option<u64>) -> Self {
        let keys = match style {
            HeaderStyle::Draft11 => Keys { remaining: b'r', window: b't' },
            HeaderStyle::Draft12 => Keys { remaining: b'a', window: b'w' },
            HeaderStyle::XRateLimit => return Self::tightest(readings),
            HeaderStyle::None => return Self::Untold,
        };
        let lists = match readings {
            [] | [_] => Lists::new(readings, keys, retry_after),
            _ => Lists::new(&tightest_of_each_name(readings), keys, retry_after),
        };
        lists.map_or(Self::Untold, Self::Lists)
    }

    fn tightest(readings: &[Reading<'_>]) -> Self {
        let Some(reading) = readings.iter().copied().max_by_key(tightness) else { return Self::Untold };
        Self::Tightest {
            limit: reading.limit.capacity(),
            remaining: reading.balance.remaining(),
            reset: reset(&reading),
        }
    }

    /// Adds the headers to the inner service's response, which may have a `Retry-After` of its own.
    #[inline]
    pub(super) fn add_to_response(self, headers: &mut HeaderMap, refused_further_in: bool) {
        let must_agree = matches!(self, Self::Lists(_)) && headers.contains_key(RETRY_AFTER);
        self.add_to(headers, refused_further_in);
        if must_agree {
            agree_with_retry_after(headers);
        }
    }

    /// Adds the headers, merged with any from further in. Those win a clash if they explain a refusal.
    #[inline(always)]
    pub(super) fn add_to(self, headers: &mut HeaderMap, refused_further_in: bool) {
        // Inserting into a full map would panic, and a proxied response's headers are another server's to choose.
        if matches!(self, Self::Untold) || (headers.len() > MANY_HEADERS && headers.try_reserve(3).is_err()) {
            return;
        }
        match self {
            Self::Untold => {}
            Self::Lists(lists) => match headers.entry(RATE_LIMIT) {
                Entry::Occupied(_) => join_lists(&lists, headers, refused_further_in),
                Entry::Vacant(entry) => {
                    entry.insert(lists.rate_limit);
                    headers.insert(POLICY, lists.policy);
                }
            },
            Self::Tightest { limit, remaining, reset } => {
                let inner = headers.get(X_REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
                if inner.is_none_or(|inner| remaining < inner && !refused_further_in) {
                    headers.insert(X_LIMIT, number(limit));
                    headers.insert(X_REMAINING, number(remaining));
                    headers.insert(X_RESET, number(reset));
                }
            }
        }
    }
}

#[cold]
fn join_lists(own: &Lists, headers: &mut HeaderMap, refused_further_in: bool) {
    let inner = [RATE_LIMIT, POLICY].map(|name| headers.get_all(name));
    if let Some([rate_limit, policy]) = join([&own.rate_limit, &own.policy], inner, refused_further_in) {
        headers.insert(RATE_LIMIT, rate_limit);
        headers.insert(POLICY, policy);
    }
}

/// The seconds in `Retry-After`. A date is not read.
fn retry_after(headers: &HeaderMap) -> Option<u64> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()
}

/// Ends each window in `RateLimit` by the time in `Retry-After`, which the draft says must not come before them.
pub(super) fn agree_with_retry_after(headers: &mut HeaderMap) {
    if let Some(seconds) = retry_after(headers)
        && let Some(list) = headers.get_mut(RATE_LIMIT)
        && let Some(shortened) = shorten_windows(list, seconds)
    {
        *list = shortened;
    }
}

fn tightest_of_each_name<'a>(readings: &[Reading<'a>]) -> Readings<'a> {
    let mut unique = Readings::new();
    for reading in readings {
        match unique.iter_mut().find(|kept| public_name(kept.limit) == public_name(reading.limit)) {
            Some(kept) if tightness(reading) > tightness(kept) => *kept = *reading,
            Some(_) => {}
            None => unique.push(*reading),
        }
    }
    unique
}

fn tightness(reading: &Reading<'_>) -> (u64, Reverse<i128>, u64) {
    (reading.balance.wait_nanos, Reverse(reading.balance.units), reading.balance.full_in_nanos)
}

fn reset(reading: &Reading<'_>) -> u64 {
    let wait = reading.balance.wait().filter(|wait| !wait.is_zero());
    whole_seconds(wait.unwrap_or_else(|| reading.balance.full_in()))
}

pub(super) fn number(value: u64) -> HeaderValue {
    // One digit, which is most of a flood's waits, needs no allocation.
    let digit = usize::try_from(value).ok().and_then(|digit| "0123456789".get(digit..=digit));
    digit.map_or_else(|| value.min(LARGEST).into(), HeaderValue::from_static)
}
