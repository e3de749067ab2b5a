//! Which buckets, limits and units a charge falls on, as the docs tell it. It shares no code with the limiter.

use std::time::Duration;

use super::history::{History, Operation, Record};
use super::run::CACHE_TIME;
use super::scenario::{Request, Rule, Scenario};
use crate::oracle::Span;

/// How soon an operator's change reaches every node.
const NOTES_TIME: Duration = Duration::from_secs(2);

pub(super) struct Model<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) history: &'a History,
}

/// What a node knew of an operator's change when it answered a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum News {
    Unknown,
    Either,
    Known,
}

impl<'a> Model<'a> {
    /// The tenants that `request` names and their ancestors, each once.
    pub(super) fn charged(&self, request: &Request) -> Vec<usize> {
        let mut charged = Vec::new();
        for &named in &request.tenants {
            let mut next = Some(named);
            while let Some(tenant) = next.filter(|tenant| !charged.contains(tenant)) {
                charged.push(tenant);
                next = self.scenario.tenants[tenant].parent;
            }
        }
        charged
    }

    /// The plans of `tenant` that the record's node may have gone by. A stored limit replaces an inline one of its
    /// name, and counts the same unit whether or not it says so.
    pub(super) fn plans(&self, record: &Record, tenant: usize) -> Vec<&'a [Rule]> {
        let own = &self.scenario.tenants[tenant];
        if !own.is_stored {
            return vec![own.plan(record.request.plan)];
        }
        let stored = self.history.operations.iter().find_map(|operation| match operation {
            Operation::Stored(changed, during) if *changed == tenant => Some(*during),
            _ => None,
        });
        match stored.map_or(News::Unknown, |stored| self.news(record, stored)) {
            News::Unknown => vec![own.plan(0)],
            News::Either => vec![own.plan(0), own.plan(usize::MAX)],
            News::Known => vec![own.plan(usize::MAX)],
        }
    }

    /// Whether the record's node may have taken one of its tenants for disabled, and whether it must have.
    pub(super) fn may_and_must_be_disabled(&self, record: &Record) -> (bool, bool) {
        let (charged, mut may, mut must) = (self.charged(&record.request), false, false);
        for operation in &self.history.operations {
            if let Operation::Disabled(tenant, disabled, enabled) = operation
                && charged.contains(tenant)
            {
                let (disabled, enabled) = (self.news(record, *disabled), self.news(record, *enabled));
                may |= disabled != News::Unknown && enabled != News::Known;
                must |= disabled == News::Known && enabled == News::Unknown;
            }
        }
        (may, must)
    }

    /// Whether trouble could touch what the record's node did for its tenants during `span`.
    pub(super) fn is_troubled(&self, record: &Record, span: Span) -> bool {
        self.history.spells.touching(record.link, &self.charged(&record.request), span).next().is_some()
    }

    fn news(&self, record: &Record, change: Span) -> News {
        // Notes bring it sooner than the cache time does, unless trouble keeps them from being written or read.
        let since = Span { began: change.began - NOTES_TIME, ..record.acquire };
        let has_trouble = self.history.spells.met().any(|spell| spell.reach().overlaps(since));
        let delay = if has_trouble { CACHE_TIME } else { NOTES_TIME };
        // A node times its cache by its clock, which it may correct meanwhile by as much as it was off.
        let is_skewed = self.scenario.nodes.iter().any(|node| node.skew_ms != 0);
        let known_by = change.ended + delay + if is_skewed { Duration::from_secs(2) } else { Duration::ZERO };
        // It keeps what it has while the table is down.
        let is_cut_off = record.is_posthumous || self.is_troubled(record, record.acquire);
        match record.acquire {
            Span { ended, .. } if ended < change.began => News::Unknown,
            Span { began, .. } if began > known_by && !is_cut_off => News::Known,
            _ => News::Either,
        }
    }
}
