//! The faults of a random scenario.

use std::time::Duration;

use fastrand::Rng;

use super::random::{one_in, pick};
use super::scenario::{Action, Calls, Failure, Scenario};
use super::spells::{RECOVERY, RECOVERY_FROM_THROTTLING};
use super::traffic::Habits;
use super::wire::ReshardStep;
use crate::support::{Fault, Faults, ServiceError, ms};

const LONGEST_FETCH: Duration = ms(2_500);

/// Mostly too little for a node to notice, and sometimes an hour.
pub(super) fn skew_ms(rng: &mut Rng) -> i64 {
    match rng.u8(..12) {
        0 => pick(rng, &[-3_600_000, -4_000, 4_000, 3_600_000]),
        1 | 2 => rng.i64(-700..=700),
        _ => rng.i64(-30..=30),
    }
}

/// Adds a few kinds of trouble to a round of traffic.
pub(super) fn trouble(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits, start: Duration, length: Duration) {
    for _ in 0..pick(rng, &[1, 1, 2, 3]) {
        let (mut at, node) = (start + length.mul_f64(rng.f64()), rng.usize(..scenario.nodes.len()));
        let (brief, time) = (ms(rng.u64(50..=200)), ms(rng.u64(50..2_500)));
        let tenant = one_in(rng, 3).then(|| rng.usize(..habits.tenants));
        let failure = Failure { node: one_in(rng, 4).then_some(node), tenant, calls: outage(rng), time };
        let action = match rng.u8(..22) {
            0..7 => {
                at = start;
                Action::Fail(Failure { calls: Calls::Some(flaky(rng)), time: length + time, ..failure })
            }
            7..10 => Action::Fail(failure),
            10 | 11 => {
                at = next_request(scenario, node, at);
                Action::Fail(Failure { time: brief, ..failure })
            }
            12 | 13 => {
                // Every node is new at the start of a run, and so is one that takes over from the dead.
                let birth = if start.is_zero() { start } else { at };
                scenario.actions.extend((!start.is_zero()).then_some((birth, Action::Kill { node })));
                at = next_request(scenario, node, birth);
                Action::Fail(Failure { time: brief, ..failure })
            }
            14 => Action::Freeze { node, time },
            15 => Action::Stall(time),
            16 => Action::Kill { node },
            17 | 18 => Action::ShutDown { node, exits: rng.bool() },
            19 | 20 => {
                at = pick(rng, &[start, at]);
                Action::ExpireCredentials { node, time: time.min(LONGEST_FETCH) }
            }
            _ => Action::SetClock { node, skew_ms: skew_ms(rng) },
        };
        scenario.actions.push((at, action));
    }
}

/// Adds an outage that begins early in a round, and lasts to its end.
pub(super) fn long_outage(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits, start: Duration, length: Duration) {
    let tenant = one_in(rng, 3).then(|| rng.usize(..habits.tenants));
    let failure = Failure { node: None, tenant, calls: outage(rng), time: length + ms(rng.u64(..2_500)) };
    scenario.actions.push((start + length.mul_f64(rng.f64() / 6.0), Action::Fail(failure)));
}

pub(super) fn outage(rng: &mut Rng) -> Calls {
    let [internal, throttled] = [ServiceError::Internal, ServiceError::HotPartition].map(Fault::Refuse);
    let (reset, hang) = (Fault::Disconnect, Fault::Hang);
    Calls::All(pick(
        rng,
        &[reset.clone(), reset, internal.clone(), internal, throttled, hang, Fault::FailAfter, Fault::LoseReply],
    ))
}

/// Just before the first request that `node` gets from `at` on.
fn next_request(scenario: &Scenario, node: usize, at: Duration) -> Duration {
    let is_own = |action: &Action| matches!(action, Action::Request(request) if request.node == node);
    let times = scenario.actions.iter().filter(|(time, action)| *time >= at && is_own(action)).map(|(time, _)| *time);
    times.min().unwrap_or(at).saturating_sub(ms(1))
}

/// A time at which every node must have recovered from all that the scenario holds so far.
pub(super) fn calm_after(scenario: &Scenario) -> Duration {
    let recovered = |(at, action): &(Duration, Action)| {
        *at + match action {
            Action::Fail(Failure { calls: Calls::Some(_), time, .. }) => *time + RECOVERY_FROM_THROTTLING,
            Action::Fail(Failure { calls: Calls::All(Fault::Refuse(error)), time, .. }) if error.is_throttle() => {
                *time + RECOVERY_FROM_THROTTLING
            }
            Action::Fail(Failure { time, .. }) | Action::Freeze { time, .. } | Action::Stall(time) => *time + RECOVERY,
            // The fetch begins with the node's next call, which may be for the last request.
            Action::Request(_) => LONGEST_FETCH + RECOVERY,
            _ => RECOVERY,
        }
    };
    scenario.actions.iter().map(recovered).max().unwrap_or_default() + ms(100)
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

fn flaky(rng: &mut Rng) -> Faults {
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
        ..Faults::default()
    }
}
