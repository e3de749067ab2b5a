//! Reporting the requests that an extractor refused, which no acquire ever sees.

use parking_lot::Mutex;
use tokio::time::Instant;

use super::RateLimiter;
use super::health::is_time_to_log;
use crate::model::{Event, Rejection, RejectionKind};

/// A lookup that is down fails every request, so its lines are paced. Each kind has its own pace, so that a flood of one
/// does not hide the other.
#[derive(Debug, Default)]
pub(super) struct ExtractorLog {
    unavailable: Mutex<Pace>,
    misconfigured: Mutex<Pace>,
}

#[derive(Debug, Default)]
struct Pace {
    logged_at: Option<Instant>,
    failures: u64,
}

impl RateLimiter {
    pub(crate) fn report_extractor_refusal(&self, rejection: &Rejection) {
        self.0.extractor_log.write(rejection);
        self.0.node.observer.emit(Event::ExtractorRefused { rejection });
    }
}

impl ExtractorLog {
    /// The client is not told a failure's cause, so only this log has it.
    fn write(&self, rejection: &Rejection) {
        match rejection.kind() {
            RejectionKind::Misconfigured => {
                let Some(failures) = self.misconfigured.lock().count() else { return };
                tracing::error!(cause = ?rejection.to_string(), failures, "an extractor failed");
            }
            RejectionKind::Unavailable => {
                let Some(failures) = self.unavailable.lock().count() else { return };
                tracing::warn!(cause = ?rejection.to_string(), failures, "an extractor failed");
            }
            _ => tracing::debug!(%rejection, "an extractor refused a request"),
        }
    }
}

impl Pace {
    /// Counts a failure. If it is time for a line, gives the number since the last one.
    fn count(&mut self) -> Option<u64> {
        self.failures = self.failures.saturating_add(1);
        is_time_to_log(&mut self.logged_at).then(|| std::mem::take(&mut self.failures))
    }
}
