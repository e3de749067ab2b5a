//! How far the times of a run can be trusted: how long a call took, and how far off a node's clock was.

use std::time::Duration;

use super::history::History;
use super::run::DEADLINE;
use super::scenario::{Action, Calls, Failure, Scenario};
use crate::support::{Fault, ms};

/// A node whose clock is further off than this corrects it from the table's replies.
const TOLERATED_SKEW_MS: i64 = 1_500;

/// The longest that a call took to land.
pub(super) fn delay(scenario: &Scenario, history: &History) -> Duration {
    let round_trip = ms(*scenario.latency_ms.end()).max(ms(5));
    let mut held_up = Duration::ZERO;
    for (_, action) in &scenario.actions {
        match action {
            Action::Fail(Failure { calls: Calls::Some(faults), .. }) if faults.late + faults.slow_reply > 0.0 => {
                held_up = held_up.max(faults.longest_delay);
            }
            Action::Freeze { time, .. } | Action::ExpireCredentials { time, .. } => held_up = held_up.max(*time),
            _ => {}
        }
    }
    for ambush in &history.sightings.ambushes {
        if let Fault::Late(time) = ambush.fault {
            held_up = held_up.max(time);
        }
    }
    round_trip + held_up + stalls(scenario)
}

/// The most by which two clocks differed, the true one among them.
pub(super) fn skew(scenario: &Scenario, delay: Duration) -> Duration {
    let mut skews: Vec<_> = scenario.nodes.iter().map(|node| node.skew_ms).chain([0]).collect();
    for (_, action) in &scenario.actions {
        if let Action::SetClock { skew_ms, .. } = action {
            skews.push(*skew_ms);
        }
    }
    // A date is in whole seconds, and is as old as the reply that brought it.
    let corrected = TOLERATED_SKEW_MS + 1_000 + delay.min(DEADLINE).as_millis() as i64;
    let errors = |skew: &i64| if skew.abs() > TOLERATED_SKEW_MS { [-corrected, corrected] } else { [*skew; 2] };
    let errors: Vec<_> = skews.iter().flat_map(errors).collect();
    ms(errors.iter().max().unwrap().abs_diff(*errors.iter().min().unwrap()))
}

/// How long the whole fleet was frozen.
pub(super) fn stalls(scenario: &Scenario) -> Duration {
    scenario
        .actions
        .iter()
        .filter_map(|(_, action)| if let Action::Stall(time) = action { Some(time) } else { None })
        .sum()
}
