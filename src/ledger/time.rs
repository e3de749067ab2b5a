//! Wall-clock time, and the UTC calendar.

use std::time::Duration;

/// A span of time, or the time since the Unix epoch.
pub(crate) type Nanos = i64;

pub(crate) const MILLI: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLI;
pub(crate) const HOUR: Nanos = 3600 * SECOND;
pub(crate) const DAY: Nanos = 24 * HOUR;
/// Half the range, which leaves room to add two.
pub(super) const LONGEST: Nanos = Nanos::MAX / 2;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).map_or(LONGEST, |nanos| nanos.min(LONGEST))
}

pub(crate) fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.max(0).unsigned_abs())
}

/// Whether `since` is less than `span` ago. A time in the future is not, so a clock set back keeps nothing fresh.
pub(crate) fn within(since: Nanos, span: Nanos, now: Nanos) -> bool {
    now.checked_sub(since).is_some_and(|age| (0..span).contains(&age))
}

/// The TTL of a shard that is sealed at `now`, which is at least a day away.
pub(crate) fn seal_expiry(now: Nanos) -> u64 {
    end_of_day(now) + 86_400
}

/// In Unix seconds.
pub(super) fn end_of_day(now: Nanos) -> u64 {
    (now.max(0) / DAY + 1).unsigned_abs() * 86_400
}

/// In Unix seconds.
pub(super) fn end_of_month(now: Nanos) -> u64 {
    let days_left = ::time::UtcDateTime::from_unix_timestamp(now.max(0) / SECOND)
        .map_or(0, |date| date.month().length(date.year()) - date.day());
    end_of_day(now) + u64::from(days_left) * 86_400
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn periods_end_at_the_next_midnight_and_the_next_first(now in 0..LONGEST) {
        let at = |seconds: u64| ::time::UtcDateTime::from_unix_timestamp(seconds as i64).unwrap();
        let (today, day, month) = (at((now / SECOND) as u64).date(), at(end_of_day(now)), at(end_of_month(now)));
        assert_eq!((day.as_hms(), Some(day.date())), ((0, 0, 0), today.next_day()));
        assert_eq!((month.as_hms(), month.day(), month.month()), ((0, 0, 0), 1, today.month().next()));
        assert!((1..=31).contains(&(month.date() - today).whole_days()));
    }
}
