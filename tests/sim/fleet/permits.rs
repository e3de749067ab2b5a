//! A limit on concurrency is never passed, refuses only when it is full, and gets all of its permits back.

use std::time::Duration;

use super::history::{Answer, Record};
use super::model::Model;
use super::rule::Cap;
use crate::oracle::Span;
use crate::support::secs;

/// When the permits of a run with no trouble must all be free, after its last lease. Spare ones are kept for 5 s.
pub(super) const QUIET: Duration = secs(7);
/// When they must be in any run.
pub(super) const EXPIRY: Duration = secs(45);
/// How long a node may keep a permit that it has freed, or refuse by what it last heard.
const SLACK: Duration = secs(1);

/// One limit on concurrency, on one resource unless it is pooled.
struct Case<'a> {
    model: &'a Model<'a>,
    tenant: usize,
    name: &'a str,
    cap: Cap,
    records: Vec<&'a Record>,
}

pub(super) fn check(model: &Model<'_>) -> Vec<String> {
    let mut faults = Vec::new();
    for case in cases(model) {
        for record in &case.records {
            let fault = case.check_admission(record).and_then(|()| case.check_refusal(record)).err();
            faults.extend(fault.map(|fault| format!("{fault}: {record}")));
        }
    }
    for record in model.history.admitted() {
        let is_lost = record.admission().is_some_and(|admission| admission.permit_lost_at.is_some());
        if is_lost && record.has_survived && !is_troubled(model) {
            faults.push(format!("lost permit: nothing kept the node from renewing it: {record}"));
        }
    }
    for (rest, status) in &model.history.idle_permits {
        let must_be_free = *rest >= EXPIRY || !is_troubled(model);
        if must_be_free && (status.remaining() != status.limit().amount() || !status.holders().is_empty()) {
            faults.push(format!("leaked permit: {rest:?} after the last lease there is {status:?}"));
        }
    }
    faults
}

fn cases<'a>(model: &'a Model<'a>) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for (tenant, own) in model.scenario.tenants.iter().enumerate() {
        let Some(cap) = own.cap else { continue };
        for resource in 0..if cap.is_pooled { 1 } else { model.scenario.resources } {
            let is_charged = |record: &&Record| {
                (cap.is_pooled || record.request.resource == resource)
                    && model.charged(&record.request).contains(&tenant)
            };
            let records = model.history.records.iter().filter(is_charged).collect();
            cases.push(Case { model, tenant, name: &own.name, cap, records });
        }
    }
    cases
}

/// Trouble on any node can keep permits from the others, and so can a process that exits with a lease open.
fn is_troubled(Model { history, .. }: &Model<'_>) -> bool {
    history.spells.met().next().is_some()
        || !history.sightings.ambushes.is_empty()
        || history.admitted().any(|record| record.admission().is_some_and(|admission| admission.was_open_at_shutdown))
        || history.records.iter().any(|record| !record.has_survived)
}

/// When the record had a permit. The allowance is a degraded admission, and work that goes on once it has been told of
/// a loss.
///
/// The leases of a dead node count too, since to the others it is a node that is cut off.
fn held(record: &Record) -> Option<Span> {
    let admission = record.admission().filter(|admission| !admission.is_degraded)?;
    Some(Span { began: record.acquire.ended, ended: admission.permit_lost_at.unwrap_or(admission.work_ended) })
}

impl Case<'_> {
    /// Those that the record's node may have gone by.
    fn amounts(&self, record: &Record) -> impl Iterator<Item = u64> {
        let tenant = &self.model.scenario.tenants[self.tenant];
        self.model
            .plan_numbers(record, self.tenant)
            .into_iter()
            .filter_map(|plan| Some(tenant.cap_limit(plan)?.amount()))
    }

    fn check_admission(&self, record: &Record) -> Result<(), String> {
        let (Some(admission), Some(Span { began: now, .. })) = (record.admission(), held(record)) else {
            return Ok(());
        };
        let applied = admission.caps.iter().find(|(name, _)| name == self.name).map(|(_, limit)| limit.amount());
        if self.cap.is_shadow {
            return Ok(());
        } else if !self.amounts(record).any(|amount| Some(amount) == applied) {
            return Err(format!("wrong limits: {} was admitted under a cap of {applied:?}", self.name));
        }
        let is_open = |other: &&&Record| held(other).is_some_and(|span| span.began <= now && now < span.ended);
        let open: Vec<_> = self.records.iter().filter(is_open).collect();
        // While nodes disagree on the amount, the larger holds.
        let most = open.iter().flat_map(|other| self.amounts(other)).max().unwrap_or(0);
        if open.len() as u64 > most {
            return Err(format!("concurrency: {} had {} leases open, for {most}", self.name, open.len()));
        }
        Ok(())
    }

    fn check_refusal(&self, record: &Record) -> Result<(), String> {
        let Answer::Limited { caps, by, .. } = &record.answer else { return Ok(()) };
        let Some((_, limit)) = caps.iter().find(|(name, _)| name == self.name) else { return Ok(()) };
        if self.cap.is_shadow {
            return Err("wrong limits: a shadow refused".into());
        } else if is_troubled(self.model) || !by.is_empty() || caps.len() > 1 {
            return Ok(());
        }
        let Model { scenario, delay, .. } = self.model;
        let may_hold = |other: &&&Record| {
            !std::ptr::eq(**other, record) && other.life().extended(SLACK + 3 * *delay).overlaps(record.acquire)
        };
        let lasting = scenario.nodes.iter().filter(|node| !node.is_serverless).count() as u64;
        let largest = self.cap.amounts[0].max(self.cap.amounts[1]);
        let spare = lasting * (largest as f64 * scenario.claim_ahead / 2.0) as u64;
        // While a lease becomes a token, both have a permit.
        let busy: u64 =
            self.records.iter().filter(may_hold).map(|other| 1 + u64::from(other.request.relay.is_some())).sum();
        if busy + spare < limit.amount() {
            return Err(format!("needless refusal: {} had at most {busy} permits in use and {spare} spare", self.name));
        }
        Ok(())
    }
}

/// What took effect in a run.
pub(super) fn findings(model: &Model<'_>) -> Vec<(&'static str, bool)> {
    let cases = cases(model);
    let has = |matches: &dyn Fn(&Case<'_>, &Record) -> bool| {
        cases.iter().any(|case| case.records.iter().any(|record| matches(case, record)))
    };
    let refusing_amount = |case: &Case<'_>, record: &Record| match &record.answer {
        Answer::Limited { caps, .. } => caps.iter().find(|(name, _)| name == case.name).map(|(_, cap)| cap.amount()),
        _ => None,
    };
    let refused = |matches: &dyn Fn(&Case<'_>, &Record, u64) -> bool| {
        has(&|case, record| refusing_amount(case, record).is_some_and(|amount| matches(case, record, amount)))
    };
    let lost_at = |record: &Record| record.admission()?.permit_lost_at;
    let is_taken_over = |case: &Case<'_>, record: &Record| {
        let runs_on = |other: &&Record| {
            other.link != record.link
                && lost_at(other)
                    .is_some_and(|at| at < record.acquire.ended && record.acquire.ended < other.life().ended)
        };
        held(record).is_some() && case.records.iter().any(runs_on)
    };
    vec![
        ("a refusal for want of a permit", refused(&|_, _, _| true)),
        ("a refusal by pooled permits", refused(&|case, _, _| case.cap.is_pooled && model.scenario.resources > 1)),
        ("a refusal by a parent's permits", refused(&|case, record, _| !record.request.tenants.contains(&case.tenant))),
        ("a refusal by a tier's permits", refused(&|case, _, _| model.scenario.tenants[case.tenant].tiering.is_some())),
        ("a refusal by permits that were cut", refused(&|case, _, amount| amount < case.cap.amounts[0])),
        ("a refusal by permits on several items", refused(&|_, _, amount| amount > 32)),
        ("a wait for a permit", refused(&|_, record, _| !record.request.max_wait.is_zero())),
        (
            "a permit that was renewed",
            has(&|_, record| held(record).is_some_and(|span| span.ended > span.began + EXPIRY)),
        ),
        ("a permit that was lost", has(&|_, record| lost_at(record).is_some())),
        ("an admission while a lease with a lost permit ran on", has(&is_taken_over)),
        ("a permit and a failure mode", has(&|_, record| record.is_degraded())),
    ]
}
