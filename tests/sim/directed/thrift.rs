//! Situations that could cost calls without end, and what they cost instead.

use tokio::time::sleep;
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Limit};

use crate::rig::{Rig, admitted, tenant, tokens};
use crate::support::{Call, Fault, Operation, ServiceError, ms, secs};

fn reshards(rig: &Rig) -> u64 {
    rig.table.take_bill().calls.get(&Operation::PutItem).copied().unwrap_or(0)
}

#[tokio::test(start_paused = true)]
async fn nodes_that_disagree_about_the_cap_on_shards_seldom_undo_each_other() {
    let rig = Rig::new([Limit::per_hour("requests", 100_000)]).await;
    let nodes =
        [1, 4].map(|shards| rig.builder().serverless(true).partition_wcu(8).max_shards(shards).build().unwrap());
    for node in nodes.iter().cycle().take(200) {
        assert_eq!(admitted(node, tenant(), 1).await, 1);
        sleep(ms(40)).await;
    }
    assert!((1..=4).contains(&reshards(&rig)));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_not_heard_of_a_raise_does_not_cause_a_reshard_for_each_request() {
    let rig = Rig::new([Limit::per_day("requests", 1_000)]).await;
    let nodes = [(); 2].map(|()| rig.builder().serverless(true).build().unwrap());
    assert_eq!(admitted(&nodes[0], tenant(), 1).await, 1);
    nodes[1].admin().set_limits(Scope::entity("tenant"), [Limit::per_day("requests", 10_000)]).await.unwrap();
    for node in nodes.iter().cycle().take(200) {
        assert_eq!(admitted(node, tenant(), 1).await, 1);
    }
    assert!((1..=10).contains(&reshards(&rig)));
}

#[tokio::test(start_paused = true)]
async fn a_flood_on_a_spent_quota_reads_only_a_few_of_its_shards() {
    let rig = Rig::new([Limit::daily_quota("tokens", 1_024)]).await;
    rig.reshard(32).await;
    let node = rig.node();
    assert_eq!(admitted(&node, tokens(1_024), 10).await, 1);
    rig.table.take_bill();
    for _ in 0..200 {
        assert_eq!(admitted(&node, tokens(1), 1).await, 0);
        sleep(ms(50)).await;
    }
    assert!(rig.table.bill().read_units < 64.0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_waits_as_long_as_it_is_told_finds_a_shard_with_room() {
    let rig = Rig::new([Limit::per_second("tokens", 400)]).await;
    rig.reshard(8).await;
    let node = rig.node();
    assert_eq!(admitted(&node, tokens(400), 1).await, 1);
    let refusal = node.acquire(tokens(40)).await.unwrap_err();
    sleep(refusal.retry_after().unwrap()).await;
    assert_eq!(admitted(&node, tokens(40), 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn debts_on_a_table_that_throttles_are_retried_within_the_nodes_budget() {
    let rig = Rig::new([Limit::per_hour("tokens", 1_000)]).await;
    let (node, mut leases) = (rig.node(), Vec::new());
    for number in 0..20 {
        leases.push(node.acquire(Charge::new(format!("tenant-{number}"), "api")).await.unwrap());
    }
    rig.fail_for(secs(5), Fault::Refuse(ServiceError::HotPartition), Call::is_write);
    rig.table.take_bill();
    leases.into_iter().for_each(|mut lease| lease.set_cost("tokens", 5));
    sleep(secs(5)).await;
    assert!((100..400).contains(&rig.table.bill().throttled));
}
