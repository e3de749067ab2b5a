//! Which buckets, limits and units a charge falls on, as the docs tell it. It shares no code with the limiter.

use std::collections::BTreeSet;
use std::time::Duration;

use super::calendar::Start;
use super::clocks;
use super::history::{History, Operation, Record};
use super::rule::{Kind, Rule};
use super::run::CACHE_TIME;
use super::scenario::{Bucket, Request, Scenario};
use crate::oracle::{Calendar, Span};

/// How soon an operator's change reaches every node.
pub(super) const NOTES_TIME: Duration = Duration::from_secs(2);

pub(super) struct Model<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) history: &'a History,
    /// The longest that a call took to land.
    pub(super) delay: Duration,
    /// The most by which two clocks differed.
    pub(super) skew: Duration,
}

/// What a node knew of an operator's change when it answered a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Unknown,
    Either,
    Known,
}

impl<'a> Model<'a> {
    pub(super) fn new(scenario: &'a Scenario, history: &'a History) -> Self {
        let delay = clocks::delay(scenario, history);
        Self { scenario, history, delay, skew: clocks::skew(scenario, delay) }
    }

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

    pub(super) fn has_several_buckets(&self, request: &Request) -> bool {
        let [tenant] = self.charged(request)[..] else { return true };
        let tenant = &self.scenario.tenants[tenant];
        tenant.cap.is_some() || tenant.plan(0).iter().any(|rule| rule.options.is_pooled || rule.balance().is_some())
    }

    /// The plans of `tenant` that the record's node may have gone by. A stored limit replaces an inline one of its
    /// name, and counts the same unit whether or not it says so.
    pub(super) fn plans(&self, record: &Record, tenant: usize) -> Vec<&'a [Rule]> {
        self.plan_numbers(record, tenant).into_iter().map(|plan| self.scenario.tenants[tenant].plan(plan)).collect()
    }

    pub(super) fn plan_numbers(&self, record: &Record, tenant: usize) -> Vec<usize> {
        let own = &self.scenario.tenants[tenant];
        if !own.is_stored {
            return vec![record.request.plan];
        }
        let stored = self.history.operations.iter().find_map(|operation| match operation {
            Operation::Stored(changed, during) if *changed == tenant => Some(*during),
            _ => None,
        });
        let stored = stored.map_or(News::Unknown, |stored| self.news(record, stored));
        let expired = own.plan(1)[0].options.until.map_or(News::Unknown, |until| self.expiry(record, until));
        match may_and_must_hold(stored, expired) {
            (false, _) => vec![0],
            (true, false) => vec![0, 1],
            (true, true) => vec![1],
        }
    }

    /// The periods of one of a tenant's limits, or `None` for a rate.
    pub(super) fn calendar(&self, tenant: usize, bucket: Bucket, rule: &Rule) -> Option<Calendar> {
        let own = &self.scenario.tenants[tenant];
        let run = Span { began: self.scenario.start, ended: self.history.audits[tenant].at };
        let moved = self.history.operations.iter().find_map(|operation| match operation {
            Operation::MovedCalendar(moved, during) if *moved == tenant => Some(during.began),
            _ => None,
        });
        let ends = match rule.kind {
            Kind::Rate(_) => return None,
            Kind::Balance => Vec::new(),
            Kind::Session(..) => {
                let mut sessions = self.history.sightings.sessions.clone();
                sessions.retain(|seen| seen.tenant == own.name && seen.bucket == bucket && seen.limit == rule.name);
                BTreeSet::from_iter(sessions.iter().map(|session| session.end)).into_iter().collect()
            }
            Kind::Quota(_, cycle) => match (rule.options.start, own.calendar, moved) {
                (None, Some(start), Some(moved)) => start.ends_after_move(cycle, run, moved),
                (of_limit, of_tenant, _) => of_limit.or(of_tenant).unwrap_or(Start::UTC).ends(cycle, run),
            },
        };
        Some(Calendar { ends })
    }

    /// Whether the record's node may have taken one of its tenants for disabled, and whether it must have.
    pub(super) fn may_and_must_be_disabled(&self, record: &Record) -> (bool, bool) {
        let (charged, mut may, mut must) = (self.charged(&record.request), false, false);
        for operation in &self.history.operations {
            let (may_hold, must_hold) = match *operation {
                Operation::Disabled(tenant, disabled, enabled) if charged.contains(&tenant) => {
                    may_and_must_hold(self.news(record, disabled), self.news(record, enabled))
                }
                Operation::Blocked(tenant, blocked, until) if charged.contains(&tenant) => {
                    may_and_must_hold(self.news(record, blocked), self.expiry(record, until))
                }
                _ => continue,
            };
            (may, must) = (may || may_hold, must || must_hold);
        }
        (may, must)
    }

    /// Whether trouble could touch what the record's node did for its tenants during `span`.
    pub(super) fn is_troubled(&self, record: &Record, span: Span) -> bool {
        self.history.spells.touching(record.link, &self.charged(&record.request), span).next().is_some()
    }

    pub(super) fn news(&self, record: &Record, change: Span) -> News {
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

    /// A node ends what expires by its own clock, whatever trouble there is.
    fn expiry(&self, record: &Record, until: Duration) -> News {
        match record.acquire {
            Span { ended, .. } if ended + self.skew < until => News::Unknown,
            Span { began, .. } if began >= until + self.skew => News::Known,
            _ => News::Either,
        }
    }
}

/// Whether a node may have had something in force, and whether it must have, by its news of the start and the end.
fn may_and_must_hold(start: News, end: News) -> (bool, bool) {
    (start != News::Unknown && end != News::Known, start == News::Known && end == News::Unknown)
}
