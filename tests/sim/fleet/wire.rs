//! What the calls that reach the table show of a run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::run::DEADLINE;
use crate::support::{Call, Fault, ItemKey, Logged, Operation, Outcome, ServiceError, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Reshard,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReshardStep(pub(super) Reshard, pub(super) Stage);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reshard {
    Split,
    Merge,
    /// A reset or a top-up, which keeps the number of shards.
    Grant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    FirstSeal,
    OtherSeal,
    NewLayout,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sightings {
    /// When, to which tenant's bucket, and what.
    pub(super) changes: Vec<(Duration, String, Change)>,
    /// The faults that reshards met.
    pub(super) ambushes: Vec<(ReshardStep, Fault)>,
    /// Each error that the table answered, once.
    pub(super) refusals: Vec<ServiceError>,
    pub(super) has_failed_after_applying: bool,
    pub(super) has_applied_after_deadline: bool,
    /// Whether a write overtook an earlier one to the same item.
    pub(super) has_reordered: bool,
}

#[derive(Clone, Default)]
pub(super) struct Wire(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sightings: Sightings,
    /// By tenant.
    shards: HashMap<String, u32>,
    last_sent: HashMap<ItemKey, Duration>,
}

impl ReshardStep {
    /// The first seal of a grant is part of the operator's transaction.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let stages = |reshard| [Stage::FirstSeal, Stage::OtherSeal, Stage::NewLayout].map(|stage| Self(reshard, stage));
        let steps = [Reshard::Split, Reshard::Merge, Reshard::Grant].into_iter().flat_map(stages);
        steps.filter(|step| *step != Self(Reshard::Grant, Stage::FirstSeal))
    }
}

impl Wire {
    pub(super) fn tap(table: &Table) -> Self {
        let wire = Self::default();
        let state = wire.0.clone();
        table.watch(move |logged| state.lock().note(logged));
        wire
    }

    pub(super) fn fail_once(&self, table: &Table, step: ReshardStep, fault: Fault) {
        let state = self.0.clone();
        table.fail_once(fault.clone(), move |call| {
            let mut state = state.lock();
            let is_met = state.step(call) == Some(step);
            state.sightings.ambushes.extend(is_met.then(|| (step, fault.clone())));
            is_met
        });
    }

    pub(super) fn sightings(&self) -> Sightings {
        self.0.lock().sightings.clone()
    }
}

impl State {
    fn note(&mut self, Logged { at, call, outcome, fault }: &Logged) {
        let seen = &mut self.sightings;
        match outcome {
            Outcome::Refused(error) if !seen.refusals.contains(error) => seen.refusals.push(*error),
            Outcome::Applied if matches!(call.operation, Operation::UpdateItem | Operation::PutItem) => {
                seen.has_failed_after_applying |= *fault == Some(Fault::FailAfter);
                seen.has_applied_after_deadline |= *at > call.sent + DEADLINE;
                seen.has_reordered |= self.last_sent.insert(call.keys[0].clone(), call.sent) > Some(call.sent);
                if call.operation == Operation::PutItem && is_reshard_step(call) {
                    seen.changes.push((*at, tenant_of(call).into(), Change::Reshard));
                    self.shards.insert(tenant_of(call).into(), next_shards(call));
                } else if call.request["UpdateExpression"].as_str().is_some_and(|update| update.contains(" - ")) {
                    seen.changes.push((*at, tenant_of(call).into(), Change::Return));
                }
            }
            _ => {}
        }
    }

    fn step(&self, call: &Call) -> Option<ReshardStep> {
        is_reshard_step(call).then(|| {
            let reshard = match next_shards(call).cmp(self.shards.get(tenant_of(call)).unwrap_or(&1)) {
                std::cmp::Ordering::Greater => Reshard::Split,
                std::cmp::Ordering::Less => Reshard::Merge,
                std::cmp::Ordering::Equal => Reshard::Grant,
            };
            let stage = match call.operation {
                Operation::PutItem => Stage::NewLayout,
                // The key of any other shard goes on with its epoch and number.
                _ if call.keys[0].pk.split('#').count() == 4 => Stage::FirstSeal,
                _ => Stage::OtherSeal,
            };
            ReshardStep(reshard, stage)
        })
    }
}

/// A seal, or the write of the next layout.
pub(super) fn is_reshard_step(call: &Call) -> bool {
    let is_on_bucket = call.keys.iter().any(|key| key.sk == "bucket");
    is_on_bucket && (call.operation == Operation::PutItem || call.update().contains("next_shards"))
}

fn tenant_of(call: &Call) -> &str {
    call.keys[0].pk.split('#').nth(2).unwrap()
}

/// The number of shards that a step of a reshard leads to.
fn next_shards(call: &Call) -> u32 {
    let update = call.update();
    let sealed = update.split_once("next_shards = ").and_then(|(_, rest)| rest.split([',', ' ']).next());
    sealed.or(call.request["Item"]["shards"]["N"].as_str()).map_or(1, |count| count.parse().unwrap())
}
