//! One request, as an application makes it.

use std::cell::Cell;

use tokio::time::{sleep, timeout, timeout_at};
use tower_dynamo_limit::{Charge, Event, Lease, LimitStatus, Period, RateLimiter, RejectionKind};

use super::history::{Admission, Answer, Applied, Record, Shutdown};
use super::relay;
use super::rule::{FALLBACK, UNITS};
use super::scenario::{Costs, Request};
use crate::oracle::Span;
use crate::support::{Clock, Link, secs};

tokio::task_local! {
    /// Only an event tells of this, and it is emitted in the task that acquires.
    static IS_DEGRADED: Cell<bool>;
}

pub(super) fn note_admission(event: &Event<'_>) {
    if let Event::Admitted { degraded, .. } = event {
        let _ = IS_DEGRADED.try_with(|is_degraded| is_degraded.set(*degraded));
    }
}

/// A node that is running.
#[derive(Clone)]
pub(super) struct Running {
    pub(super) link: Link,
    pub(super) limiter: RateLimiter,
}

pub(super) async fn call(
    node: Running,
    settlers: Vec<Running>,
    clock: Clock,
    charge: Charge,
    request: Request,
) -> Record {
    let Running { link, limiter } = node;
    let (settlers, limiters): (_, Vec<_>) = settlers.into_iter().map(|node| (node.link.node(), node.limiter)).unzip();
    let (began, calls) = (clock.now(), link.calls_sent());
    let acquire = timeout(request.hangs_up.unwrap_or(secs(3_600)), limiter.acquire(charge.max_wait(request.max_wait)));
    let (result, is_degraded) =
        IS_DEGRADED.scope(Cell::new(false), async { (acquire.await, IS_DEGRADED.with(Cell::get)) }).await;
    drop(limiter);
    let (acquire, is_posthumous) = (Span { began, ended: clock.now() }, link.is_dead());
    let answer = match result {
        Ok(Ok(lease)) => Answer::Admitted(work(lease, &request, &limiters, clock, is_degraded).await),
        Ok(Err(rejection)) => match rejection.kind() {
            RejectionKind::Limited | RejectionKind::NeverFits => Answer::Limited {
                by: rejection.violated().filter_map(applied).collect(),
                penalized: rejection.violated().filter(|status| status.is_penalized()).filter_map(applied).collect(),
                caps: rejection.violated().filter_map(cap).collect(),
                is_from_memory: acquire.ended == began && link.calls_sent() == calls,
            },
            RejectionKind::Disabled => Answer::Disabled,
            RejectionKind::Unavailable => Answer::Unavailable(rejection.to_string()),
            _ => panic!("a valid charge was refused: {rejection}"),
        },
        Err(_) => Answer::HungUp,
    };
    Record { request, link: link.node(), settlers, acquire, answer, is_posthumous, has_survived: true }
}

async fn work(lease: Lease, request: &Request, settlers: &[RateLimiter], clock: Clock, is_degraded: bool) -> Admission {
    let statuses = lease.statuses();
    let mut admission = Admission {
        limits: statuses.iter().filter_map(applied).collect(),
        caps: statuses.iter().filter_map(cap).collect(),
        permit_lost_at: None,
        work_ended: clock.now(),
        has_met_debt: statuses.iter().any(|status| status.debt() > 0),
        is_degraded,
        costs: request.estimates,
        settled: Span::instant(clock.now()),
        usage: request.estimates,
        was_open_at_shutdown: false,
        relayed: None,
    };
    match request.relay {
        Some(_) => relay::work(lease, request, settlers, clock, &mut admission).await,
        None => hold_and_commit(lease, request, clock, &mut admission).await,
    }
    admission
}

async fn hold_and_commit(mut lease: Lease, request: &Request, clock: Clock, admission: &mut Admission) {
    if request.reports_early {
        report(&mut lease, request.true_costs);
    }
    let working = sleep(request.work);
    if timeout_at(working.deadline(), lease.permit_lost()).await.is_ok() {
        admission.permit_lost_at = Some(clock.now());
        working.await;
    }
    report(&mut lease, request.true_costs);
    admission.work_ended = clock.now();
    // What a failed settlement may do is among the oracle's allowances for trouble.
    let _ = lease.commit().await;
    admission.settled = Span { began: admission.work_ended, ended: clock.now() };
    (admission.costs, admission.usage) = (request.true_costs, request.true_costs);
}

fn report(lease: &mut Lease, costs: Costs) {
    UNITS.into_iter().zip(costs).for_each(|(unit, cost)| lease.set_cost(unit, cost));
}

/// A fallback has a status and is no limit. It is judged with its quota.
fn applied(status: &LimitStatus) -> Option<Applied> {
    let is_counted = status.limit().name() != FALLBACK && cap(status).is_none();
    is_counted.then(|| (status.entity().to_owned(), status.limit().clone()))
}

pub(super) fn cap(status: &LimitStatus) -> Option<Applied> {
    (status.limit().period() == Period::Concurrent).then(|| (status.entity().to_owned(), status.limit().clone()))
}

/// Amends `record` for the first shutdown of its node, which settles an open lease at the costs last set.
pub(super) fn apply_shutdown(record: &mut Record, shutdown: &Shutdown) {
    let (Shutdown { during, exits, .. }, request) = (shutdown, &record.request);
    let is_clean = shutdown.result.is_ok() && !shutdown.is_posthumous;
    if *exits {
        record.has_survived = is_clean && record.acquire.ended < during.began;
    }
    let Answer::Admitted(admission) = &mut record.answer else { return };
    if let Some(relayed) = &admission.relayed {
        record.has_survived &= !exits || relayed.issued_at < during.began;
        return;
    }
    if record.acquire.ended > during.ended || admission.settled.began < during.began {
        return;
    }
    admission.was_open_at_shutdown = true;
    let known = if request.reports_early { request.true_costs } else { request.estimates };
    let ends_after = admission.settled.began > during.ended;
    if *exits && ends_after {
        (admission.costs, admission.usage, admission.settled) = (known, known, *during);
        return;
    }
    // Usage is never lowered again.
    admission.usage = [0, 1, 2].map(|unit| known[unit].max(request.true_costs[unit]));
    if request.reports_early {
        admission.settled.began = during.began;
    }
    // A lease that opens or ends while the node is shutting down may be settled either way.
    record.has_survived &= ends_after && record.acquire.ended < during.began;
}
