//! Requests that have each paid an outer layer, and compete for the rest of an inner layer's larger cost.

use axum::Router;
use axum::body::Body;
use futures_util::future::join_all;
use http::Response;
use http::request::Builder;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_dynamo_limit::admin::{Scope, UsageQuery};
use tower_dynamo_limit::{Charge, FailureMode, Limit, RateLimitLayer, RateLimiter};

use super::harness::{Fleet, app, get, header, obey, send, tenant};
use crate::support::{Fault, ms, secs};

fn layer(node: &RateLimiter, charge: Charge) -> RateLimitLayer {
    RateLimitLayer::new(node.clone(), move |_| charge.clone())
}

fn tokens(cost: u64) -> Charge {
    tenant().cost("tokens", cost)
}

/// `costs` has the innermost layer first.
fn stack(node: &RateLimiter, costs: &[u64]) -> Router {
    let inner = app(layer(node, tokens(costs[0])));
    costs[1..].iter().fold(inner, |app, cost| app.layer(layer(node, tokens(*cost))))
}

fn stacks(fleet: &Fleet, nodes: usize, serverless: bool, costs: &[u64]) -> Vec<Router> {
    (0..nodes).map(|_| stack(&fleet.builder().serverless(serverless).build().unwrap(), costs)).collect()
}

/// Sends ten requests at once, to each app in turn.
async fn round(apps: &[Router], request: impl Fn() -> Builder) -> Vec<Response<String>> {
    join_all(apps.iter().cycle().take(10).map(|app| send(app, request()))).await
}

fn passed<B>(replies: &[Response<B>]) -> usize {
    replies.iter().filter(|reply| reply.status() != 429).count()
}

/// How many pass in ten seconds. No body is read before the end, as with slow clients.
async fn sustained(app: &Router, batches_a_second: u32, batch: usize) -> usize {
    let mut tasks = Vec::new();
    for _ in 0..10 * batches_a_second {
        for _ in 0..batch {
            tasks.push(tokio::spawn(app.clone().oneshot(get("/").body(Body::empty()).unwrap())));
        }
        sleep(secs(1) / batches_a_second).await;
    }
    let replies: Vec<_> = join_all(tasks).await.into_iter().map(|reply| reply.unwrap().unwrap()).collect();
    replies.iter().filter(|reply| reply.status() == 200).count()
}

#[tokio::test(start_paused = true)]
async fn a_sustained_load_passes_as_under_one_layer() {
    for serverless in [false, true] {
        for (batches_a_second, batch) in [(100, 1), (5, 10)] {
            let mut counts = Vec::new();
            for costs in [&[20][..], &[20, 10]] {
                let fleet = Fleet::new([Limit::per_second("tokens", 100)]).await;
                counts.push(sustained(&stacks(&fleet, 1, serverless, costs)[0], batches_a_second, batch).await);
            }
            // The burst and ten seconds of refill hold 55.
            let (alone, stacked) = (counts[0], counts[1]);
            assert!(
                alone >= 50 && stacked * 10 >= alone * 9 && stacked <= 55,
                "{counts:?}, serverless {serverless}, batches of {batch}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ten_at_once_use_the_whole_bucket() {
    for (nodes, serverless) in [(1, false), (1, true), (10, false), (10, true)] {
        for burst in [10, 11] {
            let fleet = Fleet::new([Limit::per_hour("tokens", burst)]).await;
            let (apps, mut counts) = (stacks(&fleet, nodes, serverless, &[2, 1]), Vec::new());
            for _ in 0..3 {
                counts.push(passed(&round(&apps, || get("/")).await));
                sleep(secs(2)).await;
            }
            let case = format!("{nodes} nodes, serverless {serverless}, burst {burst}");
            assert_eq!((counts, fleet.spent("tokens").await), (vec![5, 0, 0], 10), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn true_costs_refunds_and_usage_count_once_after_the_whole_cost_was_asked_for() {
    let endings =
        [("x-other", 0, 20), ("x-actual", 3, 3), ("x-actual", 15, 15), ("x-actual", 30, 30), ("x-status", 500, 0)];
    for (name, value, cost) in endings {
        for (costs, nodes, serverless) in [(&[20, 10][..], 1, false), (&[20, 10], 10, true), (&[20, 10, 5], 10, false)]
        {
            let fleet = Fleet::new([Limit::daily_quota("tokens", 110)]).await;
            let node = |_| fleet.builder().serverless(serverless).record_usage(secs(86_400)).build().unwrap();
            let nodes: Vec<_> = (0..nodes).map(node).collect();
            let apps: Vec<_> = nodes.iter().map(|node| slow(node, costs)).collect();
            let count = passed(&round(&apps, || get("/").header(name, value)).await);

            let case = format!("{name}: {value} after {costs:?}, serverless {serverless}");
            assert_eq!((count, fleet.spent("tokens").await), (5, 5 * cost), "{case}");
            for node in &nodes {
                node.shutdown().await.unwrap();
            }
            let usage = nodes[0].admin().usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
            let units = if cost == 0 { "{}".into() } else { format!(r#"{{"tokens": {}}}"#, 5 * cost) };
            assert_eq!(
                (usage[0].requests(), usage[0].refusals(), format!("{:?}", usage[0].units())),
                (5, 5, units),
                "{case}"
            );
        }
    }
}

/// A handler that ends only when every request of a round has its answer from the limiter.
fn slow_handler() -> Router {
    Router::new().fallback(async |lease, headers| {
        sleep(secs(1)).await;
        obey(lease, headers).await
    })
}

fn slow(node: &RateLimiter, costs: &[u64]) -> Router {
    costs.iter().fold(slow_handler(), |app, cost| app.layer(layer(node, tokens(*cost))))
}

#[tokio::test(start_paused = true)]
async fn each_refund_policy_still_settles_its_own_part() {
    for (outer_refunds, spent) in [(true, 5 * 15), (false, 5 * 10)] {
        let fleet = Fleet::new([Limit::daily_quota("tokens", 125)]).await;
        let node = fleet.node();
        let inner = layer(&node, tokens(25)).refund_if(move |_| !outer_refunds);
        let outer = layer(&node, tokens(10)).refund_if(move |_| outer_refunds);
        assert_eq!(passed(&round(&[slow_handler().layer(inner).layer(outer)], || get("/")).await), 5);
        assert_eq!(fleet.spent("tokens").await, spent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusals_headers_do_not_count_the_withdrawn_charge() {
    for serverless in [false, true] {
        let fleet = Fleet::new([Limit::per_hour("tokens", 10)]).await;
        let node = fleet.builder().serverless(serverless).build().unwrap();
        let search = tokens(3).limits([Limit::per_hour("search", 1)]);
        let searches = app(layer(&node, search)).layer(layer(&node, tokens(3)));
        assert_eq!(send(&searches, get("/")).await.status(), 200);

        for app in [searches, stack(&node, &[8, 2])] {
            let refused = send(&app, get("/")).await;
            assert_eq!(refused.status(), 429);
            assert!(header(&refused, "ratelimit").unwrap().contains(r#""tokens";r=7;"#), "{refused:?}");
            assert_eq!(fleet.spent_now(tenant(), "tokens").await, 3);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stands_within_one_deadline_if_the_table_then_stops_answering() {
    let fleet = Fleet::new([Limit::per_hour("tokens", 10)]).await;
    let node = fleet.builder().deadline(secs(2)).failure_mode(FailureMode::Open).build().unwrap();
    drop(node.acquire(tokens(9)).await.unwrap());
    let mut is_down = false;
    fleet.table.script(move |call| {
        // The outer layer's claim is the last call to be answered.
        let fault = is_down.then_some(Fault::Hang);
        is_down |= call.is_write();
        fault
    });
    let began = Instant::now();
    assert_eq!(send(&stack(&node, &[2, 1]), get("/")).await.status(), 429);
    assert!(began.elapsed() < secs(2) + ms(100), "{:?}", began.elapsed());
}
