//! A limit as text, which `limit_parse` reads back. The table stores it too, so no word may change its meaning.

use std::fmt;
use std::time::Duration;

use super::limit_parse::WEEKDAYS;
use super::moment::stamp;
use super::{Calendar, Limit, Period};

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.name().escape_debug())?;
        write_rule(f, self.amount(), self.period())?;
        if self.stated_burst() != self.amount() {
            write!(f, " burst {}", self.stated_burst())?;
        }
        if self.unit_name() != self.name() {
            write!(f, " unit {}", self.unit_name().escape_debug())?;
        }
        write_calendar(f, &self.calendar(), self.period())?;
        write_options(f, self)
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit({self})")
    }
}

fn write_rule(f: &mut fmt::Formatter<'_>, amount: u64, period: Period) -> fmt::Result {
    match period {
        Period::Every(period) => match (period.as_secs(), period.subsec_nanos()) {
            (1, 0) => write!(f, "{amount}/second"),
            (60, 0) => write!(f, "{amount}/minute"),
            (3600, 0) => write!(f, "{amount}/hour"),
            (seconds @ 1.., 0) if seconds % 3600 == 0 => write!(f, "{amount} per {}h", seconds / 3600),
            _ => write!(f, "{amount} per {period:?}"),
        },
        Period::CalendarHour => write!(f, "{amount}/calendar hour"),
        Period::CalendarDay => write!(f, "{amount}/day"),
        Period::CalendarWeek => write!(f, "{amount}/calendar week"),
        Period::CalendarMonth => write!(f, "{amount}/month"),
        Period::CalendarYear => write!(f, "{amount}/year"),
        Period::Session(length) => write!(f, "{amount}/{} session", span(length)),
        Period::Balance => f.write_str("balance"),
        Period::Concurrent => write!(f, "{amount} concurrent"),
        Period::Unlimited => f.write_str("unlimited"),
    }
}

fn write_calendar(f: &mut fmt::Formatter<'_>, calendar: &Calendar, period: Period) -> fmt::Result {
    match (calendar.month, calendar.day) {
        (Some(month), Some(day)) => write!(f, " on {month:02}-{day:02}")?,
        (Some(month), None) => write!(f, " in {month}")?,
        (None, Some(day @ 1..=7)) if period == Period::CalendarWeek => write!(f, " on {}", WEEKDAYS[day as usize - 1])?,
        (None, Some(day)) => write!(f, " on {day}")?,
        (None, None) => {}
    }
    if let Some((hour, minute)) = calendar.time {
        write!(f, " at {hour:02}:{minute:02}")?;
    }
    calendar.zone.iter().try_for_each(|zone| write!(f, " zone {}", zone.escape_debug()))
}

fn write_options(f: &mut fmt::Formatter<'_>, limit: &Limit) -> fmt::Result {
    if limit.options().is_some_and(|options| options.is_pooled) {
        f.write_str(" pooled")?;
    }
    if let Some(balance) = limit.fallback_name() {
        write!(f, " fallback {}", balance.escape_debug())?;
    }
    if !limit.alerts().is_empty() {
        f.write_str(" alert")?;
        limit.alerts().iter().try_for_each(|percent| write!(f, " {percent}%"))?;
    }
    if let Some(time) = limit.penalty_time() {
        write!(f, " penalty {}", span(time))?;
    }
    if limit.allows_free_calls() {
        f.write_str(" free")?;
    }
    if limit.is_shadow() {
        f.write_str(" shadow")?;
    }
    limit.expires_at().into_iter().try_for_each(|time| write!(f, " until {}", stamp(time)))
}

fn span(time: Duration) -> String {
    match (time.as_secs(), time.subsec_nanos()) {
        (seconds @ 1.., 0) if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        (seconds @ 1.., 0) if seconds % 60 == 0 => format!("{}m", seconds / 60),
        _ => format!("{time:?}"),
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]
    #[test]
    fn every_limit_reads_back_as_itself(limit in crate::model::arbitrary::limit_with_options()) {
        assert_eq!(limit.to_string().parse::<Limit>().unwrap(), limit);
    }
}
