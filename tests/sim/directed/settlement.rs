//! Refunds and debt.

use futures_util::FutureExt;
use tokio::time::{advance, sleep};
use tower_dynamo_limit::{ErrorKind, Limit, RejectionKind};

use crate::rig::{DAY, Rig, admitted, tokens};
use crate::support::{Call, Fault, ServiceError, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_refund_after_the_bucket_has_refilled_adds_nothing_to_the_burst() {
    let rig = Rig::new([Limit::per_minute("tokens", 10)]).await;
    let node = rig.node();
    let lease = node.acquire(tokens(5)).await.unwrap();
    sleep(secs(31)).await;
    lease.compensate().await.unwrap();
    assert_eq!(admitted(&node, tokens(1), 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_refund_that_has_refilled_serves_no_request_from_the_purse() {
    let rig = Rig::new([Limit::per_minute("tokens", 10)]).await;
    let node = rig.node();
    let lease = node.acquire(tokens(5)).await.unwrap();
    sleep(secs(31)).await;
    assert_eq!(admitted(&rig.node(), tokens(10), 1).await, 1);
    assert_eq!(tokio::join!(lease.compensate(), admitted(&node, tokens(1), 5)).1, 0);
}

#[tokio::test(start_paused = true)]
async fn units_claimed_ahead_expire_while_a_node_is_frozen() {
    let rig = Rig::new([Limit::per_second("tokens", 1_000)]).await;
    let node = rig.node();
    for _ in 0..200 {
        assert_eq!(admitted(&node, tokens(1), 1).await, 1);
        sleep(ms(5)).await;
    }
    let is_in_purse = || node.acquire(tokens(1)).now_or_never().is_some();
    assert!(is_in_purse());
    // Time passes, and none of the node's tasks runs.
    advance(ms(500)).now_or_never();
    assert!(!is_in_purse());
}

#[tokio::test(start_paused = true)]
async fn a_late_refund_gives_back_only_what_has_not_refilled() {
    let rig = Rig::new([Limit::per_minute("tokens", 10)]).await;
    let lease = rig.node().acquire(tokens(5)).await.unwrap();
    sleep(secs(18)).await;
    assert_eq!(admitted(&rig.node(), tokens(1), 20).await, 8);
    lease.compensate().await.unwrap();
    sleep(ms(200)).await;
    assert_eq!(admitted(&rig.node(), tokens(1), 20).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_true_cost_is_owed_on_a_bucket_that_has_gone_idle_or_been_deleted() {
    for is_deleted in [false, true] {
        let rig = Rig::new([Limit::per_minute("tokens", 60)]).await;
        let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
        sleep(secs(120)).await;
        if is_deleted {
            rig.table.delete(&rig.only_item().0);
        }
        lease.set_cost("tokens", 310);
        lease.commit().await.unwrap();

        assert_eq!(rig.status(tokens(1)).await.debt(), 240);
        let wait = rig.node().acquire(tokens(1)).await.unwrap_err().retry_after().unwrap();
        assert!((secs(240)..=secs(241)).contains(&wait), "{wait:?}");
        let free = rig.node().acquire(tokens(0)).await.unwrap_err();
        assert_eq!((free.kind(), free.violated().count()), (RejectionKind::Limited, 1));
        assert!(free.retry_after() > Some(secs(239)), "{free}");
        sleep(wait).await;
        assert_eq!(admitted(&rig.node(), tokens(1), 5).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_with_an_unclear_result_is_not_applied_twice() {
    for fault in [Fault::LoseReply, Fault::FailAfter, Fault::Late(secs(3)), Fault::SlowReply(secs(3))] {
        let rig = Rig::new([Limit::per_hour("tokens", 10)]).await;
        let node = rig.node();
        let lease = node.acquire(tokens(3)).await.unwrap();
        assert_eq!(admitted(&node, tokens(6), 1).await, 1);
        rig.table.fail_once(fault.clone(), Call::is_write);
        assert_eq!(lease.compensate().await.unwrap_err().kind(), ErrorKind::Unavailable, "{fault:?}");
        sleep(secs(10)).await;
        assert_eq!(admitted(&node, tokens(1), 10).await, 4, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_that_was_certainly_not_applied_is_sent_again() {
    for error in [ServiceError::HotPartition, ServiceError::TransactionConflict] {
        let rig = Rig::new([Limit::daily_quota("tokens", 10)]).await;
        let lease = rig.node().acquire(tokens(3)).await.unwrap();
        rig.table.fail_once(Fault::Refuse(error), Call::is_write);
        lease.compensate().await.unwrap();
        assert_eq!(rig.remaining().await, [10]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_to_a_deleted_bucket_creates_nothing_and_credits_no_successor() {
    for limit in [Limit::per_hour("tokens", 10), Limit::daily_quota("tokens", 10)] {
        let rig = Rig::new([limit]).await;
        let (first, second) = (rig.node().acquire(tokens(3)).await, rig.node().acquire(tokens(3)).await);
        rig.table.delete(&rig.only_item().0);
        first.unwrap().compensate().await.unwrap();
        assert_eq!(rig.table.items(), []);

        assert_eq!(admitted(&rig.node(), tokens(8), 1).await, 1);
        second.unwrap().compensate().await.unwrap();
        assert_eq!(rig.remaining().await, [2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_is_written_once_the_table_is_back() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let node = rig.node();
    let mut lease = node.acquire(tokens(10)).await.unwrap();
    rig.table.script(|_| Some(Fault::Refuse(ServiceError::Internal)));
    lease.set_cost("tokens", 70);
    assert_eq!(lease.commit().await.unwrap_err().kind(), ErrorKind::Unavailable);
    sleep(secs(60)).await;
    rig.table.clear_scripts();
    sleep(secs(3)).await;
    assert_eq!(rig.remaining().await, [30]);
}

#[tokio::test(start_paused = true)]
async fn a_debt_does_not_grow_with_each_retry_whose_reply_is_lost() {
    for (shards, most_times) in [(1, 2), (8, 3)] {
        let limits = [Limit::daily_quota("quota", 100_000), Limit::new("rate", 100_000, 365 * DAY)];
        let rig = Rig::new(limits.map(|limit| limit.unit("tokens"))).await;
        rig.reshard(shards).await;
        let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
        rig.table.script(|_| Some(Fault::FailAfter));
        lease.set_cost("tokens", 110);
        assert_eq!(lease.commit().await.unwrap_err().kind(), ErrorKind::Unavailable);
        sleep(secs(30)).await;
        rig.table.clear_scripts();
        sleep(secs(3)).await;
        for remaining in rig.remaining().await {
            let charged = 100_000 - 10 - remaining;
            assert!((100..=100 * most_times).contains(&charged), "{charged} on {shards} shards");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn committing_the_estimate_makes_no_call() {
    let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
    let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
    rig.table.take_bill();
    lease.set_cost("tokens", 99);
    lease.set_cost("tokens", 10);
    lease.set_cost("a unit that no limit counts", 5);
    lease.commit().await.unwrap();
    sleep(secs(5)).await;
    assert!(rig.table.bill().calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn compensating_charges_the_units_whose_true_cost_was_set() {
    let rig = Rig::new([Limit::daily_quota("requests", 10), Limit::daily_quota("tokens", 100)]).await;
    let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
    lease.set_cost("tokens", 25);
    lease.compensate().await.unwrap();
    assert_eq!(rig.remaining().await, [10, 75]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_dropped_on_a_thread_with_no_runtime_still_settles() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let node = rig.node();
    let mut lease = node.acquire(tokens(10)).await.unwrap();
    lease.set_cost("tokens", 40);
    std::thread::spawn(move || drop(lease)).join().unwrap();
    sleep(secs(2)).await;
    assert_eq!(rig.remaining().await, [60]);
}
