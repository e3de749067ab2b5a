//! Large fleets beside quiet neighbours. Run with `--nocapture` for the figures in `docs/testing.md`.

mod load;

use load::{Report, Site, partitions, small_partitions};
use tokio::time::sleep;
use tower_dynamo_limit::Limit;

use crate::support::{Call, Capacity, Fault, Faults, ServiceError, ms, secs};

fn per_second(amount: u64) -> Limit {
    Limit::per_second("requests", amount)
}

fn assert_nobody_refused(report: &Report) {
    assert_eq!((report.hot.refused(), report.quiet.refused()), (0, 0));
}

/// Keeps a trickle going for a little over a minute. The last count may still hold the end of the load.
async fn assert_merges_back(site: &mut Site) {
    for shards in [4..=32, 4..=32, 1..=2] {
        sleep(secs(22)).await;
        let calm = site.run(20, ms(200)).await;
        assert_nobody_refused(&calm);
        assert!(shards.contains(&calm.shards));
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_nodes_serve_twenty_thousand_a_second_from_memory_and_then_merge() {
    let mut site = Site::new(partitions(4), per_second(25_000)).await;
    site.start_nodes(50, false);
    assert_nobody_refused(&site.run(20_000, secs(1)).await);
    let steady = site.run(20_000, secs(2)).await;
    assert_nobody_refused(&steady);
    assert!(steady.shards > 1 && steady.write_rate() < 1_000.0 && steady.hot.wait(98).is_zero());
    assert_merges_back(&mut site).await;
}

/// A serverless tenant goes from nothing to eight partitions' worth at once. It writes a little more than that.
async fn assert_a_serverless_fleet_is_served(capacity: Capacity, seconds: u64) {
    let nodes = u64::from(capacity.partition_wcu);
    let mut site = Site::new(capacity, per_second(10 * nodes)).await;
    site.start_nodes(nodes as usize, true);
    let (start, steady) = (site.run(8 * nodes, secs(1)).await, site.run(8 * nodes, secs(seconds)).await);
    for report in [&start, &steady] {
        assert_eq!((report.quiet.refused(), report.hot.limited), (0, 0));
        assert!(100 * report.hot.shed <= report.hot.admitted);
    }
    assert!(steady.shards == 32 && steady.write_rate() < 1.2 * 8.0 * nodes as f64);
    assert_merges_back(&mut site).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn a_thousand_serverless_nodes_serve_eight_thousand_a_second_and_then_merge() {
    assert_a_serverless_fleet_is_served(partitions(36), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_serverless_fleet_of_a_tenth_the_size_is_served_and_then_merges() {
    assert_a_serverless_fleet_is_served(small_partitions(36), 4).await;
}

/// At a third of a partition each, 800 writes a second need 32 shards.
#[tokio::test(start_paused = true)]
async fn nodes_that_waited_out_a_split_do_not_cause_another() {
    let mut site = Site::new(small_partitions(1_000), per_second(100_000)).await;
    site.max_shards = 1024;
    site.start_nodes(200, true);
    let report = site.run(800, secs(3)).await;
    assert!((16..=64).contains(&report.shards), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_shard_passes_its_requests_to_the_others() {
    let mut site = Site::new(partitions(4), per_second(1_000)).await;
    site.rig.reshard(8).await;
    let is_crowded = |call: &Call| call.is_write() && call.keys[0].pk.ends_with("#3");
    site.rig.table.script(move |call| is_crowded(call).then_some(Fault::Refuse(ServiceError::HotPartition)));
    site.start_nodes(100, true);
    let report = site.run(300, secs(2)).await;
    assert_nobody_refused(&report);
    assert!(report.bill.throttled > 30);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_backed_off_wastes_no_write_on_the_old_shards() {
    let mut site = Site::new(partitions(4), per_second(1_000)).await;
    site.rig.reshard(2).await;
    site.start_nodes(1, true);
    assert_nobody_refused(&site.run(1_000, ms(1)).await);
    site.rig.table.script(|call| call.is_write().then_some(Fault::Refuse(ServiceError::TableOnDemandMaximum)));
    assert_eq!(site.run(1_000, ms(1)).await.hot.shed, 1);

    site.rig.table.clear_scripts();
    site.rig.reshard(8).await;
    sleep(secs(3)).await;
    let back = site.run(1_000, ms(1)).await;
    assert_eq!((back.hot.admitted, back.bill.write_units), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_serverless_nodes_flood_ten_a_second_and_throttle_nothing() {
    let mut site = Site::new(partitions(4), per_second(10)).await;
    site.start_nodes(1_000, true);
    let (start, steady) = (site.run(8_000, secs(1)).await, site.run(8_000, secs(4)).await);
    for report in [&start, &steady] {
        assert_eq!((report.quiet.refused(), report.hot.shed, report.bill.throttled), (0, 0, 0));
    }
    assert!((57..=60).contains(&(start.hot.admitted + steady.hot.admitted)));
    assert!(steady.write_rate() < 150.0);
}

/// A shard refills a unit in about a round trip, so the reply to a claim that lost a race shows room again.
#[tokio::test(start_paused = true)]
async fn serverless_nodes_at_twice_a_sharded_limit_do_not_race_until_they_are_throttled() {
    let mut site = Site::new(Capacity { partition_wcu: 100, ..Capacity::default() }, per_second(400)).await;
    site.rig.reshard(16).await;
    site.faults = Faults::latency_ms(25..=45);
    site.start_nodes(200, true);
    let (start, steady) = (site.run(800, secs(2)).await, site.run(800, secs(4)).await);
    for report in [&start, &steady] {
        assert_eq!((report.hot.shed, report.bill.throttled), (0, 0), "{report}");
    }
    assert!(steady.hot.admitted >= 4 * 380, "{steady}");
}

#[tokio::test(start_paused = true)]
async fn a_thousand_cold_nodes_at_once_do_not_throttle_the_first_shard() {
    let mut site = Site::new(partitions(36), per_second(10_000)).await;
    site.rig.reshard(32).await;
    site.start_nodes(1_000, true);
    let cold = site.run(1_000_000, ms(1)).await;
    assert_nobody_refused(&cold);
    assert!(cold.bill.write_units_by_key["default#b#tenant#api"] < 100);
    assert_eq!(cold.bill.throttled, 0);
}

/// Until its first split a bucket is one item, and no table gives one item more than a partition's throughput.
async fn assert_a_cold_crowd_is_served(capacity: Capacity, nodes: u64) {
    let mut site = Site::new(capacity, per_second(10 * nodes)).await;
    site.start_nodes(nodes as usize, true);
    assert_nobody_refused(&site.run(1_000 * nodes, ms(1)).await);
    sleep(secs(2)).await;
    // One split goes only as far as 8 shards, so the second crowd meets another.
    assert_nobody_refused(&site.run(1_000 * nodes, ms(1)).await);
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn a_thousand_cold_nodes_at_once_on_a_new_bucket_are_all_served() {
    assert_a_cold_crowd_is_served(partitions(36), 1_000).await;
}

#[tokio::test(start_paused = true)]
async fn cold_crowds_on_partitions_of_a_tenth_the_size_are_all_served() {
    for nodes in [100, 150] {
        assert_a_cold_crowd_is_served(small_partitions(36), nodes).await;
    }
}

/// The load doubles each second up to a hundred partitions' worth, and each new instance must read the tenant's limits.
async fn assert_a_fleet_that_scales_out_is_served(partition_wcu: u32) {
    let most = 100 * u64::from(partition_wcu);
    let mut site =
        Site::new(Capacity { partition_wcu, ..Capacity::default() }, Limit::per_minute("requests", 1_200 * most)).await;
    (site.max_shards, site.scales_out) = (1024, true);
    site.start_nodes(1, true);
    let mut reports = Vec::new();
    for part in [16, 8, 4, 2, 1, 1] {
        reports.push(site.run(most / part, secs(1)).await);
    }
    reports.iter().for_each(assert_nobody_refused);
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn a_hundred_thousand_serverless_requests_a_second_are_all_served() {
    assert_a_fleet_that_scales_out_is_served(1_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_scales_out_on_small_partitions_is_served() {
    assert_a_fleet_that_scales_out_is_served(40).await;
}

/// A serverless tenant asks for eight partitions' worth of a table that cannot give it. It keeps at least a quarter of
/// what the table has. Gives the number of its neighbours' requests that were refused.
async fn overload(capacity: Capacity, seconds: u64) -> u64 {
    let nodes = u64::from(capacity.partition_wcu);
    let writes = capacity.table_wcu.map_or(nodes * capacity.partitions.unwrap(), u64::from);
    let mut site = Site::new(capacity, per_second(10 * nodes)).await;
    site.start_nodes(nodes as usize, true);
    let (start, steady) = (site.run(8 * nodes, secs(1)).await, site.run(8 * nodes, secs(seconds)).await);
    assert!(steady.hot.limited == 0 && steady.hot.shed > 0 && steady.hot.admitted > writes * seconds / 4);
    start.quiet.refused() + steady.quiet.refused()
}

fn capped(writes: u32, capacity: Capacity) -> Capacity {
    Capacity { table_wcu: Some(writes), ..capacity }
}

#[tokio::test(start_paused = true)]
async fn too_few_partitions_shed_the_hot_tenant_and_not_its_neighbours() {
    assert_eq!(overload(small_partitions(4), 5).await, 0);
}

#[tokio::test(start_paused = true)]
async fn too_little_throughput_sheds_the_hot_tenant_and_not_its_neighbours() {
    assert_eq!(overload(capped(200, small_partitions(4)), 5).await, 0);
}

/// The hot bucket never writes a quarter of a partition here, and the neighbours need half of the table.
#[tokio::test(start_paused = true)]
async fn a_table_far_smaller_than_a_partition_still_serves_its_neighbours() {
    assert_eq!(overload(capped(20, small_partitions(4)), 5).await, 0);
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn at_real_sizes_a_table_too_small_sheds_the_hot_tenant_and_not_its_neighbours() {
    assert_eq!(overload(partitions(4), 4).await, 0);
    assert_eq!(overload(capped(2_000, partitions(4)), 4).await, 0);
    assert_eq!(overload(capped(200, partitions(4)), 4).await, 0);
}

/// The partitions are small enough that the first moments split the bucket.
#[tokio::test(start_paused = true)]
async fn long_lived_nodes_over_a_sharded_limit_write_by_their_number_and_not_by_their_requests() {
    for (nodes, amount) in [(4, 100), (2, 700), (4, 500), (16, 900), (16, 1_800)] {
        let mut site = Site::new(small_partitions(100), per_second(amount)).await;
        site.start_nodes(nodes, false);
        site.run(2_000, secs(3)).await;
        let over = site.run(2_000, secs(4)).await;
        assert!(over.shards > 1 && over.write_rate() < 60.0 * nodes as f64, "{over}");
        assert!(over.hot.admitted >= 4 * amount * 95 / 100, "{over}");
        assert_eq!((over.hot.shed, over.quiet.refused()), (0, 0));
    }
}
