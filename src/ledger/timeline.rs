//! The timeline on which each limit has its level: its name, its window or period, and how long it matters.

use std::fmt;
use std::time::Duration;

use compact_str::{CompactString, format_compact};
use smallvec::SmallVec;

use super::refill::Refill;
use super::time::{DAY, HOUR, Nanos, SECOND, duration, nanos};
use super::units::{Length, Level};
use crate::model::{Balance, Limit, Period};

/// One limit's timeline. It displays as the attribute that holds its level: `r:<name>:<window in nanoseconds>`, or
/// `d:`, `m:` or `b:<name>:<end of the period in seconds>`.
///
/// The amount is no part of it, so a new amount carries on from the same level, and a new window or period starts
/// afresh.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timeline {
    /// Such as `r:rpm`.
    kind_and_name: CompactString,
    span: u64,
}

impl Timeline {
    /// A timeline of `limit` that has no span yet, or `None` if it is unlimited.
    ///
    /// Version 0.1.0 carries only `r`, `d` and `m` through a reshard, whatever their ends. So every quota takes one of
    /// those, and shares its write with the bucket's rates.
    pub(super) fn of(limit: &Limit) -> Option<Self> {
        let kind = match limit.period() {
            Period::Every(_) => 'r',
            Period::CalendarHour | Period::CalendarDay | Period::CalendarWeek | Period::Session(_) => 'd',
            Period::CalendarMonth | Period::CalendarYear => 'm',
            Period::Balance => 'b',
            // Its rule only carries the limit, and its timeline is never stored.
            Period::Concurrent => 'c',
            Period::Unlimited => return None,
        };
        Some(Self { kind_and_name: format_compact!("{kind}:{}", limit.name()), span: 0 })
    }

    pub(crate) fn parse(attribute: &str) -> Option<Self> {
        let (kind_and_name, digits) = attribute.rsplit_once(':')?;
        let span: u64 = digits.parse().ok()?;
        let is_known_kind = matches!(kind_and_name.as_bytes(), [b'r' | b'd' | b'm' | b'b', b':', _, ..]);
        // Another spelling of the number would name a different attribute.
        let is_plain = itoa::Buffer::new().format(span) == digits;
        (is_known_kind && is_plain).then(|| Self { kind_and_name: kind_and_name.into(), span })
    }

    pub(super) fn with_span(&self, span: u64) -> Self {
        Self { kind_and_name: self.kind_and_name.clone(), span }
    }

    /// Whether this is `other.with_span(span())`.
    pub(super) fn is(&self, other: &Self, span: impl FnOnce() -> u64) -> bool {
        self.kind_and_name == other.kind_and_name && self.span == span()
    }

    pub(crate) fn is_balance(&self) -> bool {
        self.kind_and_name.starts_with('b')
    }

    pub(crate) fn name(&self) -> &str {
        self.kind_and_name.get(2..).unwrap_or_default()
    }

    pub(crate) fn is_rate(&self) -> bool {
        self.kind_and_name.starts_with('r')
    }

    pub(crate) fn refill(&self) -> Refill {
        if self.is_rate() { Refill::Rate } else { Refill::Quota }
    }

    /// The time that a rate's burst takes to refill. A quota is as slow as can be.
    pub(crate) fn window(&self) -> Nanos {
        if self.is_rate() { self.span.try_into().unwrap_or(Nanos::MAX) } else { Nanos::MAX }
    }

    /// Whether this is a running period of the same quota as `other`, by whichever calendar.
    pub(super) fn runs_beside(&self, other: &Self, now: Nanos) -> bool {
        self.kind_and_name == other.kind_and_name && !self.is_rate() && !self.has_ended(now)
    }

    /// Whether this is a quota's period that is over.
    pub(super) fn has_ended(&self, now: Nanos) -> bool {
        !self.is_rate() && Level::at(now) >= second(self.span)
    }

    /// Whether `level` stopped holding anything back an hour ago, so that no node's clock can still count on it.
    pub(super) fn is_stale(&self, level: Level, now: Nanos) -> bool {
        self.matters_until(level) < Level::at(now - HOUR)
    }

    /// The TTL that `level` needs: the second midnight after it stops mattering. All nodes then want the same value all
    /// day, so the rule that a TTL only grows seldom fails a write.
    pub(super) fn expiry(&self, level: Level) -> u64 {
        let days = self.matters_until(level).get().max(0) / Length::of_time(DAY).get();
        u64::try_from(days).unwrap_or(u64::MAX).saturating_add(2).saturating_mul(86_400)
    }

    fn matters_until(&self, level: Level) -> Level {
        if self.is_rate() { level } else { second(self.span) }
    }
}

/// The length of one unit on an unsharded bucket. It is rounded up, so that a rate is never exceeded.
pub(super) fn unit_length(limit: &Limit) -> Length {
    let Period::Every(period) = limit.period() else { return Length::new(1) };
    let amount = i128::from(limit.amount().max(1));
    (Length::of_time(nanos(period).max(1)) + Length::new(amount - 1)) / amount
}

/// How long after `balance` was true its limit will have given `units` in all, if nobody else spends from it.
pub(crate) fn time_to_give(limit: &Limit, balance: &Balance, units: u128) -> Duration {
    let units = i128::try_from(units).unwrap_or(i128::MAX);
    if units <= balance.units {
        return Duration::ZERO;
    }
    let Period::Every(_) = limit.period() else { return balance.full_in() };
    let beyond_full = (unit_length(limit) * (units - i128::from(limit.capacity()))).min(Length::DEEPEST_DEBT);
    duration((Length::of_time(nanos(balance.full_in())) + beyond_full).time())
}

pub(super) fn second(unix_seconds: u64) -> Level {
    Level::ZERO + Length::of_time(SECOND) * unix_seconds.into()
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind_and_name, self.span)
    }
}

/// A value for each of a few timelines, sorted so that nothing depends on the order of a reply's attributes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByTimeline<T>(Box<[(Timeline, T)]>);

pub(crate) type Levels = ByTimeline<Level>;

impl<T: Copy> ByTimeline<T> {
    pub(crate) fn get(&self, timeline: &Timeline) -> Option<T> {
        self.iter().find(|(own, _)| *own == timeline).map(|(_, value)| value)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Timeline, T)> {
        self.0.iter().map(|(timeline, value)| (timeline, *value))
    }
}

impl<T> FromIterator<(Timeline, T)> for ByTimeline<T> {
    fn from_iter<I: IntoIterator<Item = (Timeline, T)>>(values: I) -> Self {
        let mut values: SmallVec<[_; 4]> = values.into_iter().collect();
        values.sort_by(|(a, _), (b, _)| a.cmp(b));
        values.dedup_by(|(a, _), (b, _)| a == b);
        Self(values.into_iter().collect())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_rate_is_never_exceeded_and_loses_under_an_attosecond_a_unit(limit in crate::model::arbitrary::rate()) {
        let Period::Every(period) = limit.period() else { unreachable!() };
        let (amount, period) = (i128::from(limit.amount()), Length::of_time(nanos(period)));
        let length = unit_length(&limit) * amount;
        assert!((period..period + Length::new(amount)).contains(&length));
    }

    #[test]
    fn an_item_outlives_its_level_by_one_to_two_days(level in 0..10_i128.pow(33)) {
        let margin = second(Timeline::parse("r:a:1").unwrap().expiry(Level::new(level))) - Level::new(level);
        assert!(Length::of_time(DAY) < margin && margin <= Length::of_time(2 * DAY));
    }
}
