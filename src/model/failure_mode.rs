//! What to do with requests in an outage.

use super::failure::{Class, Failure};

/// What a request gets when the table is failing or out of reach.
///
/// Throttling, contention, a node at one of its caps and a misconfigured table are not outages. They are refused in
/// every mode, so no client can turn the limiter off by loading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureMode {
    /// Refuse it as [`Unavailable`](crate::RejectionKind::Unavailable), which is 503.
    #[default]
    Closed,
    /// Admit it, and charge nothing.
    Open,
    /// Hold it to this node's share of each limit, counted in memory. Made by [`FailureMode::local`].
    #[non_exhaustive]
    Local {
        /// The number of nodes that share each limit.
        nodes: u32,
    },
}

impl FailureMode {
    /// Each of `nodes` nodes enforces that share of every limit, starting from what it last knew of the bucket. What
    /// it admits is not written to the table afterwards, and the next outage starts a new share.
    ///
    /// A request that is larger than a whole share is admitted while the share has any room, if it fits what the bucket
    /// last had. What it overdraws holds back the next.
    pub const fn local(nodes: u32) -> Self {
        Self::Local { nodes }
    }

    /// Whether a request that has met `failure` may still be admitted.
    pub(crate) fn may_admit(self, failure: &Failure) -> bool {
        failure.class == Class::Outage && self != Self::Closed
    }
}
