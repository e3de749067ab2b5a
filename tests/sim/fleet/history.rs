//! What came of a scenario.

use std::time::Duration;

use tower_dynamo_limit::{Limit, LimitStatus, Rejection};

use super::scenario::{Grant, Request};
use super::wire::Sightings;
use crate::oracle::Span;
use crate::support::Bill;

#[derive(Debug)]
pub(super) struct History {
    /// One for each request, in order.
    pub(super) records: Vec<Record>,
    pub(super) sightings: Sightings,
    /// What the operator gave, when, and whether a call confirmed it.
    pub(super) grants: Vec<(Grant, Span, bool)>,
    /// When each tenant's last plan was stored.
    pub(super) stores: Vec<(usize, Duration)>,
    /// What each look found.
    pub(super) looks: Vec<u64>,
    /// One for each tenant.
    pub(super) audits: Vec<Audit>,
    pub(super) bill: Bill,
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) request: Request,
    pub(super) acquire: Span,
    pub(super) answer: Answer,
    /// Whether its node lived to shut down.
    pub(super) has_survived: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Admitted { limits: Vec<(String, Limit)>, settled: Span },
    Limited { by: Vec<String>, is_from_memory: bool },
    Unavailable,
    HungUp,
}

/// A tenant's standing some minutes after the fleet has shut down.
#[derive(Debug)]
pub(super) struct Audit {
    pub(super) at: Duration,
    pub(super) statuses: Vec<LimitStatus>,
    /// The refusal of one request for all that remained.
    pub(super) refusal: Option<Rejection>,
}

impl History {
    pub(super) fn admitted(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| matches!(record.answer, Answer::Admitted { .. }))
    }
}
