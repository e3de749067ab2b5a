//! The time in a `RateLimit` field: the window within which a client can use no more than it is told that it has.

use std::time::Duration;

use crate::Period;
use crate::ledger::time_to_give;
use crate::model::Reading;

/// In whole seconds and never zero, since clients divide by it.
///
/// A rate refills all the time, so its window ends with the next whole unit, and not when the bucket is full. A client
/// that was told `r=0` until then would stay idle for a whole burst's refill.
#[inline]
pub(super) fn effective_window(reading: &Reading<'_>) -> u64 {
    let window = match (reading.balance.wait(), reading.limit.period()) {
        (Some(wait), _) if !wait.is_zero() => wait,
        (_, Period::Every(period)) => time_to_next_unit(reading, period),
        _ => reading.balance.full_in(),
    };
    whole_seconds(window).max(1)
}

/// Rounds up, so that a client that waits this long is not early.
#[inline]
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}

#[inline]
fn time_to_next_unit(Reading { limit, balance }: &Reading<'_>, period: Duration) -> Duration {
    if limit.amount() == 0 {
        return period;
    }
    if balance.units >= 0 && period <= Duration::from_secs(limit.amount()) {
        // A unit takes no more than the shortest window, which spares busy limits the division.
        return Duration::ZERO;
    }
    time_to_give(limit, balance, balance.remaining().saturating_add(1).min(limit.capacity()).into())
}
