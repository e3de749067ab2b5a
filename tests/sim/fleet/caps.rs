//! Adds limits on concurrency to a random scenario, with trouble that lasts long enough for permits to expire.
//!
//! They are drawn last and from a generator of their own, so a seed's scenario without them stays as it is.

use std::time::Duration;

use fastrand::Rng;

use super::random::{one_in, pick};
use super::rule::Cap;
use super::scenario::{Action, Failure, Request, Scenario};
use super::traffic::Habits;
use super::trouble::{calm_after, outage};
use crate::support::{ms, secs};

pub(super) fn add(scenario: &mut Scenario, habits: &Habits) {
    let rng = &mut Rng::with_seed(scenario.seed.rotate_left(16) ^ 0xca95);
    if !one_in(rng, 3) {
        return;
    }
    let first = rng.usize(..habits.tenants);
    for tenant in (0..habits.tenants).filter(|tenant| *tenant == first || rng.fork().bool()).collect::<Vec<_>>() {
        // The largest take several items.
        let amount: u64 = if habits.size < 50 { pick(rng, &[1, 2, 3, 5, 20]) } else { pick(rng, &[3, 20, 40, 100]) };
        let amounts = [amount, pick(rng, &[amount, amount.div_ceil(4), 3 * amount])];
        scenario.tenants[tenant].cap = Some(Cap { amounts, is_pooled: rng.bool(), is_shadow: one_in(rng, 12) });
    }
    if one_in(rng, 3) {
        cut_off_a_holder(rng, scenario);
    }
}

/// One node loses the table while it has long streams open, and other requests come all through that.
fn cut_off_a_holder(rng: &mut Rng, scenario: &mut Scenario) {
    let as_request = |(at, action): &(Duration, Action)| match action {
        Action::Request(request) => Some((*at, request.clone())),
        _ => None,
    };
    let requests: Vec<_> = scenario.actions.iter().filter_map(as_request).collect();
    let (start, last) = (calm_after(scenario) + secs(5), requests.last().expect("a run has requests").1.clone());
    let (node, nodes, time) = (rng.usize(..scenario.nodes.len()), scenario.nodes.len(), secs(pick(rng, &[15, 38, 50])));
    let mut send = |rng: &mut Rng, at, node, work| {
        let request = Request { node, work, plan: last.plan, hangs_up: None, ..pick(rng, &requests).1 };
        scenario.actions.push((start + at, Action::Request(request)));
    };
    for number in 0..3 {
        send(rng, ms(300 * number), node, time + secs(20));
    }
    for _ in 0..12 {
        let (at, node, work) = ((time + secs(15)).mul_f64(rng.f64()), rng.usize(..nodes), secs(rng.u64(..20)));
        send(rng, at, node, work);
    }
    // The trouble must be over before the run is.
    send(rng, time + secs(25), node, Duration::ZERO);
    let trouble = match rng.u8(..4) {
        0 => Action::Kill { node },
        1 => Action::Freeze { node, time },
        _ => Action::Fail(Failure { node: rng.bool().then_some(node), tenant: None, calls: outage(rng), time }),
    };
    scenario.actions.push((start + ms(rng.u64(..10_000)), trouble));
    scenario.actions.sort_by_key(|(at, _)| *at);
}
