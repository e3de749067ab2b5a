//! A node whose clock is wrong harms neither its own tenants nor other nodes'.

use tokio::time::sleep;
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use crate::rig::{DAY, Rig, admitted, tenant, tokens};
use crate::support::{Call, Fault, Log, ms, secs};

const HOUR_MS: i64 = 3_600_000;

#[tokio::test(start_paused = true)]
async fn a_node_an_hour_off_uses_the_tables_time_and_says_so() {
    for (skew_ms, direction) in [(HOUR_MS, "ahead of"), (-HOUR_MS, "behind")] {
        let rig = Rig::new([Limit::per_minute("requests", 10)]).await;
        let (log, _guard) = Log::capture();
        let link = rig.table.link();
        link.set_skew_ms(skew_ms);
        let (wrong, right) = (rig.builder_on(&link).build().unwrap(), rig.node());
        for _ in 0..3 {
            assert_eq!(admitted(&wrong, tenant(), 4).await, 4);
            assert_eq!(admitted(&right, tenant(), 4).await, 4);
            assert!((1..=2).contains(&admitted(&wrong, tenant(), 4).await));
            sleep(secs(62)).await;
        }
        let warnings: Vec<_> = log.own_lines().into_iter().filter(|line| line.contains("clock skew")).collect();
        assert!(matches!(&warnings[..], [line] if line.contains(direction)), "{warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_while_the_node_runs_writes_nothing_in_the_wrong_time() {
    for skew_ms in [HOUR_MS, -HOUR_MS, 400 * 24 * HOUR_MS, 5_000] {
        let rig = Rig::new([Limit::per_second("requests", 1_000), Limit::daily_quota("quota", 1_000_000)]).await;
        let link = rig.table.link();
        let (wrong, right) = (rig.builder_on(&link).build().unwrap(), rig.node());
        for request in 0..900 {
            match request {
                300 => link.set_skew_ms(skew_ms),
                600 => link.set_skew_ms(0),
                _ => {}
            }
            assert_eq!(admitted(&wrong, tenant(), 1).await, 1, "request {request}, skew {skew_ms} ms");
            assert_eq!(admitted(&right, tenant(), 1).await, 1, "request {request}, skew {skew_ms} ms");
            sleep(ms(10)).await;
        }
        sleep(secs(3)).await;
        let remaining = rig.remaining().await;
        assert_eq!(remaining[0], 1_000);
        assert!((997_000..=998_200).contains(&remaining[1]), "skew {skew_ms} ms: {remaining:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_a_day_ahead_does_not_get_tomorrows_quota() {
    let rig = Rig::new([Limit::daily_quota("requests", 5)]).await;
    assert_eq!(admitted(&rig.node(), tenant(), 3).await, 3);
    let link = rig.table.link();
    link.set_skew_ms(24 * HOUR_MS);
    assert_eq!(admitted(&rig.builder_on(&link).build().unwrap(), tenant(), 9).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_past_midnight_forgives_no_debt() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let link = rig.table.link();
    let node = rig.builder_on(&link).build().unwrap();
    let mut lease = node.acquire(tokens(10)).await.unwrap();
    lease.set_cost("tokens", 70);
    drop(lease);
    link.set_skew_ms(24 * HOUR_MS);
    sleep(secs(2)).await;
    assert_eq!(rig.remaining().await, [30]);
}

#[tokio::test(start_paused = true)]
async fn a_node_still_claims_ahead_after_it_settled_in_the_wrong_day() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10_000_000)]).await;
    let link = rig.table.link();
    let node = rig.builder_on(&link).build().unwrap();
    let mut lease = node.acquire(tokens(1)).await.unwrap();
    link.set_skew_ms(24 * HOUR_MS);
    lease.set_cost("tokens", 2);
    lease.commit().await.unwrap();
    rig.table.take_bill();
    for _ in 0..500 {
        assert_eq!(admitted(&node, tokens(1), 1).await, 1);
        sleep(ms(10)).await;
    }
    assert!(rig.table.bill().writes() < 100, "{:?}", rig.table.bill());
}

#[tokio::test(start_paused = true)]
async fn a_signature_rejected_for_its_time_is_tried_again() {
    const EXPIRED: &str = r#"{"__type": "com.amazon.coral.service#InvalidSignatureException",
        "message": "Signature expired: 20300115T110000Z is now earlier than 20300115T114500Z"}"#;
    let rig = Rig::new([Limit::per_minute("requests", 10)]).await;
    let link = rig.table.link();
    link.set_skew_ms(-HOUR_MS);
    rig.table.fail_once(Fault::Reply(400, EXPIRED), |_: &Call| true);
    assert_eq!(admitted(&rig.builder_on(&link).build().unwrap(), tenant(), 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn slow_replies_and_frozen_nodes_are_not_taken_for_skew() {
    let rig = Rig::new([Limit::per_minute("requests", 10)]).await;
    let (log, _guard) = Log::capture();
    let link = rig.table.link();
    let node = rig.builder_on(&link).deadline(secs(60)).build().unwrap();
    for (n, fault) in [Fault::SlowReply(secs(9)), Fault::Late(secs(9))].into_iter().enumerate() {
        rig.table.fail_once(fault, Call::is_write);
        link.freeze(secs(5));
        assert_eq!(admitted(&node, Charge::new(n.to_string(), "api"), 5).await, 5);
    }
    assert!(!log.own_lines().concat().contains("clock skew"));
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_off_by_more_than_the_window_locks_nobody_out() {
    for (skew_ms, serverless) in [(300, false), (300, true), (-300, false), (1_400, false), (-1_400, true)] {
        let rig = Rig::new([Limit::per_second("requests", 100).burst(20)]).await;
        let link = rig.table.link();
        link.set_skew_ms(skew_ms);
        let nodes = [rig.builder_on(&link), rig.builder()].map(|node| node.serverless(serverless).build().unwrap());
        let mut served = [0; 2];
        for request in 0..600 {
            served[request % 2] += admitted(&nodes[request % 2], tenant(), 1).await;
            sleep(ms(95)).await;
        }
        assert_eq!(served, [300; 2], "{skew_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_returns_to_true_time_once_its_fast_clock_is_gone() {
    let rig = Rig::new([Limit::daily_quota("requests", 1_000_000)]).await;
    let link = rig.table.link();
    link.set_skew_ms(1_000);
    let (fast, others) = (rig.builder_on(&link).build().unwrap(), [rig.node(), rig.node()]);
    let lead = async |node: &RateLimiter| {
        let left = node.status(tenant()).await.unwrap()[0].full_in();
        DAY - secs(rig.table.clock().now().as_secs() % 86_400)
            - ms(rig.table.clock().now().subsec_millis().into())
            - left
    };
    admitted(&fast, tenant(), 1).await;
    assert!(lead(&others[0]).await > ms(900));
    for node in others.iter().cycle().take(300) {
        admitted(node, tenant(), 1).await;
        sleep(secs(1)).await;
    }
    assert!(lead(&others[0]).await <= ms(1));
}
