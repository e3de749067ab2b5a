//! When the periods of a quota end. It tries each date in turn, and shares no arithmetic with the limiter.

use std::time::Duration;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::oracle::Span;
use crate::support::secs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cycle {
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// Where and when periods start. Each cycle uses the fields that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) zone: &'static str,
    pub(super) hour: u32,
    pub(super) minute: u32,
    /// 1 is Monday.
    pub(super) weekday: u32,
    pub(super) day: u32,
    pub(super) month: u32,
}

impl Cycle {
    /// Runs last under a week, so the days that a month or a year has do not matter.
    fn length(self) -> Duration {
        secs(match self {
            Self::Hour => 3_600,
            Self::Day => 86_400,
            Self::Week => 7 * 86_400,
            Self::Month => 30 * 86_400,
            Self::Year => 365 * 86_400,
        })
    }
}

impl Start {
    pub(super) const UTC: Self = Self { zone: "UTC", hour: 0, minute: 0, weekday: 1, day: 1, month: 1 };

    /// The time of day on `date`.
    pub(super) fn on(self, date: Date) -> Duration {
        self.instant(date.at(self.hour as i8, self.minute as i8, 0, 0))
    }

    /// In order, from a day or two before `span` to a day or two after it.
    pub(super) fn ends(self, cycle: Cycle, span: Span) -> Vec<Duration> {
        let date = |time: Duration| TimeZone::UTC.to_datetime(Timestamp::UNIX_EPOCH + time).date();
        let last = date(span.ended) + 2.days();
        let mut ends = Vec::new();
        for date in (date(span.began) - 2.days()).series(1.day()).take_while(|date| *date <= last) {
            let is_billing_day = date.day() == date.days_in_month().min(self.day as i8);
            match cycle {
                Cycle::Hour => ends.extend((0..24).map(|hour| self.instant(date.at(hour, 0, 0, 0)))),
                Cycle::Week if date.weekday().to_monday_one_offset() != self.weekday as i8 => {}
                Cycle::Month | Cycle::Year if !is_billing_day => {}
                Cycle::Year if date.month() != self.month as i8 => {}
                _ => ends.push(self.on(date)),
            }
        }
        ends.sort();
        ends.dedup();
        ends
    }

    /// The ends for an entity that moves here from UTC at `moved`. Its running period ends when it would have, and
    /// the next lasts over half a period.
    pub(super) fn ends_after_move(self, cycle: Cycle, span: Span, moved: Duration) -> Vec<Duration> {
        let mut ends = Self::UTC.ends(cycle, span);
        if let Some(running) = ends.iter().position(|end| *end > moved) {
            let earliest = ends[running] + cycle.length() / 2;
            ends.truncate(running + 1);
            ends.extend(self.ends(cycle, span).into_iter().filter(|end| *end > earliest));
        }
        ends
    }

    /// A time that the clocks skip is moved on by the gap, and one that they repeat is the first.
    fn instant(self, time: DateTime) -> Duration {
        let ambiguous = TimeZone::get(self.zone).unwrap().to_ambiguous_timestamp(time);
        secs(ambiguous.compatible().unwrap().as_second() as u64)
    }
}

#[test]
fn a_day_that_a_month_lacks_is_its_last_and_a_skipped_time_moves_on() {
    let ends = |start: Start, cycle, around: &str| -> Vec<String> {
        let span = Span::instant(secs(around.parse::<Timestamp>().unwrap().as_second() as u64));
        start.ends(cycle, span).into_iter().map(|end| (Timestamp::UNIX_EPOCH + end).to_string()).collect()
    };
    let paris = Start { zone: "Europe/Paris", hour: 2, minute: 30, day: 31, ..Start::UTC };
    assert_eq!(ends(paris, Cycle::Month, "2030-03-01T00:00:00Z"), ["2030-02-28T01:30:00Z"]);
    assert_eq!(ends(paris, Cycle::Day, "2030-03-31T00:00:00Z")[2..4], ["2030-03-31T01:30:00Z", "2030-04-01T00:30:00Z"]);
}
