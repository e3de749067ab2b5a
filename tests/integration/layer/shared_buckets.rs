//! Stacked layers that reach the same bucket.

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use tokio::time::sleep;
use tower_dynamo_limit::admin::{EntityFields, Scope, UsageQuery};
use tower_dynamo_limit::{Charge, Extraction, HeaderStyle, Limit, RateLimitLayer, RateLimiter};

use super::harness::{Fleet, app, get, header, obey, send, tenant};
use crate::support::secs;

fn layer(node: &RateLimiter, charge: Charge) -> RateLimitLayer {
    RateLimitLayer::new(node.clone(), move |_| charge.clone())
}

/// `/route` is behind both layers, and any other path only behind `outer`.
fn stacked(outer: RateLimitLayer, inner: RateLimitLayer) -> Router {
    Router::new().route("/route", axum::routing::get(obey).layer(inner)).fallback(obey).layer(outer)
}

fn stack_of(node: &RateLimiter, outer: Charge, inner: Charge) -> Router {
    stacked(layer(node, outer), layer(node, inner))
}

async fn passed_of_30(app: &Router, path: &str) -> usize {
    let mut passed = 0;
    for _ in 0..30 {
        let status = send(app, get(path)).await.status();
        assert!(status == 200 || status == 429, "{status}");
        passed += usize::from(status == 200);
    }
    passed
}

async fn ten_an_hour() -> Fleet {
    Fleet::new([Limit::per_hour("rph", 10)]).await
}

fn hourly(name: &str, amount: u64) -> Charge {
    tenant().limits([Limit::per_hour(name, amount)])
}

/// The requests, refusals and units of `entity`.
async fn usage(node: &RateLimiter, entity: &str) -> (u64, u64, String) {
    node.shutdown().await.unwrap();
    let usage = node.admin().usage(UsageQuery::new(Scope::entity(entity))).await.unwrap();
    assert_eq!(usage.len(), 1);
    (usage[0].requests(), usage[0].refusals(), format!("{:?}", usage[0].units()))
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_charged_once_and_the_inner_layer_makes_no_call_for_it() {
    for serverless in [false, true] {
        let fleet = ten_an_hour().await;
        let node = fleet.builder().serverless(serverless).build().unwrap();
        let app = stack_of(&node, tenant(), tenant());
        fleet.table.take_bill();
        assert_eq!(header(&send(&app, get("/route")).await, "ratelimit"), Some(r#""rph";r=9;t=360"#));
        assert_eq!(fleet.table.bill().writes(), 1);
        assert_eq!(passed_of_30(&app, "/route").await, 9);
    }
}

#[tokio::test(start_paused = true)]
async fn so_it_is_through_also_a_lookup_and_a_layer_of_another_limiter_between() {
    let fleet = ten_an_hour().await;
    let node = fleet.node();
    let roomy = |entity| Charge::new(entity, "api").limits([Limit::per_hour("rph", 99)]);
    let inner = RateLimitLayer::new(node.clone(), move |_| Extraction::later(async move { roomy("a").also(tenant()) }));
    let app = app(inner).layer(fleet.layer(roomy("b"))).layer(layer(&node, roomy("c").also(tenant())));
    assert_eq!(passed_of_30(&app, "/").await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_shared_parent_is_charged_and_counted_once() {
    let node = Fleet::new([]).await.builder().record_usage(secs(86_400)).build().unwrap();
    node.admin().create_entity("org", EntityFields::new()).await.unwrap();
    node.admin().set_limits(Scope::entity("org"), [Limit::per_hour("rph", 10)]).await.unwrap();
    for child in ["user", "key"] {
        node.admin().create_entity(child, EntityFields::new().parent("org")).await.unwrap();
    }
    let app = stack_of(&node, Charge::new("user", "api"), Charge::new("key", "api"));
    assert_eq!(passed_of_30(&app, "/route").await, 10);
    assert_eq!(usage(&node, "org").await, (10, 20, "{}".into()));
    assert_eq!(usage(&node, "key").await, (10, 0, "{}".into()));
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_the_inner_layer_alone_is_charged_and_its_refusals_cost_the_bucket_nothing() {
    for serverless in [false, true] {
        let builder = ten_an_hour().await.builder();
        let node = builder.serverless(serverless).record_usage(secs(86_400)).build().unwrap();
        let app = stack_of(&node, tenant(), hourly("search", 3));
        assert_eq!(passed_of_30(&app, "/route").await, 3);
        assert_eq!(passed_of_30(&app, "/").await, 7);
        assert_eq!(usage(&node, "tenant").await, (10, 50, r#"{"rph": 10, "search": 3}"#.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_refusal_shows_the_outer_charge_as_unspent_on_a_limit_that_both_charged() {
    let fleet = Fleet::new([Limit::daily_quota("tokens", 1_000)]).await;
    let app = stack_of(&fleet.node(), tenant().cost("tokens", 100), hourly("search", 1).cost("tokens", 150));
    assert_eq!(send(&app, get("/route")).await.status(), 200);
    let refusal = send(&app, get("/route")).await;
    let standings = header(&refusal, "ratelimit").unwrap();
    assert!(refusal.status() == 429 && standings.contains(r#""tokens";r=850;"#), "{standings}");
}

#[tokio::test(start_paused = true)]
async fn a_bucket_of_the_outer_layer_alone_pays_for_what_the_inner_one_refuses() {
    let fleet = ten_an_hour().await;
    let guard = Charge::new("address", "api").limits([Limit::daily_quota("day", 100), Limit::unlimited("rph")]);
    let app = stack_of(&fleet.node(), guard.clone().also(tenant()), hourly("search", 3));
    assert_eq!(passed_of_30(&app, "/route").await, 3);
    assert_eq!((fleet.spent("rph").await, fleet.spent_now(guard, "day").await), (3, 30));
}

#[tokio::test(start_paused = true)]
async fn the_larger_cost_counts_whichever_layer_states_it() {
    for (outer, inner) in [(1, 5), (5, 1), (5, 5), (0, 5)] {
        let app = stack_of(&ten_an_hour().await.node(), tenant().cost("rph", outer), tenant().cost("rph", inner));
        assert_eq!(passed_of_30(&app, "/route").await, 2, "{outer} and {inner}");

        let refused = send(&app, get("/route")).await;
        let wait = header(&refused, "retry-after").unwrap().parse().unwrap();
        sleep(secs(wait)).await;
        // The outer layer knows only of its own cost, so it may take a second refusal to learn the whole wait.
        let mut reply = send(&app, get("/route")).await;
        if wait < 1_790 {
            sleep(secs(header(&reply, "retry-after").unwrap().parse().unwrap())).await;
            reply = send(&app, get("/route")).await;
        }
        assert_eq!(reply.status(), 200, "{outer} and {inner}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_cost_above_the_burst_never_fits() {
    let app = stack_of(&ten_an_hour().await.node(), tenant().cost("rph", 4), tenant().cost("rph", 11));
    let reply = send(&app, get("/route")).await;
    assert_eq!((reply.status().as_u16(), header(&reply, "retry-after")), (429, None));
}

#[tokio::test(start_paused = true)]
async fn an_inner_layers_own_amount_is_counted_beside_the_outer_one() {
    for limit in [Limit::per_hour, Limit::daily_quota] {
        let node = Fleet::new([limit("calls", 10)]).await.node();
        let app = stack_of(&node, tenant(), tenant().limits([limit("calls", 3)]));
        assert_eq!(passed_of_30(&app, "/route").await, 3);
        let refused = send(&app, get("/route")).await;
        assert!(header(&refused, "ratelimit-policy").unwrap().starts_with(r#""calls";q=3;"#), "{refused:?}");
        assert!(
            refused.body().contains(r#""violated-policies":["calls"]"#) && !format!("{refused:?}").contains("layer")
        );
        assert_eq!(passed_of_30(&app, "/").await, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_layers_plan_replaces_the_default_for_the_inner_one_too() {
    let app = stack_of(&ten_an_hour().await.node(), hourly("rph", 40), tenant().cost("rph", 2));
    assert_eq!(passed_of_30(&app, "/route").await, 20);
}

#[tokio::test(start_paused = true)]
async fn true_costs_and_refunds_count_once_under_three_layers() {
    let endings = [("x-other", 0, 500), ("x-actual", 4, 4), ("x-actual", 60, 60), ("x-actual", 300, 300)];
    let endings = endings.into_iter().chain([("x-actual", 700, 700), ("x-status", 500, 0)]);
    for (name, value, cost) in endings {
        for (estimates, serverless) in [([500, 100, 10], false), ([10, 100, 500], false), ([500, 10, 100], true)] {
            let fleet = Fleet::new([Limit::daily_quota("plan", 10_000).unit("tokens")]).await;
            let node = fleet.builder().serverless(serverless).record_usage(secs(86_400)).build().unwrap();
            let [inner, middle, outer] = estimates.map(|estimate| layer(&node, tenant().cost("tokens", estimate)));
            send(&app(inner).layer(middle).layer(outer), get("/").header(name, value)).await;

            let units = if cost == 0 { "{}".into() } else { format!(r#"{{"tokens": {cost}}}"#) };
            assert_eq!(fleet.spent("plan").await, cost, "{name}: {value} after {estimates:?}");
            assert_eq!(usage(&node, "tenant").await, (1, 0, units), "{name}: {value} after {estimates:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_layers_refund_policy_settles_what_it_charged() {
    let fleet = ten_an_hour().await;
    let node = fleet.builder().record_usage(secs(86_400)).build().unwrap();
    let logins = layer(&node, hourly("failures", 5)).refund_if(|outcome| outcome.status().is_some_and(|s| s == 200));
    let app = stacked(layer(&node, tenant()), logins);
    for status in [200, 401, 200] {
        send(&app, get("/route").header("x-status", status)).await;
    }
    assert_eq!((fleet.spent("rph").await, fleet.spent_now(hourly("failures", 5), "failures").await), (3, 1));
    assert_eq!(usage(&node, "tenant").await, (3, 0, r#"{"failures": 1, "rph": 3}"#.into()));
}

#[tokio::test(start_paused = true)]
async fn a_stored_limit_counts_the_unit_that_only_the_inner_layer_names() {
    let fleet = Fleet::new([]).await;
    let node = fleet.node();
    node.admin().set_limits(Scope::entity("tenant"), [Limit::daily_quota("plan", 5_000)]).await.unwrap();
    let inner = tenant().limits([Limit::daily_quota("plan", 9).unit("tokens")]).cost("tokens", 1_000);
    let app = stack_of(&node, tenant(), inner);
    send(&app, get("/route").header("x-actual", 2_000)).await;
    assert_eq!(passed_of_30(&app, "/route").await, 3);
    assert_eq!(fleet.spent("plan").await, 5_000);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_is_charged_once() {
    let fleet = Fleet::new([Limit::daily_quota("trial", 100).shadow()]).await;
    assert_eq!(passed_of_30(&stack_of(&fleet.node(), tenant(), tenant()), "/route").await, 30);
    assert_eq!(fleet.spent("trial").await, 30);
}

#[tokio::test(start_paused = true)]
async fn the_inner_layer_tells_of_a_limit_that_the_outer_one_charged_in_silence() {
    let node = ten_an_hour().await.node();
    let app = stacked(layer(&node, tenant()).headers(HeaderStyle::None), layer(&node, tenant()));
    assert_eq!(header(&send(&app, get("/route")).await, "ratelimit"), Some(r#""rph";r=9;t=360"#));
}

#[tokio::test(start_paused = true)]
async fn other_tables_and_namespaces_are_each_charged() {
    let (fleet, elsewhere) = (ten_an_hour().await, ten_an_hour().await);
    let nodes = [fleet.node(), fleet.builder().namespace("other").build().unwrap(), elsewhere.node()];
    let [inner, middle, outer] = nodes.each_ref().map(|node| layer(node, tenant()));
    send(&app(inner).layer(middle).layer(outer), get("/")).await;
    for node in nodes {
        assert_eq!(node.status(tenant()).await.unwrap()[0].remaining(), 9);
    }
}

#[tokio::test(start_paused = true)]
async fn one_outer_charge_covers_only_one_of_the_requests_that_fan_out_from_it() {
    let fleet = ten_an_hour().await;
    let node = fleet.node();
    let three_times = from_fn(async |request: Request, next: Next| {
        let (parts, _) = request.into_parts();
        let copy = || Request::from_parts(parts.clone(), Body::empty());
        drop((next.clone().run(copy()).await, next.clone().run(copy()).await));
        next.run(copy()).await
    });
    let app = app(layer(&node, tenant())).layer(three_times).layer(layer(&node, tenant()));
    assert_eq!(send(&app, get("/")).await.status(), 200);
    assert_eq!(fleet.spent("rph").await, 3);
}
