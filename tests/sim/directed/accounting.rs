//! Several limits, several buckets, changing config, and TTL.

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_dynamo_limit::{Charge, Limit, RejectionKind};

use crate::rig::{DAY, Rig, admitted, refusal, tenant, tokens};
use crate::support::{ms, secs};

fn key_in_organisation(key: &str) -> Charge {
    let organisation = Charge::new("organisation", "api").limits([Limit::per_hour("requests", 10)]);
    Charge::new(key, "api").also(organisation)
}

#[tokio::test(start_paused = true)]
async fn a_key_over_its_limit_does_not_drain_its_organisation() {
    let node = Rig::new([Limit::per_hour("requests", 5)]).await.node();
    assert_eq!(admitted(&node, key_in_organisation("a"), 50).await, 5);
    assert_eq!(admitted(&node, key_in_organisation("b"), 50).await, 5);
    assert_eq!(admitted(&node, key_in_organisation("c"), 50).await, 0);
    assert_eq!(admitted(&node, Charge::new("c", "api"), 50).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_floods_many_nodes_at_once_does_not_drain_its_organisation() {
    for (nodes, serverless) in [(1, false), (5, false), (50, true)] {
        let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
        let fleet: Vec<_> = (0..nodes).map(|_| rig.builder().serverless(serverless).build().unwrap()).collect();
        let flood = fleet.iter().cycle().take(50).map(|node| admitted(node, key_in_organisation("a"), 1));
        assert_eq!(join_all(flood).await.iter().sum::<usize>(), 5, "{nodes} nodes");
        sleep(ms(1_500)).await;
        assert_eq!(admitted(&fleet[0], key_in_organisation("b"), 10).await, 5, "{nodes} nodes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_one_limit_costs_nothing_of_another() {
    let rig = Rig::new([Limit::per_hour("rpm", 10), Limit::per_hour("tpm", 100).unit("tokens")]).await;
    let (stale, other) = (rig.node(), rig.node());
    assert_eq!(admitted(&stale, tokens(10), 1).await, 1);
    assert_eq!(admitted(&other, tokens(90), 1).await, 1);

    for node in [stale, other, rig.node()] {
        let rejection = node.acquire(tokens(50)).await.unwrap_err();
        assert_eq!(rejection.violated().map(|status| status.limit().name()).collect::<Vec<_>>(), ["tpm"]);
    }
    assert_eq!(rig.remaining().await, [8, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_limit_holds_while_half_the_fleet_does_not_know_it() {
    let (rpm, tpm) = (Limit::per_hour("api.rpm", 20), Limit::per_hour("llm-tpm", 500).unit("tokens"));
    let rig = Rig::new([rpm.clone()]).await;
    let (old, new) = (rig.node(), rig.builder().default_limits([rpm, tpm]).build().unwrap());
    assert_eq!(admitted(&old, tokens(100), 2).await, 2);

    let (mut by_old, mut by_new) = (2, 0);
    for _ in 0..30 {
        by_old += admitted(&old, tokens(100), 1).await;
        by_new += admitted(&new, tokens(100), 1).await;
    }
    assert_eq!((by_old, by_new), (15, 5));
}

#[tokio::test(start_paused = true)]
async fn one_name_with_two_windows_keeps_the_slow_one() {
    let rig = Rig::new([]).await;
    let hourly = tenant().limits([Limit::per_hour("requests", 100)]);
    let each_second = tenant().limits([Limit::per_second("requests", 100)]);
    let (nodes, mut total) = ([rig.node(), rig.node()], 0);
    for node in nodes.iter().cycle().take(10) {
        total += admitted(node, hourly.clone(), 30).await;
        assert_eq!(admitted(node, each_second.clone(), 30).await, 30);
        sleep(secs(2)).await;
    }
    assert_eq!(total, 100);
}

#[tokio::test(start_paused = true)]
async fn a_request_is_not_held_to_the_amount_of_one_that_hung_up_ahead_of_it() {
    for (ahead, own, expected) in [(5, 1_000, 1), (1_000, 5, 0)] {
        let charge = |amount, cost| tokens(cost).limits([Limit::daily_quota("tokens", amount)]);
        let rig = Rig::new([]).await;
        let node = rig.node();
        assert_eq!(admitted(&node, charge(5, 4), 1).await, 1);
        sleep(secs(2)).await;
        let (hung_up, admitted) =
            tokio::join!(timeout(ms(1), node.acquire(charge(ahead, 1))), admitted(&node, charge(own, 3), 1));
        assert!(hung_up.is_err());
        assert_eq!(admitted, expected, "3 more than 4 of {own}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_item_admits_a_full_burst_whether_or_not_ttl_has_deleted_it() {
    for is_deleted in [false, true] {
        let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
        let node = rig.node();
        assert_eq!(admitted(&node, tenant(), 9).await, 5);
        sleep(3 * DAY).await;
        if is_deleted {
            assert_eq!(rig.table.delete_expired(), 1);
        }
        assert_eq!(admitted(&node, tenant(), 3).await + admitted(&rig.node(), tenant(), 9).await, 5);
        assert_eq!(rig.table.delete_expired(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn ttl_never_forgives_debt() {
    let rig = Rig::new([Limit::per_day("tokens", 100)]).await;
    let mut lease = rig.node().acquire(tokens(1)).await.unwrap();
    lease.set_cost("tokens", 3_000);
    lease.commit().await.unwrap();
    for day in 1..29 {
        sleep(DAY).await;
        assert_eq!(rig.table.delete_expired(), 0, "day {day}");
        assert_eq!(refusal(&rig.node(), tokens(1)).await, Some(RejectionKind::Limited), "day {day}");
    }
    sleep(7 * DAY).await;
    assert_eq!(rig.table.delete_expired(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_knows_only_a_fast_limit_does_not_let_ttl_forgive_a_slow_one() {
    for slow in [Limit::new("slow", 1, 365 * DAY), Limit::monthly_quota("slow", 1)] {
        let rig = Rig::new([]).await;
        let (slow, fast) = (tenant().limits([slow]), tenant().limits([Limit::per_second("fast", 10)]));
        let hasty = rig.node();
        assert_eq!(admitted(&hasty, fast.clone(), 1).await, 1);
        assert_eq!(admitted(&rig.node(), slow.clone(), 2).await, 1);
        assert_eq!(admitted(&hasty, fast, 1).await, 1);
        sleep(15 * DAY).await;
        assert_eq!(rig.table.delete_expired(), 0);
        assert_eq!(admitted(&rig.node(), slow, 1).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn limits_that_have_refilled_and_are_no_longer_used_leave_the_item() {
    let rig = Rig::new([Limit::per_minute("kept", 10)]).await;
    assert_eq!(admitted(&rig.node(), tenant().limits([Limit::per_minute("dropped", 10)]), 1).await, 1);
    assert!(rig.only_item().1.to_string().contains("dropped"));
    sleep(DAY).await;
    assert_eq!(admitted(&rig.node(), tenant(), 1).await, 1);
    assert!(!rig.only_item().1.to_string().contains("dropped"));
}

#[tokio::test(start_paused = true)]
async fn namespaces_share_nothing() {
    let rig = Rig::new([Limit::per_hour("requests", 3)]).await;
    let node = |namespace: &str| rig.builder().namespace(namespace).build().unwrap();
    let long = "n".repeat(10_000);
    for namespace in ["default", "", "a", "A", "a#b", "a\\", "default#b#tenant", &long, &long[1..]] {
        assert_eq!(admitted(&node(namespace), tenant(), 2).await, 2, "{namespace:.20}");
        assert_eq!(admitted(&node(namespace), tenant(), 2).await, 1, "{namespace:.20}");
    }
    assert_eq!(rig.remaining().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_with_no_limit_admits_with_no_write() {
    let rig = Rig::new([Limit::per_hour("requests", 1)]).await;
    assert_eq!(admitted(&rig.node(), tenant().limits([Limit::unlimited("requests")]), 20).await, 20);
    assert_eq!(admitted(&rig.node(), Charge::exempt(), 20).await, 20);
    let bill = rig.table.bill();
    // The stored limits, and the notes of changes to them.
    assert_eq!((bill.reads(), bill.writes()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_most_limits_with_the_longest_names_fit_dynamodbs_expressions() {
    let kinds: [fn(String, u64) -> Limit; 2] = [Limit::per_hour, Limit::daily_quota];
    for kind in kinds {
        let limits =
            |prefix: &'static str| (0..32).map(move |n| kind(format!("{prefix}{n:063}"), 1_000).unit("tokens"));
        let rig = Rig::new(limits("a")).await;
        rig.table.start_log();
        // Levels that have run out are removed in the same write, which makes it longer still.
        assert_eq!(admitted(&rig.builder().default_limits(limits("b")).build().unwrap(), tenant(), 1).await, 1);
        sleep(2 * DAY).await;
        let node = rig.node();
        for true_cost in [10, 30, 0] {
            let mut lease = node.acquire(tokens(10)).await.unwrap();
            lease.set_cost("tokens", true_cost);
            lease.commit().await.unwrap();
        }
        rig.reshard(2).await;
        assert_eq!(admitted(&node, tokens(10), 2).await, 2);
        assert_eq!(rig.remaining().await, [940; 32]);

        for logged in rig.table.take_log() {
            let text = |member: &str| logged.call.request[member].as_str().unwrap_or_default();
            assert!(text("UpdateExpression").len() <= 4_096 && text("ConditionExpression").len() <= 4_096);
            // The service also takes at most 300 operators and functions in an update.
            assert!(text("UpdateExpression").matches(['+', '-', '(']).count() <= 300);
        }
        assert_eq!(rig.table.bill().invalid, 0);
    }
}
