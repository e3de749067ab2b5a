//! Each answer is given under the limits and the access that the model has in force.

use super::history::{Answer, Applied, Record};
use super::model::Model;
use super::rule::{Rule, UNITS};

pub(super) fn check(model: &Model<'_>, record: &Record) -> Result<(), String> {
    let (may_be_disabled, must_be_disabled) = model.may_and_must_be_disabled(record);
    match &record.answer {
        Answer::Limited { by, penalized, .. } if by.iter().any(|by| is_free(record, by) && !penalized.contains(by)) => {
            Err("free calls: a cost of zero was refused".into())
        }
        Answer::Disabled if !may_be_disabled => Err("access: a tenant that is enabled was taken for disabled".into()),
        Answer::Admitted(_) if must_be_disabled => Err("access: a disabled tenant was admitted".into()),
        // A node that has never read a tenant's stored limits goes without them in an outage.
        Answer::Admitted(admission) if !admission.is_degraded => check_admission(model, record, &admission.limits),
        Answer::Limited { by, caps, .. } if by.is_empty() && !caps.is_empty() => Ok(()),
        Answer::Limited { by, .. } if !record.is_posthumous && !model.is_troubled(record, record.acquire) => {
            check_refusal(model, record, by)
        }
        _ => Ok(()),
    }
}

/// Whether the limit must pass the record's request, however overspent it is.
pub(super) fn is_free(record: &Record, (_, limit): &Applied) -> bool {
    let costs_nothing = UNITS.into_iter().zip(record.request.estimates).any(|cost| cost == (limit.unit_name(), 0));
    costs_nothing && (limit.allows_free_calls() || limit.fallback_name().is_some())
}

fn check_admission(model: &Model<'_>, record: &Record, limits: &[Applied]) -> Result<(), String> {
    let charged = model.charged(&record.request);
    for (number, tenant) in model.scenario.tenants.iter().enumerate() {
        let plans = if charged.contains(&number) { model.plans(record, number) } else { vec![&[][..]] };
        if !plans.iter().any(|plan| is_applied(plan, &tenant.name, limits)) {
            let due: Vec<_> = plans[0].iter().map(Rule::limit).collect();
            return Err(format!("wrong limits: {} has {due:?}, and was admitted under {limits:?}", tenant.name));
        }
    }
    Ok(())
}

fn check_refusal(model: &Model<'_>, record: &Record, by: &[Applied]) -> Result<(), String> {
    let charged = model.charged(&record.request);
    let is_in_force = |(name, limit): &Applied| {
        let tenant = model.scenario.tenant_named(name).filter(|tenant| charged.contains(tenant));
        tenant.is_some_and(|tenant| model.plans(record, tenant).concat().iter().any(|rule| rule.limit() == *limit))
    };
    // Bad advice may have a fallback refuse by itself, and that is not among `by`.
    let may_be_fallback = model.scenario.is_ill_advised
        && charged
            .iter()
            .any(|tenant| model.scenario.tenants[*tenant].plan(0).iter().any(|rule| rule.options.falls_back));
    if (by.is_empty() && !may_be_fallback) || !by.iter().all(is_in_force) {
        return Err("wrong limits: a refusal names none, or one that is not in force".into());
    }
    Ok(())
}

/// Whether the limits of `tenant` among `limits` are just those of `plan`.
pub(super) fn is_applied(plan: &[Rule], tenant: &str, limits: &[Applied]) -> bool {
    let own: Vec<_> = limits.iter().filter(|(name, _)| name == tenant).map(|(_, limit)| limit).collect();
    plan.len() == own.len() && plan.iter().all(|rule| own.contains(&&rule.limit()))
}
