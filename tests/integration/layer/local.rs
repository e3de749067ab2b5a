//! The embedded table, as an app's own tests use it.

use tokio::time::{advance, sleep};
use tower_dynamo_limit::{Limit, RateLimitLayer, RateLimiter, RateLimiterBuilder};

use super::harness::{app, get, header, send, tenant};
use crate::support::secs;

fn one(limit: Limit) -> RateLimiterBuilder {
    RateLimiter::local().default_limits([limit])
}

#[tokio::test(start_paused = true)]
async fn a_rate_refills_as_paused_time_is_advanced() {
    let app = app(RateLimitLayer::new(one(Limit::per_hour("rph", 1)).build().unwrap(), |_| tenant()));
    assert_eq!(send(&app, get("/")).await.status(), 200);
    assert_eq!(header(&send(&app, get("/")).await, "retry-after"), Some("3600"));
    advance(secs(3_599)).await;
    assert_eq!(header(&send(&app, get("/")).await, "retry-after"), Some("1"));
    advance(secs(1)).await;
    assert_eq!(send(&app, get("/")).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_quota_comes_back_after_a_paused_month() {
    let limiter = one(Limit::monthly_quota("plan", 1)).build().unwrap();
    drop(limiter.acquire(tenant()).await.unwrap());
    sleep(limiter.acquire(tenant()).await.unwrap_err().retry_after().unwrap()).await;
    drop(limiter.acquire(tenant()).await.unwrap());
    assert!(limiter.acquire(tenant()).await.unwrap_err().retry_after() > Some(secs(27 * 86_400)));
}

#[tokio::test(start_paused = true)]
async fn only_clones_of_one_builder_share_a_table() {
    let [shared, apart] = [(); 2].map(|()| one(Limit::per_hour("rph", 1)));
    for (builder, is_admitted) in [(shared.clone(), true), (shared, false), (apart, true)] {
        assert_eq!(builder.build().unwrap().acquire(tenant()).await.is_ok(), is_admitted);
    }
}
