//! Bought units, alone and behind a quota.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, NeverFits};
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, ErrorKind};

use super::shop::Shop;
use crate::rig::{DAY, admitted, refusal, served, stream, tenant, tokens};
use crate::support::{Fault, secs};

const PLAN: &str = "plan=1000/month unit tokens fallback credits";

#[tokio::test(start_paused = true)]
async fn the_plans_units_go_first_and_what_was_bought_outlives_the_month() {
    for costs in [&[1_200][..], &[700, 500], &[100; 12]] {
        let shop = Shop::new(&[PLAN]).await;
        shop.buy(500, "order").await;
        let node = shop.node();
        for cost in costs {
            assert_eq!(admitted(&node, tokens(*cost), 1).await, 1);
        }
        assert_eq!(shop.left().await, [0, 300]);
        assert!(!shop.status(tokens(300)).await.is_violated() && shop.status(tokens(301)).await.is_violated());

        let refused = node.acquire(tokens(301)).await.unwrap_err();
        assert_eq!((refused.kind(), refused.violated().count()), (Limited, 2));
        assert_eq!(refused.retry_after().unwrap().as_secs() / 3600, 16 * 24 + 11);
        sleep(4_000 * DAY).await;
        shop.table.delete_expired();
        assert_eq!(shop.left().await, [1_000, 300]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_true_cost_is_divided_as_if_it_had_been_the_estimate() {
    for serverless in [false, true] {
        for estimate in [0, 100, 1_000, 1_200, 1_500] {
            for cost in [0, 900, 1_100, 1_700] {
                let shop = Shop::new(&[PLAN]).await;
                shop.buy(500, "order").await;
                let node = shop.builder().serverless(serverless).build().unwrap();
                let mut lease = node.acquire(tokens(estimate)).await.unwrap();
                lease.set_cost("tokens", cost);
                lease.commit().await.unwrap();
                let (from_plan, cost) = (i128::from(cost.min(1_000)), i128::from(cost));
                assert_eq!(shop.left().await, [1_000 - from_plan, 500 - (cost - from_plan)], "{estimate}, then {cost}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_after_the_month_has_ended_goes_back_to_the_balance_and_not_to_the_new_month() {
    let shop = Shop::at("2030-01-31T23:59:50Z", &[PLAN]).await;
    shop.buy(500, "order").await;
    let lease = shop.node().acquire(tokens(1_200)).await.unwrap();
    sleep(secs(20)).await;
    assert_eq!(admitted(&shop.node(), tokens(100), 1).await, 1);
    lease.compensate().await.unwrap();
    assert_eq!(shop.left().await, [900, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_purchase_counts_once_and_can_be_taken_back() {
    let shop = Shop::new(&["credits=balance unit tokens"]).await;
    let (node, admin, million_dollars) = (shop.node(), &shop.admin, 1_000_000_000_000);
    assert_eq!(refusal(&node, tokens(1)).await, Some(NeverFits));

    shop.table.fail_once(Fault::FailAfter, |call| call.name == "TransactWriteItems");
    let twice = join_all([0; 2].map(|_| admin.add_to_balance("tenant", "credits", million_dollars, "order"))).await;
    assert_eq!(twice.into_iter().filter(|is_new| *is_new.as_ref().unwrap()).count(), 1);
    assert!(!admin.top_up("tenant", "chat", "credits", million_dollars, "order").await.unwrap());
    assert_eq!(admin.add_to_balance("tenant", "credits", 5, "order").await.unwrap_err().kind(), ErrorKind::Conflict);
    sleep(secs(2)).await;
    assert_eq!(admitted(&node, Charge::new("tenant", "chat").cost("tokens", 40), 1).await, 1);

    for is_new in [true, false] {
        assert_eq!(admin.take_from_balance("tenant", "credits", million_dollars, "refund").await.unwrap(), is_new);
    }
    admin.reset("tenant", "api", None, "reset").await.unwrap();
    assert_eq!(admin.reset("tenant", "api", Some("credits"), "other").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(admin.balances("tenant").await.unwrap()[0].debt(), 40);
    sleep(secs(2)).await;
    assert_eq!(refusal(&node, tokens(0)).await, Some(NeverFits));

    let trail = admin.audit(Scope::entity("tenant"), ..).await.unwrap();
    let balances: Vec<_> = trail.iter().filter_map(|record| record.after().get("remaining.credits")).collect();
    assert_eq!(balances, ["1000000000000", "-40"]);
}

#[tokio::test(start_paused = true)]
async fn lifting_a_quota_does_not_make_its_balance_pay_for_everything() {
    for lifted in ["plan=unlimited", "plan=1/month shadow", "plan=500/min"] {
        let shop = Shop::new(&[PLAN, "credits=balance alert 80%"]).await;
        shop.buy(5, "order").await;
        shop.store(Scope::entity_resource("tenant", "api"), &[lifted]).await;
        assert_eq!(admitted(&shop.node(), tokens(10), 8).await, 8, "{lifted}");
        assert_eq!(shop.admin.balances("tenant").await.unwrap()[0].remaining(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_plan_waits_for_the_next_month_if_the_balance_has_the_rest() {
    let shop = Shop::new(&[PLAN]).await;
    shop.buy(500, "order").await;
    let node = shop.node();
    assert_eq!(admitted(&node, tokens(900), 1).await, 1);
    assert_eq!(refusal(&node, tokens(1_501)).await, Some(NeverFits));
    sleep(node.acquire(tokens(1_500)).await.unwrap_err().retry_after().unwrap()).await;
    assert_eq!(admitted(&node, tokens(1_500), 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_cannot_work_is_not_stored() {
    let shop = Shop::new(&[PLAN]).await;
    for (limit, cause) in
        [("credits=5/min", "not a balance"), ("pics=9/day unit images fallback credits", "another unit")]
    {
        let error = shop.admin.set_limits(Scope::entity("tenant"), [limit.parse().unwrap()]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(shop.left().await, [1_000, 0]);
}

#[tokio::test(start_paused = true)]
async fn quotas_that_share_a_balance_pay_it_once() {
    let shop = Shop::new(&["day=100/day unit tokens fallback credits", &format!("{PLAN} pooled")]).await;
    shop.buy(5_000, "order").await;
    let mut lease = shop.node().acquire(tokens(2_000)).await.unwrap();
    assert_eq!(shop.left().await, [0, 900, 3_100]);
    lease.set_cost("tokens", 60);
    lease.commit().await.unwrap();
    assert_eq!(shop.left().await, [40, 940, 5_000]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_refuses_with_its_own_wait_and_a_balances_debt_holds_back_no_plan() {
    let shop = Shop::new(&[PLAN, "rpm=1/min"]).await;
    shop.admin.take_from_balance("tenant", "credits", 10, "chargeback").await.unwrap();
    let node = shop.node();
    assert_eq!(admitted(&node, tokens(1_000), 1).await, 1);
    shop.buy(110, "order").await;
    sleep(secs(2)).await;
    assert!(node.acquire(tokens(50)).await.unwrap_err().retry_after().unwrap() < secs(60));
    drop(node.acquire(tokens(50).max_wait(secs(60))).await.unwrap());
    assert_eq!(shop.left().await, [0, 0, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_spends_the_plan_and_the_balance_to_the_last_unit() {
    let shop = Shop::new(&[PLAN]).await;
    shop.buy(500, "order").await;
    let nodes = [shop.node(), shop.node(), shop.serverless(), shop.serverless()];
    let refusals = join_all(nodes.iter().map(|node| stream(node, 50, 200, |_| tokens(5)))).await;
    assert_eq!(served(&refusals.concat()), 300);
    assert_eq!(shop.left().await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_customer_who_lives_on_credits_is_answered_from_memory() {
    let shop = Shop::new(&[PLAN, "rpm=6000/min"]).await;
    shop.buy(100_000_000, "order").await;
    let node = shop.node();
    stream(&node, 10, 200, |_| tokens(100)).await;
    shop.table.take_bill();
    assert_eq!(served(&stream(&node, 10, 1_200, |_| tokens(100)).await), 1_200);
    let bill = shop.table.take_bill();
    assert!(bill.write_units < 60 && bill.read_units < 240.0, "{bill:?}");
    node.shutdown().await.unwrap();
    assert_eq!(shop.left().await[2], 100_000_000 + 1_000 - 140_000);
}

#[tokio::test(start_paused = true)]
async fn a_free_call_passes_a_spent_budget_only_if_the_limit_says_so() {
    for (limit, refusal_kind) in [("tokens=10/month", Some(Limited)), ("tokens=10/month free", None)] {
        let shop = Shop::new(&[limit, "rpm=3/min"]).await;
        let node = shop.node();
        let mut lease = node.acquire(tokens(10)).await.unwrap();
        lease.set_cost("tokens", 50);
        lease.commit().await.unwrap();
        assert_eq!(refusal(&node, tokens(1)).await, Some(Limited));
        for node in [node, shop.serverless()] {
            assert_eq!(refusal(&node, tokens(0)).await, refusal_kind);
        }
        assert_eq!(refusal(&shop.node(), tokens(0)).await, Some(Limited));
    }
    let shop = Shop::new(&["tokens=0/month free"]).await;
    assert_eq!(
        [refusal(&shop.node(), tokens(0)).await, refusal(&shop.node(), tenant()).await],
        [None, Some(NeverFits)]
    );
}
