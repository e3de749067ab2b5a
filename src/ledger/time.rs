//! Wall-clock time, and its finer form on a rate's timeline.

use std::time::Duration;

use super::Level;

/// A span of time, or the time since the Unix epoch.
pub(crate) type Nanos = i64;

pub(crate) const MILLI: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLI;
pub(crate) const HOUR: Nanos = 3600 * SECOND;
pub(crate) const DAY: Nanos = 24 * HOUR;

/// A rate's level is in attoseconds, so that 3 GB a second and one a year are both exact.
const ATTOS_PER_NANO: Level = 1_000_000_000;
/// Half the range, which leaves room to add two.
const LONGEST: Nanos = Nanos::MAX / 2;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).map_or(LONGEST, |nanos| nanos.min(LONGEST))
}

pub(crate) fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.max(0).unsigned_abs())
}

/// Whether `since` is less than `span` ago. A time in the future is not, so a clock set back keeps nothing fresh.
pub(crate) fn within(since: Nanos, span: Nanos, now: Nanos) -> bool {
    (0..span).contains(&now.saturating_sub(since))
}

pub(crate) const fn attos(nanos: Nanos) -> Level {
    nanos as Level * ATTOS_PER_NANO
}

/// Rounds up, and saturates.
pub(crate) fn to_nanos(attos: Level) -> Nanos {
    if attos <= 0 {
        return 0;
    }
    let nanos = match u64::try_from(attos) {
        // Waits are mostly short, and a 64-bit division by a constant is only a multiplication.
        Ok(attos) => attos.div_ceil(ATTOS_PER_NANO as u64).into(),
        Err(_) => attos.unsigned_abs().div_ceil(ATTOS_PER_NANO.unsigned_abs()),
    };
    Nanos::try_from(nanos).map_or(LONGEST, |nanos| nanos.min(LONGEST))
}

/// The TTL of an item that matters until `needed_until`, in attoseconds: the second midnight after it. All nodes
/// then want the same value all day, so the rule that a TTL only grows seldom fails a write.
pub(crate) fn expiry_seconds(needed_until: Level) -> u64 {
    let days = u64::try_from(needed_until.max(0) / attos(DAY)).unwrap_or(u64::MAX);
    days.saturating_add(2).saturating_mul(86_400)
}

/// The TTL of a shard that is sealed at `now`, which is at least a day away.
pub(crate) fn seal_expiry(now: Nanos) -> u64 {
    expiry_seconds(attos(now))
}

pub(crate) fn end_of_day(now: Nanos) -> u64 {
    (now.max(0) / DAY + 1).unsigned_abs() * 86_400
}

pub(crate) fn end_of_month(now: Nanos) -> u64 {
    let days_left = ::time::UtcDateTime::from_unix_timestamp(now.max(0) / SECOND)
        .map_or(0, |date| date.month().length(date.year()) - date.day());
    end_of_day(now) + u64::from(days_left) * 86_400
}
