//! Makes a scenario from a seed.
//!
//! Each feature is on in only some runs. A run with few has few allowances, so the oracle is strict with it.

use std::time::Duration;

use fastrand::Rng;
use tower_dynamo_limit::FailureMode;

use super::run::CACHE_TIME;
use super::scenario::{Action, Grant, Node, Scenario, Tenant};
use super::traffic::{Habits, roll_call, traffic};
use super::trouble::{ambush_reshards, calm_after, long_outage, skew_ms, trouble};
use super::{budgets, caps, plans};
use crate::support::{Clock, ms, secs};

/// 2030-02-01 00:00:00 UTC.
const END_OF_MONTH: Duration = secs(Clock::MIDDAY.as_secs() + 16 * 86_400 + 43_200);

pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub(super) fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

pub(super) fn scenario(seed: u64) -> Scenario {
    let (mut scenario, habits) = without_budgets(seed);
    budgets::add(&mut scenario, &habits);
    caps::add(&mut scenario, &habits);
    scenario
}

pub(super) fn without_budgets(seed: u64) -> (Scenario, Habits) {
    let (rng, mut scenario) = (&mut Rng::with_seed(seed), Scenario::empty(seed));
    let is_sharded = one_in(rng, 3);
    fleet(rng, &mut scenario, is_sharded);
    let mut habits = Habits::draw(rng, &scenario, is_sharded);
    // From a generator of their own, so that they leave the rest of a seed's scenario as it is.
    let purses = &mut Rng::with_seed(!seed);
    scenario.claim_ahead = if one_in(purses, 5) { pick(purses, &[0.0, 0.1, 0.4]) } else { 0.2 };
    if !habits.is_dense && scenario.nodes.iter().any(|node| !node.is_serverless) && one_in(purses, 6) {
        habits.make_steady(purses);
    }
    if habits.is_dense {
        // Settlements must come faster than a round trip, and a slow table lets few requests do that.
        scenario.latency_ms = pick(rng, &[30..=40, 40..=50]);
    }
    plans::tenants(rng, &mut scenario, &habits);

    let (is_troubled, has_grants, has_bans) = (rng.bool(), one_in(rng, 4), one_in(rng, 10));
    let has_ambushes = (is_sharded || has_grants) && rng.u8(..5) < 2;
    if has_ambushes {
        ambush_reshards(rng, &mut scenario);
    }
    let rounds = match habits.size {
        50.. => 1,
        // Shards merge in a later round than they split.
        _ if has_ambushes && is_sharded => pick(rng, &[2, 3]),
        _ => pick(rng, &[1, 1, 1, 2, 2]),
    };
    let (change_in, midnight_in, mut at) = (rng.usize(..rounds), rng.usize(..4 * rounds), Duration::ZERO);
    for round in 0..rounds {
        if round > 0 {
            // A minute of calm lets shards merge, and three days let TTL delete them.
            at += pick(rng, &[Duration::ZERO, habits.window / 2, CACHE_TIME, secs(70), secs(70), secs(3 * 86_400)]);
        }
        // A failure mode has little to decide unless an outage lasts, and traffic goes on through it.
        let has_long_outage =
            is_troubled && one_in(rng, if scenario.failure_mode == FailureMode::Closed { 10 } else { 3 });
        let (first, mut length) = (scenario.actions.len(), Duration::ZERO);
        for _ in 0..if has_long_outage && habits.size < 8 { 4 } else { 1 } {
            let part = habits.length_of_round(rng);
            traffic(rng, &mut scenario, &habits, at + length, part);
            length += part;
        }
        if round == change_in {
            roll_out(rng, &mut scenario, first, at, length);
        } else if round > change_in {
            switch_plans(&mut scenario.actions[first..], |_, _| true);
        }
        if has_grants {
            for _ in 0..rng.usize(..=2) {
                let grant = grant(rng, &scenario, &habits);
                scenario.actions.push((at + length.mul_f64(rng.f64()), Action::Give(grant)));
            }
        }
        if has_bans && round == 0 {
            let (tenant, time) = (rng.usize(..habits.tenants), pick(rng, &[length / 2, secs(8), secs(80)]));
            scenario.actions.push((length.mul_f64(rng.f64() / 2.0), Action::Disable { tenant, time }));
        }
        if has_long_outage {
            long_outage(rng, &mut scenario, &habits, at, length);
        }
        if is_troubled && !(has_long_outage && rng.bool()) {
            trouble(rng, &mut scenario, &habits, at, length);
        } else if one_in(rng, 8) {
            let shut_down = Action::ShutDown { node: rng.usize(..scenario.nodes.len()), exits: rng.bool() };
            scenario.actions.push((at + length.mul_f64(rng.f64()), shut_down));
        }
        if round == midnight_in {
            scenario.start = END_OF_MONTH - ms((at + length.mul_f64(rng.f64())).as_millis() as u64);
        }
        at += length;
    }
    if is_troubled || has_bans {
        let at = calm_after(&scenario);
        roll_call(rng, &mut scenario, &habits, at);
    }
    scenario.actions.sort_by_key(|(at, _)| *at);
    (scenario, habits)
}

fn fleet(rng: &mut Rng, scenario: &mut Scenario, is_sharded: bool) {
    let (serverless, is_skewed) = (pick(rng, &[0.0, 0.0, 0.5, 1.0]), one_in(rng, 6));
    for _ in 0..pick(rng, &[1, 2, 2, 2, 3, 3, 5]) {
        let skew_ms = if is_skewed { skew_ms(rng) } else { 0 };
        scenario.nodes.push(Node { skew_ms, ..Node::new(rng.f64() < serverless) });
    }
    scenario.latency_ms = pick(rng, &[1..=2, 4..=6, 4..=6, 1..=25]);
    scenario.records_usage = one_in(rng, 6);
    let local = FailureMode::local(pick(rng, &[scenario.nodes.len() as u32, 10, 40]));
    scenario.failure_mode = pick(rng, &[FailureMode::Closed, FailureMode::Closed, FailureMode::Open, local, local]);
    if is_sharded {
        scenario.partition_wcu = pick(rng, &[4, 8, 16]);
        let (most, disagree) = (pick(rng, &[2, 4, 4, 8]), rng.bool());
        // Nodes that disagree about the cap split a bucket in stages, and undo each other's work.
        for (index, node) in scenario.nodes.iter_mut().enumerate() {
            node.max_shards = if disagree && index.is_multiple_of(2) { 2 } else { most };
        }
    }
    match rng.u8(..24) {
        0 => (scenario.capacity.partition_wcu, scenario.capacity.partitions) = (10, Some(3)),
        1 => scenario.capacity.table_wcu = Some(10),
        _ => {}
    }
}

/// Changes the tenants' plans during the round whose actions start at `first`. Those in code change one node at a time.
fn roll_out(rng: &mut Rng, scenario: &mut Scenario, first: usize, start: Duration, length: Duration) {
    let changes: Vec<_> = scenario.nodes.iter().map(|_| start + length.mul_f64(rng.f64())).collect();
    switch_plans(&mut scenario.actions[first..], |node, at| at > changes[node]);
    for (tenant, Tenant { plans, is_stored, .. }) in scenario.tenants.iter().enumerate() {
        if *is_stored && plans.len() > 1 {
            scenario.actions.push((changes[0], Action::Store { tenant }));
        }
    }
}

fn switch_plans(actions: &mut [(Duration, Action)], has_switched: impl Fn(usize, Duration) -> bool) {
    for (at, action) in actions {
        if let Action::Request(request) = action {
            request.plan = usize::from(has_switched(request.node, *at));
        }
    }
}

fn grant(rng: &mut Rng, scenario: &Scenario, habits: &Habits) -> Grant {
    let (node, tenant) = (rng.usize(..scenario.nodes.len()), rng.usize(..habits.tenants));
    let rule = pick(rng, scenario.tenants[tenant].plan(0));
    let most = habits.typical[rule.unit] * habits.size * pick(rng, &[1, 1, 10]);
    Grant { node, tenant, resource: 0, limit: rule.name, units: (!one_in(rng, 3)).then(|| rng.u64(1..=most)) }
}
