//! Which of its timelines a limit is on at a given time.

use std::sync::Arc;

use super::periods::Periods;
use super::time::{Nanos, SECOND, end_of_day, end_of_month};
use crate::model::{Limit, Period, Subscription};

/// The last second of the year 9999. A balance is a quota of zero whose one period ends then.
const END_OF_TIME: u64 = 253_402_300_799;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Schedule {
    /// A rate's window, or the end of a session or a balance.
    Fixed(u64),
    /// The usual quotas, which every request asks about, and which need no zone's rules.
    UtcDay,
    UtcMonth,
    Calendar(Arc<Periods>),
}

impl Schedule {
    /// A session's is over until it is given its end.
    pub(super) fn new(limit: &Limit, subscription: Option<&Subscription>) -> Self {
        let is_utc = subscription.is_none() && limit.calendar().is_unstated();
        match limit.period() {
            Period::CalendarDay if is_utc => Self::UtcDay,
            Period::CalendarMonth if is_utc => Self::UtcMonth,
            period if period.is_calendar() => {
                Self::Calendar(Arc::new(Periods::new(limit, subscription.unwrap_or(&Subscription::default()))))
            }
            Period::Balance => Self::Fixed(END_OF_TIME),
            _ => Self::Fixed(limit.window_nanos().and_then(|window| window.try_into().ok()).unwrap_or(0)),
        }
    }

    /// The number in the name of the [`Timeline`](super::Timeline).
    pub(super) fn span_at(&self, time: Nanos) -> u64 {
        match self {
            Self::Fixed(span) => *span,
            Self::UtcDay => end_of_day(time),
            Self::UtcMonth => end_of_month(time),
            Self::Calendar(periods) => periods.end(time.max(0) / SECOND).unsigned_abs(),
        }
    }
}
