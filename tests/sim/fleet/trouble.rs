//! The faults of a random scenario.

use std::time::Duration;

use fastrand::Rng;

use super::random::pick;
use super::scenario::{Action, Scenario};
use super::wire::ReshardStep;
use crate::support::{Fault, Faults, ms};

/// Mostly too little for a node to notice, and sometimes an hour.
pub(super) fn skew_ms(rng: &mut Rng) -> i64 {
    match rng.u8(..12) {
        0 => pick(rng, &[-3_600_000, -4_000, 4_000, 3_600_000]),
        1 | 2 => rng.i64(-700..=700),
        _ => rng.i64(-30..=30),
    }
}

/// Adds a few kinds of trouble to a spell of traffic.
pub(super) fn trouble(rng: &mut Rng, scenario: &mut Scenario, start: Duration, length: Duration) {
    let (healthy, nodes) = (Faults::latency_ms(scenario.latency_ms.clone()), scenario.nodes.len());
    for _ in 0..rng.usize(1..=3) {
        let (at, node, time) = (start + length.mul_f64(rng.f64()), rng.usize(..nodes), ms(rng.u64(50..2_500)));
        let mut set_faults = |faults: Faults, from: Duration, until: Duration| {
            for node in 0..nodes {
                scenario.actions.push((from, Action::SetFaults { node, faults: faults.clone() }));
                scenario.actions.push((until, Action::SetFaults { node, faults: healthy.clone() }));
            }
        };
        let action = match rng.u8(..13) {
            0..7 => {
                set_faults(flaky(rng, healthy.clone()), start, start + length + time);
                continue;
            }
            7 => {
                let outages = [Faults { hang: 1.0, ..healthy.clone() }, Faults { fail_after: 1.0, ..healthy.clone() }];
                set_faults(pick(rng, &outages), at, at + time);
                continue;
            }
            8 => Action::Freeze { node, time },
            9 | 10 => Action::Stall(time),
            11 => Action::Kill { node },
            _ => Action::SetClock { node, skew_ms: skew_ms(rng) },
        };
        scenario.actions.push((at, action));
    }
}

/// Lies in wait for some steps of the reshards that the run may make.
pub(super) fn ambush_reshards(rng: &mut Rng, scenario: &mut Scenario) {
    for step in ReshardStep::all() {
        let fault = match rng.u8(..8) {
            0 | 1 => Fault::KillBefore,
            2 | 3 => Fault::KillAfter,
            4 => Fault::LoseReply,
            5 => Fault::Late(ms(rng.u64(50..2_500))),
            _ => continue,
        };
        scenario.actions.push((Duration::ZERO, Action::FailReshard { step, fault }));
    }
}

fn flaky(rng: &mut Rng, healthy: Faults) -> Faults {
    let mut share = |share: f64| if rng.u8(..3) == 0 { share } else { 0.0 };
    Faults {
        fail_before: share(0.1),
        fail_after: share(0.2),
        throttle: share(0.05),
        disconnect: share(0.05),
        hang: share(0.02),
        lose_reply: share(0.03),
        late: share(0.05),
        slow_reply: share(0.05),
        stale: share(0.5),
        unprocessed: share(0.3),
        longest_delay: ms(pick(rng, &[100, 1_500, 3_000])),
        ..healthy
    }
}
