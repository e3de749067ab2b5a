//! The requests of a random scenario.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::random::{one_in, pick};
use super::scenario::{Action, Costs, Request, Scenario};
use crate::support::{ms, secs};

/// What all the traffic of a run has in common. Each `f64` is a share of the requests.
pub(super) struct Habits {
    /// The time that most limits take to refill.
    pub(super) window: Duration,
    /// The requests that a burst holds.
    pub(super) size: u64,
    pub(super) typical: Costs,
    /// How many tenants the traffic is for.
    pub(super) tenants: usize,
    /// Whether one more sends a trickle, far inside its limit.
    pub(super) has_bystander: bool,
    /// Whether one node gets several requests in each round trip.
    pub(super) is_dense: bool,
    /// What a stream may ask for, as shares of the refill.
    loads: [f64; 3],
    varied: f64,
    refunds: f64,
    debts: f64,
    hang_ups: f64,
    patient: f64,
    joint: f64,
    /// How long leases are open.
    work: Range<Duration>,
}

impl Habits {
    pub(super) fn draw(rng: &mut Rng, scenario: &Scenario, is_sharded: bool) -> Self {
        let window = ms(pick(rng, &[400, 1_000, 1_000, 2_000, 6_000]));
        let has_lasting = scenario.nodes.iter().any(|node| !node.is_serverless);
        let is_dense = has_lasting && one_in(rng, 16);
        let (refunds, debts) = match rng.u8(..8) {
            0..5 if is_dense => (0.0, 1.0),
            0 => (1.0, 0.0),
            _ => (pick(rng, &[0.0, 0.1, 0.4]), pick(rng, &[0.0, 0.0, 0.1, 0.4])),
        };
        Self {
            window,
            // A few requests fill a small burst, so most runs are short. Only a large one makes nodes claim ahead.
            size: match rng.u8(..20) {
                _ if is_dense => window.as_millis() as u64 / pick(rng, &[1, 2, 8]),
                0 if has_lasting => rng.u64(50..100),
                1 => rng.u64(8..20),
                _ => rng.u64(2..6),
            },
            typical: [if is_sharded { 67 } else { 1 }, 150, 1_000_003],
            tenants: if is_dense { pick(rng, &[1, 1, 1, 2]) } else { pick(rng, &[1, 1, 1, 2, 2, 3]) },
            has_bystander: one_in(rng, 3),
            is_dense,
            loads: [0.6, 1.2, 2.0],
            varied: pick(rng, &[0.0, 0.3, 1.0]),
            refunds,
            debts,
            hang_ups: pick(rng, &[0.0, 0.0, 0.0, 0.1]),
            patient: pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.2, 0.8]),
            joint: pick(rng, &[0.0, 0.3, 1.0]),
            work: match pick(rng, &[ms(20), ms(20), window / 2, 2 * window, secs(90)]) {
                // Streams of one length end as densely as they began.
                _ if is_dense && !one_in(rng, 4) => ms(1_500)..ms(1_600),
                longest => Duration::ZERO..longest,
            },
        }
    }

    /// Makes the window long and the traffic light enough for nodes to plan far ahead.
    pub(super) fn make_steady(&mut self, rng: &mut Rng) {
        (self.window, self.size, self.loads) = (secs(pick(rng, &[10, 20, 60])), rng.u64(50..80), [0.2, 0.5, 1.1]);
        self.varied = self.varied.min(0.3);
    }

    pub(super) fn length_of_round(&self, rng: &mut Rng) -> Duration {
        if self.is_dense { ms(rng.u64(2_000..3_000)) } else { self.window.mul_f64(0.3 + 1.5 * rng.f64()) }
    }
}

pub(super) fn traffic(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits, start: Duration, length: Duration) {
    let lasting: Vec<_> = (0..scenario.nodes.len()).filter(|node| !scenario.nodes[*node].is_serverless).collect();
    let times = if habits.is_dense { dense(rng, scenario, length) } else { stream_and_spike(rng, habits, length) };
    for at in times {
        // Heavy traffic goes mostly to nodes that answer it from memory, which keeps a run short.
        let node = match rng.u64(..habits.size) {
            3.. if habits.is_dense => lasting[0],
            16.. if !lasting.is_empty() => pick(rng, &lasting),
            _ => rng.usize(..scenario.nodes.len()),
        };
        scenario.actions.push((start + at, Action::Request(request(rng, node, habits))));
    }
    for _ in 0..if habits.has_bystander { 4 } else { 0 } {
        let plain = Request::plain(rng.usize(..scenario.nodes.len()), [1; 3]);
        let request = Request { tenants: vec![habits.tenants], ..plain };
        scenario.actions.push((start + length.mul_f64(rng.f64()), Action::Request(request)));
    }
}

/// An even stream, and a spike that takes whatever the stream has left.
fn stream_and_spike(rng: &mut Rng, habits: &Habits, length: Duration) -> Vec<Duration> {
    let stream = habits.size as f64 * length.div_duration_f64(habits.window) * pick(rng, &habits.loads);
    let mut times: Vec<_> = (0..stream.ceil() as u64).map(|_| length.mul_f64(rng.f64())).collect();
    let spike_at = length.mul_f64(pick(rng, &[0.0, 0.5, 1.0]));
    let (spike, spike_length) = (habits.size * pick(rng, &[0, 2]), ms(pick(rng, &[0, 10, 60])));
    times.extend((0..spike).map(|_| spike_at + spike_length.mul_f64(rng.f64())));
    times
}

/// Some arrivals in each round trip, with one pause, through which leases go on ending.
fn dense(rng: &mut Rng, scenario: &Scenario, length: Duration) -> Vec<Duration> {
    let gap = ms(*scenario.latency_ms.start()) / rng.u32(2..=5);
    let pause_at = length.mul_f64(0.2 + 0.3 * rng.f64());
    let pause = pause_at..pause_at + ms(rng.u64(..600));
    (0..).map(|number| gap * number).take_while(|at| *at < length).filter(|at| !pause.contains(at)).collect()
}

/// Sends each node one more request, to see that it serves.
pub(super) fn roll_call(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits, at: Duration) {
    for node in 0..scenario.nodes.len() {
        let request = Request { plan: 1, hangs_up: None, work: Duration::ZERO, ..request(rng, node, habits) };
        scenario.actions.push((at + ms(100 * node as u64), Action::Request(request)));
    }
}

fn request(rng: &mut Rng, node: usize, habits: &Habits) -> Request {
    let estimates = habits.typical.map(|typical| match rng.u64(..3 * habits.size) {
        _ if rng.f64() >= habits.varied => typical,
        // More than one shard holds, and sometimes more than the burst.
        0 => rng.u64(..=typical * habits.size * 5 / 4),
        _ => rng.u64(..=2 * typical),
    });
    let true_costs = match rng.f64() {
        roll if roll < habits.refunds / 4.0 => [0; 3],
        roll if roll < habits.refunds => estimates.map(|estimate| rng.u64(..=estimate)),
        roll if roll < habits.refunds + habits.debts => estimates.map(|estimate| rng.u64(estimate..=3 * estimate + 1)),
        _ => estimates,
    };
    let last = habits.tenants - 1;
    let named = match last > 0 && rng.f64() < habits.joint {
        true => vec![rng.usize(..last), last],
        false => vec![if rng.bool() { 0 } else { rng.usize(..=last) }],
    };
    let max_wait =
        if rng.f64() < habits.patient { habits.window.mul_f64(pick(rng, &[0.1, 0.5, 2.0])) } else { Duration::ZERO };
    Request {
        tenants: named,
        true_costs,
        reports_early: rng.bool(),
        max_wait,
        hangs_up: (rng.f64() < habits.hang_ups).then(|| ms(rng.u64(..12)) + max_wait.mul_f64(rng.f64())),
        work: habits.work.start + (habits.work.end - habits.work.start).mul_f64(rng.f64()),
        ..Request::plain(node, estimates)
    }
}
