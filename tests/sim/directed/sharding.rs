//! What a bucket holds does not depend on its number of shards.

use tokio::time::sleep;
use tower_dynamo_limit::{Limit, RejectionKind};

use crate::rig::{DAY, Rig, admitted, refusal, tokens};
use crate::support::{ms, secs};

fn thousand_a_day() -> [Limit; 2] {
    [Limit::per_day("tokens", 1_000), Limit::daily_quota("tokens", 1_000)]
}

#[tokio::test(start_paused = true)]
async fn splits_and_merges_keep_what_remains() {
    for limit in thousand_a_day() {
        for spent in [0, 900] {
            let rig = Rig::new([limit.clone()]).await;
            assert_eq!(admitted(&rig.node(), tokens(spent), 1).await, 1);
            for shards in [2, 8, 4, 1, 32] {
                rig.reshard(shards).await;
                let status = rig.status(tokens(1)).await;
                assert_eq!((status.shards(), status.remaining()), (shards, 1_000 - spent), "{limit}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_what_remains_is_admitted_after_a_split_or_a_merge() {
    for limit in thousand_a_day() {
        for (before, after) in [(1, 4), (4, 1), (8, 2), (2, 16)] {
            let rig = Rig::new([limit.clone()]).await;
            let node = rig.node();
            rig.reshard(before).await;
            assert_eq!(admitted(&node, tokens(100), 9).await, 9, "{limit} on {before} shards");
            rig.reshard(after).await;
            assert_eq!(admitted(&node, tokens(1), 120).await, 100, "{limit} from {before} to {after} shards");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_one_shards_burst_is_gathered() {
    for cost in [251, 300, 999, 1_000] {
        for serverless in [false, true] {
            let rig = Rig::new([Limit::per_minute("tokens", 1_000)]).await;
            rig.reshard(4).await;
            let node = rig.builder().serverless(serverless).build().unwrap();
            assert_eq!(admitted(&node, tokens(cost), 1).await, 1, "a cost of {cost}");
            let remaining = rig.remaining().await[0];
            assert!((1_000 - cost..=1_001 - cost).contains(&remaining), "a cost of {cost} leaves {remaining}");
            assert_eq!(refusal(&node, tokens(1_001)).await, Some(RejectionKind::NeverFits));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gathers_puts_off_its_merge_until_it_has_every_part() {
    // Each shard holds a fraction of a unit, which a merge would round away.
    let rig = Rig::new([Limit::daily_quota("tokens", 1_001)]).await;
    rig.reshard(4).await;
    sleep(secs(70)).await;
    assert_eq!(admitted(&rig.builder().serverless(true).build().unwrap(), tokens(1_001), 2).await, 1);
    assert_eq!(rig.status(tokens(1)).await.shards(), 1);
}

#[tokio::test(start_paused = true)]
async fn of_two_nodes_that_gather_at_once_one_is_admitted_and_the_other_takes_nothing() {
    let rig = Rig::new([Limit::daily_quota("tokens", 1_000)]).await;
    rig.reshard(4).await;
    let (a, b) = (rig.node(), rig.node());
    let (by_a, by_b) = tokio::join!(admitted(&a, tokens(700), 1), admitted(&b, tokens(700), 1));
    assert_eq!(by_a + by_b, 1);
    sleep(ms(1_500)).await;
    assert_eq!(rig.remaining().await, [300]);
}

#[tokio::test(start_paused = true)]
async fn a_debt_follows_a_reshard_that_came_while_its_lease_was_open() {
    for limit in thousand_a_day() {
        let rig = Rig::new([limit]).await;
        let mut lease = rig.node().acquire(tokens(100)).await.unwrap();
        rig.reshard(8).await;
        lease.set_cost("tokens", 1_500);
        lease.commit().await.unwrap();
        assert_eq!(rig.status(tokens(1)).await.debt(), 500);
        assert_eq!(admitted(&rig.node(), tokens(1), 20).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharded_bucket_that_went_idle_merges_and_is_then_deleted_whole() {
    let rig = Rig::new([Limit::per_minute("tokens", 1_000)]).await;
    let node = rig.node();
    rig.reshard(8).await;
    assert_eq!(admitted(&node, tokens(1), 20).await, 20);
    sleep(4 * DAY).await;
    rig.table.delete_expired();
    assert_eq!(admitted(&node, tokens(1), 2).await, 2);
    sleep(secs(1)).await;
    assert_eq!(rig.status(tokens(1)).await.shards(), 1);
    sleep(4 * DAY).await;
    rig.table.delete_expired();
    assert_eq!(rig.table.items(), []);
}
