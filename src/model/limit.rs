//! One named limit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use super::Error;

/// The most limits that one bucket takes, which keeps a claim inside DynamoDB's 4 KB for an expression.
pub(crate) const MOST_LIMITS: usize = 32;
pub(crate) const LONGEST_NAME: usize = 64;
const LONGEST_WINDOW: Duration = Duration::from_secs(100 * 365 * 86_400);

/// How much of something a bucket may spend: a rate with a burst, or a calendar quota.
///
/// Making one cannot fail. It is checked where it is used: by [`build`](crate::RateLimiterBuilder::build), when it is
/// stored, or when a [`Charge`](crate::Charge) that carries it is acquired. A name and a unit are each 1 to 64
/// characters from `A-Z a-z 0-9 _ . : / -`. It prints, and [parses](#impl-FromStr-for-Limit), as people say it.
///
/// ```
/// use tower_dynamo_limit::Limit;
///
/// let limits = [
///     Limit::per_minute("rpm", 100).burst(20),
///     Limit::per_minute("tpm", 10_000).unit("tokens"),
///     Limit::monthly_quota("plan", 5_000_000).unit("tokens"),
/// ];
/// assert_eq!(limits[0].to_string(), "rpm=100/minute burst 20");
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Limit(Arc<Fields>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Fields {
    name: CompactString,
    unit: CompactString,
    amount: u64,
    burst: u64,
    period: Period,
    shadow: bool,
}

/// The time over which a [`Limit`] gives its amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// The amount refills evenly over this time.
    Every(Duration),
    /// The whole amount comes back at midnight UTC.
    CalendarDay,
    /// The whole amount comes back at midnight UTC on the first of each month.
    CalendarMonth,
    /// Nothing is counted.
    Unlimited,
}

impl Limit {
    /// A rate of `amount` units each `period`. An amount of zero refuses everything.
    pub fn new(name: impl AsRef<str>, amount: u64, period: Duration) -> Self {
        Self::over(name.as_ref(), amount, Period::Every(period))
    }

    /// A rate of `amount` units a second.
    pub fn per_second(name: impl AsRef<str>, amount: u64) -> Self {
        Self::new(name, amount, Duration::from_secs(1))
    }

    /// A rate of `amount` units a minute.
    pub fn per_minute(name: impl AsRef<str>, amount: u64) -> Self {
        Self::new(name, amount, Duration::from_secs(60))
    }

    /// A rate of `amount` units an hour.
    pub fn per_hour(name: impl AsRef<str>, amount: u64) -> Self {
        Self::new(name, amount, Duration::from_secs(3600))
    }

    /// A rate of `amount` units a day, which refills all day long. See also [`daily_quota`](Self::daily_quota).
    pub fn per_day(name: impl AsRef<str>, amount: u64) -> Self {
        Self::new(name, amount, Duration::from_secs(86_400))
    }

    /// A quota of `amount` units for each UTC day.
    pub fn daily_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarDay)
    }

    /// A quota of `amount` units for each UTC month.
    pub fn monthly_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarMonth)
    }

    /// Lifts the limit of this name that a less specific scope sets.
    pub fn unlimited(name: impl AsRef<str>) -> Self {
        Self::over(name.as_ref(), u64::MAX, Period::Unlimited)
    }

    pub(crate) fn over(name: &str, amount: u64, period: Period) -> Self {
        Self(Arc::new(Fields { name: name.into(), unit: name.into(), amount, burst: amount, period, shadow: false }))
    }

    /// Sets the most that a rate lets a bucket spend at once. The default is the amount.
    #[must_use]
    pub fn burst(mut self, burst: u64) -> Self {
        Arc::make_mut(&mut self.0).burst = burst;
        self
    }

    /// Sets what the limit counts, which is what [`Charge::cost`](crate::Charge::cost) names. The default is the
    /// limit's name. A stored limit's is the unit of the less specific one of that name, or else of one on another bucket
    /// of the same charge.
    #[must_use]
    pub fn unit(mut self, unit: impl AsRef<str>) -> Self {
        Arc::make_mut(&mut self.0).unit = unit.as_ref().into();
        self
    }

    /// Makes the limit report what it would refuse, as [`Event::WouldRefuse`](crate::Event::WouldRefuse), and refuse
    /// nothing. Like any limit it replaces one of the same name, so give it a new name to try it beside the old one.
    #[must_use]
    pub fn shadow(mut self) -> Self {
        Arc::make_mut(&mut self.0).shadow = true;
        self
    }

    /// The same limit, with the same unit, under another name.
    pub(crate) fn renamed(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).name = name.into();
        self
    }

    /// The name, by which limits from different sources are merged.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the limit counts.
    #[inline]
    pub fn unit_name(&self) -> &str {
        &self.0.unit
    }

    /// The units given each period, or `u64::MAX` when unlimited.
    pub fn amount(&self) -> u64 {
        self.0.amount
    }

    /// The most that a full bucket holds: a rate's burst, or a quota's amount.
    #[inline]
    pub fn capacity(&self) -> u64 {
        if self.0.amount == 0 { 0 } else { self.0.burst }
    }

    /// The time over which the amount is given.
    pub fn period(&self) -> Period {
        self.0.period
    }

    /// Whether the limit only reports what it would refuse.
    pub fn is_shadow(&self) -> bool {
        self.0.shadow
    }

    /// The burst as it was set, even when the amount is zero.
    pub(crate) fn stated_burst(&self) -> u64 {
        self.0.burst
    }

    /// The time that a rate takes to refill its burst, in nanoseconds.
    pub(crate) fn window_nanos(&self) -> Option<u128> {
        let Period::Every(period) = self.0.period else { return None };
        Some(period.as_nanos().saturating_mul(self.0.burst.into()).checked_div(self.0.amount.into()).unwrap_or(0))
    }

    /// Checks the limit, as the limiter does before it uses one.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), naming the limit and the reason.
    pub fn validate(&self) -> Result<(), Error> {
        self.fault().map_or(Ok(()), |reason| Err(invalid(self, reason)))
    }

    fn fault(&self) -> Option<&'static str> {
        let Fields { name, unit, amount, burst, period, .. } = &*self.0;
        let is_name = |text: &str| {
            (1..=LONGEST_NAME).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte))
        };
        Some(match period {
            _ if !is_name(name) => "its name must be 1 to 64 characters from A-Z a-z 0-9 _ . : / -",
            _ if !is_name(unit) => "its unit must be 1 to 64 characters from A-Z a-z 0-9 _ . : / -",
            Period::Every(period) if period.is_zero() => "its period is zero",
            Period::Every(period) if *period > LONGEST_WINDOW => "its period is over 100 years",
            Period::Every(_) if *burst == 0 && *amount > 0 => "its burst is zero",
            Period::Every(period) if u128::from(*amount) > period.as_nanos() * 1_000_000 => {
                "its rate is over 10^15 units a second"
            }
            Period::Every(_) if self.window_nanos() > Some(LONGEST_WINDOW.as_nanos()) => {
                "its burst takes over 100 years to refill"
            }
            Period::Every(_) => return None,
            _ if burst != amount => "only a rate has a burst",
            _ => return None,
        })
    }
}

/// Checks the limits of one scope, or of one place in code.
pub(crate) fn validate_limits(limits: &[Limit]) -> Result<(), Error> {
    for (index, limit) in limits.iter().enumerate() {
        limit.validate()?;
        if index == MOST_LIMITS {
            return Err(invalid(limit, "a bucket takes at most 32 limits"));
        }
        if limits[..index].iter().any(|earlier| earlier.name() == limit.name()) {
            return Err(invalid(limit, "its name is used twice"));
        }
    }
    Ok(())
}

fn invalid(limit: &Limit, reason: &str) -> Error {
    let name = limit.name();
    Error::invalid(format!("limit {:?} is invalid: {reason}", &name[..name.floor_char_boundary(2 * LONGEST_NAME)]))
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fields { name, unit, amount, burst, period, shadow } = &*self.0;
        write!(f, "{}=", name.escape_debug())?;
        match period {
            Period::Every(period) => match (period.as_secs(), period.subsec_nanos()) {
                (1, 0) => write!(f, "{amount}/second"),
                (60, 0) => write!(f, "{amount}/minute"),
                (3600, 0) => write!(f, "{amount}/hour"),
                (seconds @ 1.., 0) if seconds % 3600 == 0 => write!(f, "{amount} per {}h", seconds / 3600),
                _ => write!(f, "{amount} per {period:?}"),
            },
            Period::CalendarDay => write!(f, "{amount}/day"),
            Period::CalendarMonth => write!(f, "{amount}/month"),
            Period::Unlimited => f.write_str("unlimited"),
        }?;
        if burst != amount {
            write!(f, " burst {burst}")?;
        }
        if unit != name {
            write!(f, " unit {}", unit.escape_debug())?;
        }
        f.write_str(if *shadow { " shadow" } else { "" })
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit({self})")
    }
}
