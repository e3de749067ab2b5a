//! When a quota's periods end, in a time zone and from a chosen start.
//!
//! Invariant: the end depends only on the time and on what is stored. A period's timeline is named after its end, so
//! all nodes then count one period together, and a zone's odd days give neither two periods nor none.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::model::{Calendar, Limit, Period, Subscription};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The periods of one quota of one entity. Times are Unix seconds.
#[derive(Debug, PartialEq)]
pub(super) struct Periods {
    first: Starts,
    /// Each move of the entity's calendar, oldest first.
    moves: Vec<Move>,
}

/// The period that was running at a move ends at `from`, as it would have. The next one bridges to `to`, and then
/// `starts` holds.
#[derive(Debug, PartialEq)]
struct Move {
    from: i64,
    to: i64,
    starts: Starts,
}

/// A calendar with nothing left unstated.
#[derive(Debug, PartialEq)]
struct Starts {
    period: Period,
    zone: TimeZone,
    month: i8,
    day: i8,
    time: Time,
}

impl Periods {
    pub(super) fn new(limit: &Limit, subscription: &Subscription) -> Self {
        let starts = |of_entity: &Calendar| Starts::new(limit, of_entity);
        let calendars = subscription.moves.iter().map(|(calendar, _)| calendar).chain([&subscription.calendar]);
        let first = subscription.moves.first().map_or(&subscription.calendar, |(calendar, _)| calendar);
        let mut periods = Self { first: starts(first), moves: Vec::new() };
        for ((_, moved_at), next) in subscription.moves.iter().zip(calendars.skip(1)) {
            let (from, starts) = (periods.end(*moved_at), starts(next));
            // An earlier move in the same period has not yet had any effect.
            periods.moves.retain(|earlier| earlier.from < from);
            periods.moves.push(Move { from, to: starts.next_after(from + starts.half_a_period()), starts });
        }
        periods
    }

    /// The end of the period that `time` is in.
    pub(super) fn end(&self, time: i64) -> i64 {
        match self.moves.iter().rfind(|moved| moved.from <= time) {
            None => self.first.next_after(time),
            Some(moved) if time < moved.to => moved.to,
            Some(moved) => moved.starts.next_after(time),
        }
    }
}

impl Starts {
    fn new(limit: &Limit, of_entity: &Calendar) -> Self {
        let (period, own) = (limit.period(), limit.calendar());
        let calendar = own.or(of_entity);
        // A billing day is a day of the month, and says nothing about a week.
        let day = if period == Period::CalendarWeek { own.day } else { calendar.day };
        let (hour, minute) = calendar.time.unwrap_or_default();
        Self {
            period,
            zone: calendar.time_zone().unwrap_or(TimeZone::UTC),
            month: calendar.month.unwrap_or(1) as i8,
            day: day.unwrap_or(1) as i8,
            time: Time::new(hour as i8, minute as i8, 0, 0).unwrap_or_default(),
        }
    }

    fn half_a_period(&self) -> i64 {
        match self.period {
            Period::CalendarHour => HOUR / 2,
            Period::CalendarDay => DAY / 2,
            Period::CalendarWeek => 7 * DAY / 2,
            Period::CalendarMonth => 15 * DAY,
            _ => 182 * DAY,
        }
    }

    /// The first start that is later than `time`. Only a time thousands of years away has none, and gets the next
    /// second.
    fn next_after(&self, time: i64) -> i64 {
        let next = || {
            let now = Timestamp::from_second(time).ok()?;
            if self.period == Period::CalendarHour {
                let local = time + i64::from(self.zone.to_offset(now).seconds());
                return Some(time + HOUR - (local - 60 * i64::from(self.time.minute())).rem_euclid(HOUR));
            }
            // A start in a gap of the clock can be moved into the next day, so the search begins with the one before.
            let today = self.zone.to_datetime(now).date();
            let starts =
                (-1..=2).filter_map(|step| self.zone.to_timestamp(self.date(today, step)?.to_datetime(self.time)).ok());
            starts.map(Timestamp::as_second).find(|start| *start > time)
        };
        next().unwrap_or(time.saturating_add(1))
    }

    /// The day on which a period starts, `step` days, weeks, months or years from those of `today`.
    fn date(&self, today: Date, step: i64) -> Option<Date> {
        let first_of_month = match self.period {
            Period::CalendarDay => return today.checked_add(step.days()).ok(),
            Period::CalendarWeek => {
                let days = 7 * step + i64::from(self.day - today.weekday().to_monday_one_offset());
                return today.checked_add(days.days()).ok();
            }
            Period::CalendarMonth => today.first_of_month().checked_add(step.months()),
            _ => Date::new(today.year() + step as i16, self.month, 1),
        };
        let first = first_of_month.ok()?;
        Date::new(first.year(), first.month(), self.day.min(first.days_in_month())).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const ZONES: [&str; 5] = ["UTC", "America/New_York", "America/Santiago", "Asia/Kathmandu", "Pacific/Kiritimati"];
    const QUOTAS: [(&str, i64); 5] =
        [("calendar hour", HOUR), ("day", DAY), ("calendar week", 7 * DAY), ("month", 31 * DAY), ("year", 366 * DAY)];

    fn calendar() -> impl Strategy<Value = Calendar> {
        (select(&ZONES[..]), 1..=12_u32, 1..=31_u32).prop_map(|(zone, month, day)| Calendar {
            zone: Some(zone.into()),
            month: Some(month),
            day: Some(day),
            time: None,
        })
    }

    proptest! {
        #![proptest_config(crate::model::arbitrary::seeded())]
        #[test]
        fn periods_follow_each_other_and_no_move_cuts_one_short(
            (period, longest) in select(&QUOTAS[..]),
            start in 1_700_000_000..2_000_000_000_i64,
            first in calendar(),
            moves in proptest::collection::vec((calendar(), 0..100_i64), 0..6),
        ) {
            let limit: Limit = format!("1/{period}").parse().unwrap();
            let (mut subscription, mut time) = (Subscription { calendar: first, ..Subscription::default() }, start);
            for (calendar, percent) in moves {
                time += longest * percent / 100;
                let running = Periods::new(&limit, &subscription).end(time);
                let left = std::mem::replace(&mut subscription.calendar, calendar);
                subscription.note_move(left, time).unwrap();
                assert_eq!(Periods::new(&limit, &subscription).end(time), running);
            }
            let periods = Periods::new(&limit, &subscription);
            let mut end = periods.end(start);
            for _ in 0..10 {
                let next = periods.end(end);
                assert!((longest * 48 / 100..=longest * 155 / 100).contains(&(next - end)), "{}", next - end);
                assert_eq!([periods.end(next - 1), periods.end((end + next) / 2)], [next; 2]);
                end = next;
            }
        }
    }
}
