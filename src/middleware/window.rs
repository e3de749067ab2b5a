//! The time in a `RateLimit` field: the window within which a client can use no more than it is told that it has.

use std::time::Duration;

use crate::Period;
use crate::ledger::time_to_give;
use crate::model::{Balance, Reading};

/// In whole seconds and never zero, since clients divide by it.
///
/// A rate refills all the time, so its window ends with the next whole unit, and not when the bucket is full. A client
/// that was told `r=0` until then would stay idle for a whole burst's refill.
#[inline(always)]
pub(super) fn effective_window(reading: &Reading<'_>) -> u64 {
    let Reading { limit, balance } = reading;
    // A unit of a busy limit takes no more than the shortest window, which spares it the division.
    let is_quick = matches!(limit.period(), Period::Every(period) if period <= Duration::from_secs(limit.amount()));
    let has_no_wait = matches!(balance.wait_nanos, 0 | Balance::NEVER);
    if is_quick && balance.units >= 0 && has_no_wait { 1 } else { longer_window(reading) }
}

fn longer_window(reading: &Reading<'_>) -> u64 {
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

fn time_to_next_unit(Reading { limit, balance }: &Reading<'_>, period: Duration) -> Duration {
    if limit.amount() == 0 {
        return period;
    }
    time_to_give(limit, balance, balance.remaining().saturating_add(1).min(limit.capacity()).into())
}
