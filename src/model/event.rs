//! What a limiter reports about its own work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Charge, Limit, LimitStatus, Rejection};

/// Something that a limiter did, as given to [`on_event`](crate::RateLimiterBuilder::on_event).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A charge was admitted.
    #[non_exhaustive]
    Admitted {
        /// What was asked for.
        charge: &'a Charge,
        /// Whether the node answered with no wait for the table.
        from_memory: bool,
        /// Whether the table could not answer, and the failure mode admitted it.
        degraded: bool,
        /// How long the acquire took. It is zero for an answer from memory, which is not timed.
        elapsed: Duration,
    },
    /// A charge was refused.
    #[non_exhaustive]
    Refused {
        /// What was asked for.
        charge: &'a Charge,
        /// The answer.
        rejection: &'a Rejection,
        /// Whether the node answered with no wait for the table.
        from_memory: bool,
        /// How long the acquire took. It is zero for an answer from memory, which is not timed.
        elapsed: Duration,
    },
    /// A [shadow](crate::Limit::shadow) limit would have refused a charge that was admitted.
    #[non_exhaustive]
    WouldRefuse {
        /// What was asked for.
        charge: &'a Charge,
        /// The shadow limit that had no room.
        status: &'a LimitStatus,
    },
    /// A call to the table ended.
    #[non_exhaustive]
    TableCall {
        /// DynamoDB's name for the operation, such as `UpdateItem`.
        operation: &'static str,
        /// How it ended.
        outcome: CallOutcome,
        /// The write units that it is known to have cost, counting each item as 1 KB.
        write_units: u64,
        /// The read units of the keys that it asked for, counting each item as 4 KB. An operator's listings have none.
        read_units: f64,
        /// How long it took.
        elapsed: Duration,
    },
    /// This node finished moving a bucket to a new set of shards.
    #[non_exhaustive]
    Resharded {
        /// The bucket's entity.
        entity: &'a str,
        /// The bucket's resource.
        resource: &'a str,
        /// The number of shards before.
        from: u32,
        /// The number of shards now.
        to: u32,
    },
    /// The table keeps failing, so requests stop waiting for it and get the failure mode at once.
    #[non_exhaustive]
    BreakerOpened {},
    /// The table answers again.
    #[non_exhaustive]
    BreakerClosed {},
    /// This node's clock disagrees with the table's, and the limiter now uses the table's time.
    #[non_exhaustive]
    ClockSkew {
        /// Whether this node's clock is the later one.
        ahead: bool,
        /// The size of the difference.
        by: Duration,
    },
    /// A layer's extractor refused a request, so there was no charge.
    #[non_exhaustive]
    ExtractorRefused {
        /// The answer.
        rejection: &'a Rejection,
    },
    /// Use has reached one of a limit's [thresholds](Limit::alert_at). Every node that sees it reports it.
    #[non_exhaustive]
    Threshold {
        /// The same on all nodes, and different for each crossing. Act once for each.
        id: &'a str,
        /// The threshold.
        percent: u32,
        /// Whose limit it is.
        entity: &'a str,
        /// The bucket's resource, or `*` for a pooled limit or a balance.
        resource: &'a str,
        /// The quota, session or balance.
        limit: &'a Limit,
        /// The units used, with open estimates and what nodes have claimed ahead.
        used: u64,
        /// A quota's amount with its top-ups, or what a balance held after the last purchase.
        total: u64,
    },
    /// A request got a permit of a limit on [concurrency](Limit::concurrent). Something else may yet refuse it.
    #[non_exhaustive]
    PermitTaken {},
    /// A request gave one back.
    #[non_exhaustive]
    PermitFreed {},
    /// This node could not renew its permits of a limit, and has told its open leases.
    #[non_exhaustive]
    PermitsLost {
        /// Whose limit it is.
        entity: &'a str,
        /// The bucket's resource, or `*` for a pooled limit.
        resource: &'a str,
    },
    /// This node started a [penalty](Limit::penalty).
    #[non_exhaustive]
    Penalized {
        /// The limit that was run into, with the wait.
        status: &'a LimitStatus,
    },
}

/// How a call to the table ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallOutcome {
    /// It did what it asked.
    Succeeded,
    /// The item was not as the write expected. It is billed, and is no fault.
    ConditionFailed,
    /// The table throttled it.
    Throttled,
    /// It failed or timed out.
    Failed,
}

type Hook = dyn Fn(&Event<'_>) + Send + Sync;

/// Hands events to those who listen. It is never called with a lock held.
#[derive(Clone, Default)]
pub(crate) struct Observer {
    hooks: Vec<Arc<Hook>>,
}

impl Observer {
    pub(crate) fn add(&mut self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.hooks.push(Arc::new(hook));
    }

    #[inline]
    pub(crate) fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        self.hooks.iter().for_each(|hook| hook(&event));
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").field("hooks", &self.hooks.len()).finish()
    }
}
