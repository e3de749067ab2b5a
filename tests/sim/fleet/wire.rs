//! What the calls that reach the table show of a run.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::run::DEADLINE;
use super::scenario::{Bucket, RESOURCES};
use crate::oracle::Span;
use crate::support::{Call, Fault, ItemKey, Logged, Operation, Outcome, ServiceError, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// A new layout, of this many shards.
    Reshard(u32),
    Return,
    /// Any other write: a claim, a debt or a seal.
    Other,
}

/// A write that was applied to one of a tenant's enforced buckets.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) tenant: String,
    pub(super) bucket: Bucket,
    pub(super) link: usize,
    /// From its sending to its landing.
    pub(super) during: Span,
    pub(super) change: Change,
}

/// A session whose start reached the table.
#[derive(Clone, Debug)]
pub(super) struct Session {
    pub(super) tenant: String,
    pub(super) bucket: Bucket,
    pub(super) limit: String,
    pub(super) end: Duration,
}

/// A fault that a reshard met.
#[derive(Clone, Debug)]
pub(super) struct Ambush {
    pub(super) at: Duration,
    pub(super) tenant: String,
    pub(super) step: ReshardStep,
    pub(super) fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReshardStep(pub(super) Reshard, pub(super) Stage);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reshard {
    Split,
    Merge,
    /// A reset, a top-up or a raise, which keeps the number of shards.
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
    pub(super) writes: Vec<Write>,
    pub(super) ambushes: Vec<Ambush>,
    pub(super) sessions: Vec<Session>,
    /// When the table throttled a call for want of capacity.
    pub(super) overloads: Vec<Duration>,
    /// Each error that the table answered, once.
    pub(super) refusals: Vec<ServiceError>,
    pub(super) has_swept: bool,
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
    /// By bucket.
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

    /// The link numbered `spared` meets no fault.
    pub(super) fn fail_once(&self, table: &Table, step: ReshardStep, fault: Fault, spared: usize) {
        let state = self.0.clone();
        table.fail_once(fault.clone(), move |call| {
            let mut state = state.lock();
            let is_met = call.node != spared && state.step(call) == Some(step);
            if is_met {
                let ambush = Ambush { at: call.sent, tenant: tenant_of(call).into(), step, fault: fault.clone() };
                state.sightings.ambushes.push(ambush);
            }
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
        if matches!(outcome, Outcome::Refused(error) if error.is_throttle()) && !matches!(fault, Some(Fault::Refuse(_)))
        {
            seen.overloads.push(*at);
        }
        match outcome {
            Outcome::Refused(error) if !seen.refusals.contains(error) => seen.refusals.push(*error),
            Outcome::Applied if matches!(call.operation, Operation::UpdateItem | Operation::PutItem) => {
                seen.has_failed_after_applying |= *fault == Some(Fault::FailAfter);
                seen.has_applied_after_deadline |= *at > call.sent + DEADLINE;
                seen.has_reordered |= self.last_sent.insert(call.keys[0].clone(), call.sent) > Some(call.sent);
                if call.keys[0].sk == "bucket" {
                    seen.has_swept |= call.update().contains("w0 =");
                    self.note_write(call, *at);
                } else {
                    seen.sessions.extend(started_session(call));
                }
            }
            _ => {}
        }
    }

    fn note_write(&mut self, call: &Call, at: Duration) {
        let change = if call.operation == Operation::PutItem {
            self.shards.insert(bucket_key(call).concat(), next_shards(call));
            Change::Reshard(next_shards(call))
        } else if call.request["UpdateExpression"].as_str().is_some_and(|update| update.contains(" - ")) {
            Change::Return
        } else {
            Change::Other
        };
        let bucket = match bucket_key(call)[1..] {
            ["b", _, resource] => bucket_for(resource),
            ["p", _] => Some(Bucket::Pool),
            ["w", _] => Some(Bucket::Balance),
            // It is for shadow limits.
            _ => None,
        };
        if let Some(bucket) = bucket {
            let during = Span { began: call.sent, ended: at };
            self.sightings.writes.push(Write {
                tenant: tenant_of(call).into(),
                bucket,
                link: call.node,
                during,
                change,
            });
        }
    }

    fn step(&self, call: &Call) -> Option<ReshardStep> {
        is_reshard_step(call).then(|| {
            let reshard = match next_shards(call).cmp(self.shards.get(&bucket_key(call).concat()).unwrap_or(&1)) {
                std::cmp::Ordering::Greater => Reshard::Split,
                std::cmp::Ordering::Less => Reshard::Merge,
                std::cmp::Ordering::Equal => Reshard::Grant,
            };
            let stage = match call.operation {
                Operation::PutItem => Stage::NewLayout,
                // The key of any other shard goes on with its epoch and number.
                _ if call.keys[0].pk.split('#').count() == bucket_key(call).len() => Stage::FirstSeal,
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

fn started_session(call: &Call) -> Option<Session> {
    let mut words = call.keys[0].sk.strip_prefix("session ")?.split(' ');
    let (limit, bucket) = (words.next()?.into(), words.next().map_or(Some(Bucket::Pool), bucket_for)?);
    let end = Duration::from_nanos(number_set(call, "end")?);
    Some(Session { tenant: tenant_of(call).into(), bucket, limit, end })
}

fn bucket_for(resource: &str) -> Option<Bucket> {
    RESOURCES.iter().position(|known| *known == resource).map(Bucket::Own)
}

fn tenant_of(call: &Call) -> &str {
    call.keys[0].pk.split('#').nth(2).unwrap()
}

/// The part of the key that all the shards of a bucket share.
fn bucket_key(call: &Call) -> Vec<&str> {
    let mut parts: Vec<_> = call.keys[0].pk.split('#').collect();
    let has_resource = matches!(parts[1], "b" | "h");
    parts.truncate(if has_resource { 4 } else { 3 });
    parts
}

/// The number of shards that a step of a reshard leads to.
fn next_shards(call: &Call) -> u32 {
    let written = || call.request["Item"]["shards"]["N"].as_str()?.parse().ok();
    number_set(call, "next_shards").or_else(written).unwrap_or(1)
}

/// What an update sets `attribute` to.
fn number_set<T: FromStr>(call: &Call, attribute: &str) -> Option<T> {
    call.update().split_once(&format!("{attribute} = "))?.1.split([',', ' ']).next()?.parse().ok()
}
