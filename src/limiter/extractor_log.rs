//! Reporting the requests that an extractor refused, which no acquire ever sees.

use crate::model::{Rejection, RejectionKind};
use crate::runtime::LogPace;

/// A lookup that is down fails every request, so its lines are paced. Each kind has its own pace, so that a flood of
/// one does not hide the other.
#[derive(Debug, Default)]
pub(super) struct ExtractorLog {
    unavailable: LogPace,
    misconfigured: LogPace,
}

impl ExtractorLog {
    /// The client is not told a failure's cause, so only this log has it.
    pub(super) fn write(&self, rejection: &Rejection) {
        match rejection.kind() {
            RejectionKind::Misconfigured => {
                let Some(failures) = self.misconfigured.count() else { return };
                tracing::error!(cause = ?rejection.to_string(), failures, "an extractor failed");
            }
            RejectionKind::Unavailable => {
                let Some(failures) = self.unavailable.count() else { return };
                tracing::warn!(cause = ?rejection.to_string(), failures, "an extractor failed");
            }
            _ => tracing::debug!(%rejection, "an extractor refused a request"),
        }
    }
}
