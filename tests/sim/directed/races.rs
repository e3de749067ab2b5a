//! Many requests that meet at one bucket, on many nodes at once.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::admin::{EntityFields, Scope};
use tower_dynamo_limit::{Charge, Limit, RateLimiter, RejectionKind};

use crate::rig::{Rig, refusal, served, tokens};
use crate::support::{Capacity, Fault, Faults, Operation, ms};

fn fleet(rig: &Rig, size: usize, serverless: bool, round_trip_ms: u64) -> Vec<RateLimiter> {
    let node = |_| {
        let link = rig.table.link();
        link.set_faults(Faults::latency_ms(round_trip_ms - 1..=round_trip_ms + 1));
        rig.builder_on(&link).serverless(serverless).build().unwrap()
    };
    (0..size).map(node).collect()
}

/// Sends `charge` at each of `times`, to the nodes in turn.
async fn send(
    nodes: &[RateLimiter],
    charge: Charge,
    times: impl Iterator<Item = Duration>,
) -> Vec<Option<RejectionKind>> {
    let request = async |(time, node)| {
        sleep(time).await;
        refusal(node, charge.clone()).await
    };
    join_all(times.zip(nodes.iter().cycle()).map(request)).await
}

#[tokio::test(start_paused = true)]
async fn a_child_that_keeps_overshooting_does_not_use_up_its_siblings_room() {
    let rig = Rig::new([]).await;
    let admin = rig.node().admin();
    admin.create_entity("org", EntityFields::new()).await.unwrap();
    admin.set_limits(Scope::entity("org"), [Limit::per_second("rps", 40)]).await.unwrap();
    for child in ["greedy", "modest"] {
        admin.create_entity(child, EntityFields::new().parent("org")).await.unwrap();
        admin.set_limits(Scope::entity(child), [Limit::per_second("rps", 20)]).await.unwrap();
    }
    let nodes = fleet(&rig, 4, false, 5);
    let clumps = |size: u64, spacing: u64| (0..6 * size).map(move |n| ms(n / size * 1_300 + n % size * spacing));
    let (_, modest) = tokio::join!(
        send(&nodes, Charge::new("greedy", "api"), clumps(80, 0)),
        send(&nodes, Charge::new("modest", "api"), clumps(10, 2))
    );
    // In the first clump no node knows yet which child will run out.
    assert_eq!(served(&modest[10..]), 50);
}

#[tokio::test(start_paused = true)]
async fn patient_charges_inside_an_emptied_limit_are_not_taken_for_a_flood() {
    for (shards, size) in [(4, 1), (1, 3)] {
        let rig = Rig::new([Limit::per_minute("tokens", 30_000)]).await;
        rig.reshard(shards).await;
        let nodes = fleet(&rig, size, false, 5);
        assert_eq!(refusal(&nodes[0], tokens(30_000)).await, None);
        let mut rng = Rng::with_seed(2);
        let times = (0..200).map(|n| ms(22 * n + rng.u64(..60)));
        assert_eq!(served(&send(&nodes, tokens(10).max_wait(ms(300)), times).await), 200, "{shards} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn a_race_for_the_last_units_of_a_sharded_rate_ends_before_the_deadline() {
    let rig = Rig::new([Limit::per_day("tokens", 10_000)]).await;
    assert_eq!(refusal(&rig.node(), tokens(9_900)).await, None);
    rig.reshard(16).await;
    let nodes = fleet(&rig, 16, true, 50);
    rig.table.take_bill();
    let refusals = send(&nodes, tokens(10), (0..16).map(|_| ms(0))).await;
    let writes = rig.table.take_bill().writes();
    assert!(served(&refusals) > 0 && !refusals.contains(&Some(RejectionKind::Unavailable)), "{refusals:?}");
    assert!(writes < 200, "{writes}");
}

#[tokio::test(start_paused = true)]
async fn nodes_that_wait_for_a_dead_operators_reshard_do_not_throttle_the_first_shard() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
    rig.reshard(4).await;
    let nodes = fleet(&rig, 60, true, 5);
    assert_eq!(served(&send(&nodes, tokens(1), (0..60).map(|n| ms(10 * n))).await), 60);

    let link = rig.table.link();
    let (operator, admin, mut seals) = (link.node(), rig.builder_on(&link).build().unwrap().admin(), 0);
    rig.table.script(move |call| {
        seals += u8::from(call.node == operator && call.operation == Operation::UpdateItem && call.touches("#b#"));
        (call.node == operator && seals == 2).then_some(Fault::KillAfter)
    });
    tokio::spawn(async move { admin.top_up("tenant", "api", "tokens", 500, "gift").await });
    while !link.is_dead() {
        sleep(ms(1)).await;
    }
    rig.table.set_capacity(Capacity { partition_wcu: 100, ..Capacity::default() });
    assert_eq!(served(&send(&nodes, tokens(1), (0..60).map(|_| ms(0))).await), 60);
}
