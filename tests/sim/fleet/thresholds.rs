//! A threshold that is crossed is reported, under one id that names nothing else.

use std::collections::BTreeSet;
use std::time::Duration;

use super::account::Case;
use super::events::Crossing;
use super::history::Operation;
use super::model::{Model, NOTES_TIME};
use super::rule::{Kind, THRESHOLDS};
use crate::oracle::{Calendar, Fate, Span};

/// No two thresholds share an id, whatever their limits.
pub(super) fn check_ids(model: &Model<'_>) -> Result<(), String> {
    let crossings = &model.history.events.crossings;
    let subject = |Crossing { report, percent, .. }: &Crossing| {
        (report.entity.clone(), report.resource.clone(), report.limit.name().to_owned(), *percent)
    };
    match pairs(crossings).find(|(one, other)| one.id == other.id && subject(one) != subject(other)) {
        Some((one, other)) => Err(format!("threshold: {one:?} has the id of {other:?}")),
        None => Ok(()),
    }
}

pub(super) fn check(model: &Model<'_>, case: &Case<'_>) -> Result<(), String> {
    let Some(calendar) = case.calendar.as_ref().filter(|_| case.rule.options.has_thresholds) else { return Ok(()) };
    let name = &model.scenario.tenants[case.tenant].name;
    let mut crossings = model.history.events.crossings.clone();
    crossings.retain(|Crossing { report, .. }| {
        report.entity == *name && report.resource == case.bucket.resource() && report.limit.name() == case.rule.name
    });
    if let Some(early) =
        crossings.iter().find(|seen| seen.percent < 100 && !is_past(seen.used, seen.percent, seen.total))
    {
        return Err(format!("{early:?} is short of it"));
    }
    // A node may repeat a report after its period has ended, so only the first of an id tells which period that is.
    let mut ids = BTreeSet::new();
    crossings.retain(|seen| ids.insert(seen.id.clone()));
    for (one, other) in pairs(&crossings).filter(|(one, other)| one.percent == other.percent) {
        let both = seen_during(case, one).joined(seen_during(case, other));
        if calendar.periods_of(both, case.conditions).count() == 1
            && one.report.limit.amount() == other.report.limit.amount()
            && !changes(model, case).any(|change| change.overlaps(both))
        {
            return Err(format!("one crossing has two ids: {one:?} and {other:?}"));
        }
    }
    check_none_missed(model, case, calendar, &crossings)
}

/// On one shard of a healthy table, the claim that passes a threshold shows it to its node. `seen` has each id once, so
/// a period that reused the id of another has none.
fn check_none_missed(model: &Model<'_>, case: &Case<'_>, calendar: &Calendar, seen: &[Crossing]) -> Result<(), String> {
    let Case { account, conditions, rule, .. } = case;
    let tenant = &model.scenario.tenants[case.tenant];
    if conditions.is_troubled || tenant.plans.len() > 1 || changes(model, case).next().is_some() {
        return Ok(());
    }
    // The count of a quota that shares its fallback leaves out what another lacked.
    if account.shards > 1 || tenant.plan(0).iter().filter(|rule| rule.options.falls_back).count() > 1 {
        return Ok(());
    }
    let total = if rule.kind == Kind::Balance { tenant.opening_balance } else { rule.amount() };
    for period in calendar.periods_of_uses(account, *conditions) {
        let is_within = |span| calendar.periods_of(span, *conditions) == (period..=period);
        let kept = account.uses.iter().filter(|used| matches!(used.fate, Fate::Kept) && is_within(used.acquire));
        let used = kept.map(|used| used.units).sum();
        for percent in THRESHOLDS.into_iter().filter(|percent| used > 0 && is_past(used, *percent, total)) {
            let is_in_period = |seen| calendar.periods_of(seen_during(case, seen), *conditions).contains(&period);
            if !seen.iter().any(|seen| seen.percent == percent && is_in_period(seen)) {
                return Err(format!("no node reported {percent}%, though {used} of {total} were used"));
            }
        }
    }
    Ok(())
}

/// The time whose count the report may be of. A settlement goes to the period of its admission.
fn seen_during(case: &Case<'_>, Crossing { report, .. }: &Crossing) -> Span {
    let now = Span::instant(report.at);
    let begun = case.account.uses.iter().filter(|used| used.acquire.began <= report.at);
    let open = begun.filter(|used| used.is_disturbed || used.life().extended(case.conditions.linger()).overlaps(now));
    Span { began: open.map(|used| used.acquire.began).min().unwrap_or(report.at), ..now }
}

/// The times in which nodes may disagree on the whole, because an operator changed it.
fn changes(model: &Model<'_>, case: &Case<'_>) -> impl Iterator<Item = Span> {
    let payments = model.history.operations.iter().filter_map(|operation| match operation {
        Operation::Paid(payment, during, _) if payment.tenant == case.tenant && case.rule.kind == Kind::Balance => {
            Some(*during)
        }
        _ => None,
    });
    let gifts = case.account.gifts.iter().map(|gift| gift.during);
    let unheard = if case.conditions.is_troubled { Duration::MAX / 2 } else { NOTES_TIME + case.conditions.linger() };
    gifts.chain(payments).map(move |change| change.extended(unheard))
}

fn is_past(used: u64, percent: u32, total: u64) -> bool {
    u128::from(used) * 100 >= u128::from(percent) * u128::from(total)
}

fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items.iter().enumerate().flat_map(|(index, one)| items[index + 1..].iter().map(move |other| (one, other)))
}
