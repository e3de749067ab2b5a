//! One tenant's requests to a simulated fleet, and what they cost.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use crate::support::{Bill, Capacity, Table, ms, run_paused};
use crate::{TABLE, builder};

/// How long a serverless instance is busy with one request, besides the limiter.
const INVOCATION: Duration = ms(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fleet {
    LongLived(usize),
    /// One request at a time on each instance, and a new instance whenever all are busy.
    Serverless,
    /// No limiter: one conditional write a request, on a partition that never throttles.
    PlainWrites,
}

pub(crate) struct Traffic {
    pub(crate) fleet: Fleet,
    pub(crate) limits: Vec<Limit>,
    pub(crate) per_second: f64,
    /// Each request costs from 1 to this many `tokens`.
    pub(crate) most_tokens: u64,
    pub(crate) warm_up: Duration,
    pub(crate) measured: Duration,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) bill: Bill,
    pub(crate) refused: usize,
    /// One for each request, in order of size.
    pub(crate) waits: Vec<Duration>,
}

impl Traffic {
    pub(crate) fn run(&self) -> Outcome {
        run_paused(async {
            let partition_wcu = if self.fleet == Fleet::PlainWrites { u32::MAX / 4 } else { 1000 };
            let table = Table::new(1, Capacity { partition_wcu, ..Capacity::default() });
            let size = if let Fleet::LongLived(nodes) = self.fleet { nodes } else { 1 };
            let nodes: Vec<_> = (0..size).map(|_| self.node(&table)).collect();
            nodes[0].create_table().await.unwrap();
            let (nodes, mut rng) = (Arc::new(Mutex::new(nodes)), Rng::with_seed(1));
            // From nothing to a hundred partitions' worth in an instant is more than splitting can follow.
            let is_steep = |rate: &f64| self.fleet == Fleet::Serverless && *rate > 5_000.0;
            for rate in [16.0, 8.0, 4.0, 2.0].map(|part| self.per_second / part).into_iter().filter(is_steep) {
                self.send(rate, ms(1000), &table, &nodes, &mut rng).await;
            }
            self.send(self.per_second, self.warm_up, &table, &nodes, &mut rng).await;
            self.send(self.per_second, self.measured, &table, &nodes, &mut rng).await
        })
    }

    fn node(&self, table: &Table) -> RateLimiter {
        let link = table.link();
        let builder = builder(link.client(), &self.limits).random_seed(link.node() as u64).max_shards(1024);
        builder.serverless(self.fleet == Fleet::Serverless).build().unwrap()
    }

    /// Poisson arrivals for `span`.
    async fn send(
        &self,
        per_second: f64,
        span: Duration,
        table: &Table,
        nodes: &Arc<Mutex<Vec<RateLimiter>>>,
        rng: &mut Rng,
    ) -> Outcome {
        let (began, mut at, mut requests) = (Instant::now(), Duration::ZERO, JoinSet::new());
        let client = table.link().client();
        table.take_bill();
        while at < span {
            if began + at > Instant::now() {
                sleep_until(began + at).await;
            }
            at += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second);
            let charge = Charge::new("tenant", "api").cost("tokens", rng.u64(1..=self.most_tokens));
            match self.fleet {
                Fleet::LongLived(size) => {
                    let node = nodes.lock()[rng.usize(..size)].clone();
                    requests.spawn(timed(async move { node.acquire(charge).await.is_ok() }))
                }
                Fleet::Serverless => {
                    let (node, idle) = (nodes.lock().pop().unwrap_or_else(|| self.node(table)), nodes.clone());
                    requests.spawn(async move {
                        let answer = timed(async { node.acquire(charge).await.is_ok() }).await;
                        sleep(INVOCATION).await;
                        idle.lock().push(node);
                        answer
                    })
                }
                Fleet::PlainWrites => requests.spawn(timed(plain_write(client.clone()))),
            };
        }
        let answers = requests.join_all().await;
        let mut waits: Vec<_> = answers.iter().map(|(_, wait)| *wait).collect();
        waits.sort();
        Outcome { bill: table.take_bill(), refused: answers.iter().filter(|(admitted, _)| !admitted).count(), waits }
    }
}

impl Outcome {
    pub(crate) fn per_request(&self, count: u64) -> f64 {
        count as f64 / self.waits.len() as f64
    }

    pub(crate) fn mean_wait_ms(&self) -> f64 {
        self.waits.iter().sum::<Duration>().as_secs_f64() * 1000.0 / self.waits.len() as f64
    }

    pub(crate) fn p99_wait_ms(&self) -> u128 {
        self.waits[self.waits.len() * 99 / 100].as_millis()
    }
}

async fn timed(request: impl Future<Output = bool>) -> (bool, Duration) {
    let began = Instant::now();
    (request.await, began.elapsed())
}

async fn plain_write(client: aws_sdk_dynamodb::Client) -> bool {
    let write = client
        .update_item()
        .table_name(TABLE)
        .key("pk", AttributeValue::S("tenant".into()))
        .key("sk", AttributeValue::S("counter".into()))
        .update_expression("ADD used :one")
        .condition_expression("attribute_not_exists(used) OR used < :most")
        .expression_attribute_values(":one", AttributeValue::N("1".into()))
        .expression_attribute_values(":most", AttributeValue::N(u64::MAX.to_string()));
    write.send().await.is_ok()
}
