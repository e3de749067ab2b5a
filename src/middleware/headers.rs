//! The headers that tell a client where it stands.

use std::cmp::Reverse;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::join::{join, shorten_windows};
use super::lists::{self, Keys, LARGEST};
use super::window::whole_seconds;
use crate::LimitStatus;
use crate::limiter::LazyLease;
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

/// Tells the client of an admitted request where the limits of `lease` and the `others` stood.
#[inline(always)]
pub(super) fn describe_admission(
    style: HeaderStyle,
    lease: Option<&mut LazyLease>,
    others: &[LimitStatus],
    headers: &mut HeaderMap,
    refused_further_in: bool,
) {
    // The inner service's response may have a `Retry-After` of its own.
    let must_agree = matches!(style, HeaderStyle::Draft11 | HeaderStyle::Draft12) && headers.contains_key(RETRY_AFTER);
    let has_told = match (lease.as_deref().and_then(LazyLease::ticket), others) {
        (Some(ticket), []) => {
            let (limit, balance) = ticket.standing();
            // For an array of one, this compiles to no loops.
            describe(style, &[Reading { limit, balance: &balance }], None, headers, refused_further_in)
        }
        _ => {
            let mut readings = lease.map(|lease| lease.lease().readings()).unwrap_or_default();
            readings.extend(others.iter().map(LimitStatus::reading));
            describe_several(style, readings, None, headers, refused_further_in)
        }
    };
    if has_told && must_agree {
        agree_with_retry_after(headers);
    }
}

/// `retry_after` is the response's, in seconds.
pub(super) fn describe_refusal(
    style: HeaderStyle,
    statuses: &[LimitStatus],
    retry_after: Option<u64>,
    headers: &mut HeaderMap,
) {
    describe_several(style, statuses.iter().map(LimitStatus::reading).collect(), retry_after, headers, false);
}

#[inline(never)]
fn describe_several(
    style: HeaderStyle,
    mut readings: Readings<'_>,
    retry_after: Option<u64>,
    headers: &mut HeaderMap,
    refused_further_in: bool,
) -> bool {
    readings.retain(|reading| is_told(reading));
    if readings.len() > 1 && style != HeaderStyle::XRateLimit {
        readings = tightest_of_each_name(&readings);
    }
    describe(style, &readings, retry_after, headers, refused_further_in)
}

/// Adds the headers, merged with any from further in. Those win a clash if they explain a refusal. Says whether it had
/// anything to tell.
#[inline(always)]
fn describe<'a>(
    style: HeaderStyle,
    readings: &impl AsRef<[Reading<'a>]>,
    retry_after: Option<u64>,
    headers: &mut HeaderMap,
    refused_further_in: bool,
) -> bool {
    let keys = match style {
        HeaderStyle::None => return false,
        _ if readings.as_ref().is_empty() => return false,
        // Inserting into a full map would panic, and a proxied response's headers are another server's to choose.
        _ if headers.len() > MANY_HEADERS && headers.try_reserve(3).is_err() => return false,
        HeaderStyle::XRateLimit => return describe_tightest(readings.as_ref(), headers, refused_further_in),
        HeaderStyle::Draft11 => Keys { remaining: b'r', window: b't' },
        HeaderStyle::Draft12 => Keys { remaining: b'a', window: b'w' },
    };
    let Some(standing) = lists::rate_limit(readings, keys, retry_after) else { return false };
    // Asking first would hash the name twice.
    let had_lists = headers.append(RATE_LIMIT, standing);
    lists::with_policy(readings, |policy| {
        if had_lists {
            join_lists(policy, headers, refused_further_in);
        } else {
            headers.insert(POLICY, policy.clone());
        }
    });
    true
}

fn describe_tightest(readings: &[Reading<'_>], headers: &mut HeaderMap, refused_further_in: bool) -> bool {
    let Some(reading) = readings.iter().copied().max_by_key(tightness) else { return false };
    let remaining = reading.balance.remaining();
    let inner = headers.get(X_REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    if inner.is_none_or(|inner| remaining < inner && !refused_further_in) {
        headers.insert(X_LIMIT, number(reading.limit.capacity()));
        headers.insert(X_REMAINING, number(remaining));
        headers.insert(X_RESET, number(reset(&reading)));
    }
    true
}

/// The last `RateLimit` line is this layer's, and `policy` goes with it.
#[cold]
fn join_lists(policy: &HeaderValue, headers: &mut HeaderMap, refused_further_in: bool) {
    let [mut standings, policies] = [RATE_LIMIT, POLICY].map(|name| Vec::from_iter(headers.get_all(name)));
    let Some(own) = standings.pop() else { return };
    if let Some([rate_limit, policy]) = join([own, policy], [standings, policies], refused_further_in) {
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

/// A balance has no window for the headers to give. And a spent quota must not tell a client to stop while its balance
/// pays.
fn is_told(Reading { limit, balance }: &Reading<'_>) -> bool {
    let has_fallen_back = limit.fallback_name().is_some() && balance.units <= 0 && !balance.is_violated();
    !limit.is_balance() && !has_fallen_back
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
