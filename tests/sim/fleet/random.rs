//! Makes a scenario from a seed.
//!
//! Each feature is on in only some runs. A run with few has few allowances, so the oracle is strict with it.

use std::time::Duration;

use fastrand::Rng;

use super::scenario::{Action, Costs, Grant, Kind, Node, Request, Rule, Scenario, Tenant};
use super::trouble::{ambush_reshards, skew_ms, trouble};
use crate::oracle::Rate;
use crate::support::{Clock, ms, secs};

/// 2030-02-01 00:00:00 UTC.
const END_OF_MONTH: Duration = secs(Clock::MIDDAY.as_secs() + 16 * 86_400 + 43_200);

pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// What all the traffic of a run has in common. Each `f64` is a share of the requests.
struct Habits {
    /// The time that most limits take to refill.
    window: Duration,
    /// The requests that a burst holds.
    size: u64,
    typical: Costs,
    varied: f64,
    refunds: f64,
    debts: f64,
    hang_ups: f64,
    joint: f64,
    longest_work: Duration,
}

pub(super) fn scenario(seed: u64) -> Scenario {
    let (rng, mut scenario) = (&mut Rng::with_seed(seed), Scenario::empty(seed));
    let (serverless, is_skewed) = (pick(rng, &[0.0, 0.5, 1.0]), rng.u8(..5) == 0);
    for _ in 0..rng.usize(2..=5) {
        let skew_ms = if is_skewed { skew_ms(rng) } else { 0 };
        scenario.nodes.push(Node { skew_ms, ..Node::new(rng.f64() < serverless) });
    }
    scenario.latency_ms = pick(rng, &[1..=2, 4..=6, 4..=6, 1..=25]);
    let shards = rng.bool();
    if shards {
        scenario.partition_wcu = pick(rng, &[4, 8, 16]);
        let most = pick(rng, &[2, 4, 4, 8]);
        // Nodes that disagree about the cap split a bucket in stages, and undo each other's work.
        for (index, node) in scenario.nodes.iter_mut().enumerate() {
            node.max_shards = if seed.is_multiple_of(2) && index.is_multiple_of(2) { 2 } else { most };
        }
    }
    match rng.u8(..12) {
        0 => (scenario.capacity.partition_wcu, scenario.capacity.partitions) = (10, Some(3)),
        1 => scenario.capacity.table_wcu = Some(10),
        _ => {}
    }

    let window = ms(pick(rng, &[400, 1_000, 1_000, 2_000, 6_000]));
    let habits = Habits {
        window,
        // A few requests fill a small burst, so most runs are short. Only a large one makes nodes claim ahead.
        size: match rng.u8(..8) {
            0 if serverless < 1.0 => rng.u64(50..100),
            1 => rng.u64(8..20),
            _ => rng.u64(2..7),
        },
        typical: [if shards { 67 } else { 1 }, 150, 1_000_003],
        varied: pick(rng, &[0.0, 0.3, 1.0]),
        refunds: pick(rng, &[0.0, 0.0, 0.1, 0.4]),
        debts: pick(rng, &[0.0, 0.0, 0.1]),
        hang_ups: pick(rng, &[0.0, 0.0, 0.0, 0.1]),
        joint: pick(rng, &[0.0, 0.3, 1.0]),
        longest_work: pick(rng, &[ms(20), window / 2, 2 * window]),
    };
    scenario.tenants = (0..pick(rng, &[1, 1, 1, 2, 2, 3])).map(|number| tenant(rng, number, &habits)).collect();
    for parent in 1..scenario.tenants.len() {
        if scenario.tenants[parent].is_stored {
            scenario.tenants[parent - 1].parent = Some(parent);
        }
    }

    let (is_troubled, has_grants, mut at) = (rng.bool(), rng.u8(..4) == 0, Duration::ZERO);
    if (shards || has_grants) && rng.u8(..5) < 2 {
        ambush_reshards(rng, &mut scenario);
    }
    let spells = if habits.size < 50 { rng.usize(2..=3) } else { 2 };
    let (change_in, midnight_in) = (rng.usize(..spells), rng.usize(..3 * spells));
    for spell in 0..spells {
        let length = window.mul_f64(0.3 + 1.5 * rng.f64());
        let first = scenario.actions.len();
        traffic(rng, &mut scenario, &habits, at, length);
        // A change rolls out one node at a time.
        let changes: Vec<_> = scenario.nodes.iter().map(|_| at + length.mul_f64(rng.f64())).collect();
        for (at, action) in &mut scenario.actions[first..] {
            if let Action::Request(request) = action {
                request.plan = usize::from((spell, *at) > (change_in, changes[request.node]));
            }
        }
        for (tenant, Tenant { plans, is_stored, .. }) in scenario.tenants.iter().enumerate() {
            if *is_stored && plans.len() > 1 && spell == change_in {
                scenario.actions.push((changes[0], Action::Store { tenant }));
            }
        }
        if has_grants && rng.bool() {
            let grant = grant(rng, &scenario, &habits);
            scenario.actions.push((at + length.mul_f64(rng.f64()), Action::Give(grant)));
        }
        if is_troubled {
            trouble(rng, &mut scenario, at, length);
        }
        if spell == midnight_in {
            scenario.start = END_OF_MONTH - ms((at + length.mul_f64(rng.f64())).as_millis() as u64);
        }
        // A minute of calm lets shards merge, and three days let TTL delete them.
        at += length + pick(rng, &[Duration::ZERO, window / 2, 2 * window, secs(70), secs(70), secs(3 * 86_400)]);
    }
    scenario.actions.sort_by_key(|(at, _)| *at);
    scenario
}

fn tenant(rng: &mut Rng, number: usize, habits: &Habits) -> Tenant {
    let mut units = [0, 1, 2];
    rng.shuffle(&mut units);
    let count = pick(rng, &[1, 1, 2, 3]);
    let first: Vec<_> = units[..count].iter().map(|&unit| rule(rng, unit, habits)).collect();
    let (mut second, is_stored) = (first.clone(), rng.u8(..4) < if number == 0 { 1 } else { 2 });
    let factor = rng.u64(2..=3);
    match (rng.u8(..8), &mut second[0].kind) {
        (0 | 1, Kind::Rate(rate)) => (rate.amount, rate.burst) = (rate.amount * factor, rate.burst * factor),
        (0 | 1, Kind::Daily(amount) | Kind::Monthly(amount)) => *amount *= factor,
        (2, Kind::Rate(rate)) => rate.period *= 2,
        (3, _) if count < 3 => second.push(rule(rng, units[2], habits)),
        _ => return Tenant { is_stored, ..Tenant::new(number, vec![first]) },
    }
    // Storing a plan removes no limit.
    let is_reversed = rng.bool() && !(is_stored && second.len() > count);
    Tenant { is_stored, ..Tenant::new(number, if is_reversed { vec![second, first] } else { vec![first, second] }) }
}

fn rule(rng: &mut Rng, unit: usize, habits: &Habits) -> Rule {
    let burst = habits.typical[unit] * habits.size;
    let burst = rng.u64(burst..=burst * 3 / 2);
    let kind = match rng.u8(..10) {
        0 | 1 => Kind::Daily(burst * pick(rng, &[2, 4, 1_000])),
        2 => Kind::Monthly(burst * pick(rng, &[2, 4, 1_000])),
        3 => Kind::Rate(Rate { amount: 3 * burst, period: secs(3_600), burst: 3 * burst }),
        _ => {
            let windows = pick(rng, &[1, 1, 3]);
            Kind::Rate(Rate { amount: burst * u64::from(windows), period: habits.window * windows, burst })
        }
    };
    Rule { unit, kind }
}

fn grant(rng: &mut Rng, scenario: &Scenario, habits: &Habits) -> Grant {
    let (node, tenant) = (rng.usize(..scenario.nodes.len()), rng.usize(..scenario.tenants.len()));
    let unit = pick(rng, scenario.tenants[tenant].plan(0)).unit;
    Grant { node, tenant, unit, units: (rng.u8(..3) > 0).then(|| rng.u64(1..=habits.typical[unit] * habits.size)) }
}

/// An even stream, and a spike that takes whatever the stream has left.
fn traffic(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits, start: Duration, length: Duration) {
    let stream = (habits.size as f64 * length.div_duration_f64(habits.window) * pick(rng, &[0.6, 1.2, 2.5])) as u64;
    let spike_at = length.mul_f64(pick(rng, &[0.0, 0.5, 1.0]));
    let (spike, spike_length) = (habits.size * pick(rng, &[0, 2, 2]), ms(pick(rng, &[0, 10, 60])));
    let lasting: Vec<_> = (0..scenario.nodes.len()).filter(|node| !scenario.nodes[*node].is_serverless).collect();
    for number in 0..stream + spike {
        let at = if number < stream { length.mul_f64(rng.f64()) } else { spike_at + spike_length.mul_f64(rng.f64()) };
        // Heavy traffic goes mostly to nodes that answer it from memory, which keeps a run short.
        let is_heavy = !lasting.is_empty() && rng.u64(..habits.size) > 15;
        let node = if is_heavy { pick(rng, &lasting) } else { rng.usize(..scenario.nodes.len()) };
        let request = request(rng, node, scenario.tenants.len(), habits);
        scenario.actions.push((start + at, Action::Request(request)));
    }
}

fn request(rng: &mut Rng, node: usize, tenants: usize, habits: &Habits) -> Request {
    let estimates = habits.typical.map(|typical| match rng.u64(..3 * habits.size) {
        _ if rng.f64() >= habits.varied => typical,
        // More than one shard holds, and sometimes more than the burst.
        0 => rng.u64(..=typical * habits.size * 5 / 4),
        _ => rng.u64(..=2 * typical),
    });
    let true_costs = match rng.f64() {
        roll if roll < habits.refunds / 2.0 => [0; 3],
        roll if roll < habits.refunds => estimates.map(|estimate| rng.u64(..=estimate)),
        roll if roll < habits.refunds + habits.debts => estimates.map(|estimate| rng.u64(..=4 * estimate + 1)),
        _ => estimates,
    };
    let mut named = vec![if rng.bool() { 0 } else { rng.usize(..tenants) }];
    if named[0] != tenants - 1 && rng.f64() < habits.joint {
        named.push(tenants - 1);
    }
    Request {
        tenants: named,
        true_costs,
        hangs_up: (rng.f64() < habits.hang_ups).then(|| ms(rng.u64(..12))),
        work: habits.longest_work.mul_f64(rng.f64()),
        ..Request::plain(node, estimates)
    }
}
