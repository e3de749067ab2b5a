//! Who has the permits of a limit on concurrency.

/// One node's part of a limit on concurrency. See [`LimitStatus::holders`](crate::LimitStatus::holders).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PermitHolder {
    pub(crate) node: String,
    pub(crate) permits: u64,
}

impl PermitHolder {
    /// The node's [name](crate::RateLimiterBuilder::node_name).
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The permits of its open leases, and the few that it may keep for its next requests.
    pub fn permits(&self) -> u64 {
        self.permits
    }
}
