//! Limits as people say them.

use std::str::FromStr;
use std::time::Duration;

use super::limit_phrase::Phrase;
use super::moment::parse_stamp;
use super::{Error, Limit, Period};

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;
const LONGEST_QUOTE: usize = 80;

const PERIODS: [(&[&str], u128); 8] = [
    (&["ns"], 1),
    (&["us", "µs"], 1000),
    (&["ms"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], SECOND),
    (&["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    (&["h", "hr", "hrs", "hour", "hours"], 3600 * SECOND),
    (&["d", "day", "days"], DAY),
    (&["w", "week", "weeks"], 7 * DAY),
];

pub(super) const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const FLAGS: [&str; 3] = ["shadow", "pooled", "free"];
const VALUED_OPTIONS: [&str; 10] = ["burst", "unit", "zone", "at", "on", "in", "fallback", "alert", "penalty", "until"];

/// Reads what [`Display`](std::fmt::Display) prints, and the other ways in which people write it:
/// `[NAME=]AMOUNT/PERIOD [OPTION]...`, `[NAME=]AMOUNT concurrent [OPTION]...`, `NAME=balance [OPTION]...` or
/// `NAME=unlimited`.
///
/// - An amount may have `k`, `M`, `B` or `G` after it, and `_`, `,` or a space between its thousands. What it counts
///   may follow: `100 requests per minute`, `10k tokens/min`, or in short `60rpm`.
/// - `per`, `a` or `every` may stand for `/`. A period is a unit from `ns` to `week`, in any letter case, with or
///   without a number.
/// - **`day`, `month` and `year` are quotas**, which come back whole. So are `calendar hour`, `calendar week` and such
///   as `5h session`. For a rate that refills all day long, write `24h`.
/// - The options are `burst AMOUNT`, `unit UNIT`, `shadow`, `pooled`, `free`, `fallback BALANCE`, `alert 80% 100%`,
///   `penalty 15m` and `until 2030-01-31T18:00:00Z`. A quota also takes `zone Europe/Paris`, `at 02:30`, and `on 15`,
///   `on monday`, `on 03-15` or `in 3`.
/// - With no name, a limit is called after its period: `rps`, `rpm`, `rph`, `daily`, `monthly`, or such as `per-5s`.
///   One that counts tokens is then such as `tpm` or `tokens-monthly`.
///
/// ```
/// use std::time::Duration;
/// use tower_dynamo_limit::Limit;
///
/// assert_eq!("tpm=10k/min unit tokens".parse::<Limit>()?, Limit::per_minute("tpm", 10_000).unit("tokens"));
/// assert_eq!("100 per 5s burst 20".parse::<Limit>()?, Limit::new("per-5s", 100, Duration::from_secs(5)).burst(20));
/// assert_eq!("1.5M/month".parse::<Limit>()?, Limit::monthly_quota("monthly", 1_500_000));
/// assert_eq!("rpd=1,000/24h".parse::<Limit>()?, Limit::per_day("rpd", 1000));
/// # Ok::<(), tower_dynamo_limit::Error>(())
/// ```
impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let limit =
            parse(text).map_err(|fault| Error::invalid(format!("{:?} is not a limit: {fault}", quote(text))))?;
        limit.validate().map(|()| limit)
    }
}

impl Limit {
    /// Reads an amount as a limit's is written: `500`, `10k`, `1.5M` or `1,000,000`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) unless it is a whole number that fits.
    #[doc(hidden)] // Public only for the CLI.
    pub fn parse_amount(text: &str) -> Result<u64, Error> {
        amount(text.trim()).map_err(Error::invalid)
    }

    /// Reads a length of time as a penalty's is written: `3s`, `15m` or `2d`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) unless it is a number and a unit from `ns` to `week`.
    #[doc(hidden)] // Public only for the CLI.
    pub fn parse_duration(text: &str) -> Result<Duration, Error> {
        duration(text.trim()).map_err(Error::invalid)
    }
}

fn parse(text: &str) -> Result<Limit, String> {
    let (name, rest) = match text.split_once('=') {
        Some((name, rest)) if !name.trim().contains(char::is_whitespace) => (Some(name.trim()), rest),
        _ => (None, text),
    };
    let words = rest.split(|c: char| c.is_whitespace() || c == '=').map(|word| word.trim_end_matches(','));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let (rate, mut options) = words.split_at(before_next_option(&words));

    let rate = rate.join(" ").to_lowercase();
    let mut limit = match Phrase::read(&rate)? {
        Some(phrase) => {
            let (amount, period) = (amount(&phrase.amount)?, period(phrase.period)?);
            let name = name.or(phrase.name).map_or_else(|| name_for_unit(phrase.unit, period), String::from);
            phrase.unit.into_iter().fold(Limit::over(&name, amount, period), Limit::unit)
        }
        None if rate == "unlimited" => Limit::unlimited(name.ok_or("name the limit to lift, as in rpm=unlimited")?),
        None if rate.ends_with("concurrent") => {
            Limit::concurrent(name.unwrap_or("concurrent"), amount(rate.trim_end_matches("concurrent").trim())?)
        }
        None if rate == "balance" => Limit::balance(name.ok_or("name the balance, as in credits=balance")?),
        None => return Err("it needs an amount and a period, as in rpm=100/min".into()),
    };
    while let [option, rest @ ..] = options {
        (limit, options) = match (option.to_lowercase().as_str(), rest) {
            ("shadow", _) => (limit.shadow(), rest),
            ("pooled", _) => (limit.pooled(), rest),
            ("free", _) => (limit.allow_free_calls(), rest),
            ("burst", [burst, rest @ ..]) => (limit.burst(amount(burst)?), rest),
            ("unit", [unit, rest @ ..]) => (limit.unit(unit), rest),
            ("fallback", [balance, rest @ ..]) => (limit.fallback(balance), rest),
            (option, _) if VALUED_OPTIONS.contains(&option) => {
                let (value, rest) = rest.split_at(before_next_option(rest));
                (with_option(limit, option, &value.join(" "))?, rest)
            }
            _ => {
                let known = [&VALUED_OPTIONS[..], &FLAGS].concat().join("`, `");
                return Err(format!("{:?} is not one of `{known}`", quote(option)));
            }
        };
    }
    Ok(limit)
}

fn before_next_option(words: &[&str]) -> usize {
    let is_option = |word: &&str| VALUED_OPTIONS.iter().chain(&FLAGS).any(|option| word.eq_ignore_ascii_case(option));
    words.iter().position(is_option).unwrap_or(words.len())
}

/// For an option whose value may be several words.
fn with_option(limit: Limit, option: &str, value: &str) -> Result<Limit, String> {
    let unlike =
        |example: &str| format!("{:?} is no value for `{option}`, which takes such as {example}", quote(value));
    let pair = |separator| value.split_once(separator).and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    Ok(match option {
        _ if value.is_empty() => return Err(format!("`{option}` needs a value")),
        "zone" => limit.time_zone(value),
        "at" => pair(':').map(|(hour, minute)| limit.starts_at(hour, minute)).ok_or_else(|| unlike("02:30"))?,
        "in" => limit.starts_in(value.parse().map_err(|_| unlike("3, for March. A time zone follows `zone`"))?),
        "on" => match (pair('-'), day(value, limit.period())) {
            (Some((month, day)), _) => limit.starts_in(month).starts_on(day),
            (_, Some(day)) => limit.starts_on(day),
            _ => return Err(unlike("15 for a month, monday for a week, or 03-15 for a year")),
        },
        "alert" => {
            let percents = value.split([' ', ',', '%']).filter(|word| !word.is_empty()).map(str::parse);
            let percents = percents.collect::<Result<Vec<_>, _>>().ok().filter(|all| (1..=100).contains(&all.len()));
            percents.ok_or_else(|| unlike("80% 100%"))?.into_iter().fold(limit, Limit::alert_at)
        }
        "penalty" => limit.penalty(duration(value)?),
        _ => limit.until(parse_stamp(value).ok_or_else(|| unlike("2030-01-31T18:00:00Z"))?),
    })
}

/// A number, or in a week the name of a day or its first three letters.
fn day(text: &str, period: Period) -> Option<u32> {
    let is_named = |name: &&str| text.eq_ignore_ascii_case(name) || text.eq_ignore_ascii_case(&name[..3]);
    let weekday = WEEKDAYS.iter().position(is_named).filter(|_| period == Period::CalendarWeek);
    weekday.map(|index| index as u32 + 1).or_else(|| text.parse().ok())
}

fn amount(text: &str) -> Result<u64, String> {
    let (number, suffix) = split_number(text);
    let scale = match suffix.to_lowercase().as_str() {
        // In much of the world 1.000 is a thousand.
        "" if number.contains('.') => None,
        "" => Some(1),
        "k" => Some(1000),
        "m" => Some(1_000_000),
        "b" | "g" => Some(1_000_000_000),
        _ => None,
    };
    let amount = scale.and_then(|scale| scaled(number, scale)?.try_into().ok());
    amount.ok_or_else(|| format!("{:?} is not a whole amount below 2^64, such as 100, 1,000 or 1.5k", quote(text)))
}

fn period(text: &str) -> Result<Period, String> {
    if let Some(length) = text.strip_suffix("session") {
        return duration(length.trim()).map(Period::Session);
    }
    let (number, unit) = split_number(text);
    let is_one = matches!(number, "" | "1");
    let quota = match unit {
        "calendar hour" => Period::CalendarHour,
        "d" | "day" | "days" if is_one => Period::CalendarDay,
        "calendar day" => Period::CalendarDay,
        "calendar week" => Period::CalendarWeek,
        "mo" | "month" | "months" | "calendar month" => Period::CalendarMonth,
        "y" | "yr" | "year" | "years" | "calendar year" => Period::CalendarYear,
        _ => {
            let unknown = |_| format!("{:?} is not a period, such as second, 5s, min, hour, day or month", quote(text));
            return duration(text).map(Period::Every).map_err(unknown);
        }
    };
    is_one.then_some(quota).ok_or_else(|| "a quota is for one hour, day, week, month or year".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split_number(text);
    let scale = PERIODS.into_iter().find(|(names, _)| names.contains(&unit.to_lowercase().as_str()));
    let nanos = scale.and_then(|(_, scale)| if number.is_empty() { Some(scale) } else { scaled(number, scale) });
    let time = nanos.and_then(|nanos| nanos.try_into().ok()).map(Duration::from_nanos);
    time.ok_or_else(|| format!("{:?} is not a length of time, such as 30s, 15m, 5h or 2d", quote(text)))
}

fn name_for_unit(unit: Option<&str>, period: Period) -> String {
    let for_requests = name_for(period);
    match (unit, for_requests.as_str()) {
        (None, _) => for_requests,
        (Some("tokens"), "rps" | "rpm" | "rph") => for_requests.replacen('r', "t", 1),
        (Some(unit), "rps") => format!("{unit}-per-second"),
        (Some(unit), "rpm") => format!("{unit}-per-minute"),
        (Some(unit), "rph") => format!("{unit}-per-hour"),
        (Some(unit), _) => format!("{unit}-{for_requests}"),
    }
}

fn name_for(period: Period) -> String {
    match period {
        Period::Every(period) => match period.as_nanos() {
            nanos if nanos % SECOND != 0 => format!("per-{}ms", period.as_millis()),
            _ if period.as_secs() == 1 => "rps".into(),
            _ if period.as_secs() == 60 => "rpm".into(),
            _ if period.as_secs() == 3600 => "rph".into(),
            _ => format!("per-{}s", period.as_secs()),
        },
        Period::CalendarDay => "daily".into(),
        Period::CalendarHour => "hourly".into(),
        Period::CalendarWeek => "weekly".into(),
        Period::CalendarYear => "yearly".into(),
        Period::Session(_) => "session".into(),
        Period::CalendarMonth | Period::Balance | Period::Concurrent | Period::Unlimited => "monthly".into(),
    }
}

fn split_number(text: &str) -> (&str, &str) {
    let (number, rest) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | ',' | '_')).unwrap_or(text.len()));
    (number, rest.trim_start())
}

/// `number` times `scale`, if that is a whole number.
fn scaled(number: &str, scale: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let groups: Vec<_> = whole.split([',', '_']).collect();
    let (first, others) = groups.split_first()?;
    // A comma elsewhere is a decimal comma or a slip.
    if first.is_empty() || (!others.is_empty() && first.starts_with('0')) || others.iter().any(|group| group.len() != 3)
    {
        return None;
    }
    let digits: u128 = (groups.concat() + fraction).parse().ok()?;
    let (product, divisor) = (digits.checked_mul(scale)?, 10_u128.checked_pow(fraction.len().try_into().ok()?)?);
    (product % divisor == 0).then_some(product / divisor)
}

fn quote(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_QUOTE)]
}
