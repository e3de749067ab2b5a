//! Times as an operator types and reads them. All are in UTC.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use time::format_description::well_known::Rfc3339;
use time::{OffsetDateTime, UtcDateTime};
use tower_dynamo_limit::Limit;

use crate::exit::Exit;

pub(crate) const HOUR: u64 = 3600;
pub(crate) const DAY: u64 = 24 * HOUR;
const UNITS: [(char, u64); 4] = [('d', DAY), ('h', HOUR), ('m', 60), ('s', 1)];

#[derive(Debug, Args)]
pub(crate) struct Range {
    /// From this time: an age such as 90m, 12h or 7d, a UTC date such as 2030-01-31, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse)]
    since: Option<SystemTime>,
    /// Up to this time, and not including it
    #[arg(long, value_name = "TIME", value_parser = parse)]
    until: Option<SystemTime>,
}

impl Range {
    pub(crate) fn bounds(self) -> Result<(Option<SystemTime>, Option<SystemTime>)> {
        match self.since.zip(self.until) {
            Some((since, until)) if since >= until => Err(Exit::BadInput.because("--since must be before --until")),
            _ => Ok((self.since, self.until)),
        }
    }
}

/// When a change ends by itself.
#[derive(Debug, Args)]
pub(crate) struct Expiry {
    /// Only for this long, such as 30s, 15m or 2d. What it lies over is then back
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<Duration>,
    /// Only until this time: a UTC date such as 2030-01-31, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "length")]
    until: Option<SystemTime>,
}

impl Expiry {
    pub(crate) fn end(&self) -> Result<Option<SystemTime>> {
        let end = match (self.length, self.until) {
            (Some(Duration::ZERO), _) => return Err(Exit::BadInput.because("--for must be more than zero")),
            (Some(length), _) => after(length).ok_or_else(|| Exit::BadInput.because("--for is too long"))?,
            (None, Some(until)) => until,
            (None, None) => return Ok(None),
        };
        check_ahead(end).map_err(|fault| Exit::BadInput.because(fault))?;
        Ok(Some(end))
    }
}

fn length(text: &str) -> Result<Duration, String> {
    match text.trim().strip_suffix('M').filter(|number| number.trim_end().ends_with(|c: char| c.is_ascii_digit())) {
        Some(number) => Err(format!("write {number}m for minutes, or months in days, such as 30d")),
        None => Limit::parse_duration(text).map_err(|error| error.to_string()),
    }
}

/// `length` from now, rounded up so that it is short to read: to a second, or to a millisecond if it is under a minute.
fn after(length: Duration) -> Option<SystemTime> {
    let end = UNIX_EPOCH.elapsed().unwrap_or_default().checked_add(length)?;
    let step = if length.as_secs() < 60 { 1_000_000 } else { 1_000_000_000 };
    let nanos = end.as_nanos().next_multiple_of(step);
    UNIX_EPOCH.checked_add(Duration::from_nanos(nanos.try_into().ok()?))
}

/// The library checks this too, but only after a question has been asked, and with no line of a file.
pub(crate) fn check_ahead(end: SystemTime) -> Result<(), String> {
    if end > SystemTime::now() { Ok(()) } else { Err(format!("the expiry {} is in the past", stamp(end))) }
}

fn parse(text: &str) -> Result<SystemTime, &'static str> {
    // A capital M could be months.
    let age = UNITS
        .into_iter()
        .find_map(|(unit, seconds)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds));
    if let Some(age) = age {
        return Ok(from_seconds(seconds(SystemTime::now()).saturating_sub(age)));
    }
    moment(text).map_err(|_| "write an age (90m, 12h, 7d), a date (2030-01-31) or a time (2030-01-31T09:00:00Z)")
}

/// A moment in the past, which may also be the last time that a UTC clock showed `14:05`, or `2030-01-31 14:05`.
pub(crate) fn past(text: &str) -> Result<SystemTime, &'static str> {
    const HELP: &str = "write a UTC time (14:05, '2030-01-31 14:05', 14:05+01:00) or an age (90m)";
    if !text.contains(':') {
        return if text.contains('-') { Err(HELP) } else { parse(text).map_err(|_| HELP) };
    }
    let (date, clock) = text.split_once([' ', 'T']).map_or((None, text), |(date, clock)| (Some(date), clock));
    let (clock, offset) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
    let hour_padding = if clock.find(':') == Some(1) { "0" } else { "" };
    let no_seconds = if clock.matches(':').count() == 1 { ":00" } else { "" };
    let offset = if offset.is_empty() { "Z" } else { offset };
    let on = |date: &str| moment(&format!("{date}T{hour_padding}{clock}{no_seconds}{offset}")).map_err(|_| HELP);
    if let Some(date) = date {
        return on(date);
    }
    let now = seconds(SystemTime::now());
    let of_day = seconds(on("2000-01-02")?) % DAY;
    Ok(from_seconds(now.saturating_sub((now + DAY - of_day) % DAY)))
}

/// The UTC calendar month that is written `2030-01`.
pub(crate) fn month(text: &str) -> Result<std::ops::Range<SystemTime>, &'static str> {
    let first = |month: &str| moment(&format!("{month}-01")).map_err(|_| "write a month such as 2030-01");
    let start = first(text)?;
    let in_next = stamp(from_seconds(seconds(start) + 31 * DAY));
    Ok(start..first(in_next.get(.."2030-01".len()).unwrap_or_default())?)
}

pub(crate) fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let time = OffsetDateTime::parse(text, &Rfc3339)
        .or_else(|_| OffsetDateTime::parse(&format!("{text}T00:00:00Z"), &Rfc3339));
    let time = time.map_err(|_| "write a date (2030-01-31) or a time (2030-01-31T09:00:00Z)")?;
    Ok(UNIX_EPOCH + (time - OffsetDateTime::UNIX_EPOCH).try_into().unwrap_or(Duration::ZERO))
}

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(crate) fn from_seconds(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// RFC 3339, to the second.
pub(crate) fn stamp(time: SystemTime) -> String {
    let utc = seconds(time).try_into().ok().and_then(|seconds| UtcDateTime::from_unix_timestamp(seconds).ok());
    utc.and_then(|utc| utc.format(&Rfc3339).ok()).unwrap_or_else(|| seconds(time).to_string())
}

/// Such as `2030-01-31 14:05`.
pub(crate) fn minute(time: SystemTime) -> String {
    stamp(time).replace('T', " ").chars().take("2030-01-31 14:05".len()).collect()
}

/// RFC 3339 with all its digits, for an expiry, which must read back as the same.
pub(crate) fn exact_stamp(time: SystemTime) -> String {
    let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let utc = nanos.try_into().ok().and_then(|nanos| UtcDateTime::from_unix_timestamp_nanos(nanos).ok());
    utc.and_then(|utc| utc.format(&Rfc3339).ok()).unwrap_or_else(|| stamp(time))
}

/// In its two largest units, such as `3h 20m`.
pub(crate) fn span(duration: Duration) -> String {
    let millis = duration.as_nanos().div_ceil(1_000_000);
    if millis < 1000 {
        return format!("{millis}ms");
    }
    let mut left = u64::try_from(millis.div_ceil(1000)).unwrap_or(u64::MAX);
    let parts = UNITS.map(|(unit, seconds)| {
        let count = left / seconds;
        left %= seconds;
        (count, unit)
    });
    let largest = parts.into_iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    largest.map(|(count, unit)| format!("{count}{unit}")).collect::<Vec<_>>().join(" ")
}
