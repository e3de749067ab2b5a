//! What came of a scenario.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tower_dynamo_limit::admin::Usage;
use tower_dynamo_limit::{ErrorKind, Limit, LimitStatus, Rejection};

use super::events::{Events, Report};
use super::scenario::{Costs, Grant, Payment, Request};
use super::spells::Spells;
use super::wire::Sightings;
use crate::oracle::Span;
use crate::support::{Bill, Logged};

#[derive(Debug)]
pub(super) struct History {
    /// One for each request, in order.
    pub(super) records: Vec<Record>,
    pub(super) sightings: Sightings,
    pub(super) spells: Spells,
    pub(super) dead_links: Vec<usize>,
    pub(super) operations: Vec<Operation>,
    pub(super) shutdowns: Vec<Shutdown>,
    /// What each look found.
    pub(super) looks: Vec<u64>,
    /// One for each tenant.
    pub(super) audits: Vec<Audit>,
    /// Each limit on concurrency, at some times after the last lease and before the shutdown.
    pub(super) idle_permits: Vec<(Duration, LimitStatus)>,
    pub(super) usage: Vec<UsageReport>,
    pub(super) events: Events,
    pub(super) bill: Bill,
    /// Empty unless the run is traced.
    pub(super) calls: Vec<Logged>,
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) request: Request,
    /// The number of its node's link. Unlike the node's own, it changes when the node is replaced.
    pub(super) link: usize,
    /// The links through which its token was settled.
    pub(super) settlers: Vec<usize>,
    pub(super) acquire: Span,
    pub(super) answer: Answer,
    /// Whether its node died before it answered, so that no caller heard the answer.
    pub(super) is_posthumous: bool,
    /// Whether its node lived to write what the request left pending.
    pub(super) has_survived: bool,
}

/// A limit, with the name of the tenant that it was applied to.
pub(super) type Applied = (String, Limit);

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Admitted(Admission),
    Limited {
        by: Vec<Applied>,
        /// Those of them that are under a penalty.
        penalized: Vec<Applied>,
        /// The limits on concurrency that had no permit. They are not among the others.
        caps: Vec<Applied>,
        is_from_memory: bool,
    },
    Disabled,
    /// With the rejection's text.
    Unavailable(String),
    HungUp,
}

#[derive(Debug, PartialEq)]
pub(super) struct Admission {
    pub(super) limits: Vec<Applied>,
    /// The limits on concurrency, which are not among those.
    pub(super) caps: Vec<Applied>,
    /// When the lease was told that it had lost a permit.
    pub(super) permit_lost_at: Option<Duration>,
    pub(super) work_ended: Duration,
    /// Whether one of them was in debt.
    pub(super) has_met_debt: bool,
    pub(super) is_degraded: bool,
    /// What the lease was settled at, and when.
    pub(super) costs: Costs,
    pub(super) settled: Span,
    /// What usage should say of it.
    pub(super) usage: Costs,
    pub(super) was_open_at_shutdown: bool,
    pub(super) relayed: Option<Relayed>,
}

/// What became of a lease that was to be a token.
#[derive(Debug, PartialEq)]
pub(super) struct Relayed {
    pub(super) issued_at: Duration,
    /// What each settler said: whether it was the first.
    pub(super) answers: Vec<Result<bool, ErrorKind>>,
    /// Whether any call for it got no answer.
    pub(super) has_failed: bool,
    pub(super) is_late: bool,
}

/// Something that an operator did.
#[derive(Debug)]
pub(super) enum Operation {
    /// With whether a call confirmed it.
    Gave(Grant, Span, bool),
    /// With what each call said: whether it was the first, or `None` if it failed. At least one did not.
    Paid(Payment, Span, Vec<Option<bool>>),
    /// Stored a tenant's second plan.
    Stored(usize, Span),
    /// Gave a tenant its calendar.
    MovedCalendar(usize, Span),
    /// Disabled a tenant until this time.
    Blocked(usize, Span, Duration),
    /// Disabled a tenant, and enabled it again.
    Disabled(usize, Span, Span),
}

#[derive(Debug)]
pub(super) struct Shutdown {
    pub(super) link: usize,
    pub(super) during: Span,
    /// Whether the process ended with it, while the run went on.
    pub(super) exits: bool,
    /// Whether the node died first.
    pub(super) is_posthumous: bool,
    pub(super) result: Result<(), String>,
}

/// A tenant's standing some minutes after the fleet has shut down.
#[derive(Debug)]
pub(super) struct Audit {
    pub(super) at: Duration,
    /// For each resource in turn.
    pub(super) statuses: Vec<LimitStatus>,
    pub(super) balances: Vec<LimitStatus>,
    /// The refusal of one request for all that remained.
    pub(super) refusal: Option<Rejection>,
}

/// What usage says of one tenant.
#[derive(Debug)]
pub(super) struct UsageReport {
    pub(super) tenant: usize,
    /// Whether it takes in all that was charged to the tenant, and not only the requests that name it first.
    pub(super) has_cascades: bool,
    pub(super) hours: Vec<Usage>,
}

impl History {
    /// Stands for all that callers saw, and for when each write reached the table.
    pub(super) fn digest(&self) -> u64 {
        let Self { records, sightings, operations, shutdowns, audits, usage, bill, .. } = self;
        let mut hasher = DefaultHasher::new();
        format!("{:?}", (records, sightings, operations, shutdowns, audits, usage, &bill.calls)).hash(&mut hasher);
        hasher.finish()
    }

    pub(super) fn admitted(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.admission().is_some())
    }
}

impl Audit {
    /// What its balance holds, which is negative in debt.
    pub(super) fn balance(&self) -> i128 {
        self.balances.iter().map(|status| i128::from(status.remaining()) - i128::from(status.debt())).sum()
    }
}

impl Record {
    pub(super) fn is_refused(&self) -> bool {
        matches!(self.answer, Answer::Limited { .. } | Answer::Disabled)
    }

    /// Whether this may be the refusal that started the penalty.
    pub(super) fn has_started(&self, penalty: &Report) -> bool {
        let is_its = |(entity, limit): &Applied| *entity == penalty.entity && *limit == penalty.limit;
        self.link == penalty.link
            && self.acquire.overlaps(Span::instant(penalty.at))
            && matches!(&self.answer, Answer::Limited { penalized, .. } if penalized.iter().any(is_its))
    }

    pub(super) fn admission(&self) -> Option<&Admission> {
        if let Answer::Admitted(admission) = &self.answer { Some(admission) } else { None }
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.admission().is_some_and(|admission| admission.is_degraded)
    }

    /// From the start of the acquire to the end of its settlement.
    pub(super) fn life(&self) -> Span {
        Span { ended: self.admission().map_or(self.acquire, |admission| admission.settled).ended, ..self.acquire }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { request: Request { node, tenants, resource, estimates, max_wait, .. }, link, acquire, .. } = self;
        write!(
            f,
            "{acquire} node {node} (link {link}) charged tenants {tenants:?} {estimates:?} on resource {resource}"
        )?;
        if !max_wait.is_zero() {
            write!(f, " waiting up to {max_wait:?}")?;
        }
        match &self.answer {
            Answer::Admitted(Admission { is_degraded, costs, settled, permit_lost_at, relayed, .. }) => {
                let how = if *is_degraded { "degraded" } else { "admitted" };
                write!(f, ": {how}, and settled at {costs:?} during {settled}")?;
                permit_lost_at.iter().try_for_each(|at| write!(f, ", and lost a permit at {at:?}"))?;
                relayed.iter().try_for_each(|relayed| write!(f, ", through links {:?}: {relayed:?}", self.settlers))?;
            }
            other => write!(f, ": {other:?}")?,
        }
        f.write_str(if self.has_survived { "" } else { " (its node died)" })
    }
}
