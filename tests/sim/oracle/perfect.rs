//! One token bucket with no network and no error, for comparison.

use std::time::Duration;

use super::Rate;

/// Counts tokens, where the limiter counts time. A token is `period` in nanoseconds, which keeps refill exact.
pub(crate) struct PerfectBucket {
    rate: Rate,
    level: u128,
    at: Duration,
}

impl PerfectBucket {
    pub(crate) fn full(rate: Rate) -> Self {
        Self { rate, level: u128::from(rate.burst) * rate.period.as_nanos(), at: Duration::ZERO }
    }

    /// The whole units there are at `now`, which never moves back.
    pub(crate) fn available(&mut self, now: Duration) -> u64 {
        let Rate { amount, period, burst } = self.rate;
        let refill = (now - self.at).as_nanos() * u128::from(amount);
        self.level = (self.level + refill).min(u128::from(burst) * period.as_nanos());
        self.at = now;
        (self.level / period.as_nanos()) as u64
    }

    pub(crate) fn take(&mut self, now: Duration, units: u64) -> bool {
        let fits = units <= self.available(now);
        if fits {
            self.level -= u128::from(units) * self.rate.period.as_nanos();
        }
        fits
    }
}
