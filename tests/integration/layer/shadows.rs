//! Limits that report what they would refuse, and refuse nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Event, Limit, RateLimitLayer};

use super::harness::{Fleet, app, fetch, get, header, send, serve, tenant};
use crate::support::{Fault, ServiceError, secs};

fn trial() -> Limit {
    Limit::per_day("trial", 5)
}

/// An app, and a function that counts the times so far that `trial` would have refused.
fn watched(fleet: &Fleet, charge: Charge) -> (Router, impl Fn() -> usize + use<>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let limiter = fleet.builder().on_event(move |event| {
        if let Event::WouldRefuse { status, .. } = event {
            counter.fetch_add((status.limit().name() == "trial").into(), Relaxed);
        }
    });
    (app(RateLimitLayer::new(limiter.build().unwrap(), move |_| charge.clone())), move || count.load(Relaxed))
}

#[tokio::test(start_paused = true)]
async fn one_reports_refuses_nothing_and_runs_up_no_debt() {
    let fleet = Fleet::new([trial().shadow()]).await;
    let (app, would_refuse) = watched(&fleet, tenant());
    for _ in 0..20 {
        let reply = send(&app, get("/")).await;
        assert_eq!((reply.status().as_u16(), header(&reply, "ratelimit")), (200, None));
    }
    assert_eq!((would_refuse(), fleet.spent("trial").await), (15, 5));
}

#[tokio::test]
async fn a_stored_one_runs_beside_a_real_limit_for_parallel_clients() {
    let fleet = Fleet::new([Limit::per_day("rpd", 20)]).await;
    fleet.node().admin().set_limits(Scope::system(), [trial().shadow()]).await.unwrap();
    let (app, would_refuse) = watched(&fleet, tenant());
    let server = serve(app).await;
    let replies = join_all((0..30).map(|_| fetch(server, get("/")))).await;
    assert!(replies.iter().all(|reply| !format!("{reply:?}").contains("trial")));
    assert_eq!((replies.iter().filter(|reply| reply.status() == 200).count(), would_refuse()), (20, 15));
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_enforce_one_and_put_it_back_in_the_shadow() {
    let fleet = Fleet::new([trial().shadow()]).await;
    let (app, _) = watched(&fleet, tenant());
    for (limit, admitted) in [(trial().shadow(), 10), (trial(), 5), (trial().shadow(), 10)] {
        fleet.node().admin().set_limits(Scope::entity("tenant"), [limit.clone()]).await.unwrap();
        sleep(secs(61)).await;
        let replies = join_all((0..10).map(|_| send(&app, get("/")))).await;
        assert_eq!(replies.iter().filter(|reply| reply.status() == 200).count(), admitted, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_neither_refuses_nor_delays_a_cost_that_never_fits_it() {
    let fleet = Fleet::new([trial().shadow()]).await;
    let ((app, would_refuse), began) = (watched(&fleet, tenant().cost("trial", 6).max_wait(secs(600))), Instant::now());
    assert_eq!((send(&app, get("/")).await.status().as_u16(), would_refuse()), (200, 1));
    assert!(began.elapsed() < secs(1));
}

#[tokio::test(start_paused = true)]
async fn one_whose_writes_fail_refuses_nothing() {
    for fault in [Fault::Hang, Fault::Refuse(ServiceError::HotPartition), Fault::Refuse(ServiceError::AccessDenied)] {
        let fleet = Fleet::new([trial().shadow()]).await;
        fleet.table.script(move |call| call.is_write().then(|| fault.clone()));
        let (app, _) = watched(&fleet, tenant());
        for _ in 0..10 {
            assert_eq!(send(&app, get("/")).await.status(), 200);
        }
    }
}
