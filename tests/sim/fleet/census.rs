//! Counts the runs in which each ingredient took effect. A scenario can ask for a fault that no call then meets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use super::history::{Answer, History, Record};
use super::scenario::{Action, Kind, Rule, Scenario, Tenant};
use super::wire::{Change, Reshard, ReshardStep};
use crate::support::{Fault, ServiceError};

#[derive(Default)]
pub(super) struct Census(Mutex<BTreeMap<String, u64>>);

impl Census {
    pub(super) fn count(&self, scenario: &Scenario, history: &History) {
        let named = faults(scenario, history).into_iter().chain(mix(scenario, history));
        let mut runs = self.0.lock().unwrap();
        for (name, has_happened) in named.map(|(name, happened)| (name.into(), happened)).chain(deaths(history)) {
            *runs.entry(name).or_default() += u64::from(has_happened);
        }
    }

    pub(super) fn missing(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|(_, runs)| **runs == 0).map(|(name, _)| name.clone()).collect()
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lock().unwrap().iter().try_for_each(|(name, runs)| writeln!(f, "{runs:6} runs had {name}"))
    }
}

fn faults(scenario: &Scenario, history: &History) -> Vec<(&'static str, bool)> {
    let History { sightings, bill, .. } = history;
    let has_action = |matches: fn(&Action) -> bool| scenario.actions.iter().any(|(_, action)| matches(action));
    vec![
        ("a 500 before applying", sightings.refusals.contains(&ServiceError::Internal)),
        ("a 500 after applying", sightings.has_failed_after_applying),
        ("a throttled partition", sightings.refusals.contains(&ServiceError::HotPartition)),
        ("a throttled table", sightings.refusals.contains(&ServiceError::TableOnDemandMaximum)),
        ("a transaction conflict", sightings.refusals.contains(&ServiceError::TransactionConflict)),
        ("a write applied after its deadline", sightings.has_applied_after_deadline),
        ("writes out of order", sightings.has_reordered),
        ("a stale read", bill.stale_items > 0),
        ("unprocessed keys", bill.unprocessed_keys > 0),
        ("a TTL deletion", bill.ttl_deletions > 0),
        ("a skewed clock", scenario.nodes.iter().any(|node| node.skew_ms != 0)),
        ("a clock that jumps", has_action(|action| matches!(action, Action::SetClock { .. }))),
        ("a frozen node", has_action(|action| matches!(action, Action::Freeze { .. }))),
        ("a frozen fleet", has_action(|action| matches!(action, Action::Stall(_)))),
        ("a dead node", history.records.iter().any(|record| !record.has_survived)),
    ]
}

fn deaths(history: &History) -> impl Iterator<Item = (String, bool)> {
    ReshardStep::all().filter(|step| step.0 != Reshard::Grant).map(|step| {
        let has_died =
            [Fault::KillBefore, Fault::KillAfter].map(|death| history.sightings.ambushes.contains(&(step, death)));
        (format!("a death at {:?} of a {:?}", step.1, step.0), has_died.contains(&true))
    })
}

fn mix(scenario: &Scenario, history: &History) -> Vec<(&'static str, bool)> {
    let admitted = |matches: &dyn Fn(&Record) -> bool| history.admitted().any(matches);
    let has_change = |wanted| history.sightings.changes.iter().any(|(.., change)| *change == wanted);
    let granted = |is_reset| history.grants.iter().any(|(grant, _, done)| *done && grant.units.is_none() == is_reset);
    let refused_by = |matches: &dyn Fn(&Tenant) -> bool| {
        let is_refuser = |name: &String| scenario.tenants.iter().any(|tenant| tenant.name == *name && matches(tenant));
        let mut answers = history.records.iter().map(|record| &record.answer);
        answers.any(|answer| matches!(answer, Answer::Limited { by, .. } if by.iter().any(is_refuser)))
    };
    let has_only_quotas =
        |tenant: &Tenant| !tenant.plan(0).iter().any(|Rule { kind, .. }| matches!(kind, Kind::Rate(_)));
    let is_parent = |parent: &Tenant| {
        scenario
            .tenants
            .iter()
            .filter_map(|child| child.parent)
            .any(|index| scenario.tenants[index].name == parent.name)
    };
    let day = |record: &Record| record.acquire.began.as_secs() / 86_400;
    let spans_midnight = |pair: &[Record]| day(&pair[1]) == day(&pair[0]) + 1;
    vec![
        ("varied costs", history.records.windows(2).any(|pair| pair[0].request.estimates != pair[1].request.estimates)),
        ("several limits", refused_by(&|tenant| tenant.plan(0).len() > 1)),
        ("several buckets", admitted(&|record| record.request.tenants.len() > 1)),
        ("a refusal by a parent", refused_by(&is_parent)),
        ("a quota that ran out", refused_by(&has_only_quotas)),
        ("a midnight", history.records.windows(2).any(spans_midnight)),
        ("a refund", admitted(&|record| record.request.true_costs < record.request.estimates)),
        ("a debt", admitted(&|record| record.request.true_costs > record.request.estimates)),
        ("a hang-up", history.records.iter().any(|record| record.answer == Answer::HungUp)),
        ("an admission from memory", admitted(&|record| record.acquire.began == record.acquire.ended)),
        ("a limit changed in code", refused_by(&|tenant| tenant.plans.len() > 1 && !tenant.is_stored)),
        ("a stored limit changed", !history.stores.is_empty()),
        ("a reset", granted(true)),
        ("a top-up", granted(false)),
        ("a reshard", has_change(Change::Reshard)),
        ("units given back to the table", has_change(Change::Return)),
    ]
}
