//! Ending a limiter: by `shutdown`, or by dropping it.

use http::request::Parts;
use http::{Request, Response};
use tokio::runtime::Handle;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_dynamo_limit::admin::{Scope, UsageQuery};
use tower_dynamo_limit::{Charge, ErrorKind, LeaseHandle, Limit, RateLimitLayer, RateLimiter};

use crate::rig::{DAY, Rig, admitted, timed, tokens};
use crate::support::{Fault, ServiceError, ms, run_paused, secs};

const QUOTA: u64 = 10_000_000;

/// Sends enough for the node to claim ahead, and leaves it with a debt to write. Gives what was spent.
async fn leave_work_pending(rig: &Rig, node: &RateLimiter) -> u64 {
    for _ in 0..400 {
        assert_eq!(admitted(node, tokens(1), 1).await, 1);
        sleep(ms(2)).await;
    }
    assert!(rig.remaining().await[0] < QUOTA - 400);
    node.acquire(tokens(1)).await.unwrap().set_cost("tokens", 5_000);
    5_400
}

fn alive_tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn shutdown_writes_debts_and_gives_back_what_was_claimed_ahead() {
    let rig = Rig::new([Limit::daily_quota("requests", QUOTA), Limit::daily_quota("tokens", QUOTA)]).await;
    let link = rig.table.link();
    let node = rig.builder_on(&link).build().unwrap();
    let spent = leave_work_pending(&rig, &node).await;
    node.shutdown().await.unwrap();
    link.kill();
    assert_eq!(rig.remaining().await, [QUOTA - 401, QUOTA - spent]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_the_settlements_of_many_buckets_and_the_limiter_still_works() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let node = rig.builder().max_calls(8).build().unwrap();
    let charge = |n: u64| Charge::new(n.to_string(), "api").cost("tokens", 50);
    let mut leases = Vec::new();
    for n in 0..100 {
        leases.push(node.acquire(charge(n)).await.unwrap());
    }
    leases.into_iter().zip(0..).for_each(|(mut lease, n)| lease.set_cost("tokens", n));
    node.shutdown().await.unwrap();
    assert_eq!(rig.table.take_bill().writes(), 199);
    for n in [0, 49, 51, 99] {
        assert_eq!(rig.status(charge(n)).await.remaining(), 100 - n);
    }

    assert_eq!(admitted(&node, tokens(40), 3).await, 2);
    node.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn shutdown_reports_what_it_could_not_write_and_a_second_one_writes_it() {
    for fault in [Fault::Hang, Fault::Refuse(ServiceError::Internal), Fault::Refuse(ServiceError::HotPartition)] {
        let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
        let node = rig.node();
        let mut lease = node.acquire(tokens(1)).await.unwrap();
        rig.table.script(move |_| Some(fault.clone()));
        lease.set_cost("tokens", 60);
        drop(lease);
        let (result, time) = timed(node.shutdown()).await;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
        assert!(time <= secs(1), "{time:?}");

        rig.table.clear_scripts();
        sleep(secs(1)).await;
        node.shutdown().await.unwrap();
        assert_eq!(rig.remaining().await, [40]);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_limiter_settles_and_ends_its_tasks() {
    let rig = Rig::new([Limit::daily_quota("tokens", QUOTA)]).await;
    let node = rig.node();
    let spent = leave_work_pending(&rig, &node).await;
    drop(node.clone());
    assert!(alive_tasks() > 0);
    drop(node);
    sleep(ms(50)).await;
    assert_eq!(alive_tasks(), 0);
    assert_eq!(rig.remaining().await, [QUOTA - spent]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_limiter_ends_its_tasks_in_an_outage_too() {
    for fault in [Fault::Hang, Fault::Disconnect, Fault::Refuse(ServiceError::TableProvisioned)] {
        let rig = Rig::new([Limit::daily_quota("tokens", QUOTA)]).await;
        let node = rig.node();
        leave_work_pending(&rig, &node).await;
        rig.table.script(move |_| Some(fault.clone()));
        sleep(secs(5)).await;
        assert!(alive_tasks() > 0);
        drop(node);
        sleep(ms(1_100)).await;
        assert_eq!(alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_outlives_its_limiter_still_settles() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(alive_tasks(), 0);
    lease.set_cost("tokens", 30);
    lease.commit().await.unwrap();
    assert_eq!(rig.remaining().await, [70]);
}

#[test]
fn a_limiter_outlives_a_runtime_that_ended_with_a_debt_unwritten() {
    let (rig, node) = run_paused(async {
        let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
        let node = rig.node();
        node.acquire(tokens(10)).await.unwrap().set_cost("tokens", 30);
        (rig, node)
    });
    run_paused(async {
        sleep(secs(5)).await;
        node.shutdown().await.unwrap();
        assert_eq!(rig.remaining().await, [70]);
    });
}

async fn usage(rig: &Rig) -> (u64, u64) {
    let rows = rig.node().admin().usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
    (rows.iter().map(|row| row.requests()).sum(), rows.iter().map(|row| row.units()["tokens"]).sum())
}

#[tokio::test(start_paused = true)]
async fn shutdown_settles_an_open_lease_and_its_end_charges_only_the_difference() {
    for (estimate, so_far, last) in
        [(10, Some(700), 700), (10, Some(700), 900), (800, Some(700), 750), (700, None, 700)]
    {
        let rig = Rig::new([Limit::daily_quota("tokens", 1_000)]).await;
        let node = rig.builder().record_usage(DAY).build().unwrap();
        let mut lease = node.acquire(tokens(estimate)).await.unwrap();
        so_far.into_iter().for_each(|cost| lease.set_cost("tokens", cost));
        for _ in 0..2 {
            node.shutdown().await.unwrap();
            assert_eq!((rig.remaining().await[0], usage(&rig).await), (300, (1, 700)));
        }
        lease.set_cost("tokens", last);
        lease.commit().await.unwrap();
        assert_eq!((rig.remaining().await[0], usage(&rig).await), (1_000 - last, (1, last)));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_finds_the_cost_that_an_upgraded_connection_has_reported() {
    let rig = Rig::new([Limit::daily_quota("tokens", 1_000)]).await;
    let node = rig.builder().record_usage(DAY).build().unwrap();
    let handler = service_fn(async |request: Request<String>| {
        let lease = request.extensions().get::<LeaseHandle>().unwrap().clone();
        tokio::spawn(async move {
            sleep(secs(1)).await;
            lease.set_cost("tokens", 700);
            sleep(DAY).await;
        });
        Response::builder().status(101).body(String::new())
    });
    let service = RateLimitLayer::new(node.clone(), |_: &Parts| Some(tokens(10))).layer(handler);
    assert_eq!(service.oneshot(Request::default()).await.unwrap().status(), 101);
    sleep(secs(2)).await;
    node.shutdown().await.unwrap();
    assert_eq!((rig.remaining().await[0], usage(&rig).await), (300, (1, 700)));
}

#[tokio::test(start_paused = true)]
async fn shutdown_outlasts_a_brief_fault() {
    for (fault, time) in [Fault::Disconnect, Fault::Hang].into_iter().flat_map(|f| [(f.clone(), 100), (f, 300)]) {
        let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
        let node = rig.builder().record_usage(DAY).build().unwrap();
        let mut lease = node.acquire(tokens(1)).await.unwrap();
        rig.fail_for(ms(time), fault.clone(), |_| true);
        lease.set_cost("tokens", 60);
        drop(lease);
        sleep(ms(time)).await;
        node.shutdown().await.unwrap();
        assert_eq!((rig.remaining().await[0], usage(&rig).await), (40, (1, 60)), "{fault:?} for {time} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_begins_inside_a_brief_fault_loses_no_refund_and_no_usage() {
    for fault in [Fault::Disconnect, Fault::Hang, Fault::Refuse(ServiceError::Internal)] {
        let rig = Rig::new([Limit::daily_quota("tokens", 1_000)]).await;
        let node = rig.builder().record_usage(DAY).build().unwrap();
        let mut lease = node.acquire(tokens(900)).await.unwrap();
        lease.set_cost("tokens", 700);
        rig.fail_for(ms(100), fault.clone(), |_| true);
        node.shutdown().await.unwrap();
        assert_eq!((rig.remaining().await[0], usage(&rig).await), (300, (1, 700)), "{fault:?}");
    }
}
