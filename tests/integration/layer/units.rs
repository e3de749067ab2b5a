//! What a stored limit counts when it names no unit.

use tower_dynamo_limit::admin::{Access, EntityFields, Scope, UsageQuery};
use tower_dynamo_limit::{Charge, Limit, RateLimitLayer, RateLimiter};

use super::harness::{Fleet, app, get, send};
use crate::support::secs;

/// A node whose table has `key` below `team` below `org`, and the limits of `stored`.
async fn tree(stored: &[(&str, &str)]) -> RateLimiter {
    let node = Fleet::new([]).await.builder().record_usage(secs(86_400)).build().unwrap();
    let admin = node.admin();
    admin.create_entity("org", EntityFields::new()).await.unwrap();
    admin.create_entity("team", EntityFields::new().parent("org")).await.unwrap();
    admin.create_entity("key", EntityFields::new().parent("team")).await.unwrap();
    for (entity, limit) in stored {
        admin.set_limits(Scope::entity(entity), [limit.parse().unwrap()]).await.unwrap();
    }
    node
}

fn bare(entity: &str) -> Charge {
    Charge::new(entity, "api").cost("tokens", 1_000)
}

fn inline(entity: &str) -> Charge {
    bare(entity).limits([Limit::per_minute("tpm", 1_000_000).unit("tokens")])
}

async fn passed_of_50(node: &RateLimiter, charge: Charge) -> usize {
    let mut passed = 0;
    for _ in 0..50 {
        passed += usize::from(node.acquire(charge.clone()).await.is_ok());
    }
    passed
}

async fn unit_on(node: &RateLimiter, charge: Charge, entity: &str) -> String {
    let statuses = node.status(charge).await.unwrap();
    statuses.iter().find(|status| status.entity() == entity).unwrap().limit().unit_name().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_stored_limit_counts_what_its_namesake_counts_wherever_the_charge_meets_that() {
    let cases: [(&[(&str, &str)], Charge); 9] = [
        (&[("team", "tpm=5k/min")], inline("key")),
        (&[("org", "tpm=5k/min")], inline("key")),
        (&[("org", "tpm=5k/min"), ("team", "tpm=50k/min")], inline("key")),
        (&[("org", "tpm=5k/min"), ("key", "tpm=1M/min unit tokens")], bare("key")),
        (&[("key", "tpm=5k/min"), ("org", "tpm=1M/min unit tokens")], bare("key")),
        (&[("org", "tpm=5k/min"), ("key", "tpm=unlimited")], inline("key")),
        (&[("pool", "tpm=5k/min")], inline("key").also(Charge::new("pool", "other"))),
        (&[("org", "tpm=5k/min")], inline("stranger").also(Charge::new("key", "api"))),
        (&[("key", "tpm=5k/min")], bare("key").also(inline("stranger"))),
    ];
    for (stored, charge) in cases {
        assert_eq!(passed_of_50(&tree(stored).await, charge).await, 5, "{stored:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_exempt_bucket_still_lends_its_unit() {
    let node = tree(&[("pool", "tpm=5k/min")]).await;
    node.admin().set_access(Scope::entity("key"), Access::Exempt).await.unwrap();
    assert_eq!(passed_of_50(&node, inline("key").also(Charge::new("pool", "api"))).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_unit_that_is_named_or_given_a_cost_is_kept() {
    let node = tree(&[("team", "tpm=100/hour"), ("org", "tpm=1k/hour unit words")]).await;
    assert_eq!(unit_on(&node, inline("key"), "org").await, "words");
    assert_eq!(unit_on(&node, inline("key"), "team").await, "tokens");
    assert_eq!(passed_of_50(&node, inline("key").cost("tpm", 10)).await, 10);

    let in_code = Charge::new("pool", "api").limits([Limit::per_hour("tpm", 3)]);
    assert_eq!(passed_of_50(&node, inline("stranger").also(in_code)).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_namesake_in_the_same_cascade_comes_first() {
    let node = tree(&[("org", "tpm=5k/min")]).await;
    let words = Charge::new("key", "api").limits([Limit::per_minute("tpm", 9).unit("words")]);
    assert_eq!(unit_on(&node, inline("stranger").also(words), "org").await, "words");
}

#[tokio::test(start_paused = true)]
async fn a_shadow_borrows_too() {
    let node = tree(&[("org", "tpm=5k/day shadow")]).await;
    assert_eq!(passed_of_50(&node, inline("key")).await, 50);
    let shadow = node.status(inline("key")).await.unwrap().pop().unwrap();
    assert_eq!((shadow.entity(), shadow.limit().unit_name(), shadow.remaining()), ("org", "tokens", 0));
}

#[tokio::test(start_paused = true)]
async fn settlement_statuses_and_usage_follow_the_unit() {
    let node = tree(&[("org", "tpm=5k/day"), ("pool", "tpm=5k/day")]).await;
    let charge = inline("key").also(Charge::new("pool", "api"));
    let app = app(RateLimitLayer::new(node.clone(), move |_| charge.clone()));
    assert_eq!(send(&app, get("/").header("x-actual", 300)).await.status(), 200);
    assert_eq!(send(&app, get("/").header("x-actual", 1_700)).await.status(), 200);
    assert_eq!(send(&app, get("/").header("x-status", 500)).await.status(), 500);
    node.shutdown().await.unwrap();

    let standing = node.admin().status("key", "api").await.unwrap();
    let org = standing.statuses().last().unwrap();
    assert_eq!((org.entity(), org.limit().unit_name(), org.remaining()), ("org", "tokens", 3_000));
    for entity in ["org", "pool"] {
        let usage = node.admin().usage(UsageQuery::new(Scope::entity(entity))).await.unwrap();
        assert_eq!(Vec::from_iter(usage[0].units().clone()), [("tokens".to_owned(), 2_000)], "{entity}");
    }
}
