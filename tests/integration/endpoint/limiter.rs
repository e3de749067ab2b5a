//! The limiter's calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, Misconfigured};
use tower_dynamo_limit::{CallOutcome, Event, Limit, RateLimiter};

use super::{client, node, on_new_table, refusal, remaining, split, thousand_tokens, tokens};
use crate::support::{ms, secs};

#[tokio::test]
async fn creating_the_table_again_keeps_its_items() {
    on_new_table(thousand_tokens(), async |builder| {
        assert_eq!(refusal(&node(&builder), tokens(10)).await, None);
        node(&builder).create_table().await.unwrap();
        assert_eq!(remaining(&builder).await, [990, 990]);
    })
    .await;
}

#[tokio::test]
async fn a_missing_table_is_misconfigured() {
    let builder = RateLimiter::builder(client(), "dynamo-limit-test-missing").default_limits(thousand_tokens());
    assert_eq!(refusal(&node(&builder.deadline(secs(60))), tokens(1)).await, Some(Misconfigured));
}

#[tokio::test]
async fn claims_on_a_new_and_a_busy_bucket_add_up_exactly() {
    on_new_table(thousand_tokens(), async |builder| {
        let (first, second) = (node(&builder), node(&builder));
        for (node, cost) in [(&first, 300), (&first, 300), (&second, 399)] {
            assert_eq!(refusal(node, tokens(cost)).await, None);
        }
        // It last saw 400 left, so only the item that comes back with its failed condition can tell it why.
        let rejection = first.acquire(tokens(2)).await.unwrap_err();
        assert_eq!(rejection.violated().map(|status| status.remaining()).collect::<Vec<_>>(), [1, 1]);
        assert_eq!(refusal(&first, tokens(1)).await, None);
        assert_eq!(remaining(&builder).await, [0, 0]);
    })
    .await;
}

#[tokio::test]
async fn a_claim_on_a_bucket_that_has_refilled_starts_from_now() {
    on_new_table([Limit::new("tokens", 1_000, ms(100))], async |builder| {
        let node = node(&builder);
        for _ in 0..3 {
            assert_eq!(refusal(&node, tokens(1_000)).await, None);
            sleep(ms(150)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_wrong_guess_is_corrected_from_the_failed_condition() {
    on_new_table(thousand_tokens(), async |builder| {
        let failed = Arc::new(AtomicU32::new(0));
        let counter = failed.clone();
        let stale = node(&builder.clone().on_event(move |event| {
            if let Event::TableCall { outcome: CallOutcome::ConditionFailed, .. } = event {
                counter.fetch_add(1, Relaxed);
            }
        }));
        // It last sees the bucket idle, and another node then makes it busy.
        stale.acquire(tokens(100)).await.unwrap().compensate().await.unwrap();
        assert_eq!(refusal(&node(&builder), tokens(100)).await, None);
        assert_eq!(refusal(&stale, tokens(100)).await, None);
        assert_eq!((failed.load(Relaxed), remaining(&builder).await), (1, vec![800, 800]));
    })
    .await;
}

#[tokio::test]
async fn refunds_and_debts_are_written() {
    on_new_table(thousand_tokens(), async |builder| {
        let node = node(&builder);
        node.acquire(tokens(500)).await.unwrap().compensate().await.unwrap();
        for (true_cost, left) in [(120, 880), (700, 180), (400, 0)] {
            let mut lease = node.acquire(tokens(150)).await.unwrap();
            lease.set_cost("tokens", true_cost);
            lease.commit().await.unwrap();
            assert_eq!(remaining(&builder).await, [left, left]);
        }
        let debts: Vec<_> = node.status(tokens(1)).await.unwrap().iter().map(|status| status.debt()).collect();
        assert_eq!(debts, [220, 220]);
        assert_eq!(refusal(&node, tokens(0)).await, Some(Limited));
    })
    .await;
}

#[tokio::test]
async fn a_split_bucket_keeps_its_count_gathers_and_settles() {
    on_new_table(thousand_tokens(), async |builder| {
        let stale = node(&builder);
        assert_eq!(refusal(&stale, tokens(200)).await, None);
        split(&builder, 2).await;
        split(&builder, 4).await;
        assert_eq!(remaining(&builder).await, [800, 800]);

        let mut lease = stale.acquire(tokens(700)).await.unwrap();
        assert_eq!((lease.statuses()[0].shards(), remaining(&builder).await), (4, vec![100, 100]));
        lease.set_cost("tokens", 300);
        lease.commit().await.unwrap();
        assert_eq!(remaining(&builder).await, [500, 500]);
        assert_eq!(refusal(&node(&builder), tokens(501)).await, Some(Limited));
    })
    .await;
}

#[tokio::test]
async fn the_widest_claim_is_accepted() {
    let limits = (0..32).map(|n| Limit::new(format!("{n:064}"), 1_000, secs(365 * 86_400)).unit("tokens"));
    on_new_table(limits, async |builder| {
        let node = node(&builder);
        assert_eq!(refusal(&node, tokens(10)).await, None);
        node.acquire(tokens(10)).await.unwrap().compensate().await.unwrap();
        assert_eq!(remaining(&builder).await, [990; 32]);
    })
    .await;
}
