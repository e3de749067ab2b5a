//! What a limit may state beyond its amount, period, burst and unit. Most state none of it.

use std::time::{Duration, SystemTime};

use compact_str::CompactString;

use super::moment::is_valid_expiry;
use super::{Calendar, Period};

const LONGEST_PENALTY: Duration = Duration::from_secs(366 * 86_400);
const MOST_ALERTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Options {
    pub(super) calendar: Calendar,
    pub(super) is_pooled: bool,
    pub(super) fallback: Option<CompactString>,
    /// Percentages, in order.
    pub(super) alerts: Vec<u32>,
    pub(super) penalty: Option<Duration>,
    pub(super) allows_free_calls: bool,
    pub(super) expiry: Option<SystemTime>,
}

impl Options {
    /// Takes from the options of a replaced limit what it does not state itself, as far as its own `period` can have
    /// them.
    pub(super) fn inherit(&mut self, period: Period, replaced: &Self, replaced_period: Period) {
        if period == replaced_period {
            self.calendar = self.calendar.or(&replaced.calendar);
        }
        if period.is_quota() && self.fallback.is_none() {
            self.fallback.clone_from(&replaced.fallback);
        }
        if (period.is_quota() || period == Period::Balance) && self.alerts.is_empty() {
            self.alerts.clone_from(&replaced.alerts);
        }
        if period != Period::Unlimited {
            self.allows_free_calls |= replaced.allows_free_calls;
        }
        if !matches!(period, Period::Unlimited | Period::Balance) {
            self.is_pooled |= replaced.is_pooled;
            self.penalty = self.penalty.or(replaced.penalty.filter(|_| period != Period::Concurrent));
        }
    }

    pub(super) fn fault(&self, period: Period) -> Option<String> {
        let Calendar { month, day, time, .. } = self.calendar;
        let only_expires = Self { expiry: self.expiry, ..Self::default() };
        let fault = match period {
            _ if self.expiry.is_some_and(|expiry| !is_valid_expiry(expiry)) => "its expiry is not from 1970 to 2099",
            Period::Unlimited if *self != only_expires => "an unlimited one takes no option but an expiry",
            _ if !period.is_calendar() && !self.calendar.is_unstated() => {
                "only a calendar quota has a zone or a start: write `day`, `month`, `calendar hour` or `calendar week`"
            }
            Period::CalendarHour if time.is_some_and(|(hour, _)| hour > 0) => "an hour starts from 00:00 to 00:59",
            Period::CalendarHour | Period::CalendarDay if day.is_some() => "only a week, month or year starts on a day",
            Period::CalendarWeek if day.is_some_and(|day| !(1..=7).contains(&day)) => "a week's day is from 1 to 7",
            _ if month.is_some() && period != Period::CalendarYear => "only a year starts in a month",
            _ if self.fallback.is_some() && !period.is_quota() => "only a quota or a session falls back on a balance",
            Period::Every(_) | Period::Concurrent if !self.alerts.is_empty() => {
                "only a quota, a session or a balance has thresholds"
            }
            _ if self.alerts.iter().any(|percent| !(1..=100).contains(percent)) => "a threshold is from 1% to 100%",
            _ if self.alerts.len() > MOST_ALERTS => "it has over 8 thresholds",
            Period::Balance | Period::Concurrent if self.penalty.is_some() => {
                "only a rate, a quota or a session has a penalty"
            }
            _ if self.penalty.is_some_and(|time| time.is_zero() || time > LONGEST_PENALTY) => {
                "its penalty must be above zero and at most a year"
            }
            _ => return self.calendar.fault(),
        };
        Some(fault.into())
    }
}
