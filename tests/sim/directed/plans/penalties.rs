//! Blocks for running into a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, NeverFits};
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Event, FailureMode};

use super::shop::Shop;
use crate::rig::{admitted, refusal, stream, tenant};
use crate::support::{Fault, secs};

#[tokio::test(start_paused = true)]
async fn five_failed_logins_block_on_all_nodes_and_attempts_do_not_prolong_it() {
    let shop = Shop::new(&[]).await;
    shop.store(Scope::resource("api"), &["logins=5/min penalty 15m"]).await;
    let started = Arc::new(AtomicU32::new(0));
    let nodes = [false, false, true].map(|serverless| {
        let started = started.clone();
        let count =
            move |event: &Event<'_>| _ = started.fetch_add(matches!(event, Event::Penalized { .. }).into(), Relaxed);
        shop.builder().serverless(serverless).on_event(count).build().unwrap()
    });
    for node in nodes.iter().cycle().take(5) {
        assert_eq!(admitted(node, tenant(), 1).await, 1);
    }
    let end = shop.now() + secs(900);
    let refusals = join_all(nodes.iter().chain(&nodes).map(|node| node.acquire(tenant()))).await;
    assert!(refusals.iter().all(|refused| refused.as_ref().unwrap_err().retry_after() > Some(secs(899))));
    assert_eq!(started.load(Relaxed), 1);

    shop.table.take_bill();
    for _ in 0..29 {
        sleep(secs(30)).await;
        for node in nodes.iter().chain([&shop.node()]) {
            let wait = node.acquire(tenant()).await.unwrap_err().retry_after().unwrap();
            assert!((end - secs(1)..end + secs(1)).contains(&(shop.now() + wait)));
        }
    }
    assert_eq!(shop.table.take_bill().writes(), 0);
    assert!(shop.admin.status("tenant", "api").await.unwrap().statuses()[0].is_penalized());
    assert!(shop.status(tenant()).await.is_penalized());
    assert_eq!(
        admitted(&nodes[0], Charge::new("tenant", "home"), 1).await
            + admitted(&nodes[0], Charge::new("other", "api"), 1).await,
        2
    );
    sleep(secs(31)).await;
    assert_eq!(admitted(&nodes[1], tenant(), 5).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_full_purse_on_another_resource_follows_within_two_seconds() {
    let shop = Shop::new(&["rpm=6000/min penalty 1m"]).await;
    let (busy, other) = (shop.node(), shop.node());
    let offence = async {
        sleep(secs(10)).await;
        assert_eq!(admitted(&other, Charge::new("tenant", "bulk").cost("rpm", 4_000), 2).await, 1);
    };
    let (refusals, ()) = tokio::join!(stream(&busy, 20, 400, |_| tenant()), offence);
    assert!(refusals[..200].iter().all(Option::is_none) && refusals[241..].iter().all(|kind| *kind == Some(Limited)));

    shop.admin.reset("tenant", "api", None, "pardon").await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(admitted(&busy, tenant(), 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_for_want_of_room_starts_one() {
    let shop = Shop::new(&["rpm=2/min penalty 1h", "trial=1/day penalty 1h shadow"]).await;
    let node = shop.node();
    assert_eq!(refusal(&node, tenant().cost("rpm", 3)).await, Some(NeverFits));
    assert_eq!(admitted(&node, tenant().max_wait(secs(40)), 4).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_penalty_that_cannot_be_written_holds_on_its_node_and_is_written_later() {
    let shop = Shop::new(&["rps=1/s penalty 1m"]).await;
    let node = shop.node();
    shop.fail_for(secs(5), Fault::Disconnect, |call| call.is_write() && call.touches("#k#"));
    assert_eq!(admitted(&node, tenant(), 2).await, 1);
    for _ in 0..10 {
        sleep(secs(2)).await;
        assert_eq!(refusal(&node, tenant()).await, Some(Limited));
    }
    assert_eq!(refusal(&shop.node(), tenant()).await, Some(Limited));
}

#[tokio::test(start_paused = true)]
async fn a_reset_lifts_a_penalty_that_its_node_is_still_trying_to_write() {
    for fault in [Fault::Disconnect, Fault::FailAfter] {
        let shop = Shop::new(&["rph=1/hour penalty 1h"]).await;
        let node = shop.node();
        shop.fail_for(secs(5), fault, |call| call.name == "UpdateItem" && call.touches("#k#"));
        assert_eq!(admitted(&node, tenant(), 2).await, 1);
        sleep(secs(10)).await;
        shop.admin.reset("tenant", "api", None, "pardon").await.unwrap();
        sleep(secs(2)).await;
        assert_eq!(admitted(&node, tenant(), 1).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn running_into_a_nodes_share_in_an_outage_starts_none() {
    let shop = Shop::new(&["rph=20/hour penalty 1h"]).await;
    let node = shop.builder().failure_mode(FailureMode::local(10)).build().unwrap();
    assert_eq!(admitted(&node, tenant(), 1).await, 1);
    shop.fail_for(secs(20), Fault::Disconnect, |_| true);
    assert!(admitted(&node, tenant(), 10).await < 4);
    sleep(secs(60)).await;
    assert_eq!(admitted(&node, tenant(), 10).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_can_wait_outlasts_the_penalty_of_a_quota_with_room() {
    let shop = Shop::new(&["tokens=100/day penalty 2s"]).await;
    let node = shop.node();
    assert_eq!(admitted(&node, tenant().cost("tokens", 60), 2).await, 1);
    let began = shop.now();
    let waiters = [(); 3].map(|()| node.acquire(tenant().cost("tokens", 10).max_wait(secs(5))));
    assert!(join_all(waiters).await.iter().all(Result::is_ok));
    assert!((began + secs(1)..began + secs(3)).contains(&shop.now()));
}
