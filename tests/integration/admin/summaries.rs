//! Sums of usage: over the buckets of one request, the top entities, a statement, and budgets that are nearly spent.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::Request;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_dynamo_limit::admin::{EntityFields, Roster, Scope, TopQuery, UsageQuery, UsageTotal};
use tower_dynamo_limit::{Charge, Limit, RateLimitLayer, RateLimiter};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Clock, secs};

const DAY: u64 = 86_400;

fn recording(fleet: &Fleet, daily: u64) -> RateLimiter {
    fleet.builder().default_limits([Limit::daily_quota("daily", daily)]).record_usage(secs(90 * DAY)).build().unwrap()
}

fn time(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

/// The requests, refusals, tokens and images of `scope`.
async fn sums(fleet: &Fleet, scope: Scope) -> [u64; 4] {
    let mut sums = [0; 4];
    for row in fleet.admin.usage(UsageQuery::new(scope)).await.unwrap() {
        let [tokens, images] = ["tokens", "images"].map(|unit| row.units().get(unit).copied().unwrap_or(0));
        sums.iter_mut().zip([row.requests(), row.refusals(), tokens, images]).for_each(|(sum, figure)| *sum += figure);
    }
    sums
}

fn requests(totals: &[UsageTotal]) -> Vec<(&str, u64)> {
    totals.iter().map(|total| (total.entity(), total.requests())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_request_that_names_four_buckets_counts_once_in_any_scope() {
    let fleet = Fleet::new().await;
    let node = recording(&fleet, 2);
    let others = [charge("org"), Charge::new("key", "all").cost("images", 3), Charge::new("org", "all")];
    let four = others.into_iter().fold(charge("key").cost("tokens", 100), Charge::also);
    node.acquire(four.clone()).await.unwrap().set_cost("tokens", 40);
    assert_eq!(admitted(&node, four, 2).await, 1);
    node.shutdown().await.unwrap();
    for scope in [Scope::system(), Scope::resource("all"), Scope::entity_resource("key", "all")] {
        assert_eq!(sums(&fleet, scope).await, [2, 1, 140, 6]);
    }
    for scope in [Scope::resource("api"), Scope::entity_resource("org", "api")] {
        assert_eq!(sums(&fleet, scope).await, [2, 1, 140, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_passes_two_layers() {
    let fleet = Fleet::new().await;
    let node = recording(&fleet, 9);
    let layer = |entity| RateLimitLayer::new(node.clone(), move |_| charge(entity).cost("tokens", 5));
    let app = Router::new().route("/", get(async || "ok")).layer(layer("key")).layer(layer("address"));
    app.oneshot(Request::new(Body::empty())).await.unwrap().into_body().collect().await.unwrap();
    node.shutdown().await.unwrap();
    for scope in [Scope::system(), Scope::entity("key"), Scope::entity("address")] {
        assert_eq!(sums(&fleet, scope).await, [1, 0, 5, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_top_entities_are_ranked_by_any_figure_with_their_trends() {
    let fleet = Fleet::new().await;
    fleet.chain(&["org", "key"]).await;
    let node = recording(&fleet, 4);
    for (entity, requests, tokens) in [("key", 3, 1), ("org", 1, 1), ("heavy", 2, 900), ("eager", 9, 0)] {
        admitted(&node, charge(entity).cost("tokens", tokens), requests).await;
        sleep(secs(3600)).await;
    }
    let start = UNIX_EPOCH + Clock::MIDDAY;
    let top = async |edit: fn(TopQuery) -> TopQuery| {
        fleet.admin.top(edit(TopQuery::new(start..start + secs(4 * 3600)))).await.unwrap()
    };
    let all = top(|query| query).await;
    assert_eq!(requests(&all), [("eager", 4), ("org", 4), ("key", 3), ("heavy", 2)]);
    assert_eq!((all[1].trend(), all[2].parent()), (&[3, 1, 0, 0][..], Some("org")));
    assert_eq!(requests(&top(|query| query.parents_only().count(3)).await), [("eager", 4), ("org", 4), ("heavy", 2)]);
    assert_eq!(requests(&top(|query| query.by_unit("tokens").count(2)).await), [("heavy", 2), ("org", 4)]);
    assert_eq!(top(TopQuery::by_refusals).await.iter().map(UsageTotal::refusals).collect::<Vec<_>>(), [5]);
    assert_eq!(top(|query| query.resource("other")).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_statement_follows_the_billing_period_and_the_tree() {
    let fleet = Fleet::starting_at(time("2030-03-14T22:30:00Z").duration_since(UNIX_EPOCH).unwrap()).await;
    let admin = &fleet.admin;
    admin.create_entity("org", EntityFields::new().time_zone("Europe/Paris").billing_day(15)).await.unwrap();
    for (id, parent) in [("team", "org"), ("web", "org"), ("zeta", "team")] {
        admin.create_entity(id, EntityFields::new().parent(parent)).await.unwrap();
    }
    let node = recording(&fleet, 99);
    for (entity, requests) in [("zeta", 1), ("zeta", 2), ("web", 4), ("stranger", 8)] {
        admitted(&node, charge(entity), requests).await;
        sleep(secs(3600)).await;
    }
    let period = admin.billing_period("org", time("2030-04-01T00:00:00Z")).await.unwrap();
    assert_eq!(period, time("2030-03-14T23:00:00Z")..time("2030-04-14T22:00:00Z"));
    assert_eq!(admin.billing_period("org", period.start).await.unwrap(), period);
    let statement = admin.statement(Scope::entity("org"), period.clone()).await.unwrap();
    assert_eq!(requests(statement.totals()), [("org", 6), ("team", 2), ("zeta", 2), ("web", 4)]);

    // With this many it scans.
    let mut idle = Roster::new();
    (0..100).for_each(|key| idle.push(format!("x{key}"), EntityFields::new().parent("org")));
    admin.import(&admin.plan_import(idle).await.unwrap()).await.unwrap();
    let scanned = admin.statement(Scope::entity("org"), period).await.unwrap();
    assert_eq!((&scanned.totals()[..4], scanned.hours()), (statement.totals(), statement.hours()));
}

#[tokio::test(start_paused = true)]
async fn budgets_over_a_share_are_found_pooled_or_not() {
    let fleet = Fleet::new().await;
    let plan = |amount| [Limit::monthly_quota("plan", amount).pooled(), Limit::per_hour("rph", 9)];
    fleet.admin.set_limits(Scope::tier("pro"), plan(10)).await.unwrap();
    fleet.admin.set_limits(Scope::entity_resource("own", "api"), plan(5)).await.unwrap();
    fleet.admin.create_entity("pooled", EntityFields::new().tier("pro")).await.unwrap();
    let node = fleet.builder().serverless(true).default_limits([Limit::daily_quota("daily", 10)]).build().unwrap();
    for (entity, resource, requests) in
        [("pooled", "api", 5), ("pooled", "chat", 4), ("at", "api", 8), ("under", "api", 7), ("own", "api", 5)]
    {
        assert_eq!(admitted(&node, Charge::new(entity, resource), requests).await, requests);
    }
    let over = fleet.admin.budgets_over(80).await.unwrap();
    let found: Vec<_> = over.iter().map(|status| (status.entity(), status.resource(), status.remaining())).collect();
    assert_eq!(found, [("own", "*", 0), ("pooled", "*", 1), ("at", "api", 2)]);
}
