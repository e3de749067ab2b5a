//! A quota is a customer's money: what was bought can be spent, and what was not used comes back.

use futures_util::future::try_join_all;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, NeverFits};
use tower_dynamo_limit::admin::{Scope, UsageQuery};
use tower_dynamo_limit::{Limit, RateLimiter};

use crate::rig::{DAY, Rig, admitted, refusal, tenant, tokens};
use crate::support::{Capacity, Clock, Table, ms, secs};

async fn top_up(rig: &Rig, units: u64, id: &str) {
    assert!(rig.node().admin().top_up("tenant", "api", "tokens", units, id).await.unwrap());
}

async fn reset(rig: &Rig, limit: Option<&str>, id: &str) {
    assert!(rig.node().admin().reset("tenant", "api", limit, id).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_amount_passes_while_top_ups_cover_it() {
    for (amount, shards) in [(10, 1), (100, 4)] {
        let rig = Rig::new([Limit::monthly_quota("tokens", amount)]).await;
        rig.reshard(shards).await;
        let node = rig.node();
        assert_eq!(refusal(&node, tokens(amount + 1)).await, Some(NeverFits));
        top_up(&rig, 10 * amount, "order").await;
        sleep(secs(1)).await;
        assert!(!rig.status(tokens(amount + 1)).await.is_violated());
        assert_eq!(refusal(&node, tokens(amount + 1)).await, None);
        assert_eq!(refusal(&node, tokens(10 * amount)).await, Some(NeverFits));
        assert_eq!(refusal(&node, tokens(10 * amount - 1)).await, None);
        assert_eq!(refusal(&node, tokens(1)).await, Some(Limited));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_restores_the_amount_and_keeps_the_top_ups_that_are_unspent() {
    for (before, after, expected) in [(1_000, 0, 1_500), (0, 200, 1_500), (1_000, 200, 1_300), (400, 1_100, 1_000)] {
        let rig = Rig::new([Limit::monthly_quota("tokens", 1_000)]).await;
        assert_eq!(admitted(&rig.node(), tokens(before), 1).await, 1);
        top_up(&rig, 300, "first").await;
        top_up(&rig, 200, "second").await;
        assert_eq!(admitted(&rig.node(), tokens(after), 1).await, 1);
        rig.reshard(4).await;
        for id in ["reset", "again"] {
            reset(&rig, None, id).await;
            assert_eq!(rig.remaining().await, [expected], "{before} before, {after} after");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refunds_outlive_top_ups_and_reshards() {
    for serverless in [false, true] {
        let limits =
            [Limit::monthly_quota("tokens", 100_000), Limit::new("rate", 100_000, 36_000 * DAY).unit("tokens")];
        let rig = Rig::new(limits).await;
        let (node, mut leases) = (rig.builder().serverless(serverless).build().unwrap(), Vec::new());
        for (step, shards) in [1, 4, 8, 2, 1].into_iter().enumerate() {
            rig.reshard(shards).await;
            leases.extend(try_join_all((0..4).map(|_| node.acquire(tokens(1_000)))).await.unwrap());
            top_up(&rig, 10, &step.to_string()).await;
            if step % 2 == 1 {
                leases.remove(0).compensate().await.unwrap();
            }
        }
        for mut lease in leases {
            lease.set_cost("tokens", 100);
            lease.commit().await.unwrap();
        }
        node.shutdown().await.unwrap();
        assert_eq!(rig.remaining().await, [100_000 + 50 - 1_800, 100_000 - 1_800], "serverless {serverless}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_ends_the_refunds_of_its_own_limit_only() {
    let rig = Rig::new([Limit::daily_quota("tokens", 1_000), Limit::monthly_quota("plan", 1_000).unit("tokens")]).await;
    let lease = rig.node().acquire(tokens(600)).await.unwrap();
    reset(&rig, Some("tokens"), "reset").await;
    assert_eq!(admitted(&rig.node(), tokens(100), 1).await, 1);
    lease.compensate().await.unwrap();
    assert_eq!(rig.remaining().await, [900, 900]);
}

#[tokio::test(start_paused = true)]
async fn refunds_admit_nothing_once_a_quota_is_cut_below_its_use() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10_000_000)]).await;
    let node = rig.builder().config_cache_time(secs(1)).build().unwrap();
    let request = async |node: RateLimiter, number: u64| {
        sleep(ms(10 * number)).await;
        let Ok(mut lease) = node.acquire(tokens(1_000)).await else { return 0 };
        sleep(secs(2)).await;
        lease.set_cost("tokens", 100);
        number
    };
    let requests: Vec<_> = (0..1_500).map(|number| tokio::spawn(request(node.clone(), number))).collect();
    sleep(secs(5)).await;
    rig.node().admin().set_limits(Scope::entity("tenant"), [Limit::daily_quota("tokens", 10_000)]).await.unwrap();
    let last = try_join_all(requests).await.unwrap().into_iter().max().unwrap();
    assert!((500..=605).contains(&last), "request {last} was admitted");
    node.shutdown().await.unwrap();
    assert_eq!(rig.status(tenant()).await.debt(), 100 * (last + 1) - 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_true_cost_belongs_to_the_period_in_which_its_request_was_admitted() {
    let end_of_month = Clock::MIDDAY + 16 * DAY + DAY / 2;
    for (estimate, cost) in [(10, 900), (0, 900), (900, 10)] {
        let table = Table::starting_at(end_of_month - secs(6), 1, Capacity::default());
        let rig = Rig::on(table, [Limit::monthly_quota("tokens", 1_000)]).await;
        let node = rig.builder().record_usage(DAY).build().unwrap();
        let mut lease = node.acquire(tokens(estimate)).await.unwrap();
        sleep(secs(10)).await;
        assert_eq!(admitted(&node, tokens(50), 1).await, 1);
        lease.set_cost("tokens", cost);
        lease.commit().await.unwrap();
        node.shutdown().await.unwrap();
        assert_eq!(rig.remaining().await, [950]);
        let hours = node.admin().usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
        assert_eq!(hours.iter().map(|hour| hour.units()["tokens"]).collect::<Vec<_>>(), [cost, 50]);
    }
}
