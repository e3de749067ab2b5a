//! A penalty starts with a refusal, holds on every node and resource, and ends on time.

use std::time::Duration;

use tower_dynamo_limit::Limit;

use super::events::Report;
use super::history::{Answer, Operation, Record};
use super::model::{Model, News};
use super::run::DEADLINE;
use super::scenario::Grant;
use crate::oracle::Span;

pub(super) fn check(model: &Model<'_>, record: &Record) -> Result<(), String> {
    let penalties = || model.history.events.penalties.iter();
    match &record.answer {
        Answer::Limited { penalized, .. } => {
            for (entity, limit) in penalized {
                let mut own = penalties().filter(|start| start.entity == *entity && start.limit.name() == limit.name());
                if !own.any(|start| may_hold(model, start, record)) && !follows_hang_up(model, record, entity, limit) {
                    return Err(format!("penalty: {entity} has none under {limit}, or it is over"));
                }
            }
            // An attempt during a penalty that started another would prolong it.
            let is_started = |start: &&Report| record.has_started(start);
            for start in penalties().filter(is_started) {
                let is_same =
                    |other: &&Report| other.entity == start.entity && other.limit.name() == start.limit.name();
                if penalties().filter(is_same).any(|earlier| must_hold(model, earlier, record)) {
                    return Err(format!("penalty: one was prolonged by {start:?}"));
                }
            }
            Ok(())
        }
        Answer::Admitted(admission) if !admission.is_degraded => {
            let has_limit = |start: &&Report| {
                admission
                    .limits
                    .iter()
                    .any(|(entity, limit)| *entity == start.entity && limit.name() == start.limit.name())
            };
            match penalties().filter(has_limit).find(|start| must_hold(model, start, record)) {
                Some(start) => Err(format!("penalty: a request was admitted after {start:?}")),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Whether the record's node must know of the penalty, and cannot take it for over.
pub(super) fn must_hold(model: &Model<'_>, start: &Report, record: &Record) -> bool {
    let written = Span::instant(start.at).extended(model.delay);
    let is_lifted = resets(model, start).any(|(_, reset, _)| reset.overlaps(written.joined(record.acquire)));
    // Trouble can lose the write, and so can a death.
    let mut starters = model.history.records.iter().filter(|starter| starter.has_started(start));
    record.acquire.ended + model.skew + 3 * model.delay < start.at + length(start)
        && model.news(record, written) == News::Known
        && !is_lifted
        && starters.all(|starter| starter.has_survived && !model.is_troubled(starter, starter.acquire))
}

fn may_hold(model: &Model<'_>, start: &Report, record: &Record) -> bool {
    let is_lifted = resets(model, start).any(|(grant, reset, is_confirmed)| {
        let is_later = reset.began > start.at + model.delay + model.skew;
        is_confirmed && grant.limit == start.limit.name() && is_later && model.news(record, reset) == News::Known
    });
    // The report comes when the write has been answered, or given up.
    let at_most = Span { began: start.at - DEADLINE - model.delay, ended: start.at + length(start) + model.skew };
    at_most.overlaps(record.acquire) && !is_lifted
}

/// A caller that hangs up while its penalty is being written leaves it unreported.
fn follows_hang_up(model: &Model<'_>, record: &Record, entity: &str, limit: &Limit) -> bool {
    let (tenant, length) = (model.scenario.tenant_named(entity).unwrap(), limit.penalty_time().unwrap_or_default());
    let mut hang_ups = model.history.records.iter().filter(|other| other.answer == Answer::HungUp);
    hang_ups.any(|other| {
        model.charged(&other.request).contains(&tenant)
            && other.acquire.extended(length + model.skew).overlaps(record.acquire)
    })
}

fn resets<'a>(model: &Model<'a>, start: &Report) -> impl Iterator<Item = (Grant, Span, bool)> + use<'a> {
    let tenant = model.scenario.tenant_named(&start.entity);
    model.history.operations.iter().filter_map(move |operation| match *operation {
        Operation::Gave(grant, during, is_confirmed) if grant.units.is_none() && Some(grant.tenant) == tenant => {
            Some((grant, during, is_confirmed))
        }
        _ => None,
    })
}

fn length(start: &Report) -> Duration {
    start.limit.penalty_time().expect("only a limit with a penalty starts one")
}
