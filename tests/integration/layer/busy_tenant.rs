//! One tenant's requests in a row under one limit, which memory admits by its shortest way.

use axum::{Extension, Router};
use http::Response;
use http::request::Builder;
use tokio::time::{Instant, sleep};
use tower_dynamo_limit::{Charge, LeaseHandle, Limit, RateLimitLayer, RateLimiter};

use super::harness::{Fleet, app, get, header, send, tenant};
use crate::support::{ms, secs};

const QUOTA: u64 = 1_000_000;
const ESTIMATE: u64 = 2;
const WARMING_REQUESTS: u64 = 100;

async fn fleet() -> Fleet {
    Fleet::new([Limit::monthly_quota("tokens", QUOTA)]).await
}

fn layer(node: &RateLimiter) -> RateLimitLayer {
    RateLimitLayer::new(node.clone(), |_| tenant().cost("tokens", ESTIMATE))
}

/// Sends enough that the node claims ahead.
async fn warm(app: &Router) {
    for _ in 0..WARMING_REQUESTS {
        assert_eq!(send(app, get("/")).await.status(), 200);
        sleep(ms(10)).await;
    }
}

/// Gives what the response says is left.
async fn send_from_memory(app: &Router, request: Builder) -> u64 {
    let began = Instant::now();
    let reply = send(app, request).await;
    assert!(began.elapsed().is_zero(), "it waited for the table");
    remaining(&reply)
}

fn remaining(reply: &Response<String>) -> u64 {
    let list = header(reply, "ratelimit").unwrap();
    list.split(';').find_map(|parameter| parameter.strip_prefix("r=")).unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_ending_is_charged_and_the_headers_give_the_standing_at_admission() {
    let fleet = fleet().await;
    let node = fleet.node();
    let app = app(layer(&node));
    warm(&app).await;

    let mut spent = WARMING_REQUESTS * ESTIMATE;
    let endings = [("x-status", "200", ESTIMATE), ("x-status", "503", 0), ("x-actual", "1", 1), ("x-actual", "5", 5)];
    for (name, value, cost) in endings {
        assert_eq!(send_from_memory(&app, get("/").header(name, value)).await, QUOTA - spent - ESTIMATE);
        spent += cost;
    }
    node.shutdown().await.unwrap();
    assert_eq!(fleet.spent("tokens").await, spent);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_a_handler_takes_over_is_still_told_to_the_client() {
    let fleet = fleet().await;
    let node = fleet.node();
    warm(&app(layer(&node))).await;

    let refund = async |Extension(handle): Extension<LeaseHandle>| {
        handle.take_lease().unwrap().compensate().await.unwrap();
    };
    let app = Router::new().fallback(refund).layer(layer(&node));
    assert_eq!(send_from_memory(&app, get("/")).await, QUOTA - (WARMING_REQUESTS + 1) * ESTIMATE);
    node.shutdown().await.unwrap();
    assert_eq!(fleet.spent("tokens").await, WARMING_REQUESTS * ESTIMATE);
}

#[tokio::test(start_paused = true)]
async fn limiters_on_one_thread_keep_a_tenant_of_the_same_name_apart() {
    let (busy, other) = (fleet().await, fleet().await);
    let (busy, other) = (app(layer(&busy.node())), app(layer(&other.node())));
    warm(&busy).await;
    assert_eq!(remaining(&send(&other, get("/")).await), QUOTA - ESTIMATE);
    assert_eq!(send_from_memory(&busy, get("/")).await, QUOTA - (WARMING_REQUESTS + 1) * ESTIMATE);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_was_busy_last_can_be_evicted_and_keeps_its_count() {
    let fleet = fleet().await;
    let node = fleet.builder().max_buckets(1).build().unwrap();
    let app = app(layer(&node));
    warm(&app).await;
    sleep(secs(60)).await;
    assert!(node.acquire(Charge::new("other", "api").max_wait(secs(1))).await.is_ok());
    sleep(secs(60)).await;
    assert_eq!(remaining(&send(&app, get("/")).await), QUOTA - (WARMING_REQUESTS + 1) * ESTIMATE);
}
