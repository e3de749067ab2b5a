//! Puts a history before the oracle.

use std::cmp::Ordering;
use std::time::Duration;

use super::history::{Answer, Audit, History, Record};
use super::run::{CACHE_TIME, DEADLINE};
use super::scenario::{Action, Kind, Rule, Scenario};
use super::wire::Change;
use crate::oracle::{Account, Calendar, Conditions, Fate, Gift, Span, Use, check_books, check_quota, check_rate};
use crate::support::{Fault, ms, secs};

/// A node whose clock is further off than this corrects it from the table's replies.
const TOLERATED_SKEW_MS: i64 = 1_500;

/// Checks what must hold in any run, whatever its faults.
pub(super) fn judge(scenario: &Scenario, history: &History) -> Result<(), String> {
    if history.bill.invalid > 0 {
        return Err("the table rejected a call as malformed".into());
    }
    let longest = DEADLINE + stalls(scenario) + ms(1);
    if let Some(late) = history.records.iter().find(|record| record.acquire.ended - record.acquire.began > longest) {
        return Err(format!("an acquire outlasted its deadline: {late:?}"));
    }
    for (number, (tenant, audit)) in scenario.tenants.iter().zip(&history.audits).enumerate() {
        let mut rules = tenant.plans.concat();
        // The least amount makes the most of a top-up.
        rules.sort_by_key(Rule::amount);
        for (index, rule) in rules.iter().enumerate() {
            if !rules[..index].iter().any(|earlier| earlier.continues(rule)) {
                judge_limit(scenario, history, number, rule)
                    .map_err(|fault| format!("{} under {}: {fault}", tenant.name, rule.limit()))?;
            }
        }
        if let Some(refusal) = &audit.refusal {
            return Err(format!("{} was refused what remained: {refusal}", tenant.name));
        }
    }
    Ok(())
}

fn judge_limit(scenario: &Scenario, history: &History, tenant: usize, rule: &Rule) -> Result<(), String> {
    let conditions = conditions(scenario, history, rule);
    let account = account(scenario, history, tenant, rule, conditions)?;
    let Audit { at, statuses, .. } = &history.audits[tenant];
    let tenant = &scenario.tenants[tenant];
    let last = tenant.plan(usize::MAX).iter().find(|last| last.continues(rule)).map(Rule::limit);
    let status = statuses.iter().find(|status| status.entity() == tenant.name && Some(status.limit()) == last.as_ref());
    let calendar: Calendar = match rule.kind {
        Kind::Rate(rate) => {
            if status.is_some_and(|status| rate.window() < secs(10) && !status.full_in().is_zero()) {
                return Err(format!("it has not refilled after a long rest: {status:?}"));
            }
            return check_rate(rate, &account, conditions);
        }
        Kind::Daily(_) => |time| time.as_secs() / 86_400,
        Kind::Monthly(_) => {
            |time| time::UtcDateTime::from_unix_timestamp(time.as_secs() as i64).unwrap().month() as u64
        }
    };
    check_quota(calendar, &account, conditions)?;
    let Some(status) = status else { return Ok(()) };
    let counted = i128::from(status.limit().amount()) - i128::from(status.remaining()) + i128::from(status.debt());
    check_books(calendar, &account, conditions, (*at, counted))
}

fn account(
    scenario: &Scenario,
    history: &History,
    number: usize,
    rule: &Rule,
    conditions: Conditions,
) -> Result<Account, String> {
    let (tenant, mut account) = (&scenario.tenants[number], Account::default());
    for (at, _, change) in history.sightings.changes.iter().filter(|(_, name, _)| *name == tenant.name) {
        match change {
            Change::Reshard => account.reshards.push(*at),
            Change::Return => account.returns.push(*at),
        }
    }
    let grants = history.grants.iter().filter(|(grant, ..)| (grant.tenant, grant.unit) == (number, rule.unit));
    for &(grant, asked, is_confirmed) in grants {
        // If the operator's node fails half way, the next request finishes the job.
        let finished =
            account.reshards.iter().find(|at| conditions.is_troubled && **at > asked.ended + conditions.delay);
        let during = Span { ended: finished.copied().unwrap_or(asked.ended + conditions.delay), ..asked };
        account.gifts.push(Gift { during, units: grant.units, is_confirmed });
    }

    let stored_at = history.stores.iter().find(|(tenant, _)| *tenant == number).map(|(_, at)| *at);
    let records = history.records.iter().filter(|record| scenario.falls_on(&record.request, number));
    for Record { request, acquire, answer, has_survived } in records {
        let is_news_old = stored_at.is_some_and(|at| acquire.began > at + CACHE_TIME + conditions.skew);
        let mut plans = match tenant.is_stored {
            false => vec![tenant.plan(request.plan)],
            true if is_news_old && !conditions.is_troubled => vec![tenant.plan(usize::MAX)],
            true => tenant.plans.iter().map(Vec::as_slice).collect(),
        };
        if let Answer::Admitted { limits, .. } = answer {
            let own: Vec<_> = limits.iter().filter(|(name, _)| *name == tenant.name).map(|(_, limit)| limit).collect();
            plans.retain(|plan| plan.len() == own.len() && plan.iter().all(|rule| own.contains(&&rule.limit())));
            if plans.is_empty() {
                return Err(format!("a request was admitted under the wrong limits: {own:?} at {acquire:?}"));
            }
        }
        let known = plans.into_iter().flatten().filter(|known| known.continues(rule));
        let Some(amount) = known.map(Rule::amount).min() else { continue };
        let (units, true_cost) = (request.estimates[rule.unit], request.true_costs[rule.unit]);
        let fate = match answer {
            &Answer::Admitted { settled: during, .. } => match true_cost.cmp(&units) {
                Ordering::Less => Fate::Refunded { units: units - true_cost, during },
                Ordering::Equal => Fate::Kept,
                Ordering::Greater => Fate::Owed { units: true_cost - units, during, recorded: *has_survived },
            },
            Answer::Limited { is_from_memory: true, .. } => continue,
            // Only a sharded bucket claims part of a cost that it then refuses.
            Answer::Limited { by, .. } if by.contains(&tenant.name) && account.reshards.is_empty() => continue,
            Answer::Limited { .. } | Answer::Unavailable | Answer::HungUp => Fate::Abandoned,
        };
        account.uses.push(Use { acquire: *acquire, units, amount, fate });
    }
    Ok(account)
}

fn conditions(scenario: &Scenario, history: &History, rule: &Rule) -> Conditions {
    let round_trip = ms(*scenario.latency_ms.end()).max(ms(5));
    let (mut held_up, mut is_troubled) = (Duration::ZERO, history.bill.throttled > 0);
    let mut skews: Vec<_> = scenario.nodes.iter().map(|node| node.skew_ms).chain([0]).collect();
    for (_, action) in &scenario.actions {
        match action {
            Action::Request(_) | Action::Store { .. } | Action::Give(_) | Action::Look => continue,
            Action::FailReshard { step, .. } if history.sightings.ambushes.iter().all(|(met, _)| met != step) => {
                continue;
            }
            Action::SetFaults { faults, .. } if faults.late + faults.slow_reply > 0.0 => {
                held_up = held_up.max(faults.longest_delay);
            }
            Action::Freeze { time, .. } | Action::FailReshard { fault: Fault::Late(time), .. } => {
                held_up = held_up.max(*time);
            }
            Action::SetClock { skew_ms, .. } => skews.push(*skew_ms),
            _ => {}
        }
        is_troubled = true;
    }
    let delay = round_trip + held_up + stalls(scenario);
    // A date is in whole seconds, and is as old as the reply that brought it.
    let corrected = TOLERATED_SKEW_MS + 1_000 + delay.min(DEADLINE).as_millis() as i64;
    let errors = |skew: &i64| if skew.abs() > TOLERATED_SKEW_MS { [-corrected, corrected] } else { [*skew; 2] };
    let errors: Vec<_> = skews.iter().flat_map(errors).collect();
    let window = if let Kind::Rate(rate) = rule.kind { rate.window() } else { Duration::MAX };
    Conditions {
        skew: ms(errors.iter().max().unwrap().abs_diff(*errors.iter().min().unwrap())),
        delay,
        purses: scenario.nodes.iter().filter(|node| !node.is_serverless).count() as u32,
        hold: (window / 10).min(ms(500)).max(4 * delay).min(window / 3),
        is_troubled,
    }
}

fn stalls(scenario: &Scenario) -> Duration {
    scenario
        .actions
        .iter()
        .filter_map(|(_, action)| if let Action::Stall(time) = action { Some(time) } else { None })
        .sum()
}
