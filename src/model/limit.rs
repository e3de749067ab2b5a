//! One named limit.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use super::options::Options;
use super::{Error, Period};

/// The most limits that one bucket takes, which keeps a claim inside DynamoDB's 4 KB for an expression.
pub(crate) const MOST_LIMITS: usize = 32;
pub(crate) const LONGEST_NAME: usize = 64;
const LONGEST_WINDOW: Duration = Duration::from_secs(100 * 365 * 86_400);

const SESSION_LENGTHS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(366 * 86_400);

/// How much of something a bucket may spend: a rate with a burst, a quota for each period or session, a balance, or
/// a number of requests at once.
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
    /// Never the default.
    options: Option<Box<Options>>,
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

    /// A quota of `amount` units for each hour of the clock.
    pub fn hourly_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarHour)
    }

    /// A quota of `amount` units for each day, in UTC unless it or its entity has a [time zone](Self::time_zone).
    pub fn daily_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarDay)
    }

    /// A quota of `amount` units for each week, by default from Monday.
    pub fn weekly_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarWeek)
    }

    /// A quota of `amount` units for each month, from the entity's billing day or else the first.
    pub fn monthly_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarMonth)
    }

    /// A quota of `amount` units for each year, from the entity's billing month and day or else 1 January.
    pub fn yearly_quota(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::CalendarYear)
    }

    /// A quota of `amount` units for a session of `length`, from a second to a year. One starts with the first request
    /// that is admitted after the last one ended.
    pub fn session(name: impl AsRef<str>, amount: u64, length: Duration) -> Self {
        Self::over(name.as_ref(), amount, Period::Session(length))
    }

    /// Has every request paid from the entity's balance of this name, which spans its resources and holds only what
    /// [`Admin::add_to_balance`](crate::admin::Admin::add_to_balance) has put there. See also
    /// [`fallback`](Self::fallback).
    pub fn balance(name: impl AsRef<str>) -> Self {
        Self::over(name.as_ref(), 0, Period::Balance)
    }

    /// At most `amount` leases open at once, on all nodes together, up to a billion. Each holds one *permit* until it
    /// ends, unless its charge gives the limit's unit a cost of zero.
    ///
    /// A node that dies, or cannot reach the table, loses its permits within 40 s.
    /// [`Lease::permit_lost`](crate::Lease::permit_lost) tells of that.
    pub fn concurrent(name: impl AsRef<str>, amount: u64) -> Self {
        Self::over(name.as_ref(), amount, Period::Concurrent)
    }

    /// Lifts the limit of this name that a less specific scope sets.
    pub fn unlimited(name: impl AsRef<str>) -> Self {
        Self::over(name.as_ref(), u64::MAX, Period::Unlimited)
    }

    pub(crate) fn over(name: &str, amount: u64, period: Period) -> Self {
        let name = CompactString::from(name);
        Self(Arc::new(Fields { unit: name.clone(), name, amount, burst: amount, period, shadow: false, options: None }))
    }

    #[inline]
    pub(super) fn options(&self) -> Option<&Options> {
        self.0.options.as_deref()
    }

    pub(super) fn with_options(mut self, change: impl FnOnce(&mut Options)) -> Self {
        let options = &mut Arc::make_mut(&mut self.0).options;
        change(options.get_or_insert_default());
        options.take_if(|options| **options == Options::default());
        self
    }

    #[inline]
    pub(crate) fn is_concurrent(&self) -> bool {
        matches!(self.0.period, Period::Concurrent)
    }

    #[inline]
    pub(crate) fn is_balance(&self) -> bool {
        matches!(self.0.period, Period::Balance)
    }

    /// Sets the most that a rate lets a bucket spend at once. The default is the amount.
    #[must_use]
    pub fn burst(mut self, burst: u64) -> Self {
        Arc::make_mut(&mut self.0).burst = burst;
        self
    }

    /// Sets what the limit counts, which is what [`Charge::cost`](crate::Charge::cost) names. The default is the
    /// limit's name. A stored limit's is the unit of the less specific one of that name, or else of one on another
    /// bucket of the same charge.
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

    /// The units given each period: zero for a balance, and `u64::MAX` when unlimited.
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
        let fault = self.fault().map(String::from).or_else(|| self.options()?.fault(self.period()));
        fault.map_or(Ok(()), |reason| Err(invalid(self, &reason)))
    }

    /// Checks the limits of one scope or one charge, each alone and all together.
    ///
    /// # Errors
    ///
    /// As for [`validate`](Self::validate), and also for over 32 limits, a name that is used twice, or a fallback that
    /// does not fit.
    pub fn validate_all(limits: &[Self]) -> Result<(), Error> {
        for (index, limit) in limits.iter().enumerate() {
            limit.validate()?;
            if index == MOST_LIMITS {
                return Err(invalid(limit, "a bucket takes at most 32 limits"));
            }
            let expiry = |limit: &Limit| limit.options()?.expiry;
            if limits[..index].iter().any(|earlier| earlier.name() == limit.name() && expiry(earlier) == expiry(limit))
            {
                return Err(invalid(limit, "its name is used twice"));
            }
        }
        limits.iter().try_for_each(|quota| check_fallback(quota, limits))
    }

    fn fault(&self) -> Option<&'static str> {
        let Fields { name, unit, amount, burst, period, shadow, .. } = &*self.0;
        let is_name = |text: &str| {
            (1..=LONGEST_NAME).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte))
        };
        Some(match period {
            _ if !is_name(name) => "its name must be 1 to 64 characters from A-Z a-z 0-9 _ . : / -",
            _ if !is_name(unit) => "its unit must be 1 to 64 characters from A-Z a-z 0-9 _ . : / -",
            _ if self.fallback_name().is_some_and(|balance| !is_name(balance) || balance == name) => {
                "its fallback must have a name of its own, of 1 to 64 characters from A-Z a-z 0-9 _ . : / -"
            }
            Period::Session(_) | Period::Balance if *shadow => "a session or a balance cannot be a shadow",
            Period::Session(length) if !SESSION_LENGTHS.contains(length) => "a session lasts from a second to a year",
            Period::Concurrent if *amount > 1_000_000_000 => "it allows over a billion at once",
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

/// A limit that names no unit may inherit one, so only those that are named can be known to differ.
fn check_fallback(quota: &Limit, limits: &[Limit]) -> Result<(), Error> {
    let Some(balance) = quota.fallback_name().filter(|_| !quota.is_shadow()) else { return Ok(()) };
    for other in limits {
        if other.name() == balance && !matches!(other.period(), Period::Balance | Period::Unlimited) {
            return Err(invalid(quota, &format!("it falls back on {balance:?}, which is not a balance")));
        }
        let units_differ = [quota, other].iter().all(|limit| limit.unit_name() != limit.name())
            && quota.unit_name() != other.unit_name();
        if other.fallback_name() == Some(balance) && !other.is_shadow() && other.name() != quota.name() && units_differ
        {
            return Err(invalid(
                quota,
                &format!("it shares {balance:?} with {:?}, which has another unit", other.name()),
            ));
        }
    }
    Ok(())
}

fn invalid(limit: &Limit, reason: &str) -> Error {
    let name = limit.name();
    Error::invalid(format!("limit {:?} is invalid: {reason}", &name[..name.floor_char_boundary(2 * LONGEST_NAME)]))
}
