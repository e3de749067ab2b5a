//! Turns a history into the oracle's terms, for one limit of one tenant.

use std::cmp::Ordering;
use std::time::Duration;

use tower_dynamo_limit::LimitStatus;

use super::answers::is_applied;
use super::history::{Answer, Applied, Operation, Record};
use super::model::Model;
use super::rule::{Kind, Rule};
use super::run::DEADLINE;
use super::scenario::Bucket;
use super::spells::Trouble;
use super::wire::Change;
use crate::oracle::{Account, Calendar, Conditions, Fate, Gift, Span, Use};
use crate::support::{ms, secs};

/// One limit of one bucket, through all of its amounts.
pub(super) struct Case<'a> {
    pub(super) tenant: usize,
    pub(super) bucket: Bucket,
    /// With its least amount.
    pub(super) rule: Rule,
    /// `None` for a rate.
    pub(super) calendar: Option<Calendar>,
    pub(super) conditions: Conditions,
    pub(super) account: Account,
    /// For each of the account's uses: its record, and the largest amount that its node may have known.
    pub(super) sources: Vec<(&'a Record, u64)>,
}

impl<'a> Case<'a> {
    pub(super) fn new(model: &Model<'a>, tenant: usize, bucket: Bucket, rule: Rule) -> Self {
        let (conditions, calendar) = (conditions(model, tenant, &rule), model.calendar(tenant, bucket, &rule));
        let account = writes(model, tenant, bucket, conditions);
        let mut case = Self { tenant, bucket, rule, calendar, conditions, account, sources: Vec::new() };
        case.add_gifts(model);
        for record in &model.history.records {
            if bucket.serves(record.request.resource) && model.charged(&record.request).contains(&tenant) {
                case.add_use(model, record);
            }
        }
        case
    }

    /// The limit as the tenant's last plan has it, if that has it.
    pub(super) fn last_rule(&self, model: &Model<'a>) -> Option<&'a Rule> {
        model.scenario.tenants[self.tenant].plan(usize::MAX).iter().find(|last| last.continues(&self.rule))
    }

    /// Its status after the run, and the count that this shows.
    pub(super) fn audited(&self, model: &Model<'a>) -> Option<(&'a LimitStatus, i128)> {
        let (name, last) = (&model.scenario.tenants[self.tenant].name, self.last_rule(model)?);
        let status = model.history.audits[self.tenant].statuses.iter().find(|status| {
            status.entity() == name && status.resource() == self.bucket.resource() && *status.limit() == last.limit()
        })?;
        Some((status, i128::from(last.amount()) - i128::from(status.remaining()) + i128::from(status.debt())))
    }

    fn add_gifts(&mut self, model: &Model<'_>) {
        for operation in &model.history.operations {
            let &Operation::Gave(grant, asked, is_confirmed) = operation else { continue };
            if (grant.tenant, grant.limit) != (self.tenant, self.rule.name) || !self.bucket.serves(grant.resource) {
                continue;
            }
            // With two plans about, the gift goes to the limit of the one that the operator's node takes to be in
            // force.
            let plans = &model.scenario.tenants[self.tenant].plans;
            let is_in_all = plans.iter().all(|plan| plan.iter().any(|rule| rule.continues(&self.rule)));
            let gift = gift(&self.account, self.conditions, asked, grant.units);
            self.account.gifts.push(Gift { is_confirmed: is_confirmed && is_in_all, ..gift });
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
        let fate = self.fate(model, record, units);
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

    fn fate(&self, model: &Model<'_>, record: &Record, units: u64) -> Fate {
        let (tenant, request) = (&model.scenario.tenants[self.tenant], &record.request);
        let is_own =
            |(name, limit): &Applied| *name == tenant.name && Bucket::of(limit, request.resource) == self.bucket;
        // A sharded bucket claims part of a cost that it then refuses. A patient charge asks twice, and so does one
        // that goes on from a balance or loses the race to start a session.
        let takes_steps = |rule: &Rule| rule.options.falls_back || matches!(rule.kind, Kind::Session(..));
        let asks_once =
            self.account.reshards.is_empty() && request.max_wait.is_zero() && !tenant.plan(0).iter().any(takes_steps);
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
            Answer::Limited { by, .. } if asks_once && by.iter().any(is_own) => Fate::Refused,
            Answer::Limited { .. } | Answer::Disabled | Answer::Unavailable(_) | Answer::HungUp => Fate::Abandoned,
        }
    }
}

/// An account of the writes that reached one bucket, with no uses or gifts yet.
pub(super) fn writes(model: &Model<'_>, tenant: usize, bucket: Bucket, conditions: Conditions) -> Account {
    let (history, name, mut account) = (model.history, &model.scenario.tenants[tenant].name, Account::default());
    for write in history.sightings.writes.iter().filter(|write| write.tenant == *name && write.bucket == bucket) {
        match write.change {
            Change::Reshard(shards) => {
                account.reshards.push(write.during.ended);
                account.shards = account.shards.max(shards);
            }
            Change::Return => account.returns.push(write.during.ended),
            Change::Other => {
                // A call is given up at a deadline, which trouble just before it may have nearly used up.
                let awaited = write.during.extended(conditions.delay);
                let mut spells = history.spells.touching(write.link, std::slice::from_ref(&tenant), awaited);
                if spells.any(|spell| spell.during.extended(DEADLINE).overlaps(awaited)) {
                    account.doubts.push(write.during);
                }
            }
        }
    }
    account
}

/// A confirmed gift to the bucket of `account`.
pub(super) fn gift(account: &Account, conditions: Conditions, asked: Span, units: Option<u64>) -> Gift {
    // If the operator's node fails half way, the next request finishes the job.
    let landed = asked.ended + conditions.delay;
    let finished = account.reshards.iter().find(|at| conditions.is_troubled && **at > landed);
    Gift { during: Span { ended: finished.copied().unwrap_or(landed), ..asked }, units, is_confirmed: true }
}

fn conditions(model: &Model<'_>, tenant: usize, rule: &Rule) -> Conditions {
    let &Model { scenario, history, delay, skew } = model;
    let has_death = !history.sightings.ambushes.is_empty() || history.records.iter().any(|record| !record.has_survived);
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
        skew,
        delay,
        purses: lasting.count() as u32,
        hold,
        ahead: if plans_far { far } else { Duration::ZERO }.max(hold * 3 / 2),
        claim_ahead: scenario.claim_ahead,
        is_troubled: has_death || history.bill.throttled > 0 || history.spells.met().next().is_some(),
    }
}
