//! A lease that becomes a token, and is settled through other nodes.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::{ErrorKind, Lease, LeaseToken, RateLimiter};

use super::history::{Admission, Relayed};
use super::random::{one_in, pick};
use super::rule::UNITS;
use super::scenario::{Action, Relay, Request, Scenario};
use crate::oracle::Span;
use crate::support::{Clock, secs};

const LIFE: Duration = secs(10);
/// After a token's expiry, the time for its permits to expire too, on clocks that differ.
const AFTERLIFE: Duration = secs(12);
/// How long a node goes on with a settlement whose mark is in doubt.
const DOUBT_TIME: Duration = secs(33);

/// Has some requests of some scenarios use tokens. It has a generator of its own, so a seed's scenario otherwise stays
/// as it is.
pub(super) fn add(scenario: &mut Scenario) {
    let (rng, nodes) = (&mut Rng::with_seed(scenario.seed.rotate_left(48) ^ 0x70ce), scenario.nodes.len());
    if !one_in(rng, 3) {
        return;
    }
    let chances = if scenario.actions.len() > 150 { 10 } else { pick(rng, &[1, 3]) };
    for (_, action) in &mut scenario.actions {
        if let Action::Request(request) = action
            && one_in(rng, chances)
        {
            let settlers = (0..rng.usize(1..=2)).map(|_| rng.usize(..nodes)).collect();
            (request.relay, request.reports_early) = (Some(Relay { settlers, is_late: one_in(rng, 8) }), false);
        }
    }
}

/// Fills in `admission`, which starts as that of a lease that is committed at its estimates at once.
pub(super) async fn work(
    lease: Lease,
    request: &Request,
    settlers: &[RateLimiter],
    clock: Clock,
    admission: &mut Admission,
) {
    let began = clock.now();
    let token = lease.into_token(LIFE).await;
    admission.settled = Span { began, ended: clock.now() };
    let mut relayed =
        Relayed { issued_at: clock.now(), answers: Vec::new(), has_failed: token.is_err(), is_late: false };
    match token {
        Ok(token) if token.to_string().ends_with(&"0".repeat(32)) => {}
        Ok(token) => hold_and_settle(&token, request, settlers, clock, admission, &mut relayed).await,
        Err(_) => (admission.costs, admission.usage) = ([0; 3], [0; 3]),
    }
    if !relayed.answers.contains(&Ok(true)) {
        sleep(LIFE + AFTERLIFE).await;
    }
    admission.relayed = Some(relayed);
}

async fn hold_and_settle(
    token: &LeaseToken,
    request: &Request,
    settlers: &[RateLimiter],
    clock: Clock,
    admission: &mut Admission,
    relayed: &mut Relayed,
) {
    let (mut good_until, work_ends) = (admission.settled.began + LIFE, clock.now() + request.work);
    while clock.now() + LIFE / 3 < work_ends.min(good_until) {
        sleep(LIFE / 3).await;
        let asked_at = clock.now();
        match settlers[0].renew_token(token, LIFE).await {
            Ok(_) => good_until = asked_at + LIFE,
            Err(_) => relayed.has_failed = true,
        }
    }
    sleep(work_ends.saturating_sub(clock.now())).await;
    admission.work_ended = clock.now().min(good_until);
    relayed.is_late = request.relay.as_ref().is_some_and(|relay| relay.is_late);
    if relayed.is_late {
        sleep(LIFE + AFTERLIFE).await;
    }

    let began = clock.now();
    let settle = async |settler: &RateLimiter| {
        let answer = match request.true_costs {
            [0, 0, 0] => settler.compensate_token(token).await,
            costs => settler.commit_token(token, UNITS.into_iter().zip(costs)).await,
        };
        answer.map_err(|error| error.kind())
    };
    relayed.answers = join_all(settlers.iter().map(settle)).await;
    admission.settled = Span { began, ended: clock.now() };
    let is_in_doubt = relayed.answers.contains(&Err(ErrorKind::Unavailable));
    if relayed.answers.contains(&Ok(true)) || (is_in_doubt && !relayed.is_late) {
        (admission.costs, admission.usage) = (request.true_costs, request.true_costs);
    } else {
        admission.usage = [0; 3];
    }
    if is_in_doubt {
        relayed.has_failed = true;
        sleep(DOUBT_TIME).await;
        admission.settled.ended = clock.now();
    }
}
