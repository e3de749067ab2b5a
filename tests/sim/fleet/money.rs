//! Holds a tenant's balance to its promises, together with the quotas that fall back on it.

use std::time::Duration;

use super::account::{Case, gift, writes};
use super::history::Operation;
use super::model::Model;
use super::rule::Kind;
use super::scenario::Bucket;
use super::spells::Trouble;
use crate::oracle::{Account, Funds, Gift, Quota, Span};

/// `cases` are all those of one tenant.
pub(super) fn check<'m>(model: &Model<'m>, cases: &[Case<'m>]) -> Result<(), String> {
    // Quotas that share a fallback each account for every unit, with the balance.
    let limits: Vec<_> = cases.chunk_by(|one, other| one.rule == other.rule).collect();
    let all: Vec<_> = limits.iter().filter_map(|cases| funds(model, cases)).collect();
    let Some(first) = all.first() else { return Ok(()) };
    let (tenant, audit) = (cases[0].tenant, &model.history.audits[cases[0].tenant]);
    let (name, left) = (&model.scenario.tenants[tenant].name, audit.balance());
    for funds in &all {
        let result = funds.check_exact().and_then(|()| funds.check_books(audit.at, left));
        result.map_err(|fault| format!("money: {name}: {fault}"))?;
    }
    let (paid, due) = (first.paid(left), all.iter().map(Funds::most_due).sum::<i128>());
    if paid < 0 {
        return Err(format!("money: {name} has {} units that it never bought", -paid));
    }
    for operation in &model.history.operations {
        if let Operation::Paid(payment, _, answers) = operation
            && payment.tenant == tenant
        {
            // The call that made it may be one that failed.
            let firsts = answers.iter().filter(|answer| **answer == Some(true)).count();
            if firsts > 1 || (firsts == 0 && !answers.contains(&None) && !first.conditions.is_troubled) {
                return Err(format!("money: {firsts} calls said that they had made {payment:?}"));
            }
        }
    }
    if paid > due {
        return Err(format!("needless payment: {name} paid {paid} units, and its quotas lacked at most {due}"));
    }
    Ok(())
}

/// The balance behind one limit, if it has one. `cases` are that limit's counts.
pub(super) fn funds<'a, 'm>(model: &Model<'m>, cases: &'a [Case<'m>]) -> Option<Funds<'a>> {
    let Case { tenant, rule, conditions, .. } = cases[0];
    rule.balance()?;
    let (mut balance, mut takings) = (writes(model, tenant, Bucket::Balance, conditions), Vec::new());
    let opening = Some(model.scenario.tenants[tenant].opening_balance);
    balance.gifts.push(Gift { during: Span::instant(Duration::ZERO), units: opening, is_confirmed: true });
    for operation in &model.history.operations {
        if let Operation::Paid(payment, asked, _) = operation
            && payment.tenant == tenant
        {
            let gift = gift(&balance, conditions, *asked, Some(payment.units));
            if payment.is_taken_back { &mut takings } else { &mut balance.gifts }.push(gift);
        }
    }
    Some(Funds { balance, takings, quotas: cases.iter().map(|case| quota(model, case)).collect(), conditions })
}

fn quota<'a, 'm>(model: &Model<'m>, case: &'a Case<'m>) -> Quota<'a> {
    let mut account = case.account.clone();
    for (used, (record, _)) in account.uses.iter_mut().zip(&case.sources) {
        // A write that is throttled is known not to have been applied, so it loses nothing.
        let life = record.life().extended(case.conditions.linger());
        let mut spells = model.history.spells.touching(record.link, std::slice::from_ref(&case.tenant), life);
        used.is_disturbed =
            !record.has_survived || spells.any(|spell| matches!(spell.trouble, Trouble::Outage | Trouble::Flakiness));
    }
    let mut counted = case.audited(model).map_or(0, |(_, counted)| counted);
    // The writes and the count of one that stands alone are the balance's.
    if case.rule.kind == Kind::Balance {
        (account, counted) = (Account { uses: account.uses, ..Account::default() }, 0);
    }
    Quota {
        calendar: case.calendar.as_ref().expect("a rate has no fallback"),
        account,
        amount: case.sources.iter().map(|(_, largest)| *largest).max().unwrap_or(0),
        counted,
    }
}
