//! Each cap refuses quickly and clearly, and forgetting a bucket loses nothing.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, FailureMode, Limit, Rejection, RejectionKind};

use crate::rig::{Rig, admitted, refusal, tenant, timed, tokens};
use crate::support::{Fault, Faults, ServiceError, ms, secs};

fn key(n: usize) -> Charge {
    Charge::new(format!("key-{n}"), "api")
}

fn names(rejection: &Rejection, cap: &str) -> bool {
    rejection.kind() == RejectionKind::Unavailable && rejection.to_string().contains(cap)
}

#[tokio::test(start_paused = true)]
async fn max_buckets_refuses_a_new_bucket_at_once_while_all_are_in_use() {
    let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
    let node = rig.builder().max_buckets(10).failure_mode(FailureMode::Open).build().unwrap();
    let mut leases = join_all((0..10).map(|n| node.acquire(key(n)))).await;
    let (result, time) = timed(node.acquire(key(10))).await;
    assert!(names(&result.unwrap_err(), "max_buckets") && time.is_zero());
    assert_eq!(refusal(&node, key(3)).await, None);

    drop(leases.pop());
    assert_eq!(refusal(&node, key(10)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_bucket_keeps_its_count() {
    let node = Rig::new([Limit::per_hour("requests", 3)]).await.builder().max_buckets(4).build().unwrap();
    for expected in [1, 1, 1, 0] {
        for n in 0..20 {
            assert_eq!(admitted(&node, key(n), 1).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_new_keys_does_not_evict_a_debt_that_could_not_be_written() {
    for serverless in [false, true] {
        let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
        let node = rig.builder().max_buckets(4).serverless(serverless).build().unwrap();
        let mut lease = node.acquire(tokens(10)).await.unwrap();
        rig.table.script(|call| call.touches("#tenant").then_some(Fault::Refuse(ServiceError::HotPartition)));
        lease.set_cost("tokens", 150);
        lease.commit().await.unwrap_err();
        for n in 0..200 {
            assert_eq!(admitted(&node, key(n), 1).await, 1);
        }
        rig.table.clear_scripts();
        assert_eq!(refusal(&node, tokens(1)).await, Some(RejectionKind::Limited));
        node.shutdown().await.unwrap();
        assert_eq!(rig.status(tenant()).await.debt(), 50);
    }
}

#[tokio::test(start_paused = true)]
async fn a_serverless_node_whose_buckets_all_owe_recovers_when_the_table_does() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let node = rig.builder().max_buckets(4).serverless(true).build().unwrap();
    let leases = join_all((0..4).map(|n| node.acquire(key(n)))).await;
    rig.table.script(|_| Some(Fault::Disconnect));
    for mut lease in leases.into_iter().map(Result::unwrap) {
        lease.set_cost("tokens", 60);
        lease.commit().await.unwrap_err();
    }
    sleep(secs(5)).await;
    rig.table.clear_scripts();

    let _ = node.acquire(tenant()).await;
    sleep(secs(1)).await;
    assert_eq!(refusal(&node, tenant()).await, None);
    node.shutdown().await.unwrap();
    assert_eq!(rig.status(key(2)).await.remaining(), 40);
}

#[tokio::test(start_paused = true)]
async fn max_waiters_refuses_the_excess_at_once_and_leaves_room_for_other_buckets() {
    let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
    let node = rig.builder().max_waiters(40).failure_mode(FailureMode::Open).build().unwrap();
    for _ in 0..2 {
        let charges = (0..100).map(|_| tenant()).chain((0..100).map(key));
        let tasks = charges.map(|charge| {
            let node = node.clone();
            tokio::spawn(async move { timed(node.acquire(charge)).await })
        });
        let answers: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
        let served = |answers: &[(Result<_, _>, _)]| answers.iter().filter(|(result, _)| result.is_ok()).count();
        assert_eq!((served(&answers[..100]), served(&answers[100..])), (10, 30));
        for (result, time) in &answers {
            assert!(result.as_ref().err().is_none_or(|rejection| names(rejection, "max_waiters") && time.is_zero()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn max_calls_is_never_passed_and_those_left_over_are_told_within_the_deadline() {
    let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
    let link = rig.table.link();
    link.set_faults(Faults::latency_ms(20..=20));
    let node = rig.builder_on(&link).max_calls(4).failure_mode(FailureMode::Open).build().unwrap();
    assert_eq!(join_all((0..60).map(key).map(|charge| refusal(&node, charge))).await, [None; 60]);

    // The table is healthy, so load alone must not make the node fail open.
    let (answers, time) = timed(join_all((100..1_100).map(|n| node.acquire(key(n))))).await;
    assert!(time <= secs(1), "{time:?}");
    for answer in &answers {
        match answer {
            Ok(lease) => assert_eq!(lease.statuses().len(), 1),
            Err(rejection) => assert!(names(rejection, "max_calls"), "{rejection}"),
        }
    }
    assert_eq!(link.most_calls_in_flight(), 4);
    sleep(ms(1_500)).await;
    assert_eq!((refusal(&node, tenant()).await, link.calls_in_flight()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_more_new_keys_than_calls_still_serves_what_it_can() {
    let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
    let link = rig.table.link();
    link.set_faults(Faults::latency_ms(20..=20));
    let node = rig.builder_on(&link).max_calls(4).build().unwrap();
    // A new key takes two calls, so the node can serve 100 a second. It gets 500, for four seconds.
    let requests = (0..2_000).map(|n| {
        let node = node.clone();
        tokio::spawn(async move {
            sleep(ms(2 * n as u64)).await;
            node.acquire(key(n)).await.is_ok()
        })
    });
    let served = join_all(requests).await.into_iter().filter(|served| *served.as_ref().unwrap()).count();
    assert!(served >= 300, "{served} were served");
}
