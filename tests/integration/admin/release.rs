//! A table that the first release wrote, opened whole.
//!
//! `release-0.1.0.jsonl` is every item that the code of commit 4477ebd left in a simulated table, in the five seconds
//! after [`Clock::MIDDAY`]. It is never written again. Its app had [`defaults`] in its code, and recorded usage.

use std::time::UNIX_EPOCH;

use tower_dynamo_limit::admin::{Access, EntityFields, Manifest, Scope, UsageQuery};
use tower_dynamo_limit::{Charge, ErrorKind, Limit, RateLimiterBuilder, RejectionKind};

use super::fleet::{Fleet, admitted, charge, refusal};
use crate::support::{Clock, secs};

fn defaults() -> [Limit; 2] {
    [Limit::per_day("tpd", 1_000).unit("tokens"), Limit::monthly_quota("monthly", 5_000).unit("tokens")]
}

/// Too little time has passed for any rate to have refilled a unit.
async fn released() -> Fleet {
    let fleet = Fleet::starting_at(Clock::MIDDAY + secs(5)).await;
    for line in include_str!("release-0.1.0.jsonl").lines() {
        fleet.table.put(line.parse().unwrap());
    }
    assert_eq!(fleet.table.items().len(), 72);
    fleet
}

/// It claims nothing ahead, so the table is exact after each request.
fn app(fleet: &Fleet) -> RateLimiterBuilder {
    fleet.builder().default_limits(defaults()).serverless(true).record_usage(secs(86_400))
}

/// What is left of each limit, less its debt, by name.
async fn left(fleet: &Fleet, entity: &str, resource: &str) -> String {
    let standing = fleet.admin.status(entity, resource).await.unwrap();
    let mut left = Vec::new();
    // `pressure` is the limit of the node that made the buckets split.
    for status in standing.statuses().iter().filter(|status| status.limit().name() != "pressure") {
        left.push(format!("{} {}", status.limit().name(), i128::from(status.remaining()) - i128::from(status.debt())));
    }
    left.sort();
    left.join(", ")
}

#[tokio::test(start_paused = true)]
async fn each_bucket_shows_what_it_has_left_and_admits_just_that() {
    let fleet = released().await;
    let long = "long".repeat(50);
    let buckets = [
        // Its organisation's plan runs out first. `trial` is a shadow, and refuses nothing.
        ("key#1", "api", 1, "daily 1700, monthly 4700, plan 500, tpd 700, trial 2", 5),
        ("solo", "chat", 1, "monthly 4800, rph 18, tpd 800", 8),
        ("inline", "api", 1, "daily 1900, monthly 4900, rpd 19, tpd 900", 9),
        ("a#b\\c é", "GET /#", 1, "daily 1900, monthly 4900, tpd 900", 9),
        (&long, "api", 1, "daily 1800, monthly 4800, tpd 800", 8),
        ("in-debt", "api", 1, "daily -500, monthly 2500, tpd -1500", 0),
        ("topped-up", "api", 1, "daily 1800, monthly 7800, tpd 800", 8),
        ("reset", "api", 1, "daily 2000, monthly 4800, tpd 800", 8),
        ("sharded", "api", 4, "daily 1600, monthly 4600, tpd 600", 6),
        // The sealed shards of its last epoch are still there.
        ("sharded-topped-up", "api", 4, "daily 1600, monthly 5600, tpd 600", 6),
        // The operator of one, and a node of the other, died just after sealing shard 0.
        ("sealed-top-up", "api", 4, "daily 1600, monthly 6600, tpd 600", 6),
        ("sealed-split", "api", 1, "daily 1800, monthly 4800, tpd 800", 8),
    ];
    for (entity, resource, shards, expected, requests) in buckets {
        let (node, charge) = (app(&fleet).build().unwrap(), Charge::new(entity, resource).cost("tokens", 100));
        let monthly = async || {
            let statuses = node.status(charge.clone()).await.unwrap();
            statuses.into_iter().find(|status| status.limit().name() == "monthly").unwrap()
        };
        let before = monthly().await;
        assert_eq!((left(&fleet, entity, resource).await.as_str(), before.shards()), (expected, shards), "{entity}");
        assert_eq!(admitted(&node, charge.clone(), 12).await as u64, requests, "{entity}");
        node.shutdown().await.unwrap();
        assert_eq!(monthly().await.remaining(), before.remaining() - 100 * requests, "{entity}");
    }
    let staging = app(&fleet).namespace("staging").build().unwrap();
    assert_eq!(admitted(&staging, charge("key#1").cost("tokens", 100), 12).await, 6);
}

#[tokio::test(start_paused = true)]
async fn its_entities_are_read_and_can_be_changed() {
    let Fleet { admin, .. } = released().await;
    let entities = admin.entities().await.unwrap();
    let tree: Vec<_> = entities.iter().map(|entity| (entity.id(), entity.parent(), entity.cascades())).collect();
    let (org, team) = (Some("org"), Some("team"));
    assert_eq!(tree, [("key#1", team, true), ("org", None, true), ("solo", org, false), ("team", org, true)]);
    let key = &entities[0];
    assert_eq!((key.name(), key.metadata()["plan"].as_str()), (Some("CI"), "pro"));
    assert_eq!(key.created_at(), UNIX_EPOCH + Clock::MIDDAY);
    assert_eq!(admin.children("org").await.unwrap(), entities[2..]);
    assert_eq!(admin.children("team").await.unwrap(), entities[..1]);

    assert_eq!(admin.delete_entity("team").await.unwrap_err().kind(), ErrorKind::Conflict);
    let moved = admin.update_entity("key#1", EntityFields::new().parent("solo")).await.unwrap();
    admin.delete_entity("team").await.unwrap();
    assert_eq!((moved.name(), moved.parent()), (Some("CI"), Some("solo")));
    assert_eq!(admin.children("solo").await.unwrap(), [moved]);
    assert_eq!(admin.children("org").await.unwrap(), entities[2..3]);
}

#[tokio::test(start_paused = true)]
async fn its_policies_are_in_force_and_its_manifest_still_manages_its_own() {
    let fleet = released().await;
    let admin = &fleet.admin;
    let policies = async || {
        let mut lines = Vec::new();
        for stored in admin.policies().await.unwrap() {
            let limits: Vec<_> = stored.limits().iter().map(Limit::to_string).collect();
            lines.push(format!("{}: {} [{}]", stored.scope(), stored.access(), limits.join(", ")));
        }
        lines
    };
    let expected = [
        "the system: limited [daily=2000/day unit tokens]",
        r#"resource "chat": limited [daily=unlimited, rph=10/hour burst 20]"#,
        r#"resource "old": disabled []"#,
        r#"entity "key#1" on resource "api": limited [trial=5/day shadow]"#,
        r#"entity "org": limited [plan=800/month unit tokens]"#,
        r#"entity "staff": exempt []"#,
    ];
    assert_eq!(policies().await, expected);
    let node = app(&fleet).build().unwrap();
    assert_eq!(refusal(&node, Charge::new("solo", "old")).await, RejectionKind::Disabled);
    assert_eq!(admitted(&node, charge("staff").cost("tokens", 1_000), 3).await, 3);
    let capacity = admin.capacity("chat").await.unwrap();
    assert_eq!(capacity.totals().iter().map(|total| total.used()).collect::<Vec<_>>(), [200, 2, 200]);

    let manifest = Manifest::new("plans")
        .limits(Scope::system(), [Limit::daily_quota("daily", 2_000).unit("tokens")])
        .limits(Scope::resource("chat"), [Limit::per_hour("rph", 10).burst(20), Limit::unlimited("daily")])
        .access(Scope::resource("old"), Access::Disabled);
    assert_eq!(admin.plan(&manifest).await.unwrap(), []);
    admin.apply(&Manifest::new("plans")).await.unwrap();
    assert_eq!(policies().await, expected[3..]);
}

#[tokio::test(start_paused = true)]
async fn its_usage_is_read_and_added_to() {
    let fleet = released().await;
    let usage = fleet.admin.usage(UsageQuery::new(Scope::system())).await.unwrap();
    let counts: Vec<_> = usage.iter().map(|hour| (hour.requests(), hour.refusals(), hour.units()["tokens"])).collect();
    // By entity: the odd id, in-debt, inline, key#1, the long id, reset, both sealed, both sharded, solo and topped-up.
    let (one, two, four) = ((1, 0, 100), (2, 0, 200), (4, 0, 400));
    assert_eq!(counts, [one, (1, 0, 2_500), one, (3, 1, 300), two, two, two, four, four, four, two, two]);

    let node = app(&fleet).build().unwrap();
    node.acquire(charge("key#1").cost("tokens", 50)).await.unwrap().commit().await.unwrap();
    node.shutdown().await.unwrap();
    for entity in ["key#1", "team", "org"] {
        let hour = &fleet.admin.usage(UsageQuery::new(Scope::entity(entity))).await.unwrap()[0];
        assert_eq!((hour.requests(), hour.refusals(), hour.units()["tokens"]), (4, 1, 350), "{entity}");
    }
    let staging = app(&fleet).namespace("staging").build().unwrap().admin();
    assert_eq!(staging.usage(UsageQuery::new(Scope::system())).await.unwrap()[0].units()["tokens"], 400);
}

#[tokio::test(start_paused = true)]
async fn its_audit_trail_is_read_and_its_operations_are_not_done_again() {
    let fleet = released().await;
    let admin = &fleet.admin;
    let audit = admin.audit(Scope::system(), ..).await.unwrap();
    let actions: Vec<_> = audit.iter().map(|record| record.action().to_string()).collect();
    let expected = "create-entity create-entity create-entity move-entity update-entity create-entity create-entity \
        delete-entity apply apply apply set-limits delete-limits set-limits set-access top-up reset top-up top-up";
    assert_eq!(actions.join(" "), expected);
    let last = &audit[18];
    assert_eq!((last.actor(), last.operation_id()), ("bob", Some("order-3")));
    assert_eq!([&last.before()["remaining.monthly"], &last.after()["remaining.monthly"]], ["4600", "6600"]);

    assert!(!admin.reset("reset", "api", Some("daily"), "ticket-1").await.unwrap());
    let top_ups = [
        ("topped-up", 3_000, "order-1", "monthly 7805"),
        ("sharded-topped-up", 1_000, "order-2", "monthly 5605"),
        ("sealed-top-up", 2_000, "order-3", "monthly 6605"),
    ];
    for (entity, units, id, expected) in top_ups {
        assert!(!admin.top_up(entity, "api", "monthly", units, id).await.unwrap());
        assert!(admin.top_up(entity, "api", "monthly", 5, "order-4").await.unwrap());
        let left = left(&fleet, entity, "api").await;
        assert!(left.contains(expected), "{entity}: {left}");
    }
}
