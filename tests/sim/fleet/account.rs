//! Turns a history into the oracle's terms, for one limit of one tenant.

use std::cmp::Ordering;
use std::time::Duration;

use super::answers::is_applied;
use super::history::{Answer, Operation, Record};
use super::model::Model;
use super::run::DEADLINE;
use super::scenario::{Action, Calls, Failure, Kind, Rule};
use super::service::stalls;
use super::spells::Trouble;
use super::wire::Change;
use crate::oracle::{Account, Conditions, Fate, Gift, Span, Use};
use crate::support::{Fault, ms, secs};

/// A node whose clock is further off than this corrects it from the table's replies.
const TOLERATED_SKEW_MS: i64 = 1_500;

/// One limit of one tenant, through all of its amounts.
pub(super) struct Case<'a> {
    pub(super) tenant: usize,
    /// With its least amount.
    pub(super) rule: Rule,
    pub(super) conditions: Conditions,
    pub(super) account: Account,
    /// For each of the account's uses: its record, and the largest amount that its node may have known.
    pub(super) sources: Vec<(&'a Record, u64)>,
}

impl<'a> Case<'a> {
    pub(super) fn new(model: &Model<'a>, tenant: usize, rule: Rule) -> Self {
        let conditions = conditions(model, tenant, &rule);
        let mut case = Self { tenant, rule, conditions, account: Account::default(), sources: Vec::new() };
        case.add_writes(model);
        case.add_gifts(model);
        for record in model.history.records.iter().filter(|record| model.charged(&record.request).contains(&tenant)) {
            case.add_use(model, record);
        }
        case
    }

    fn add_writes(&mut self, model: &Model<'_>) {
        let (history, account, name) = (model.history, &mut self.account, &model.scenario.tenants[self.tenant].name);
        for write in history.sightings.writes.iter().filter(|write| write.tenant == *name) {
            match write.change {
                Change::Reshard(shards) => {
                    account.reshards.push(write.during.ended);
                    account.shards = account.shards.max(shards);
                }
                Change::Return => account.returns.push(write.during.ended),
                Change::Other => {
                    // A call is given up at a deadline, which trouble just before it may have nearly used up.
                    let awaited = write.during.extended(self.conditions.delay);
                    let mut spells = history.spells.touching(write.link, std::slice::from_ref(&self.tenant), awaited);
                    if spells.any(|spell| spell.during.extended(DEADLINE).overlaps(awaited)) {
                        account.doubts.push(write.during);
                    }
                }
            }
        }
    }

    fn add_gifts(&mut self, model: &Model<'_>) {
        let Conditions { is_troubled, delay, .. } = self.conditions;
        for operation in &model.history.operations {
            let &Operation::Gave(grant, asked, is_confirmed) = operation else { continue };
            if (grant.tenant, grant.limit) != (self.tenant, self.rule.name) {
                continue;
            }
            // If the operator's node fails half way, the next request finishes the job.
            let finished = self.account.reshards.iter().find(|at| is_troubled && **at > asked.ended + delay);
            let during = Span { ended: finished.copied().unwrap_or(asked.ended + delay), ..asked };
            // With two plans about, the gift goes to the limit of the one that the operator's node takes to be in force.
            let plans = &model.scenario.tenants[self.tenant].plans;
            let is_in_all = plans.iter().all(|plan| plan.iter().any(|rule| rule.continues(&self.rule)));
            self.account.gifts.push(Gift { during, units: grant.units, is_confirmed: is_confirmed && is_in_all });
        }
    }

    fn add_use(&mut self, model: &Model<'_>, record: &'a Record) {
        let name = &model.scenario.tenants[self.tenant].name;
        let mut plans = model.plans(record, self.tenant);
        if let Some(admission) = record.admission().filter(|admission| !admission.is_degraded) {
            plans.retain(|plan| is_applied(plan, name, &admission.limits));
        }
        let mut known: Vec<_> = plans.into_iter().flatten().filter(|known| known.continues(&self.rule)).collect();
        if let Answer::Limited { by, .. } = &record.answer
            && let Some(&refuser) = known.iter().find(|rule| by.contains(&(name.clone(), rule.limit())))
            && record.request.max_wait.is_zero()
        {
            known = vec![refuser];
        }
        let amounts = || known.iter().map(|rule| rule.amount());
        let (Some(least), Some(largest)) = (amounts().min(), amounts().max()) else { return };

        let (units, life) =
            (record.request.estimates[self.rule.unit], record.life().extended(self.conditions.linger()));
        let mut spells = model.history.spells.touching(record.link, std::slice::from_ref(&self.tenant), life);
        // Bad advice may use up a deadline, which leaves a serverless node no time to give anything back.
        let is_out_of_time = model.scenario.is_ill_advised && record.acquire.ended - record.acquire.began >= DEADLINE;
        let is_disturbed =
            !record.has_survived || is_out_of_time || spells.any(|spell| spell.trouble != Trouble::ClockJump);
        let fate = self.fate(record, name, units);
        self.account.uses.push(Use {
            acquire: record.acquire,
            units,
            amount: least,
            fate,
            node: record.link,
            is_disturbed,
        });
        self.sources.push((record, largest));
    }

    fn fate(&self, record: &Record, name: &str, units: u64) -> Fate {
        let is_patient = !record.request.max_wait.is_zero();
        match &record.answer {
            Answer::Admitted(admission) => {
                let (true_cost, during) = (admission.costs[self.rule.unit], admission.settled);
                match true_cost.cmp(&units) {
                    _ if admission.is_degraded => Fate::Degraded { true_cost, during },
                    Ordering::Less => Fate::Refunded { units: units - true_cost, during },
                    Ordering::Equal => Fate::Kept,
                    Ordering::Greater => Fate::Owed { units: true_cost - units, during, recorded: record.has_survived },
                }
            }
            Answer::Limited { is_from_memory: true, .. } => Fate::Refused,
            // What a dead node goes on to answer says nothing of the claims that it sent while it lived.
            Answer::Limited { .. } if record.is_posthumous => Fate::Abandoned,
            // Only a sharded bucket claims part of a cost that it then refuses, and only a patient charge asks twice.
            Answer::Limited { by, .. }
                if by.iter().any(|(refuser, _)| refuser == name) && self.account.reshards.is_empty() && !is_patient =>
            {
                Fate::Refused
            }
            Answer::Limited { .. } | Answer::Disabled | Answer::Unavailable(_) | Answer::HungUp => Fate::Abandoned,
        }
    }
}

fn conditions(model: &Model<'_>, tenant: usize, rule: &Rule) -> Conditions {
    let Model { scenario, history } = model;
    let round_trip = ms(*scenario.latency_ms.end()).max(ms(5));
    let mut held_up = Duration::ZERO;
    let mut skews: Vec<_> = scenario.nodes.iter().map(|node| node.skew_ms).chain([0]).collect();
    for (_, action) in &scenario.actions {
        match action {
            Action::Fail(Failure { calls: Calls::Some(faults), .. }) if faults.late + faults.slow_reply > 0.0 => {
                held_up = held_up.max(faults.longest_delay);
            }
            Action::Freeze { time, .. } | Action::ExpireCredentials { time, .. } => held_up = held_up.max(*time),
            Action::SetClock { skew_ms, .. } => skews.push(*skew_ms),
            _ => {}
        }
    }
    for ambush in &history.sightings.ambushes {
        if let Fault::Late(time) = ambush.fault {
            held_up = held_up.max(time);
        }
    }
    let has_death = !history.sightings.ambushes.is_empty() || history.records.iter().any(|record| !record.has_survived);
    let delay = round_trip + held_up + stalls(scenario);
    // A date is in whole seconds, and is as old as the reply that brought it.
    let corrected = TOLERATED_SKEW_MS + 1_000 + delay.min(DEADLINE).as_millis() as i64;
    let errors = |skew: &i64| if skew.abs() > TOLERATED_SKEW_MS { [-corrected, corrected] } else { [*skew; 2] };
    let errors: Vec<_> = skews.iter().flat_map(errors).collect();
    let window = if let Kind::Rate(rate) = rule.kind { rate.window() } else { Duration::MAX };
    let planned = window.min(secs(3_600)).mul_f64(scenario.claim_ahead);
    let hold = (planned / 2).min(ms(500)).max(4 * delay).min(planned * 5 / 3);
    // Good advice plans far only on a node whose requests for the tenant have gone on for a while.
    let far = (planned * 3 / 4).min(secs(45).mul_f64(scenario.claim_ahead));
    let requests = || history.records.iter().filter(|record| model.charged(&record.request).contains(&tenant));
    let lasts = |first: &Record| {
        requests().any(|later| later.link == first.link && later.life().ended > first.acquire.began + ms(400))
    };
    let plans_far = far >= ms(1_250) && (scenario.is_ill_advised || requests().any(lasts));
    let lasting = scenario.nodes.iter().filter(|node| !node.is_serverless && scenario.claim_ahead > 0.0);
    Conditions {
        skew: ms(errors.iter().max().unwrap().abs_diff(*errors.iter().min().unwrap())),
        delay,
        purses: lasting.count() as u32,
        hold,
        ahead: if plans_far { far } else { Duration::ZERO }.max(hold * 3 / 2),
        claim_ahead: scenario.claim_ahead,
        is_troubled: has_death || history.bill.throttled > 0 || history.spells.met().next().is_some(),
    }
}
