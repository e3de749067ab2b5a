//! What a stored limit counts when it names no unit.
//!
//! An operator who stores `tpm` on an organisation means the `tpm` that its keys have. If no scope of its own bucket
//! says what that counts, the limit borrows the unit of its namesake on another bucket of the same charge.

use std::sync::Arc;

use crate::ledger::{Plan, Rule};
use crate::model::{Limit, LimitSource, LimitStatus};

pub(super) fn names_unit(limit: &Limit) -> bool {
    limit.unit_name() != limit.name()
}

/// A limit in code is written beside its charge's costs, so it always means what it says.
pub(super) fn lacks_unit(limit: &Limit, source: LimitSource) -> bool {
    !source.is_code() && !names_unit(limit)
}

/// `plan`, with each limit that lacks a unit given that of its first namesake among `lenders`.
///
/// A limit keeps its name as its unit if the charge `has_cost` for that.
pub(crate) fn borrow_units<'a>(
    plan: &Arc<Plan>,
    lenders: impl Iterator<Item = &'a Limit> + Clone,
    has_cost: impl Fn(&str) -> bool,
) -> Arc<Plan> {
    let unit_for = |rule: &Rule| {
        let borrows = lacks_unit(&rule.limit, rule.source) && !has_cost(rule.limit.name());
        if borrows { namesakes_unit(&rule.limit, lenders.clone()) } else { None }
    };
    if plan.rules.iter().all(|rule| unit_for(rule).is_none()) {
        return plan.clone();
    }
    let mut rules = Vec::with_capacity(plan.rules.len());
    for rule in &plan.rules {
        let limit = match unit_for(rule) {
            Some(unit) => rule.limit.clone().unit(unit),
            None => rule.limit.clone(),
        };
        rules.extend(rule.with_limit(limit, rule.source));
    }
    Arc::new(Plan { rules })
}

/// The same rule for the statuses of one cascade, where there is no charge to ask.
pub(crate) fn borrow_units_among(statuses: &mut [LimitStatus]) {
    let lenders: Vec<_> = statuses.iter().map(|status| status.limit.clone()).collect();
    for status in statuses.iter_mut().filter(|status| lacks_unit(&status.limit, status.source)) {
        if let Some(unit) = namesakes_unit(&status.limit, lenders.iter()) {
            status.limit = status.limit.clone().unit(unit);
        }
    }
}

fn namesakes_unit<'a>(limit: &Limit, mut lenders: impl Iterator<Item = &'a Limit>) -> Option<&'a str> {
    lenders.find(|lender| lender.name() == limit.name() && names_unit(lender)).map(Limit::unit_name)
}
