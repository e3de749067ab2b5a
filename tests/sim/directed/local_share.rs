//! In an outage, `FailureMode::local` admits one node's share by what requests truly cost.

use tokio::time::sleep;
use tower_dynamo_limit::{Charge, FailureMode, Limit, RateLimiter};

use crate::rig::{DAY, Rig, admitted, refusal, stream, tokens};
use crate::support::{Fault, ServiceError, ms, secs};

/// Sends requests for a minute, and gives what those that were admitted truly cost.
async fn spend(node: &RateLimiter, estimate: u64, cost: u64) -> u64 {
    let mut spent = 0;
    for _ in 0..600 {
        if let Ok(mut lease) = node.acquire(tokens(estimate)).await {
            lease.set_cost("tokens", cost);
            spent += cost;
        }
        sleep(ms(100)).await;
    }
    spent
}

#[tokio::test(start_paused = true)]
async fn wrong_estimates_of_any_size_use_one_share() {
    for limit in [Limit::daily_quota("tokens", 10_000), Limit::new("tokens", 10_000, 3_650 * DAY)] {
        for (estimate, cost, expected) in [(1_500, 500, 1_000), (9_000, 100, 1_000), (100, 50, 950), (10, 500, 1_000)] {
            let rig = Rig::new([limit.clone()]).await;
            let node = rig.builder().failure_mode(FailureMode::local(10)).build().unwrap();
            rig.table.script(|_| Some(Fault::Disconnect));
            // A rate has refilled a little by the next request, and one too large for the share needs no more.
            let over = if estimate > 1_000 && limit.to_string().contains("per") { cost } else { 0 };
            assert_eq!(spend(&node, estimate, cost).await, expected + over, "{limit}: {estimate} costs {cost}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_larger_than_the_share_must_fit_what_the_bucket_had() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
    let node = rig.builder().failure_mode(FailureMode::local(10)).build().unwrap();
    assert_eq!(admitted(&node, tokens(8_000), 1).await, 1);
    rig.table.script(|_| Some(Fault::Disconnect));
    assert_eq!((admitted(&node, tokens(2_001), 1).await, admitted(&node, tokens(2_000), 3).await), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn what_was_counted_in_one_outage_does_not_haunt_the_next() {
    for is_used_between in [false, true] {
        let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
        let node = rig.builder().failure_mode(FailureMode::local(10)).build().unwrap();
        rig.table.script(|_| Some(Fault::Disconnect));
        let early = node.acquire(tokens(500)).await.unwrap();
        assert_eq!(admitted(&node, tokens(100), 20).await, 5);

        rig.table.clear_scripts();
        sleep(secs(4)).await;
        let between = if is_used_between { tokens(1_000) } else { Charge::new("other", "api") };
        assert_eq!(refusal(&node, between).await, None);

        rig.table.script(|_| Some(Fault::Disconnect));
        assert_eq!(admitted(&node, tokens(100), 20).await, if is_used_between { 9 } else { 10 });
        early.compensate().await.unwrap();
        assert_eq!(admitted(&node, tokens(100), 20).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn one_outage_gives_one_share_whatever_else_happens_in_it() {
    for disturbance in ["throttles", "the rest of the table flaps", "invented keys"] {
        let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
        let node = rig.builder().failure_mode(FailureMode::local(10)).max_buckets(16).build().unwrap();
        assert_eq!(refusal(&node, tokens(0)).await, None);
        let mut calls = 0..;
        rig.table.script(move |call| match disturbance {
            "throttles" if calls.next()? % 10 == 9 => Some(Fault::Refuse(ServiceError::HotPartition)),
            "the rest of the table flaps" if !call.touches("#tenant") && call.sent.as_secs() % 4 < 2 => None,
            _ => Some(Fault::Refuse(ServiceError::Internal)),
        });
        let others = if disturbance == "invented keys" { 3_000 } else { 0 };
        let invented = stream(&node, 50, others, |number| Charge::new(number.to_string(), "api"));
        let (answers, _) = tokio::join!(stream(&node, 1, 60, |_| tokens(100)), invented);
        assert_eq!(answers.iter().filter(|answer| answer.is_none()).count(), 10, "{disturbance}");
    }
}
