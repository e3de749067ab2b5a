//! A raise keeps the units that were used, a cut makes no debt, and nodes that disagree make no units.

use tokio::time::sleep;
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Limit, LimitSource};

use crate::rig::{DAY, Rig, admitted, tenant, tokens};
use crate::support::{ms, secs};

fn weekly(amount: u64) -> Limit {
    Limit::new("tokens", amount, 7 * DAY)
}

fn under(limit: Limit) -> Charge {
    tenant().limits([limit])
}

async fn store(rig: &Rig, scope: Scope, limit: Limit) {
    rig.node().admin().set_limits(scope, [limit]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_raise_in_code_or_in_the_table_keeps_the_units_used() {
    for scope in [None, Some(Scope::entity("tenant")), Some(Scope::system())] {
        let rig = Rig::new([weekly(5)]).await;
        let node = rig.builder().config_cache_time(secs(1)).build().unwrap();
        assert_eq!(admitted(&node, tenant(), 9).await, 5);
        let mut raised = under(weekly(50));
        if let Some(scope) = scope.clone() {
            store(&rig, scope, weekly(50)).await;
            assert_eq!(rig.node().admin().status("tenant", "api").await.unwrap().statuses()[0].remaining(), 45);
            sleep(secs(1)).await;
            raised = tenant();
        }
        assert_eq!(rig.status(raised.clone()).await.remaining(), 45);
        let total = admitted(&node, raised.clone(), 20).await + admitted(&rig.node(), raised, 40).await;
        assert_eq!(total, 45, "{scope:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_raise_keeps_the_units_used_on_every_shard() {
    let rig = Rig::new([weekly(200)]).await;
    assert_eq!(admitted(&rig.node(), tokens(40), 1).await, 1);
    rig.reshard(4).await;
    assert_eq!(admitted(&rig.node(), tokens(30), 3).await, 3);
    let raised = |cost| under(weekly(2_000)).cost("tokens", cost);
    assert_eq!(rig.status(raised(1)).await.remaining(), 1_870);
    assert_eq!(admitted(&rig.node(), raised(1), 1).await + admitted(&rig.node(), raised(1_869), 1).await, 2);
    assert_eq!(admitted(&rig.node(), raised(1), 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_raise_keeps_a_debt_in_units_whether_it_came_before_or_after() {
    for (ends_after, knows) in [(false, true), (true, true), (true, false)] {
        let rig = Rig::new([Limit::per_minute("tokens", 1_000)]).await;
        let node = rig.node();
        let mut lease = Some(node.acquire(tokens(1_000)).await.unwrap());
        lease.iter_mut().for_each(|lease| lease.set_cost("tokens", 31_000));
        if let Some(lease) = lease.take_if(|_| !ends_after) {
            lease.commit().await.unwrap();
        }
        let informed = if knows { node } else { rig.node() };
        informed.admin().set_limits(Scope::entity("tenant"), [Limit::per_minute("tokens", 1_000_000)]).await.unwrap();
        assert_eq!(admitted(&informed, tokens(1_000), 1).await, 1);
        drop(lease);
        sleep(ms(300)).await;
        let left = rig.status(tenant()).await.remaining();
        assert!((968_000..976_000).contains(&left), "{left}: after {ends_after}, knows {knows}");
        assert_eq!(admitted(&informed, tokens(960_000), 1).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_that_outlasts_a_raise_is_repaid_at_the_new_rate() {
    let rig = Rig::new([Limit::per_minute("tokens", 1_000)]).await;
    let node = rig.node();
    node.acquire(tokens(1)).await.unwrap().set_cost("tokens", 30_000);
    sleep(ms(50)).await;
    let raised = under(Limit::per_minute("tokens", 10_000));
    let wait = node.acquire(raised.clone()).await.unwrap_err().retry_after().unwrap();
    assert!((secs(119)..secs(121)).contains(&wait), "{wait:?}");
    sleep(wait).await;
    assert_eq!(admitted(&node, raised, 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_refund_after_a_raise_gives_back_its_units_and_not_its_share() {
    for knows in [false, true] {
        let rig = Rig::new([weekly(10)]).await;
        let node = rig.node();
        let mut lease = node.acquire(tokens(9)).await.unwrap();
        let (informed, raised) = (if knows { node } else { rig.node() }, under(weekly(1_000)));
        assert_eq!(admitted(&informed, raised.clone().cost("tokens", 900), 1).await, 1);
        lease.set_cost("tokens", 4);
        lease.commit().await.unwrap();
        assert_eq!(rig.status(raised).await.remaining(), 96, "knows {knows}");
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_have_not_heard_of_a_raise_cost_the_tenant_only_units() {
    for scope in [Scope::entity("tenant"), Scope::resource("api")] {
        let rig = Rig::new([weekly(10)]).await;
        let nodes = [rig.node(), rig.node()];
        assert_eq!(admitted(&nodes[0], tenant(), 1).await + admitted(&nodes[1], tenant(), 1).await, 2);
        nodes[1].admin().set_limits(scope.clone(), [weekly(100)]).await.unwrap();
        let mut total = 2;
        for node in nodes.iter().cycle().take(40) {
            total += admitted(node, tenant(), 1).await;
            sleep(ms(400)).await;
        }
        assert_eq!((total, admitted(&nodes[1], tenant(), 100).await), (42, 58), "{scope}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_from_before_a_raise_in_the_charge_keeps_its_units_on_a_node_that_never_hears() {
    let rig = Rig::new([]).await;
    let per_day = |amount, cost| under(Limit::per_day("tokens", amount)).cost("tokens", cost);
    let (informed, mut lease) = (rig.node(), rig.node().acquire(per_day(1_000, 1_000)).await.unwrap());
    assert_eq!(admitted(&informed, per_day(1_000_000, 1), 1).await, 1);
    sleep(secs(30)).await;
    lease.set_cost("tokens", 31_000);
    lease.commit().await.unwrap();
    assert_eq!(admitted(&informed, per_day(1_000_000, 969_000), 1).await, 1);
    assert_eq!(admitted(&informed, per_day(1_000_000, 1_000), 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_held_to_less_than_the_default_stays_within_its_own_limit() {
    for nodes in [1, 2] {
        let rig = Rig::new([weekly(1_000)]).await;
        let nodes: Vec<_> = (0..nodes).map(|_| rig.node()).collect();
        let mut strict = 0;
        for round in 0..100 {
            admitted(nodes.last().unwrap(), tenant(), 1).await;
            strict += admitted(&nodes[0], under(weekly(10)), 3).await;
            sleep(secs(round % 20)).await;
        }
        assert_eq!(strict, 9);
    }
}

#[tokio::test(start_paused = true)]
async fn two_amounts_that_stay_are_held_to_the_larger_and_after_ten_minutes_each_to_its_own() {
    let rig = Rig::new([]).await;
    let (nodes, mut admissions) = ([rig.node(), rig.node()], Vec::new());
    for _ in 0..120 {
        let small = admitted(&nodes[0], under(weekly(10)), 1).await;
        admissions.push((small, admitted(&nodes[1], under(weekly(1_000)), 1).await));
        sleep(secs(10)).await;
    }
    let all: usize = admissions.iter().map(|(small, large)| small + large).sum();
    let small_later: usize = admissions[61..].iter().map(|(small, _)| small).sum();
    assert!(all + rig.status(under(weekly(1_000))).await.remaining() as usize <= 1_002 && small_later <= 10);
}

#[tokio::test(start_paused = true)]
async fn refunds_and_raises_are_exact_after_an_earlier_raise_and_cut() {
    let rig = Rig::new([]).await;
    for (amount, cost) in [(1_000, 100), (100_000, 100)] {
        store(&rig, Scope::entity("tenant"), weekly(amount)).await;
        assert_eq!(admitted(&rig.node(), tokens(cost), 1).await, 1);
    }
    store(&rig, Scope::entity("tenant"), weekly(1_000)).await;
    let lease = rig.node().acquire(tokens(900)).await.unwrap();
    rig.node().admin().top_up("tenant", "api", "tokens", 2, "order").await.unwrap();
    lease.compensate().await.unwrap();
    assert_eq!(rig.remaining().await, [1_000]);

    // The refund has left a mark of 1,000 far beyond the level.
    store(&rig, Scope::entity("tenant"), weekly(10)).await;
    assert_eq!(admitted(&rig.node(), tenant(), 12).await, 10);
    store(&rig, Scope::entity("tenant"), weekly(100)).await;
    assert_eq!(rig.remaining().await, [90]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_keeps_the_share_and_a_later_raise_keeps_the_units_used_since() {
    let rig = Rig::new([]).await;
    store(&rig, Scope::entity("tenant"), weekly(100)).await;
    assert_eq!(admitted(&rig.node(), tokens(50), 1).await, 1);
    store(&rig, Scope::entity("tenant"), weekly(10)).await;
    let status = rig.status(tenant()).await;
    assert_eq!((status.remaining(), status.debt()), (5, 0));
    assert_eq!(admitted(&rig.node(), tenant(), 9).await, 5);
    store(&rig, Scope::entity("tenant"), weekly(100)).await;
    assert_eq!(admitted(&rig.node(), tenant(), 60).await, 45);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_seen_a_cut_in_the_charge_does_not_raise_to_the_old_amount() {
    let rig = Rig::new([]).await;
    let (earlier, later) = (rig.node(), rig.node());
    assert_eq!(admitted(&earlier, under(Limit::per_second("tokens", 100)), 1).await, 1);
    sleep(secs(3)).await;
    let cut = under(Limit::per_second("tokens", 4));
    assert_eq!(admitted(&later, cut.clone(), 3).await + admitted(&earlier, cut, 3).await, 4);
}

#[tokio::test(start_paused = true)]
async fn amounts_without_end_do_not_grow_the_item() {
    let rig = Rig::new([]).await;
    for amount in (1_000..1_020).rev().chain(1_020..1_040) {
        assert_eq!(admitted(&rig.node(), under(weekly(amount)), 1).await, 1);
        let marks = rig.only_item().1.as_object().unwrap().keys().filter(|name| name.starts_with("e:")).count();
        assert!(marks <= 4, "{marks} marks at {amount}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_top_up_and_status_follow_a_limit_that_has_moved_from_the_charge_to_the_table() {
    let moves = [
        (Limit::daily_quota("tokens", 2_000), Limit::monthly_quota("tokens", 1_000), 600),
        (weekly(200), weekly(1_000), 600),
        (weekly(5_000), weekly(1_000), 600),
        // The bucket is drained under the new amount, so the request that shows the move is refused.
        (Limit::daily_quota("tokens", 1_000), Limit::daily_quota("tokens", 100), 1),
    ];
    for ((old, new, cost), shards) in moves.iter().flat_map(|moved| [(moved, 1), (moved, 4)]) {
        let rig = Rig::new([]).await;
        rig.reshard(shards).await;
        assert_eq!(admitted(&rig.node(), under(old.clone()).cost("tokens", 10), 10).await, 10);
        store(&rig, Scope::resource("api"), new.clone()).await;
        admitted(&rig.node(), tokens(*cost), 1).await;
        sleep(ms(100)).await;

        let (admin, before) = (rig.node().admin(), rig.status(tenant()).await);
        let after = before.remaining() + 500 - before.debt();
        admin.top_up("tenant", "api", "tokens", 500, "order").await.unwrap();
        let standing = admin.status("tenant", "api").await.unwrap();
        let status = standing.statuses().iter().find(|status| status.limit().name() == "tokens").unwrap();
        let seen = (status.limit(), status.source(), status.remaining(), rig.status(tenant()).await.remaining());
        assert_eq!(seen, (new, LimitSource::Resource, after, after), "{old} on {shards} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn the_request_that_raises_a_sharded_rate_can_gather_from_the_new_shards() {
    let per_day = |amount| Limit::per_day("tokens", amount);
    let rig = Rig::new([per_day(1_000)]).await;
    rig.reshard(8).await;
    assert_eq!(admitted(&rig.node(), tokens(900), 1).await, 1);
    let node = rig.builder().serverless(true).default_limits([per_day(2_000)]).build().unwrap();
    assert_eq!(admitted(&node, tokens(1_000), 1).await, 1);
}
