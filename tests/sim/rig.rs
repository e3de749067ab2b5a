//! A simulated table that has been set up, and limiters on it.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};
use tower_dynamo_limit::{Charge, Limit, LimitStatus, RateLimiter, RateLimiterBuilder, RejectionKind};

use crate::support::{Call, Capacity, Fault, ItemKey, Link, Table, ms, secs};

pub(crate) const TABLE: &str = "limits";
pub(crate) const HOUR: Duration = secs(3_600);
pub(crate) const DAY: Duration = secs(86_400);

pub(crate) struct Rig {
    pub(crate) table: Table,
    limits: Vec<Limit>,
    last_seed: Cell<u64>,
}

impl Rig {
    pub(crate) async fn new(limits: impl IntoIterator<Item = Limit>) -> Self {
        Self::on(Table::new(1, Capacity::default()), limits).await
    }

    pub(crate) async fn on(table: Table, limits: impl IntoIterator<Item = Limit>) -> Self {
        let rig = Self { table, limits: limits.into_iter().collect(), last_seed: Cell::new(0) };
        rig.node().create_table().await.unwrap();
        rig.table.take_bill();
        rig
    }

    pub(crate) fn builder_on(&self, link: &Link) -> RateLimiterBuilder {
        self.last_seed.update(|seed| seed + 1);
        RateLimiter::builder(link.client(), TABLE)
            .default_limits(self.limits.clone())
            .serverless(false)
            .random_seed(self.last_seed.get())
    }

    pub(crate) fn builder(&self) -> RateLimiterBuilder {
        self.builder_on(&self.table.link())
    }

    pub(crate) fn node(&self) -> RateLimiter {
        self.builder().build().unwrap()
    }

    /// What the table holds for the first limit of `charge`, as a node that knows nothing else reads it.
    pub(crate) async fn status(&self, charge: Charge) -> LimitStatus {
        self.node().status(charge).await.unwrap().remove(0)
    }

    /// What the table has left of each limit of [`tenant`].
    pub(crate) async fn remaining(&self) -> Vec<u64> {
        self.node().status(tenant()).await.unwrap().iter().map(LimitStatus::remaining).collect()
    }

    /// Gives `fault` to the calls that `matches` picks, from now until `time` has passed.
    pub(crate) fn fail_for(&self, time: Duration, fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) {
        let until = Instant::now() + time;
        self.table.script(move |call| (Instant::now() < until && matches(call)).then(|| fault.clone()));
    }

    pub(crate) fn only_item(&self) -> (ItemKey, Value) {
        let [item] = self.table.items().try_into().expect("the table holds one item");
        item
    }

    /// Moves [`tenant`] to `shards` shards by way of a node that thinks partitions tiny and allows no more shards than
    /// that. It spends only a limit of its own. A merge takes ten seconds.
    pub(crate) async fn reshard(&self, shards: u32) {
        let builder = self.builder().default_limits([Limit::per_hour("pressure", 1_000_000)]);
        let node = builder.serverless(true).partition_wcu(8).max_shards(shards).build().unwrap();
        let began = Instant::now();
        loop {
            let now = node.acquire(tenant()).await.unwrap().statuses()[0].shards();
            if now == shards {
                return;
            }
            assert!(began.elapsed() < secs(15), "the bucket stays at {now} shards");
            sleep(if now > shards { ms(500) } else { ms(1) }).await;
        }
    }
}

pub(crate) fn tenant() -> Charge {
    Charge::new("tenant", "api")
}

pub(crate) fn tokens(cost: u64) -> Charge {
    tenant().cost("tokens", cost)
}

/// Sends `charge` this many times, one after another, and counts the admissions. Only a limit may refuse it.
pub(crate) async fn admitted(node: &RateLimiter, charge: Charge, times: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..times {
        match node.acquire(charge.clone()).await {
            Ok(_) => admitted += 1,
            Err(rejection) => assert_eq!(rejection.kind(), RejectionKind::Limited, "{rejection}"),
        }
    }
    admitted
}

/// The kind of refusal that `charge` gets, if any.
pub(crate) async fn refusal(node: &RateLimiter, charge: Charge) -> Option<RejectionKind> {
    node.acquire(charge).await.err().map(|rejection| rejection.kind())
}

/// What `work` gives, and the simulated time that it takes.
pub(crate) async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// Sends what `charge` makes of each number, `per_second` of them a second whatever the answers, and gives the
/// refusals.
pub(crate) async fn stream(
    node: &RateLimiter,
    per_second: u32,
    count: u32,
    charge: impl Fn(u32) -> Charge,
) -> Vec<Option<RejectionKind>> {
    let (began, mut requests) = (Instant::now(), Vec::new());
    for number in 0..count {
        sleep_until(began + secs(1) * number / per_second).await;
        let (node, charge) = (node.clone(), charge(number));
        requests.push(tokio::spawn(async move { refusal(&node, charge).await }));
    }
    try_join_all(requests).await.unwrap()
}

pub(crate) fn served(refusals: &[Option<RejectionKind>]) -> usize {
    refusals.iter().filter(|refusal| refusal.is_none()).count()
}
