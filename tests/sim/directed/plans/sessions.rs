//! Quotas whose period starts with a request.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, NeverFits, Unavailable};
use tower_dynamo_limit::{ErrorKind, FailureMode};

use super::shop::Shop;
use crate::rig::{HOUR, admitted, refusal, stream, tenant, tokens};
use crate::support::{Call, Fault, ms, secs};

#[tokio::test(start_paused = true)]
async fn nodes_that_race_to_open_a_session_agree_on_its_end_and_refusals_never_move_it() {
    for serverless in [false, true] {
        let shop = Shop::new(&["10/5h session"]).await;
        let link = |skew_ms| {
            let link = shop.table.link();
            link.set_skew_ms(skew_ms);
            shop.builder_on(&link).serverless(serverless).build().unwrap()
        };
        let nodes = [-1000, 0, 1000].map(link);
        for _ in 0..2 {
            let began = shop.now();
            let counts = join_all(nodes.iter().map(|node| admitted(node, tenant(), 10))).await;
            assert_eq!(counts.iter().sum::<usize>(), 10);
            for _ in 0..4 {
                sleep(HOUR).await;
                for node in &nodes {
                    let end = node.acquire(tenant()).await.unwrap_err().retry_after().map(|wait| shop.now() + wait);
                    assert!((began + 5 * HOUR - secs(3)..began + 5 * HOUR + secs(4)).contains(&end.unwrap()));
                }
            }
            sleep(3 * HOUR).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_refused_opens_no_session() {
    let shop = Shop::new(&["rph=1/hour", "tokens=100/10m session"]).await;
    let node = shop.node();
    assert_eq!(refusal(&node, tokens(101)).await, Some(NeverFits));
    sleep(secs(300)).await;
    assert_eq!(node.acquire(tokens(1)).await.unwrap().statuses()[1].full_in().as_secs(), 600);
    sleep(HOUR - secs(120)).await;
    assert_eq!(refusal(&node, tokens(1)).await, Some(Limited));
    assert_eq!(shop.admin.top_up("tenant", "api", "tokens", 1, "id").await.unwrap_err().kind(), ErrorKind::Invalid);
    sleep(secs(121)).await;
    assert_eq!(node.acquire(tokens(30)).await.unwrap().statuses()[1].full_in().as_secs(), 600);
    shop.admin.top_up("tenant", "api", "tokens", 5, "id").await.unwrap();
    assert_eq!(shop.left().await, [0, 75]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_opens_one_session_and_a_crowd_shares_one_write() {
    let shop = Shop::new(&["50/1h session"]).await;
    let opens = |call: &Call| call.is_write() && call.touches("#k#");
    shop.table.fail_once(Fault::FailAfter, opens);
    shop.table.start_log();
    let node = shop.node();
    let counts = join_all((0..100).map(|_| admitted(&node, tenant(), 1))).await;
    assert_eq!(counts.iter().sum::<usize>(), 50);
    assert_eq!(shop.table.take_log().iter().filter(|logged| opens(&logged.call)).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn steady_traffic_passes_from_each_session_into_the_next() {
    let shop = Shop::new(&["1M/2s session"]).await;
    let refusals = stream(&shop.node(), 200, 3_000, |_| tenant()).await;
    assert!(refusals.iter().all(Option::is_none), "{refusals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_session_that_opens_in_an_outage_is_held_to_the_nodes_share() {
    let shop = Shop::new(&["10/1m session"]).await;
    let node = shop.builder().failure_mode(FailureMode::local(2)).build().unwrap();
    assert_eq!(admitted(&node, tenant(), 1).await, 1);
    sleep(secs(70)).await;
    shop.fail_for(secs(30), Fault::Disconnect, |_| true);
    let mut count = 0;
    for _ in 0..20 {
        count += admitted(&node, tenant(), 1).await;
        sleep(ms(100)).await;
    }
    assert_eq!(count, 5);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_got_a_503_opens_no_session_later() {
    let shop = Shop::new(&["10/5h session"]).await;
    let node = shop.node();
    shop.fail_for(secs(5), Fault::Disconnect, |call| call.is_write() && call.touches("#k#"));
    assert_eq!(refusal(&node, tenant()).await, Some(Unavailable));
    sleep(4 * HOUR).await;
    assert!(node.acquire(tenant()).await.unwrap().statuses()[0].full_in() >= 5 * HOUR - secs(1));
}
