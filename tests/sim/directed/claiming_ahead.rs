//! Slow, steady tenants are answered from memory, and lose nothing by it.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, ErrorKind, Limit, RateLimiter};

use crate::rig::{Rig, refusal, timed, tokens};
use crate::support::{Faults, ms, secs};

fn fleet(rig: &Rig, size: usize, claim_ahead: f64) -> Vec<RateLimiter> {
    (0..size).map(|_| rig.builder().claim_ahead(claim_ahead).build().unwrap()).collect()
}

/// Sends each node a request a second, and gives the share that waited for the table. None may be refused.
async fn steady(nodes: &[RateLimiter], seconds: u32, estimate: u64, true_cost: u64) -> f64 {
    let count = seconds * nodes.len() as u32;
    let request = async |(number, node): (u32, &RateLimiter)| {
        sleep(secs(1) * number / nodes.len() as u32).await;
        let (lease, wait) = timed(node.acquire(tokens(estimate))).await;
        let mut lease = lease.unwrap();
        sleep(ms(20)).await;
        lease.set_cost("tokens", true_cost);
        lease.commit().await.unwrap();
        wait
    };
    let waits: Vec<Duration> = join_all((0..count).zip(nodes.iter().cycle()).map(request)).await;
    waits.iter().filter(|wait| !wait.is_zero()).count() as f64 / f64::from(count)
}

fn gateway_limits() -> [Limit; 2] {
    [Limit::per_minute("tokens", 600_000), Limit::monthly_quota("plan", 1_000_000_000).unit("tokens")]
}

#[tokio::test(start_paused = true)]
async fn a_request_a_second_seldom_writes_and_small_settlements_add_nothing() {
    for true_cost in [100, 70, 130] {
        let rig = Rig::new(gateway_limits()).await;
        let nodes = fleet(&rig, 4, 0.2);
        steady(&nodes, 15, 100, true_cost).await;
        rig.table.take_bill();
        let waited = steady(&nodes, 60, 100, true_cost).await;
        let writes = rig.table.bill().writes();
        assert!(writes <= 240 / 6 && waited <= 0.05, "{writes} writes for 240 requests, and {waited} waited");

        sleep(secs(15)).await;
        assert_eq!(rig.remaining().await, [600_000, 1_000_000_000 - 300 * true_cost]);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_claiming_ahead_every_request_and_settlement_is_a_write() {
    let rig = Rig::new([Limit::monthly_quota("tokens", 1_000_000_000)]).await;
    assert_eq!(steady(&fleet(&rig, 2, 0.0), 20, 100, 70).await, 1.0);
    assert_eq!((rig.table.bill().writes(), rig.remaining().await[0]), (80, 1_000_000_000 - 40 * 70));
}

#[tokio::test(start_paused = true)]
async fn a_share_out_of_range_is_refused_by_name() {
    let rig = Rig::new([]).await;
    for share in [-0.1, 0.51, f64::NAN, f64::INFINITY] {
        let error = rig.builder().claim_ahead(share).build().unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("claim_ahead"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_tenant_keeps_four_fifths_of_its_burst_however_many_nodes_and_however_poor_its_estimates() {
    for (size, estimate) in [(2, 50), (16, 50), (8, 400)] {
        let rig = Rig::new([Limit::per_second("tokens", 1_000).burst(10_000)]).await;
        let nodes = fleet(&rig, size, 0.2);
        let watch = async {
            sleep(ms(15_060)).await;
            for _ in 0..10 {
                let remaining = rig.remaining().await[0];
                assert!(remaining >= 8_000, "{remaining} left beside {size} nodes that estimate {estimate}");
                sleep(ms(990)).await;
            }
        };
        tokio::join!(steady(&nodes, 26, estimate, 50), watch);
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_units_of_a_quota_can_be_spent_on_another_node() {
    let rig = Rig::new([Limit::monthly_quota("tokens", 1_000_000)]).await;
    let nodes = fleet(&rig, 4, 0.2);
    steady(&nodes, 20, 10, 10).await;
    let (left, stored) = (1_000_000 - 800, rig.remaining().await[0]);
    assert!((left - 4 * 1_000..left).contains(&stored), "{stored} outside the purses");

    sleep(secs(10)).await;
    assert_eq!(refusal(&rig.node(), tokens(left)).await, None);
    for node in &nodes {
        assert!(refusal(node, tokens(1)).await.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_falls_idle_stops_calling() {
    let rig = Rig::new(gateway_limits()).await;
    let nodes = fleet(&rig, 2, 0.2);
    steady(&nodes, 20, 100, 70).await;
    sleep(secs(10)).await;
    rig.table.take_bill();
    sleep(secs(600)).await;
    assert!(rig.table.bill().calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn purses_do_not_fill_the_cache_and_shut_new_tenants_out() {
    let rig = Rig::new(gateway_limits()).await;
    let node = rig.builder().max_buckets(8).build().unwrap();
    for second in 0..30 {
        let newcomer = format!("newcomer-{second}");
        for tenant in ["a", "b", "c", "d", "e", "f", "g", "h"].into_iter().chain((second > 15).then_some(&*newcomer)) {
            assert_eq!(refusal(&node, Charge::new(tenant, "api")).await, None);
        }
        sleep(secs(1)).await;
    }
}

/// Whether nodes have begun to prefetch by the end depends on how long the burst takes, and so on the round trip.
#[tokio::test(start_paused = true)]
async fn a_fresh_tenant_can_spend_its_whole_burst_as_fast_as_it_is_answered() {
    for round_trip in [6, 8, 10, 20] {
        let rig = Rig::new([Limit::per_minute("tokens", 1_200)]).await;
        let node = |_| {
            let link = rig.table.link();
            link.set_faults(Faults::latency_ms(round_trip - 1..=round_trip + 1));
            rig.builder_on(&link).build().unwrap()
        };
        let nodes: Vec<_> = (0..8).map(node).collect();
        let client = async |number: u64| {
            let (mut rng, mut refused) = (Rng::with_seed(number), 0);
            for _ in 0..75 {
                refused += u32::from(refusal(&nodes[rng.usize(..8)], tokens(1)).await.is_some());
            }
            refused
        };
        assert_eq!(join_all((0..16).map(client)).await, [0; 16], "at {round_trip} ms");
    }
}
