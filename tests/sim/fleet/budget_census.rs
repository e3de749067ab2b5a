//! Which tiers and budgets took effect in a run.

use std::time::Duration;

use tower_dynamo_limit::Period;

use super::answers::is_free;
use super::calendar::Cycle;
use super::events::Crossing;
use super::history::{Answer, Applied, Operation, Record};
use super::model::Model;
use super::penalties::must_hold;
use super::rule::{Kind, Rule};
use super::scenario::{Bucket, Payment, Tenant, Tiering};
use super::wire::Change;

type Findings = Vec<(&'static str, bool)>;

pub(super) fn findings(model: &Model<'_>) -> Findings {
    [tiers_and_pools(model), periods(model), money(model), expiry(model), penalties(model), thresholds(model)].concat()
}

/// Whether `matches` holds for a limit that refused a request.
fn refused_by(model: &Model<'_>, matches: impl Fn(&Record, usize, &Rule) -> bool) -> bool {
    model.history.records.iter().any(|record| {
        let Answer::Limited { by, .. } = &record.answer else { return false };
        by.iter().filter_map(|applied| rule_of(model, applied)).any(|(tenant, rule)| matches(record, tenant, rule))
    })
}

fn rule_of<'a>(model: &Model<'a>, (name, limit): &Applied) -> Option<(usize, &'a Rule)> {
    let tenant = model.scenario.tenant_named(name)?;
    let mut rules = model.scenario.tenants[tenant].plans.iter().flatten();
    Some((tenant, rules.find(|rule| rule.name == limit.name() && rule.limit() == *limit)?))
}

fn admissions<'a>(model: &Model<'a>, tenant: usize) -> impl Iterator<Item = &'a Record> {
    model
        .history
        .admitted()
        .filter(move |record| !record.is_degraded() && model.charged(&record.request).contains(&tenant))
}

fn is_split(model: &Model<'_>, bucket: Bucket) -> bool {
    model
        .history
        .sightings
        .writes
        .iter()
        .any(|write| write.bucket == bucket && matches!(write.change, Change::Reshard(2..)))
}

fn tiers_and_pools(model: &Model<'_>) -> Findings {
    let tenants = &model.scenario.tenants;
    let by_tier = |tiering| refused_by(model, |_, tenant, _| tenants[tenant].tiering == Some(tiering));
    let has_changed = |tiering| {
        refused_by(model, |_, tenant, rule| {
            tenants[tenant].tiering == Some(tiering) && !tenants[tenant].plan(0).contains(rule)
        })
    };
    let is_shared = |record: &Record, tenant, rule: &Rule| {
        let is_elsewhere = |other: &Record| other.request.resource != record.request.resource;
        rule.options.is_pooled && admissions(model, tenant).any(is_elsewhere)
    };
    let is_on_parent = |record: &Record, tenant, _: &Rule| {
        !record.request.tenants.contains(&tenant) && tenants[tenant].tiering.is_some()
    };
    vec![
        ("a refusal by a tier that was edited", has_changed(Tiering::Edited)),
        ("a refusal by a tier that was moved to", has_changed(Tiering::Moved)),
        ("a refusal by a tier's override", by_tier(Tiering::Overridden)),
        ("a refusal by a tier that a charge named", by_tier(Tiering::Named)),
        ("a refusal by a parent's tier", refused_by(model, is_on_parent)),
        ("a pool that several resources drained", refused_by(model, is_shared)),
        ("a reshard of a pool", is_split(model, Bucket::Pool)),
    ]
}

fn periods(model: &Model<'_>) -> Findings {
    let tenants = &model.scenario.tenants;
    let has_renewed = |matches: &dyn Fn(&Tenant, &Rule) -> bool| {
        refused_by(model, |record, tenant, rule| {
            matches(&tenants[tenant], rule) && {
                let calendar =
                    model.calendar(tenant, Bucket::of(&rule.limit(), record.request.resource), rule).unwrap();
                let period = |record: &Record| calendar.period_of(record.acquire.began);
                admissions(model, tenant).any(|other| period(other) != period(record))
            }
        })
    };
    let is_quota = |rule: &Rule| matches!(rule.kind, Kind::Quota(..));
    let of_cycle = |cycle| {
        has_renewed(&|tenant, rule| tenant.is_zoned() && matches!(rule.kind, Kind::Quota(_, own) if own == cycle))
    };
    let has_moved = |record: &Record, tenant, rule: &Rule| {
        let mut operations = model.history.operations.iter();
        is_quota(rule) && operations.any(|done| {
            matches!(done, Operation::MovedCalendar(moved, during) if *moved == tenant && during.ended < record.acquire.began)
        })
    };
    vec![
        ("a new hour in a zone", of_cycle(Cycle::Hour)),
        ("a new day in a zone", of_cycle(Cycle::Day)),
        ("a new week in a zone", of_cycle(Cycle::Week)),
        ("a new month in a zone", of_cycle(Cycle::Month)),
        ("a new year in a zone", of_cycle(Cycle::Year)),
        ("a new period by a limit's own start", has_renewed(&|_, rule| is_quota(rule) && rule.options.start.is_some())),
        (
            "a new period by a tenant's calendar",
            has_renewed(&|tenant, rule| is_quota(rule) && tenant.calendar.is_some()),
        ),
        ("a refusal after a calendar was moved", refused_by(model, has_moved)),
        ("a second session", has_renewed(&|_, rule| matches!(rule.kind, Kind::Session(..)))),
    ]
}

fn money(model: &Model<'_>) -> Findings {
    let Model { scenario, history, .. } = model;
    let payments = || {
        let operations = history.operations.iter();
        operations.filter_map(|done| {
            if let Operation::Paid(payment, _, answers) = done { Some((payment, answers)) } else { None }
        })
    };
    let has_paid = |tenant: usize| {
        let signed = |payment: &Payment| i128::from(payment.units) * if payment.is_taken_back { -1 } else { 1 };
        let bought: i128 =
            payments().filter(|(payment, _)| payment.tenant == tenant).map(|(payment, _)| signed(payment)).sum();
        history.audits[tenant].balance() < bought + i128::from(scenario.tenants[tenant].opening_balance)
    };
    let paid_with =
        |matches: &dyn Fn(usize) -> bool| (0..scenario.tenants.len()).any(|tenant| has_paid(tenant) && matches(tenant));
    let fallbacks =
        |tenant: usize| scenario.tenants[tenant].plan(0).iter().filter(|rule| rule.options.falls_back).count();
    let paid_for = |matches: fn(&Record) -> bool| paid_with(&|tenant| admissions(model, tenant).any(matches));
    vec![
        ("a balance that ran out", refused_by(model, |_, _, rule| rule.kind == Kind::Balance)),
        ("a fallback that paid", paid_with(&|tenant| fallbacks(tenant) == 1)),
        ("a fallback that two quotas shared", paid_with(&|tenant| fallbacks(tenant) == 2)),
        ("a fallback that ran out", refused_by(model, |_, tenant, rule| rule.options.falls_back && has_paid(tenant))),
        ("a balance and a refund", paid_for(|record| record.request.true_costs < record.request.estimates)),
        ("a balance and a death", paid_for(|record| !record.has_survived)),
        ("a balance in debt", history.audits.iter().any(|audit| audit.balance() < 0)),
        ("a reshard of a balance", is_split(model, Bucket::Balance)),
        ("a purchase that came twice", payments().any(|(_, answers)| answers.contains(&Some(false)))),
        ("a purchase that failed and was sent again", payments().any(|(_, answers)| answers.contains(&None))),
        ("a purchase taken back", payments().any(|(payment, _)| payment.is_taken_back)),
    ]
}

fn expiry(model: &Model<'_>) -> Findings {
    let outlives = |tenant, until: Duration| admissions(model, tenant).any(|record| record.acquire.began > until);
    let has_block = model.history.records.iter().any(|record| record.answer == Answer::Disabled);
    let is_over = |done: &Operation| matches!(*done, Operation::Blocked(tenant, _, until) if outlives(tenant, until));
    let has_expired = |_: &Record, tenant, rule: &Rule| rule.options.until.is_some_and(|until| outlives(tenant, until));
    vec![
        ("a limit that expired", refused_by(model, has_expired)),
        ("a block that expired", has_block && model.history.operations.iter().any(is_over)),
    ]
}

fn penalties(model: &Model<'_>) -> Findings {
    let (records, started) = (&model.history.records, &model.history.events.penalties);
    let has_spread = started.iter().any(|start| {
        let is_penalized =
            |record: &Record| matches!(&record.answer, Answer::Limited { penalized, .. } if !penalized.is_empty());
        records
            .iter()
            .any(|record| record.link != start.link && is_penalized(record) && must_hold(model, start, record))
    });
    let has_ended = started.iter().any(|start| {
        let (tenant, length) =
            (model.scenario.tenant_named(&start.entity).unwrap(), start.limit.penalty_time().unwrap());
        admissions(model, tenant).any(|record| record.acquire.began > start.at + length)
    });
    let is_free_in_debt = |record: &Record| {
        let admission = record.admission().expect("it was admitted");
        admission.has_met_debt && admission.limits.iter().all(|applied| is_free(record, applied))
    };
    vec![
        ("a penalty that another node had to enforce", has_spread),
        ("an admission after a penalty", has_ended),
        ("a free call in debt", model.history.admitted().any(is_free_in_debt)),
    ]
}

fn thresholds(model: &Model<'_>) -> Findings {
    let crossings = &model.history.events.crossings;
    let has_pair = |matches: fn(&Crossing, &Crossing) -> bool| {
        crossings.iter().any(|one| crossings.iter().any(|other| matches(one, other)))
    };
    let is_again = |one: &Crossing, other: &Crossing| {
        let (first, second) = (&one.report, &other.report);
        (&first.entity, &first.resource, &first.limit, one.percent)
            == (&second.entity, &second.resource, &second.limit, other.percent)
            && one.id != other.id
    };
    vec![
        (
            "a threshold that two nodes reported",
            has_pair(|one, other| one.id == other.id && one.report.link != other.report.link),
        ),
        ("a threshold that was crossed again", has_pair(is_again)),
        ("a threshold of a balance", crossings.iter().any(|seen| seen.report.limit.period() == Period::Balance)),
    ]
}
