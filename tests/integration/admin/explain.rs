//! Why an entity was refused, asked afterwards.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::sleep;
use tower_dynamo_limit::admin::{Access, EntityFields, Explanation, Scope};
use tower_dynamo_limit::{Limit, LimitSource, RejectionKind};

use super::fleet::{Fleet, admitted, charge, refusal};
use crate::support::{Clock, secs};

fn minute(minutes: u64) -> SystemTime {
    UNIX_EPOCH + Clock::MIDDAY + secs(60 * minutes)
}

async fn explain(fleet: &Fleet, entity: &str, minutes: u64) -> Explanation {
    fleet.admin.explain(Scope::entity(entity), minute(minutes) + secs(30)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_names_the_limit_as_it_was_with_its_owner_its_scope_and_who_set_it() {
    let fleet = Fleet::new().await;
    let admin = &fleet.admin;
    fleet.chain(&["org", "key"]).await;
    admin.set_limits(Scope::tier("pro"), [Limit::daily_quota("plan", 2)]).await.unwrap();
    admin.update_entity("org", EntityFields::new().tier("pro")).await.unwrap();
    let node =
        fleet.builder().default_limits([Limit::per_minute("rpm", 100)]).record_usage(secs(99_999)).build().unwrap();
    sleep(secs(65 * 60)).await;
    for admissions in [2, 0] {
        assert_eq!(admitted(&node, charge("key"), 3).await, admissions);
        sleep(secs(60)).await;
    }
    admin.clone().actor("grace").set_limits(Scope::tier("pro"), [Limit::daily_quota("plan", 50)]).await.unwrap();
    admin.set_limits(Scope::entity("stranger"), [Limit::per_minute("rpm", 1)]).await.unwrap();
    sleep(secs(180)).await;
    assert_eq!(refusal(&node, charge("key").cost("rpm", 101)).await, RejectionKind::NeverFits);
    node.shutdown().await.unwrap();

    let explanation = explain(&fleet, "key", 65).await;
    let [plan, rpm] = explanation.refusals() else { panic!("{explanation:?}") };
    assert_eq!((plan.limit(), plan.owner(), plan.count()), (Some(&Limit::daily_quota("plan", 2)), Some("org"), 4));
    assert_eq!((plan.minutes(), plan.set_at()), (&[minute(65), minute(66)][..], Some(&Scope::tier("pro"))));
    assert_eq!((plan.set_by().unwrap().actor(), explanation.requests(), explanation.unexplained()), ("ada", 2, 0));
    assert_eq!((rpm.kind(), rpm.source(), rpm.set_at()), (RejectionKind::NeverFits, Some(LimitSource::Default), None));
    assert_eq!(Vec::from_iter(explanation.changes().iter().map(|record| record.actor())), ["grace"]);
    assert_eq!(explain(&fleet, "key", 70).await.refusals()[0].kind(), RejectionKind::NeverFits);
}

#[tokio::test(start_paused = true)]
async fn it_names_the_spent_quota_of_the_tier_that_was_left_in_the_same_minute() {
    let (fleet, plan) = (Fleet::new().await, Limit::daily_quota("plan", 1).fallback("credits"));
    fleet.admin.set_limits(Scope::tier("free"), [plan.clone()]).await.unwrap();
    fleet.admin.set_limits(Scope::tier("pro"), [Limit::daily_quota("plan", 50)]).await.unwrap();
    fleet.admin.create_entity("org", EntityFields::new().tier("free")).await.unwrap();
    let node = fleet.builder().record_usage(secs(99_999)).build().unwrap();
    assert_eq!(admitted(&node, charge("org"), 2).await, 1);
    node.shutdown().await.unwrap();
    fleet.admin.update_entity("org", EntityFields::new().tier("pro")).await.unwrap();
    let explanation = explain(&fleet, "org", 0).await;
    let [only] = explanation.refusals() else { panic!("{explanation:?}") };
    assert_eq!((only.limit(), only.set_at()), (Some(&plan), Some(&Scope::tier("free"))));
}

#[tokio::test(start_paused = true)]
async fn a_block_is_traced_to_the_change_that_was_in_force() {
    let fleet = Fleet::new().await;
    fleet.chain(&["org", "key"]).await;
    let node = fleet.builder().record_usage(secs(99_999)).build().unwrap();
    fleet.admin.set_access_until(Scope::entity("org"), Access::Disabled, minute(10)).await.unwrap();
    for access in [Access::Disabled, Access::Limited] {
        fleet.admin.set_access(Scope::entity("key"), access).await.unwrap();
    }
    sleep(secs(300)).await;
    assert_eq!(refusal(&node, charge("key")).await, RejectionKind::Disabled);
    node.shutdown().await.unwrap();
    let explanation = explain(&fleet, "key", 5).await;
    assert_eq!(
        (explanation.refusals()[0].kind(), explanation.refusals()[0].set_at()),
        (RejectionKind::Disabled, Some(&Scope::entity("org")))
    );
}

#[tokio::test(start_paused = true)]
async fn callers_who_make_up_entities_do_not_grow_an_item() {
    let fleet = Fleet::new().await;
    let node = fleet.builder().serverless(true).record_usage(secs(99_999)).build().unwrap();
    for address in 0..40 {
        let closed = charge(&format!("address-{address}")).limits([Limit::per_minute("ip", 0)]);
        refusal(&node, charge("key").also(closed)).await;
        sleep(secs(2)).await;
    }
    let sizes = fleet.table.items().into_iter().filter(|(key, _)| key.pk.contains("#u#key#"));
    assert!(sizes.map(|(_, item)| item.to_string().len()).max().unwrap() < 600);
    let explanation = explain(&fleet, "key", 0).await;
    let [only] = explanation.refusals() else { panic!("{explanation:?}") };
    assert_eq!((only.count(), only.may_have_other_owners()), (40, true));
}
