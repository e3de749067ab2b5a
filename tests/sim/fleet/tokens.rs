//! A token settles once, and not after it has expired. What it settles is checked as any lease's costs are.

use tower_dynamo_limit::ErrorKind;

use super::history::{Record, Relayed};
use super::model::Model;
use super::spells::Spells;
use crate::oracle::Span;
use crate::support::Link;

pub(super) fn check(model: &Model<'_>, record: &Record) -> Result<(), String> {
    let Some(Relayed { answers, has_failed, is_late, .. }) = relayed(record) else { return Ok(()) };
    let firsts = answers.iter().filter(|answer| **answer == Ok(true)).count();
    let is_calm = !model.scenario.is_ill_advised
        && model.history.spells.met().next().is_none()
        && model.history.sightings.ambushes.is_empty()
        && model.history.dead_links.is_empty();
    if firsts > usize::from(!is_late) {
        Err(format!("token: {firsts} calls settled it: {answers:?}"))
    } else if is_calm && *has_failed {
        Err(format!("token: a call failed on a healthy table: {answers:?}"))
    } else if is_calm && *is_late && answers.iter().any(|answer| *answer != Err(ErrorKind::NotFound)) {
        Err(format!("token: it had expired, and got {answers:?}"))
    } else if is_calm && !is_late && !answers.is_empty() && firsts == 0 {
        Err(format!("token: no call settled it: {answers:?}"))
    } else {
        Ok(())
    }
}

/// Whether a node that was to settle the record's token died or met trouble. The oracle then allows what it does for a
/// death.
pub(super) fn is_disturbed(record: &Record, links: &[Link], spells: &Spells) -> bool {
    let ever_after = Span { ended: std::time::Duration::MAX, ..record.acquire };
    let is_troubled = |link: &usize| {
        links[*link].is_dead()
            || spells.met().any(|spell| spell.is_on_link(*link) && spell.reach().overlaps(ever_after))
    };
    relayed(record).is_some_and(|relayed| relayed.has_failed || record.settlers.iter().any(is_troubled))
}

fn relayed(record: &Record) -> Option<&Relayed> {
    record.admission()?.relayed.as_ref()
}

/// What took effect in a run.
pub(super) fn findings(model: &Model<'_>) -> Vec<(&'static str, bool)> {
    let has = |matches: &dyn Fn(&Record, &Relayed) -> bool| {
        model.history.records.iter().any(|record| relayed(record).is_some_and(|relayed| matches(record, relayed)))
    };
    let settled = |matches: &dyn Fn(&Record) -> bool| {
        has(&|record, relayed| {
            relayed.answers.contains(&Ok(true)) && !record.settlers.contains(&record.link) && matches(record)
        })
    };
    let falls_back = |record: &Record| {
        record.admission().is_some_and(|lease| lease.limits.iter().any(|(_, limit)| limit.fallback_name().is_some()))
    };
    vec![
        ("a token that another node refunded", settled(&|record| record.request.true_costs < record.request.estimates)),
        (
            "a token that another node charged more",
            settled(&|record| record.request.true_costs > record.request.estimates),
        ),
        ("a token with a permit", settled(&|record| record.admission().is_some_and(|lease| !lease.caps.is_empty()))),
        ("a token with a fallback", settled(&falls_back)),
        ("a token that was renewed", settled(&|record| record.request.work.as_secs() > 20)),
        ("a token that was sent twice", has(&|_, relayed| relayed.answers.contains(&Ok(false)))),
        ("a token that expired", has(&|_, relayed| relayed.answers.contains(&Err(ErrorKind::NotFound)))),
        ("a token whose settlement failed", has(&|_, relayed| relayed.answers.contains(&Err(ErrorKind::Unavailable)))),
    ]
}
