//! Plays requests to a simulated fleet, and gives what they cost at the table.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use crate::support::{Bill, Capacity, Table};
use crate::{TABLE, builder};

/// On-demand list prices in us-east-1, for a million units.
const WRITE_DOLLARS: f64 = 0.625;
const READ_DOLLARS: f64 = 0.125;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fleet {
    /// Each request goes to a node at random.
    LongLived(usize),
    /// The same with `claim_ahead(0.0)`.
    WritingThrough(usize),
    /// One request at a time on each instance, and a new instance whenever all are busy.
    Serverless,
    /// No limiter: one conditional write a request, on a partition that never throttles.
    PlainWrites,
}

pub(crate) struct Request {
    pub(crate) at: Duration,
    pub(crate) charge: Charge,
    /// How long its lease stays open.
    pub(crate) lasts: Duration,
    pub(crate) true_tokens: Option<u64>,
}

pub(crate) struct Site {
    table: Table,
    fleet: Fleet,
    default_limits: Vec<Limit>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) bill: Bill,
    pub(crate) refused: usize,
    /// One for each request, in order of size.
    waits: Vec<Duration>,
}

struct Answer {
    at: Duration,
    wait: Duration,
    is_admitted: bool,
}

impl Site {
    pub(crate) async fn new(fleet: Fleet, default_limits: &[Limit]) -> Self {
        let partition_wcu = if fleet == Fleet::PlainWrites { u32::MAX / 4 } else { 1000 };
        let table = Table::new(1, Capacity { partition_wcu, ..Capacity::default() });
        let site = Self { table, fleet, default_limits: default_limits.to_vec() };
        site.node().create_table().await.unwrap();
        site
    }

    pub(crate) fn node(&self) -> RateLimiter {
        let link = self.table.link();
        let builder = builder(link.client(), &self.default_limits).random_seed(link.node() as u64).max_shards(1024);
        match self.fleet {
            Fleet::WritingThrough(_) => builder.claim_ahead(0.0).build().unwrap(),
            _ => builder.serverless(self.fleet == Fleet::Serverless).build().unwrap(),
        }
    }

    /// Plays `requests`, which are in order of time. It counts those that come after `warm_up`, and the calls that are
    /// made from then until the last has come.
    pub(crate) async fn play(&self, requests: impl IntoIterator<Item = Request>, warm_up: Duration) -> Outcome {
        let size = if let Fleet::LongLived(size) | Fleet::WritingThrough(size) = self.fleet { size } else { 0 };
        let nodes: Vec<_> = (0..size).map(|_| self.node()).collect();
        let (idle, client) = (Arc::new(Mutex::new(Vec::new())), self.table.link().client());
        let (began, mut rng, mut is_warm) = (Instant::now(), Rng::with_seed(1), false);
        let (mut running, mut answers) = (JoinSet::new(), Vec::new());
        for request in requests {
            if began + request.at > Instant::now() {
                sleep_until(began + request.at).await;
            }
            if !is_warm && request.at >= warm_up {
                is_warm = true;
                self.table.take_bill();
            }
            match self.fleet {
                Fleet::LongLived(_) | Fleet::WritingThrough(_) => {
                    running.spawn(serve(nodes[rng.usize(..size)].clone(), request))
                }
                Fleet::Serverless => {
                    let (node, idle) = (idle.lock().pop().unwrap_or_else(|| self.node()), idle.clone());
                    running.spawn(async move {
                        let answer = serve(node.clone(), request).await;
                        idle.lock().push(node);
                        answer
                    })
                }
                Fleet::PlainWrites => running.spawn(plain_write(client.clone(), request.at)),
            };
            answers.extend(std::iter::from_fn(|| running.try_join_next()).map(Result::unwrap));
        }
        let bill = self.table.take_bill();
        answers.extend(running.join_all().await);
        answers.retain(|answer| answer.at >= warm_up);
        let mut waits: Vec<_> = answers.iter().map(|answer| answer.wait).collect();
        waits.sort();
        Outcome { bill, refused: answers.iter().filter(|answer| !answer.is_admitted).count(), waits }
    }
}

impl Outcome {
    pub(crate) fn per_request(&self, count: f64) -> f64 {
        count / self.waits.len() as f64
    }

    pub(crate) fn write_units(&self) -> f64 {
        self.per_request(self.bill.write_units as f64)
    }

    pub(crate) fn read_units(&self) -> f64 {
        self.per_request(self.bill.read_units)
    }

    pub(crate) fn dollars_a_million(&self) -> f64 {
        self.write_units() * WRITE_DOLLARS + self.read_units() * READ_DOLLARS
    }

    pub(crate) fn percent_waiting(&self) -> f64 {
        100.0 * self.per_request(self.waits.iter().filter(|wait| !wait.is_zero()).count() as f64)
    }

    pub(crate) fn p99_wait_ms(&self) -> u128 {
        self.waits[self.waits.len() * 99 / 100].as_millis()
    }
}

async fn serve(node: RateLimiter, Request { at, charge, lasts, true_tokens }: Request) -> Answer {
    let began = Instant::now();
    let lease = node.acquire(charge).await;
    let answer = Answer { at, wait: began.elapsed(), is_admitted: lease.is_ok() };
    sleep(lasts).await;
    if let (Ok(mut lease), Some(tokens)) = (lease, true_tokens) {
        lease.set_cost("tokens", tokens);
        lease.commit().await.unwrap();
    }
    answer
}

async fn plain_write(client: Client, at: Duration) -> Answer {
    let write = client
        .update_item()
        .table_name(TABLE)
        .key("pk", AttributeValue::S("tenant".into()))
        .key("sk", AttributeValue::S("counter".into()))
        .update_expression("ADD used :one")
        .condition_expression("attribute_not_exists(used) OR used < :most")
        .expression_attribute_values(":one", AttributeValue::N("1".into()))
        .expression_attribute_values(":most", AttributeValue::N(u64::MAX.to_string()));
    let began = Instant::now();
    let is_admitted = write.send().await.is_ok();
    Answer { at, wait: began.elapsed(), is_admitted }
}
