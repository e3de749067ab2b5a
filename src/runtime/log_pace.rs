//! Keeps a fault that every request meets from flooding the log.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::strategy::tuning;

/// When the last line was written, and the faults since.
#[derive(Debug, Default)]
pub(crate) struct LogPace(Mutex<(Option<Instant>, u64)>);

impl LogPace {
    /// Counts a fault. If it is time for a line, gives the number since the last one.
    pub(crate) fn count(&self) -> Option<u64> {
        let (logged_at, faults) = &mut *self.0.lock();
        *faults = faults.saturating_add(1);
        if logged_at.is_some_and(|at| at.elapsed() < tuning::LOG_INTERVAL) {
            return None;
        }
        *logged_at = Some(Instant::now());
        Some(std::mem::take(faults))
    }
}
