//! Events for a share of a budget.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower_dynamo_limit::{Event, RateLimiter};

use super::shop::Shop;
use crate::rig::{DAY, admitted, stream, tokens};
use crate::support::secs;

/// The percentage and the id of each event.
#[derive(Clone, Default)]
struct Mails(Arc<Mutex<Vec<(u32, String)>>>);

impl Mails {
    fn node(&self, shop: &Shop, serverless: bool) -> RateLimiter {
        let mails = self.clone();
        let send = move |event: &Event<'_>| {
            if let Event::Threshold { id, percent, entity, used, total, .. } = *event {
                assert!(entity == "tenant" && (percent == 100 || used * 100 >= total * u64::from(percent)));
                mails.0.lock().push((percent, id.into()));
            }
        };
        shop.builder().serverless(serverless).on_event(send).build().unwrap()
    }

    /// The percentage of each different id, in the order in which they came.
    fn sent(&self) -> Vec<u32> {
        let mut ids = BTreeSet::new();
        self.0.lock().iter().filter(|(_, id)| ids.insert(id.clone())).map(|(percent, _)| *percent).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_nodes_give_one_id_for_a_crossing_and_another_after_a_top_up() {
    let (shop, mails) = (Shop::new(&["tokens=100k/month alert 80% 100%"]).await, Mails::default());
    let nodes: Vec<_> = (0..20).map(|number| mails.node(&shop, number % 2 == 0)).collect();
    let spend =
        async |units: u32| _ = join_all(nodes.iter().map(|node| stream(node, 5, units / 2_000, |_| tokens(100)))).await;
    spend(78_000).await;
    assert_eq!(mails.sent(), [0; 0]);
    spend(12_000).await;
    assert_eq!((mails.sent(), mails.0.lock().len()), (vec![80], 20));

    shop.admin.top_up("tenant", "api", "tokens", 2_000, "small").await.unwrap();
    spend(4_000).await;
    assert_eq!(mails.sent(), [80], "use stayed above it");
    shop.admin.top_up("tenant", "api", "tokens", 38_000, "large").await.unwrap();
    spend(16_000).await;
    assert_eq!(mails.sent(), [80]);
    spend(32_000).await;
    assert_eq!(mails.sent(), [80, 80, 100]);

    sleep(20 * DAY).await;
    spend(82_000).await;
    assert_eq!(mails.sent(), [80, 80, 100, 80]);
}

#[tokio::test(start_paused = true)]
async fn a_balance_counts_from_its_last_purchase() {
    let (shop, mails) = (Shop::new(&["credits=balance unit tokens alert 80% 100%"]).await, Mails::default());
    let node = mails.node(&shop, true);
    assert_eq!(admitted(&node, tokens(0), 1).await, 1);
    for (purchases, order) in [(0, "first"), (1, "second")] {
        shop.buy(100, order).await;
        sleep(secs(2)).await;
        for (cost, new) in [(79, 0), (1, 1), (20, 2)] {
            assert_eq!(admitted(&node, tokens(cost), 1).await, 1);
            assert_eq!(mails.sent().len(), 2 * purchases + new);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_true_cost_and_a_refusal_reach_thresholds_before_a_serverless_node_answers() {
    let (shop, mails) = (Shop::new(&["tokens=1000/month alert 80% 100%"]).await, Mails::default());
    let node = mails.node(&shop, true);
    let mut lease = node.acquire(tokens(10)).await.unwrap();
    assert!(node.acquire(tokens(1_000)).await.is_err() && mails.sent().is_empty(), "little is used");
    lease.set_cost("tokens", 950);
    lease.commit().await.unwrap();
    assert!(node.acquire(tokens(1_001)).await.is_err() && mails.sent() == [80]);
    assert!(node.acquire(tokens(51)).await.is_err() && mails.sent() == [80, 100]);
}
