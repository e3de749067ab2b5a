//! Nodes answer in time, and fail only while trouble is on the buckets that they are asked for.

use tower_dynamo_limit::FailureMode;

use super::clocks::stalls;
use super::history::{Answer, Record, Shutdown};
use super::model::Model;
use super::run::DEADLINE;
use super::spells::{Spell, Trouble};
use crate::support::ms;

pub(super) fn check_deadline(model: &Model<'_>, record: &Record) -> Result<(), String> {
    let longest = DEADLINE + record.request.max_wait + stalls(model.scenario) + ms(2);
    if record.acquire.ended - record.acquire.began > longest {
        return Err("deadline: an acquire outlasted it".into());
    }
    Ok(())
}

/// A 503, or an admission by the failure mode, needs trouble on the request's own node and tenants.
pub(super) fn check_served(model: &Model<'_>, record: &Record) -> Result<(), String> {
    let excuses: fn(Trouble) -> bool = match record.answer {
        _ if record.is_posthumous => return Ok(()),
        // Bad advice may use up a deadline.
        Answer::Unavailable(_) if model.scenario.is_ill_advised => return Ok(()),
        Answer::Unavailable(_) => Trouble::excuses_503,
        _ if !record.is_degraded() => return Ok(()),
        _ if model.scenario.failure_mode == FailureMode::Closed => return Err("closed: a node failed open".into()),
        _ => Trouble::brings_in_failure_mode,
    };
    let (spells, charged) = (&model.history.spells, model.charged(&record.request));
    let own: Vec<_> = spells.touching(record.link, &charged, record.acquire).collect();
    if own.iter().any(|spell| excuses(spell.trouble)) {
        return Ok(());
    }
    let on_node = |spell: &&Spell| spell.is_on_link(record.link) && spell.during.began <= record.acquire.ended;
    let last = spells.met().filter(on_node).max_by_key(|spell| spell.reach().ended);
    Err(match last {
        Some(last) if !last.reach().overlaps(record.acquire) => {
            let since = record.acquire.began - last.during.ended;
            format!("recovery: a node does not serve {since:.1?} after {:?} during {}", last.trouble, last.during)
        }
        Some(last) if own.is_empty() => format!("isolation: a bystander suffers from {last:?}"),
        Some(last) => format!("no outage: a node fails for {:?}", last.trouble),
        None => "healthy table: a node does not serve".into(),
    })
}

pub(super) fn check_shutdown(model: &Model<'_>, shutdown: &Shutdown) -> Result<(), String> {
    let Shutdown { link, during, result: Err(error), is_posthumous: false, .. } = shutdown else { return Ok(()) };
    let tenants: Vec<_> = (0..model.scenario.tenants.len()).collect();
    let mut spells = model.history.spells.touching(*link, &tenants, *during);
    if model.scenario.is_ill_advised || spells.any(|spell| spell.trouble.excuses_503()) {
        return Ok(());
    }
    Err(format!("shutdown: link {link} failed on a healthy table during {during}: {error}"))
}
