//! Counts the runs in which each ingredient took effect. A scenario can ask for a fault that no call then meets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Mutex;

use tower_dynamo_limit::FailureMode;

use super::history::{Admission, Answer, History, Operation, Record};
use super::model::Model;
use super::rule::{Kind, Rule, UNITS};
use super::run::DEADLINE;
use super::scenario::{Action, Scenario, Tenant};
use super::spells::{Spell, Trouble};
use super::wire::{Change, Reshard, ReshardStep};
use super::{budget_census, permits, tokens};
use crate::support::{Fault, ServiceError, ms, secs};

type Findings = Vec<(&'static str, bool)>;

#[derive(Default)]
pub(super) struct Census(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    seeds: BTreeSet<u64>,
    calls: u64,
    runs: BTreeMap<String, u64>,
}

impl Census {
    pub(super) fn count(&self, scenario: &Scenario, history: &History) {
        let model = Model::new(scenario, history);
        let named = [faults(&model), spells(&model), limits(&model), requests(&model), operators(&model)].concat();
        let named = named
            .into_iter()
            .chain(budget_census::findings(&model))
            .chain(permits::findings(&model))
            .chain(tokens::findings(&model));
        let mut counts = self.0.lock().unwrap();
        counts.seeds.insert(scenario.seed);
        counts.calls += history.bill.reads() + history.bill.writes();
        for (name, has_happened) in named.map(|(name, happened)| (name.into(), happened)).chain(deaths(history)) {
            *counts.runs.entry(name).or_default() += u64::from(has_happened);
        }
    }

    pub(super) fn has_counted(&self, seed: u64) -> bool {
        self.0.lock().unwrap().seeds.contains(&seed)
    }

    pub(super) fn missing(&self) -> Vec<String> {
        self.0.lock().unwrap().runs.iter().filter(|(_, runs)| **runs == 0).map(|(name, _)| name.clone()).collect()
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { seeds, calls, runs } = &*self.0.lock().unwrap();
        writeln!(f, "{:6} runs made {calls} table calls", seeds.len())?;
        runs.iter().try_for_each(|(name, runs)| writeln!(f, "{runs:6} runs had {name}"))
    }
}

fn faults(Model { scenario, history, .. }: &Model<'_>) -> Findings {
    let History { sightings, bill, .. } = history;
    let has_action = |matches: fn(&Action) -> bool| scenario.actions.iter().any(|(_, action)| matches(action));
    vec![
        ("a 500 before applying", sightings.refusals.contains(&ServiceError::Internal)),
        ("a 500 after applying", sightings.has_failed_after_applying),
        ("a throttled partition", sightings.refusals.contains(&ServiceError::HotPartition)),
        ("a throttled table", sightings.refusals.contains(&ServiceError::TableOnDemandMaximum)),
        ("a transaction conflict", sightings.refusals.contains(&ServiceError::TransactionConflict)),
        ("a write applied after its deadline", sightings.has_applied_after_deadline),
        ("a sweep", sightings.has_swept),
        (
            "a sweep and a reshard",
            sightings.has_swept && sightings.writes.iter().any(|write| matches!(write.change, Change::Reshard(_))),
        ),
        ("nothing claimed ahead", scenario.claim_ahead == 0.0),
        ("writes out of order", sightings.has_reordered),
        ("a stale read", bill.stale_items > 0),
        ("unprocessed keys", bill.unprocessed_keys > 0),
        ("a TTL deletion", bill.ttl_deletions > 0),
        ("a skewed clock", scenario.nodes.iter().any(|node| node.skew_ms != 0)),
        ("a clock that jumps", has_action(|action| matches!(action, Action::SetClock { .. }))),
        ("a frozen node", has_action(|action| matches!(action, Action::Freeze { .. }))),
        ("a frozen fleet", has_action(|action| matches!(action, Action::Stall(_)))),
        ("a dead node", history.records.iter().any(|record| !record.has_survived)),
        ("a shutdown and an exit", history.shutdowns.iter().any(|shutdown| shutdown.exits)),
    ]
}

fn spells(model: &Model<'_>) -> Findings {
    let (records, mode) = (&model.history.records, model.scenario.failure_mode);
    let has_spell = |matches: &dyn Fn(&Spell) -> bool| model.history.spells.met().any(matches);
    let has_outage =
        |matches: &dyn Fn(&Spell) -> bool| has_spell(&|spell| spell.trouble == Trouble::Outage && matches(spell));
    let is_brief = |spell: &Spell| spell.during.ended - spell.during.began <= ms(200);
    let meets_first_request = |spell: &Spell| {
        let is_first = |index: usize| records[..index].iter().all(|earlier| earlier.link != records[index].link);
        let meets = |record: &Record| spell.is_on_link(record.link) && spell.during.overlaps(record.acquire);
        (0..records.len()).any(|index| meets(&records[index]) && is_first(index))
    };
    let has_bystander = |spell: &Spell| {
        let is_spared = |record: &Record| !spell.is_on_any(&model.charged(&record.request));
        records
            .iter()
            .any(|record| spell.is_on_link(record.link) && spell.during.overlaps(record.acquire) && is_spared(record))
    };
    let last = model.history.spells.met().map(|spell| spell.reach().ended).max();
    let is_degraded = records.iter().any(Record::is_degraded);
    vec![
        ("an outage of the table", has_outage(&|spell| spell.tenant.is_none())),
        ("an outage of one tenant's items", has_outage(&|spell| spell.tenant.is_some())),
        ("a brief outage", has_outage(&is_brief)),
        (
            "a brief outage at a node's first request",
            has_outage(&|spell| is_brief(spell) && meets_first_request(spell)),
        ),
        ("a bystander to an outage", has_outage(&has_bystander)),
        ("slow credentials", has_spell(&|spell| spell.trouble == Trouble::SlowCredentials)),
        (
            "a request after the last fault",
            last.is_some_and(|last| records.iter().any(|record| record.acquire.began > last)),
        ),
        (
            "a 503 by `Closed`",
            mode == FailureMode::Closed && records.iter().any(|record| matches!(record.answer, Answer::Unavailable(_))),
        ),
        ("an admission by `Open`", mode == FailureMode::Open && is_degraded),
        ("an admission by `Local`", matches!(mode, FailureMode::Local { .. }) && is_degraded),
    ]
}

fn deaths(history: &History) -> impl Iterator<Item = (String, bool)> {
    ReshardStep::all().filter(|step| step.0 != Reshard::Grant).map(|step| {
        let mut met = history.sightings.ambushes.iter().filter(|ambush| ambush.step == step);
        let has_died = met.any(|ambush| matches!(ambush.fault, Fault::KillBefore | Fault::KillAfter));
        (format!("a death at {:?} of a {:?}", step.1, step.0), has_died)
    })
}

/// Whether a tenant that `matches` refused a request.
fn refused_by(Model { scenario, history, .. }: &Model<'_>, matches: impl Fn(&Tenant) -> bool) -> bool {
    let is_refuser = |name: &String| scenario.tenants.iter().any(|tenant| tenant.name == *name && matches(tenant));
    let mut answers = history.records.iter().map(|record| &record.answer);
    answers.any(|answer| matches!(answer, Answer::Limited { by, .. } if by.iter().any(|(name, _)| is_refuser(name))))
}

fn limits(model: &Model<'_>) -> Findings {
    let Model { scenario, history, .. } = model;
    let has_change = |matches: fn(Change) -> bool| history.sightings.writes.iter().any(|write| matches(write.change));
    let is_rate = |rule: &Rule| matches!(rule.kind, Kind::Rate(_));
    let is_parent = |parent: &Tenant| {
        let mut parents = scenario.tenants.iter().filter_map(|child| child.parent);
        parents.any(|index| scenario.tenants[index].name == parent.name)
    };
    let inherits_by_cascade = |record: &Record| {
        let ancestors =
            model.charged(&record.request).into_iter().filter(|tenant| !record.request.tenants.contains(tenant));
        ancestors.map(|ancestor| &scenario.tenants[ancestor]).any(|ancestor| !ancestor.replaced.is_empty())
    };
    let day = |record: &Record| record.acquire.began.as_secs() / 86_400;
    vec![
        ("several limits", refused_by(model, |tenant| tenant.plan(0).len() > 1)),
        ("a rate that ran out", refused_by(model, |tenant| tenant.plan(0).iter().all(is_rate))),
        ("a quota that ran out", refused_by(model, |tenant| !tenant.plan(0).iter().any(is_rate))),
        ("a refusal by an inline limit", refused_by(model, |tenant| !tenant.is_stored)),
        ("a refusal by a stored limit", refused_by(model, |tenant| tenant.is_stored)),
        ("a refusal by a parent", refused_by(model, is_parent)),
        ("a name that is not the unit", refused_by(model, |tenant| !UNITS.contains(&tenant.plan(0)[0].name))),
        ("a unit from an inline limit", refused_by(model, |tenant| !tenant.replaced.is_empty())),
        ("a unit from the defaults", refused_by(model, |tenant| tenant.replaced.len() < tenant.unitless.len())),
        ("a unit from a child's inline limit", history.admitted().any(inherits_by_cascade)),
        ("a shadow limit that would refuse", history.events.has_shadow_objected),
        ("usage", history.usage.iter().any(|report| !report.hours.is_empty())),
        ("usage with cascades", history.usage.iter().any(|report| report.has_cascades && !report.hours.is_empty())),
        ("a midnight", history.records.windows(2).any(|pair| day(&pair[1]) == day(&pair[0]) + 1)),
        ("a reshard", has_change(|change| matches!(change, Change::Reshard(2..)))),
        ("units given back to the table", has_change(|change| change == Change::Return)),
    ]
}

fn requests(Model { scenario, history, .. }: &Model<'_>) -> Findings {
    let admitted = |matches: &dyn Fn(&Record) -> bool| history.admitted().any(matches);
    let is_serverless = |record: &Record| scenario.nodes[record.request.node].is_serverless;
    let day = |time: std::time::Duration| time.as_secs() / 86_400;
    let is_settled_by_shutdown = |record: &Record| {
        let is_open = matches!(record.admission(), Some(Admission { was_open_at_shutdown: true, .. }));
        is_open && record.request.reports_early && record.request.true_costs != record.request.estimates
    };
    let has_waited =
        |record: &Record| !record.request.max_wait.is_zero() && record.acquire.ended > record.acquire.began + ms(200);
    vec![
        ("varied costs", history.records.windows(2).any(|pair| pair[0].request.estimates != pair[1].request.estimates)),
        ("several buckets", admitted(&|record| record.request.tenants.len() > 1)),
        ("a refund", admitted(&|record| record.request.true_costs < record.request.estimates)),
        ("a debt", admitted(&|record| record.request.true_costs > record.request.estimates)),
        ("debts faster than a round trip", has_dense_debts(scenario, history)),
        ("a long stream", admitted(&|record| record.request.work > secs(30))),
        ("a stream across midnight", admitted(&|record| day(record.life().ended) > day(record.acquire.began))),
        ("a true cost set on a lease that was open at shutdown", admitted(&is_settled_by_shutdown)),
        ("a wait for room", admitted(&has_waited)),
        ("a hang-up", history.records.iter().any(|record| record.answer == Answer::HungUp)),
        ("an admission from memory", admitted(&|record| record.acquire.began == record.acquire.ended)),
        ("a serverless node", admitted(&is_serverless)),
        ("a long-lived node", admitted(&|record| !is_serverless(record))),
    ]
}

/// Whether one node settled two debts to each round trip, for as long as a deadline.
fn has_dense_debts(scenario: &Scenario, history: &History) -> bool {
    let debts = history.admitted().filter(|record| record.request.true_costs > record.request.estimates);
    let mut debts: Vec<_> = debts.filter_map(|record| Some((record.link, record.admission()?.settled.began))).collect();
    debts.sort();
    let count = 2 * DEADLINE.as_millis() as usize / *scenario.latency_ms.start() as usize;
    debts.windows(count).any(|run| run[0].0 == run[count - 1].0 && run[count - 1].1 <= run[0].1 + DEADLINE)
}

fn operators(model: &Model<'_>) -> Findings {
    let History { operations, records, .. } = model.history;
    let granted = |is_reset| {
        operations
            .iter()
            .any(|done| matches!(done, Operation::Gave(grant, _, true) if grant.units.is_none() == is_reset))
    };
    let amounts = |tenant: &Tenant| [0, 1].map(|plan| tenant.plan(plan)[0].amount());
    vec![
        ("a limit changed in code", refused_by(model, |tenant| tenant.plans.len() > 1 && !tenant.is_stored)),
        ("a stored limit changed", operations.iter().any(|done| matches!(done, Operation::Stored(..)))),
        ("a raise", refused_by(model, |tenant| amounts(tenant)[0] < amounts(tenant)[1])),
        ("a cut", refused_by(model, |tenant| amounts(tenant)[0] > amounts(tenant)[1])),
        ("a reset", granted(true)),
        ("a top-up", granted(false)),
        ("a disabled tenant", records.iter().any(|record| record.answer == Answer::Disabled)),
    ]
}
