//! Requests that charge an entity and its ancestors.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_dynamo_limit::admin::{Access, EntityFields, Scope};
use tower_dynamo_limit::{Limit, RejectionKind};

use super::fleet::{Fleet, admitted, charge, refusal, settle};
use crate::support::{ms, run_paused, secs};

const LEVELS: [&str; 4] = ["org", "team", "user", "key"];

async fn four_levels(limit: impl Fn(&str) -> Limit) -> Fleet {
    let fleet = Fleet::new().await;
    fleet.chain(&LEVELS).await;
    for level in LEVELS {
        fleet.admin.set_limits(Scope::entity(level), [limit(level)]).await.unwrap();
    }
    fleet
}

#[test]
fn a_request_charges_every_level_or_none() {
    run_paused(async {
        let fleet = four_levels(|level| Limit::daily_quota("daily", if level == "team" { 3 } else { 10 })).await;
        let node = fleet.node([]);
        assert_eq!(admitted(&node, charge("key"), 8).await, 3);
        let rejection = node.acquire(charge("key")).await.unwrap_err();
        assert_eq!(rejection.violated().map(|status| status.entity()).collect::<Vec<_>>(), ["team"]);
        settle().await;
        assert_eq!(fleet.remaining("key").await, [7, 7, 0, 7]);
    });
}

#[test]
fn a_key_over_its_limit_does_not_spend_its_siblings_share() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "a"]).await;
        fleet.admin.create_entity("b", EntityFields::new().parent("org")).await.unwrap();
        fleet.admin.set_limits(Scope::entity("org"), [Limit::per_hour("org", 10)]).await.unwrap();
        let node = fleet.node([Limit::per_hour("key", 5)]);
        let flood = join_all((0..50).map(|_| node.acquire(charge("a")))).await;
        assert_eq!(flood.iter().flatten().count(), 5);
        assert_eq!(admitted(&node, charge("b"), 8).await, 5);
    });
}

#[test]
fn a_cascade_stops_where_it_is_off_and_follows_a_move() {
    run_paused(async {
        let fleet = four_levels(|_| Limit::daily_quota("daily", 10)).await;
        let node = fleet.node([]);
        node.admin().update_entity("user", EntityFields::new().cascade(false)).await.unwrap();
        assert_eq!(admitted(&node, charge("key"), 2).await, 2);
        assert_eq!(fleet.remaining("key").await, [8, 8]);
        assert_eq!(fleet.remaining("team").await, [10, 10]);

        node.admin().move_entity("key", Some("org")).await.unwrap();
        assert_eq!(admitted(&node, charge("key"), 1).await, 1);
        assert_eq!(fleet.remaining("key").await, [7, 9]);
        assert_eq!(fleet.remaining("user").await, [8]);
    });
}

#[test]
fn a_disabled_ancestor_refuses_all_below_it() {
    run_paused(async {
        let fleet = four_levels(|_| Limit::daily_quota("daily", 10)).await;
        fleet.admin.set_access(Scope::entity("org"), Access::Disabled).await.unwrap();
        fleet.admin.set_access(Scope::entity("key"), Access::Exempt).await.unwrap();
        assert_eq!(refusal(&fleet.node([]), charge("key")).await, RejectionKind::Disabled);
        let standing = fleet.admin.status("key", "api").await.unwrap();
        assert_eq!((standing.access(), standing.access_scope()), (Access::Disabled, Some(&Scope::entity("org"))));
    });
}

#[test]
fn a_cold_key_reads_its_limits_once_and_a_warm_one_not_at_all() {
    run_paused(async {
        let fleet = Fleet::new().await;
        for scope in [Scope::system(), Scope::resource("api"), Scope::entity("key")] {
            fleet.admin.set_limits(scope, [Limit::per_hour("hourly", 100)]).await.unwrap();
        }
        // A node that starts just after a change reads its limits twice.
        sleep(secs(10)).await;
        let node = fleet.node([]);
        // The node has been idle before each request, and so reads the notes of changes too.
        for reads in [2, 1, 1] {
            fleet.table.take_bill();
            assert_eq!(admitted(&node, charge("key"), 1).await, 1);
            let bill = fleet.table.take_bill();
            assert_eq!((bill.reads(), bill.writes()), (reads, 1));
            sleep(secs(10)).await;
        }
    });
}

/// A round trip takes 4 to 6 ms.
#[test]
fn a_warm_cascade_takes_one_round_trip_and_a_hot_one_none() {
    run_paused(async {
        let fleet = four_levels(|_| Limit::per_second("rps", 100_000)).await;
        fleet.admin.create_entity("sibling", EntityFields::new().parent("user")).await.unwrap();
        sleep(secs(10)).await;
        let node = fleet.node([]);
        let timed = async |entity| {
            let began = Instant::now();
            assert_eq!(admitted(&node, charge(entity), 1).await, 1);
            began.elapsed()
        };
        assert!(timed("key").await <= ms(18), "the key is read, then all of its ancestors, then all are claimed");
        sleep(secs(2)).await;
        assert!(timed("sibling").await <= ms(12), "a cold key below warm ancestors makes one round of reads");
        sleep(secs(2)).await;
        fleet.table.take_bill();
        assert!(timed("key").await <= ms(6));
        let bill = fleet.table.take_bill();
        assert_eq!((bill.reads(), bill.writes()), (1, 4), "the notes are read beside the claims");

        let mut waits = Vec::new();
        for _ in 0..1500 {
            waits.push(timed("key").await);
            sleep(ms(1)).await;
        }
        assert_eq!(waits[1000..].iter().filter(|wait| !wait.is_zero()).count(), 0);
    });
}

#[test]
fn the_parent_of_a_hundred_children_shards_alone_and_is_always_charged() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org"]).await;
        fleet.admin.set_limits(Scope::entity("org"), [Limit::monthly_quota("plan", 100_000)]).await.unwrap();
        let keys: Vec<_> = (0..100).map(|key| format!("key-{key}")).collect();
        for key in &keys {
            fleet.admin.create_entity(key, EntityFields::new().parent("org")).await.unwrap();
        }
        let builder = || fleet.builder().default_limits([Limit::daily_quota("daily", 1000)]);
        let nodes = [(); 10].map(|()| builder().serverless(true).partition_wcu(40).build().unwrap());
        let client = async |(index, key): (usize, &String)| {
            sleep(ms(10 * index as u64)).await;
            for _ in 0..8 {
                nodes[index % 10].acquire(charge(key)).await.unwrap().commit().await.unwrap();
                sleep(secs(1)).await;
            }
        };
        join_all(keys.iter().enumerate().map(client)).await;

        let capacity = fleet.admin.capacity("api").await.unwrap();
        let (parent, children) = capacity.statuses().split_last().unwrap();
        assert!(parent.shards() > 1);
        assert_eq!(parent.remaining(), 100_000 - 800);
        assert_eq!(children.len(), 100);
        assert!(children.iter().all(|child| (child.shards(), child.remaining()) == (1, 992)));

        fleet.admin.top_up("org", "api", "plan", 1000, "order").await.unwrap();
        let standing = fleet.admin.status("org", "api").await.unwrap();
        assert_eq!((standing.statuses()[0].remaining(), standing.statuses()[0].shards()), (100_200, parent.shards()));
    });
}
