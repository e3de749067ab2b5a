//! One set of limits for many entities.

use futures_util::future::{join, join_all};
use tokio::time::sleep;
use tower_dynamo_limit::LimitSource::*;
use tower_dynamo_limit::RejectionKind::{Misconfigured, Unavailable};
use tower_dynamo_limit::admin::{EntityFields, Scope};
use tower_dynamo_limit::{Charge, ErrorKind, FailureMode};

use super::shop::{Shop, parsed};
use crate::rig::{admitted, refusal, served, stream, tenant};
use crate::support::{Fault, ms, secs};

/// `tenant` is on `free`.
async fn shop(free: &[&str], pro: &[&str]) -> Shop {
    let shop = Shop::new(&[]).await;
    shop.store(Scope::tier("free"), free).await;
    shop.store(Scope::tier("pro"), pro).await;
    shop.admin.create_entity("tenant", on("free")).await.unwrap();
    shop
}

fn on(tier: &str) -> EntityFields {
    EntityFields::new().tier(tier)
}

#[tokio::test(start_paused = true)]
async fn moving_up_passes_within_two_seconds_and_moving_down_gives_no_fresh_quota() {
    for period in ["month", "month pooled", "24h", "5h session"] {
        let shop = shop(&[&format!("plan=5/{period}")], &[&format!("plan=20/{period}")]).await;
        for node in [shop.node(), shop.serverless()] {
            shop.admin.reset("tenant", "api", None, &format!("{:?}", shop.now())).await.unwrap();
            for (tier, expected) in [("free", 5), ("pro", 15), ("free", 0)] {
                shop.admin.update_entity("tenant", on(tier)).await.unwrap();
                sleep(secs(2)).await;
                assert_eq!(admitted(&node, tenant(), 25).await, expected, "{period} on {tier}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_source_wins_over_those_below_it() {
    let shop = shop(&["a=3/day", "b=3/day", "c=3/day", "d=3/day"], &["a=9/day"]).await;
    shop.store(Scope::tier_resource("free", "api"), &["b=4/day", "c=4/day", "d=4/day"]).await;
    shop.store(Scope::entity("tenant"), &["c=5/day", "d=5/day"]).await;
    shop.store(Scope::entity_resource("tenant", "api"), &["d=6/day"]).await;
    let charge = |entity| Charge::new(entity, "api").tier("pro").limits(parsed(&["a=2/day"]));
    let in_force = async |entity| {
        let of_request = shop.node().acquire(charge(entity)).await.unwrap().statuses();
        let of_operator = shop.admin.status(entity, "api").await.unwrap().statuses().to_vec();
        let [seen, shown] = [of_request, of_operator]
            .map(|all| Vec::from_iter(all.iter().map(|one| (one.limit().amount(), one.source()))));
        assert_eq!(seen, shown);
        seen
    };
    assert_eq!(in_force("tenant").await, [(3, Tier), (4, TierResource), (5, Entity), (6, EntityResource)]);
    assert_eq!(in_force("stranger").await, [(9, ChargeTier)]);
}

#[tokio::test(start_paused = true)]
async fn a_parents_tier_is_charged_by_its_children() {
    let shop = shop(&["3/day pooled"], &[]).await;
    let node = shop.node();
    for (key, expected) in [("one", 2), ("two", 1)] {
        shop.admin.create_entity(key, EntityFields::new().parent("tenant")).await.unwrap();
        assert_eq!(admitted(&node, Charge::new(key, key), 2).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_tier_is_one_transaction_and_one_read_and_bites_within_two_seconds() {
    let shop = shop(&["rpm=60k/min"], &[]).await;
    let entities: Vec<_> = (0..20).map(|number| format!("customer-{number}")).collect();
    for entity in &entities {
        shop.admin.create_entity(entity, on("free")).await.unwrap();
    }
    let node = shop.node();
    let traffic = join_all(entities.iter().map(|entity| stream(&node, 10, 200, move |_| Charge::new(entity, "api"))));
    let change = async {
        sleep(secs(15)).await;
        shop.table.start_log();
        shop.store(Scope::tier("free"), &["rpm=0/min"]).await;
    };
    let (refusals, ()) = join(traffic, change).await;
    assert!(refusals.iter().all(|own| served(&own[..150]) == 150 && served(&own[171..]) == 0));
    let log = shop.table.take_log();
    assert_eq!(log.iter().filter(|logged| logged.call.name == "TransactWriteItems").count(), 1);
    let reads = |text| log.iter().filter(|logged| !logged.call.is_write() && logged.call.touches(text)).count();
    assert_eq!([reads("#t#free"), reads("#e#")], [2, 0], "the operator and the node each read the tier");
}

#[tokio::test(start_paused = true)]
async fn a_tier_adds_no_read_to_requests_that_memory_answers() {
    let mut bills = Vec::new();
    for scope in [Scope::entity("tenant"), Scope::tier("free")] {
        let shop = shop(&[], &[]).await;
        shop.admin
            .update_entity("tenant", if scope.tier_id().is_some() { on("free") } else { EntityFields::new().no_tier() })
            .await
            .unwrap();
        shop.store(scope, &["rpm=60k/min"]).await;
        sleep(secs(10)).await;
        let node = shop.node();
        stream(&node, 50, 250, |_| tenant()).await;
        shop.table.take_bill();
        assert_eq!(served(&stream(&node, 50, 1_500, |_| tenant()).await), 1_500);
        bills.push(shop.table.take_bill());
    }
    assert!(bills[1].reads() <= bills[0].reads() && bills[1].writes() <= bills[0].writes(), "{bills:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_tier_never_means_unlimited() {
    let shop = shop(&["1/day"], &[]).await;
    let (node, gold) =
        (shop.builder().failure_mode(FailureMode::local(1)).build().unwrap(), Charge::new("user", "api").tier("gold"));
    let refused = node.acquire(gold.clone()).await.unwrap_err();
    assert!(
        refused.kind() == Misconfigured && refused.to_string().contains(r#"tier "gold" does not exist"#),
        "{refused}"
    );
    assert_eq!(shop.admin.create_entity("user", on("gold")).await.unwrap_err().kind(), ErrorKind::NotFound);
    let error = shop.admin.set_limits(Scope::tier_resource("gold", "api"), parsed(&["1/day"])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);

    shop.store(Scope::tier("gold"), &["2/day"]).await;
    sleep(secs(2)).await;
    assert_eq!(admitted(&node, gold, 3).await, 2);

    shop.fail_for(secs(60), Fault::Disconnect, |_| true);
    assert_eq!(refusal(&node, Charge::new("user", "api").tier("pro")).await, Some(Unavailable));
}

#[tokio::test(start_paused = true)]
async fn a_tier_in_use_is_not_deleted_even_by_a_race() {
    let shop = shop(&["1/day"], &[]).await;
    let error = shop.admin.delete_tier("free").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Conflict && error.to_string().contains("tenant"), "{error}");
    shop.admin.delete_entity("tenant").await.unwrap();

    for delay in 0..60 {
        shop.store(Scope::tier("free"), &["1/day"]).await;
        shop.store(Scope::tier_resource("free", "api"), &["2/day"]).await;
        let joining = async {
            sleep(ms(2 * delay)).await;
            shop.node().admin().create_entity("late", on("free")).await
        };
        let (deleted, joined) = join(shop.admin.delete_tier("free"), joining).await;
        assert_ne!(deleted.is_ok(), joined.is_ok(), "{deleted:?} {joined:?}");
        if joined.is_ok() {
            assert_eq!(shop.admin.tier_members("free").await.unwrap(), ["late"]);
            // A deletion that is refused leaves all of the tier.
            assert_eq!(shop.admin.status("late", "api").await.unwrap().statuses()[0].remaining(), 2);
            shop.admin.delete_entity("late").await.unwrap();
        } else {
            assert_eq!(shop.admin.tiers().await.unwrap().len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_audit_trail_shows_tiers_and_who_is_on_them() {
    let shop = shop(&["rpm=5/min"], &[]).await;
    let of_tier = shop.admin.audit(Scope::tier("free"), ..).await.unwrap();
    assert_eq!(Vec::from_iter(of_tier.iter().map(|record| &record.after()["limit.rpm"])), ["rpm=5/minute"]);
    assert_eq!(shop.admin.audit(Scope::entity("tenant"), ..).await.unwrap()[0].after()["tier"], "free");
    assert_eq!(shop.admin.audit(Scope::system(), ..).await.unwrap().len(), 3);
    assert_eq!(shop.admin.entities().await.unwrap()[0].tier(), Some("free"));
}
