//! Leases that other processes settle, and charges that have no lease.

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_dynamo_limit::ErrorKind::{Conflict, Invalid, Misconfigured, NotFound, Unavailable};
use tower_dynamo_limit::RejectionKind::Limited;
use tower_dynamo_limit::admin::{Scope, UsageQuery};
use tower_dynamo_limit::{Charge, FailureMode, LeaseToken, Limit, RateLimiter};

use crate::rig::{DAY, HOUR, Rig, admitted, refusal, tenant, tokens};
use crate::support::{Call, Fault, ms, secs};

/// A rate that refills no whole unit in a test, a quota, and one permit.
async fn rig() -> Rig {
    let limits =
        [Limit::new("rate", 1_000, 9_000 * DAY).unit("tokens"), Limit::monthly_quota("quota", 1_000).unit("tokens")];
    Rig::new(limits.into_iter().chain([Limit::concurrent("jobs", 1)])).await
}

/// It goes through text, as it would through a queue.
async fn issue(node: &RateLimiter, estimate: u64) -> LeaseToken {
    let lease = node.acquire(tokens(estimate)).await.unwrap();
    lease.into_token(secs(60)).await.unwrap().to_string().parse().unwrap()
}

async fn commit(node: &RateLimiter, token: &LeaseToken, cost: u64) -> Result<bool, tower_dynamo_limit::ErrorKind> {
    node.commit_token(token, [("tokens", cost)]).await.map_err(|error| error.kind())
}

fn is_on_token(call: &Call) -> bool {
    call.is_write() && call.keys[0].sk == "lease"
}

#[tokio::test(start_paused = true)]
async fn any_node_settles_a_token_once_however_many_are_sent_it() {
    for (shards, cost) in [(1, 120), (1, 700), (4, 0), (4, 120), (4, 700)] {
        let rig = rig().await;
        let issuer = rig.node();
        let token = issue(&issuer, 500).await;
        issuer.shutdown().await.unwrap();
        rig.reshard(shards).await;
        assert_eq!((rig.remaining().await, refusal(&issuer, tokens(1)).await), (vec![500, 500, 0], Some(Limited)));
        let workers = [(); 3].map(|()| rig.builder().default_limits([]).serverless(true).build().unwrap());
        let mut answers =
            join_all(workers.iter().map(async |worker| commit(worker, &token, cost).await.unwrap())).await;
        answers.sort();
        assert_eq!((answers, commit(&issuer, &token, 9).await), (vec![false, false, true], Ok(false)));
        // After a split, a rate's refund goes to one shard, and is cut short once that is full.
        let (left, least_of_rate) = (rig.remaining().await, (1_000 - cost).min(500 + 500 / u64::from(shards)));
        assert_eq!(left, [least_of_rate, 1_000 - cost, 1], "{shards} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_made_up_altered_expired_or_from_another_namespace_refunds_nothing() {
    let rig = rig().await;
    let (node, token) = (rig.node(), issue(&rig.node(), 500).await);
    let text = token.to_string();
    let altered = format!("{}{}", &text[..35], if text.ends_with('0') { '1' } else { '0' });
    assert_eq!(commit(&node, &altered.parse().unwrap(), 0).await, Err(NotFound));
    assert_eq!(commit(&rig.builder().namespace("other").build().unwrap(), &token, 0).await, Err(NotFound));
    for text in ["", "dl1_", &text[..35], &text.to_uppercase(), &text.replace("dl1_", "dl1_+")] {
        assert_eq!(text.parse::<LeaseToken>().unwrap_err().kind(), Invalid);
    }
    let secret = &text[4..];
    assert!(!format!("{token:?} {:?}", rig.table.items()).contains(secret));

    sleep(secs(67)).await;
    assert_eq!(commit(&node, &token, 0).await, Err(NotFound));
    assert_eq!(node.renew_token(&token, HOUR).await.unwrap_err().kind(), NotFound);
    assert_eq!(rig.remaining().await, [500, 500, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_keeps_the_permit_and_never_shortens_a_token() {
    let rig = rig().await;
    let (node, token) = (rig.node(), issue(&rig.node(), 500).await);
    let expiry = node.renew_token(&token, 6 * DAY).await.unwrap();
    assert_eq!(node.renew_token(&token, secs(1)).await.unwrap(), expiry);
    assert_eq!(node.renew_token(&token, 8 * DAY).await.unwrap_err().kind(), Invalid);
    assert_eq!(refusal(&node, tokens(0)).await, Some(Limited));
    sleep(5 * DAY).await;
    rig.table.delete_expired();
    assert_eq!(refusal(&node, tokens(0)).await, Some(Limited));
    assert!(node.compensate_token(&token).await.unwrap());
    assert_eq!(node.renew_token(&token, HOUR).await.unwrap_err().kind(), Conflict);
    assert_eq!(rig.remaining().await, [1_000, 1_000, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_node_does_not_reuse_the_permit_that_it_has_left_to_a_token() {
    let rig = Rig::new([Limit::concurrent("jobs", 40)]).await;
    let (node, mut issued) = (rig.node(), 0);
    for _ in 0..60 {
        if let Ok(lease) = node.acquire(tenant()).await {
            issued += usize::from(lease.into_token(HOUR).await.is_ok());
        }
    }
    assert_eq!(issued, 40);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_or_a_hang_up_settles_once_or_not_at_all() {
    for fault in [Fault::FailAfter, Fault::LoseReply, Fault::Late(secs(2)), Fault::Disconnect] {
        let rig = rig().await;
        rig.table.fail_once(fault.clone(), is_on_token);
        let token = issue(&rig.builder().deadline(secs(5)).build().unwrap(), 500).await;
        rig.fail_for(secs(4), fault.clone(), is_on_token);
        let _ = commit(&rig.node(), &token, 120).await;
        sleep(secs(20)).await;
        commit(&rig.node(), &token, 120).await.unwrap();
        assert_eq!(rig.remaining().await, [880, 880, 1], "{fault:?}");
    }
    for patience in (0..40).step_by(2) {
        let rig = rig().await;
        let (node, token) = (rig.node(), issue(&rig.node(), 500).await);
        let _ = timeout(ms(patience), commit(&node, &token, 120)).await;
        sleep(secs(1)).await;
        commit(&node, &token, 120).await.unwrap();
        assert_eq!(rig.remaining().await, [880, 880, 1], "after {patience} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_cannot_become_a_token_is_compensated_unless_the_failure_mode_admits() {
    for (mode, left) in [(FailureMode::Closed, 1_000), (FailureMode::Open, 500)] {
        let rig = rig().await;
        let node = rig.builder().failure_mode(mode).build().unwrap();
        let lease = node.acquire(tokens(500)).await.unwrap();
        rig.fail_for(secs(5), Fault::FailAfter, is_on_token);
        match lease.into_token(HOUR).await {
            Ok(blank) => assert_eq!((mode, commit(&node, &blank, 0).await), (FailureMode::Open, Ok(true))),
            Err(error) => assert_eq!((mode, error.kind()), (FailureMode::Closed, Unavailable)),
        }
        sleep(secs(10)).await;
        assert_eq!(rig.remaining().await, [left, left, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_divides_the_true_cost_between_a_plan_and_its_balance_and_counts_it_in_usage() {
    for (estimate, cost) in [(100, 1_200), (1_200, 1_400), (1_400, 1_100), (1_400, 300)] {
        let rig = Rig::new(["plan=1000/5h session unit tokens pooled fallback credits".parse().unwrap()]).await;
        let node = || rig.builder().serverless(true).record_usage(DAY).build().unwrap();
        node().admin().add_to_balance("tenant", "credits", 500, "order").await.unwrap();
        let token = issue(&node(), estimate).await;
        assert_eq!(commit(&node(), &token, cost).await, Ok(true));
        assert_eq!(rig.remaining().await, [1_000_u64.saturating_sub(cost), 500 - cost.saturating_sub(1_000)]);
        let usage = node().admin().usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
        assert_eq!((usage[0].requests(), usage[0].units()["tokens"]), (1, cost));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_from_before_a_reset_or_from_last_month_refunds_nothing_to_the_new_count() {
    let rig = Rig::new([Limit::daily_quota("tokens", 1_000)]).await;
    let node = || rig.builder().serverless(true).build().unwrap();
    let lease = async || node().acquire(tokens(500)).await.unwrap().into_token(2 * DAY).await.unwrap();
    let (first, second) = (lease().await, lease().await);
    node().admin().reset("tenant", "api", None, "reset").await.unwrap();
    for token in [first, second] {
        assert_eq!(admitted(&node(), tokens(100), 1).await, 1);
        assert_eq!((commit(&node(), &token, 0).await, rig.remaining().await), (Ok(true), vec![900]));
        sleep(DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_takes_one_write_and_a_lease_with_nothing_to_settle_takes_none() {
    let rig = Rig::new([Limit::per_minute("rpm", 9), Limit::monthly_quota("tokens", 1_000)]).await;
    let node = rig.builder().serverless(true).build().unwrap();
    for (charge, writes) in [(tokens(5), 1), (Charge::exempt(), 0)] {
        let lease = node.acquire(charge).await.unwrap();
        rig.table.take_bill();
        let token = lease.into_token(HOUR).await.unwrap();
        assert_eq!(rig.table.take_bill().write_units, writes);
        assert_eq!((commit(&node, &token, 5).await, rig.table.take_bill().write_units), (Ok(true), writes));
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_that_has_been_damaged_is_an_error_or_is_settled_and_never_a_panic() {
    let mut errors = 0;
    for seed in 0..150 {
        let (rig, mut rng) = (rig().await, fastrand::Rng::with_seed(seed));
        let token = issue(&rig.node(), 500).await;
        let (_, mut item) = rig.table.items().into_iter().find(|(key, _)| key.sk == "lease").unwrap();
        let rule = &mut item["buckets"]["L"][rng.usize(..2)]["M"]["rules"]["L"][0]["S"];
        let mut words: Vec<_> = rule.as_str().unwrap().split_inclusive([' ', ':', ',']).map(String::from).collect();
        let index = rng.usize(..words.len());
        let junk = rng.choice([
            "",
            "0",
            "-1",
            "255",
            "is",
            "0:9",
            "18446744073709551615",
            "999999999999999999999999999999999",
        ]);
        words[index] = format!("{}{}", junk.unwrap(), &words[index][words[index].len() - 1..]);
        *rule = words.concat().into();
        rig.table.put(item);
        let answer = commit(&rig.node(), &token, rng.u64(..1_000)).await;
        assert!(matches!(answer, Ok(true) | Err(Misconfigured)), "seed {seed}: {answer:?}");
        errors += usize::from(answer.is_err());
    }
    assert!(errors > 30);
}

#[tokio::test(start_paused = true)]
async fn work_that_is_done_is_charged_into_debt_and_a_bare_refund_stops_at_what_is_used() {
    for shards in [1, 4] {
        let rig = rig().await;
        assert_eq!(admitted(&rig.node(), tokens(400), 1).await, 1);
        rig.reshard(shards).await;
        let node = rig.builder().serverless(true).record_usage(DAY).build().unwrap();
        node.record(tokens(900)).await.unwrap();
        assert_eq!((rig.status(tenant()).await.debt(), refusal(&rig.node(), tokens(0)).await), (300, Some(Limited)));
        let usage = node.admin().usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
        assert_eq!((usage[0].requests(), usage[0].units()["tokens"]), (0, 900));
        for (refund, left) in [(500, 200), (5_000, 1_000), (5_000, 1_000)] {
            node.refund(tokens(refund)).await.unwrap();
            assert_eq!(rig.remaining().await[1..], [left, 1], "{shards} shards");
        }
    }
}
