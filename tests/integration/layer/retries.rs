//! Clients that come back when they are told to.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_dynamo_limit::{Limit, RateLimitLayer, Rejection};

use super::harness::{Fleet, app, get, header, send, tenant};
use crate::support::secs;

/// The admissions and refusals of 100 clients on one bucket in 95 s. Each sends until it has been served once.
async fn crowd(spread: Duration) -> (usize, usize) {
    let fleet = Fleet::new([Limit::per_minute("rpm", 60).burst(5)]).await;
    let node = fleet.builder().random_seed(1).build().unwrap();
    let (app, end) = (app(RateLimitLayer::new(node, |_| tenant()).spread_retries(spread)), Instant::now() + secs(95));
    let clients = (0..100).map(async |_| {
        let mut refusals = 0;
        while Instant::now() < end {
            let reply = send(&app, get("/")).await;
            let Some(wait) = header(&reply, "retry-after") else { return (1, refusals) };
            refusals += 1;
            sleep(secs(wait.parse().unwrap())).await;
        }
        (0, refusals)
    });
    join_all(clients).await.into_iter().fold((0, 0), |sum, client| (sum.0 + client.0, sum.1 + client.1))
}

#[tokio::test(start_paused = true)]
async fn a_spread_cuts_a_crowds_refusals_to_under_a_fifth() {
    let (plain, spread) = (crowd(Duration::ZERO).await, crowd(secs(30)).await);
    println!("admitted and refused: {plain:?} with no spread, and {spread:?} with 30 s");
    assert!(plain.1 > 4_000 && spread.1 * 5 <= plain.1, "{plain:?} and {spread:?}");
    assert!(spread.0 * 10 >= plain.0 * 9, "the spread left the limit idle: {plain:?} and {spread:?}");
}

#[tokio::test(start_paused = true)]
async fn a_spread_only_adds_to_a_wait() {
    let fleet = Fleet::new([Limit::per_minute("rpm", 1)]).await;
    let node = fleet.builder().random_seed(1).build().unwrap();
    let app = app(RateLimitLayer::new(node, |_| tenant()).spread_retries(secs(10)));
    send(&app, get("/")).await;
    let (mut waits, mut pushbacks) = (Vec::<u64>::new(), Vec::<u64>::new());
    for _ in 0..200 {
        let reply = send(&app, get("/")).await;
        assert_eq!(header(&reply, "ratelimit"), Some(r#""rpm";r=0;t=60"#));
        waits.push(header(&reply, "retry-after").unwrap().parse().unwrap());
        let reply = send(&app, get("/").method("POST").header("content-type", "application/grpc")).await;
        pushbacks.push(header(&reply, "grpc-retry-pushback-ms").unwrap().parse().unwrap());
    }
    assert!(waits.iter().all(|wait| (60..=70).contains(wait)) && (61..=70).all(|wait| waits.contains(&wait)));
    pushbacks.sort_unstable();
    assert!((59_900..61_000).contains(&pushbacks[0]) && (69_000..=70_000).contains(&pushbacks[199]), "{pushbacks:?}");
}

#[tokio::test(start_paused = true)]
async fn any_spread_is_safe_and_gives_no_wait_to_what_waiting_cannot_help() {
    let fleet = Fleet::new([Limit::per_minute("rpm", 1)]).await;
    let never = send(&app(fleet.layer(tenant().cost("rpm", 2)).spread_retries(Duration::MAX)), get("/")).await;
    assert_eq!((never.status().as_u16(), header(&never, "retry-after")), (429, None));
    let down = RateLimitLayer::new(fleet.builder().random_seed(1).build().unwrap(), |_| Rejection::unavailable("down"));
    let down = send(&app(down.spread_retries(Duration::MAX)), get("/")).await;
    assert!(header(&down, "retry-after").unwrap().parse::<u64>().unwrap() > 1);
}
