//! The kinds of limit.

use std::time::Duration;

/// The time over which a [`Limit`](crate::Limit) gives its amount.
///
/// Calendar periods are in UTC, unless the limit or its entity has a [time zone](crate::Limit::time_zone).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// The amount refills evenly over this time.
    Every(Duration),
    /// The whole amount comes back each day, by default at midnight.
    CalendarDay,
    /// The whole amount comes back each month, by default on the first.
    CalendarMonth,
    /// Nothing is counted.
    Unlimited,
    /// The whole amount comes back each hour, by default on the hour.
    CalendarHour,
    /// The whole amount comes back each week, by default on Monday.
    CalendarWeek,
    /// The whole amount comes back each year, by default on 1 January.
    CalendarYear,
    /// The amount lasts this long from the first request that is admitted after the last session ended.
    Session(Duration),
    /// Nothing is given but what is bought, and that never expires.
    Balance,
    /// The amount is the most leases that are open at once.
    Concurrent,
}

impl Period {
    pub(crate) fn is_calendar(self) -> bool {
        use Period::*;
        matches!(self, CalendarHour | CalendarDay | CalendarWeek | CalendarMonth | CalendarYear)
    }

    /// Whether the whole amount comes back at once.
    pub(crate) fn is_quota(self) -> bool {
        self.is_calendar() || matches!(self, Self::Session(_))
    }
}
