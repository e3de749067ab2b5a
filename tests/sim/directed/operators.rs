//! An operator's change reaches nodes within 2 s, and they give up what they had claimed ahead.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Disabled, Limited};
use tower_dynamo_limit::admin::{Access, EntityFields, Scope};
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use crate::rig::{HOUR, Rig, admitted, refusal, served, stream, tenant, timed, tokens};
use crate::support::{Call, Capacity, Fault, ServiceError, Table, ms, secs};

const PROMPT: Duration = secs(2);
const QUOTA: u64 = 10_000_000;

fn is_for_notes(call: &Call) -> bool {
    call.keys.iter().any(|key| key.sk == "notes")
}

/// Long enough for a node to claim far ahead.
async fn warm(node: &RateLimiter) {
    assert_eq!(served(&stream(node, 2, 24, |_| tokens(100)).await), 24);
}

#[tokio::test(start_paused = true)]
async fn a_block_at_any_scope_bites_on_busy_idle_and_serverless_nodes() {
    for scope in [Scope::entity("tenant"), Scope::entity("org"), Scope::resource("api"), Scope::system()] {
        let rig = Rig::new([Limit::per_minute("tokens", 600_000)]).await;
        let admin = rig.node().admin();
        admin.create_entity("org", EntityFields::new()).await.unwrap();
        admin.create_entity("tenant", EntityFields::new().parent("org")).await.unwrap();
        let [busy, idle, serverless] = [false, false, true].map(|is| rig.builder().serverless(is).build().unwrap());
        join_all([&busy, &idle, &serverless].map(warm)).await;

        admin.set_access(scope.clone(), Access::Disabled).await.unwrap();
        for refusals in join_all([&busy, &serverless].map(|node| stream(node, 10, 21, |_| tenant()))).await {
            assert_eq!(refusals[20], Some(Disabled), "{scope}");
        }
        assert_eq!(refusal(&idle, tenant()).await, Some(Disabled), "{scope}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_sends_a_busy_nodes_purse_back() {
    let rig = Rig::new([Limit::daily_quota("tokens", QUOTA)]).await;
    let node = rig.node();
    warm(&node).await;
    assert!(rig.remaining().await[0] < QUOTA - 2_400);
    rig.node().admin().set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
    let late = served(&stream(&node, 2, 5, |_| tokens(100)).await) as u64;
    assert_eq!(rig.remaining().await[0], QUOTA - 2_400 - 100 * late);
}

#[tokio::test(start_paused = true)]
async fn a_purse_from_before_a_reset_is_not_spent_after_it() {
    for (cache_time, last_cost) in [(secs(60), 100), (secs(60), 9_000), (secs(1), 100)] {
        let rig = Rig::new([Limit::daily_quota("tokens", QUOTA)]).await;
        let node = rig.builder().config_cache_time(cache_time).build().unwrap();
        warm(&node).await;
        let mut lease = node.acquire(tokens(100)).await.unwrap();
        lease.set_cost("tokens", last_cost);
        lease.commit().await.unwrap();
        sleep(ms(100)).await;

        rig.node().admin().reset("tenant", "api", None, "once").await.unwrap();
        sleep(PROMPT).await;
        assert_eq!(served(&stream(&node, 5, 15, |_| tokens(100)).await), 15);
        node.shutdown().await.unwrap();
        assert!(rig.remaining().await[0] <= QUOTA - 1_500, "{cache_time:?}, {last_cost}");
    }
}

#[tokio::test(start_paused = true)]
async fn charges_that_wait_for_room_hear_of_a_top_up() {
    for serverless in [false, true] {
        let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
        let node = rig.builder().serverless(serverless).build().unwrap();
        assert_eq!(admitted(&node, tokens(100), 1).await, 1);
        let newcomers = async {
            sleep(secs(1)).await;
            assert_eq!(refusal(&node, tokens(1).max_wait(secs(5))).await, Some(Limited));
            rig.node().admin().top_up("tenant", "api", "tokens", 100, "paid").await.unwrap();
            sleep(PROMPT).await;
            assert_eq!(refusal(&node, tokens(1).max_wait(secs(5))).await, None);
        };
        let ((first, waited), ()) = tokio::join!(timed(refusal(&node, tokens(10).max_wait(HOUR))), newcomers);
        assert!(first.is_none() && waited < secs(4), "{first:?} after {waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_could_not_be_noted_says_so_and_a_retry_notes_it() {
    let rig = Rig::new([Limit::per_minute("tokens", 600_000)]).await;
    let (node, admin) = (rig.node(), rig.node().admin());
    warm(&node).await;
    rig.fail_for(HOUR, Fault::Refuse(ServiceError::Internal), |call| call.is_write() && is_for_notes(call));
    let error = admin.set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap_err();
    assert!(error.to_string().contains("the change is stored"), "{error}");

    rig.table.clear_scripts();
    sleep(secs(2)).await;
    admin.set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
    sleep(PROMPT).await;
    assert_eq!(refusal(&node, tenant()).await, Some(Disabled));
}

#[tokio::test(start_paused = true)]
async fn notes_that_cannot_be_read_refuse_nobody() {
    for fault in [Fault::Refuse(ServiceError::Internal), Fault::Hang] {
        let rig = Rig::new([Limit::per_minute("tokens", 600_000)]).await;
        rig.fail_for(HOUR, fault, is_for_notes);
        join_all([false, true].map(|is| rig.builder().serverless(is).build().unwrap()).each_ref().map(warm)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn damaged_or_deleted_notes_still_tell_of_the_next_change() {
    let rig = Rig::new([Limit::per_minute("tokens", 600_000)]).await;
    let (node, admin) = (rig.node(), rig.node().admin());
    let notes = || rig.table.items().into_iter().filter(|(key, _)| key.sk == "notes");
    admin.set_access(Scope::entity("tenant"), Access::Exempt).await.unwrap();
    warm(&node).await;
    notes().for_each(|(key, _)| rig.table.delete(&key));
    admin.set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
    sleep(PROMPT).await;
    assert_eq!(refusal(&node, tenant()).await, Some(Disabled));

    for (_, mut item) in notes() {
        item["c35"] = json!({ "S": "many" });
        rig.table.put(item);
    }
    admin.set_access(Scope::entity("tenant"), Access::Limited).await.unwrap();
    sleep(PROMPT).await;
    assert_eq!(refusal(&node, tenant()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_sign_up_does_not_make_cold_instances_read_the_shared_policies_twice() {
    let table = Table::new(1, Capacity { partition_wcu: 20, ..Capacity::default() });
    let rig = Rig::on(table, [Limit::per_minute("tokens", 600)]).await;
    rig.node().admin().create_entity("newcomer", EntityFields::new()).await.unwrap();
    let cold_start = async |number: u32| {
        sleep(ms(10) * number).await;
        refusal(&rig.builder().serverless(true).build().unwrap(), Charge::new(number.to_string(), "api")).await
    };
    assert_eq!(served(&join_all((0..200).map(cold_start)).await), 200);
    assert_eq!(rig.table.bill().throttled, 0);
}
