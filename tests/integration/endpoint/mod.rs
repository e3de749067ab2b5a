//! Every kind of call that the crate makes, on the embedded table or on the endpoint that
//! `DYNAMO_LIMIT_TEST_ENDPOINT` names. Time is real here, so the limits are too slow to refill during a test.

mod admin;
mod limiter;

use aws_sdk_dynamodb::config::{Credentials, Region};
use aws_sdk_dynamodb::{Client, Config};
use tower_dynamo_limit::{Charge, Limit, LimitStatus, RateLimiter, RateLimiterBuilder, RejectionKind};

use crate::support::{Capacity, Faults, Table, secs};

/// Runs `test` on a new table, which is deleted if it passes. Limiters built from clones of the builder share it.
async fn on_new_table(limits: impl IntoIterator<Item = Limit>, test: impl AsyncFnOnce(RateLimiterBuilder)) {
    let (client, table) = (client(), format!("dynamo-limit-test-{:016x}", fastrand::u64(..)));
    let builder = RateLimiter::builder(client.clone(), &table).default_limits(limits).deadline(secs(60));
    node(&builder).create_table().await.unwrap();
    test(builder.serverless(true)).await;
    client.delete_table().table_name(table).send().await.unwrap();
}

fn client() -> Client {
    let Ok(endpoint) = std::env::var("DYNAMO_LIMIT_TEST_ENDPOINT") else {
        let link = Table::new(1, Capacity::default()).link();
        link.set_faults(Faults::latency_ms(0..=0));
        return link.client();
    };
    let config = Config::builder().behavior_version_latest().region(Region::from_static("us-east-1"));
    let credentials = Credentials::new("test", "test", None, None, "test");
    Client::from_conf(config.credentials_provider(credentials).endpoint_url(endpoint).build())
}

fn node(builder: &RateLimiterBuilder) -> RateLimiter {
    builder.clone().build().unwrap()
}

fn tokens(cost: u64) -> Charge {
    Charge::new("tenant #1 é", "api").cost("tokens", cost)
}

/// A rate that refills a unit in about nine hours, and a quota.
fn thousand_tokens() -> [Limit; 2] {
    let rate = Limit::new("a.rate", 1_000, secs(365 * 86_400));
    [rate.unit("tokens"), Limit::monthly_quota("a-quota", 1_000).unit("tokens")]
}

async fn refusal(node: &RateLimiter, charge: Charge) -> Option<RejectionKind> {
    node.acquire(charge).await.err().map(|rejection| rejection.kind())
}

async fn remaining(builder: &RateLimiterBuilder) -> Vec<u64> {
    node(builder).status(tokens(1)).await.unwrap().iter().map(LimitStatus::remaining).collect()
}

/// Splits the bucket of [`tokens`] by writing it harder than a tiny partition allows. It spends none of its limits.
async fn split(builder: &RateLimiterBuilder, shards: u32) {
    let pressing = builder.clone().default_limits([Limit::per_hour("pressure", 1_000_000)]);
    let node = pressing.partition_wcu(1).max_shards(shards).build().unwrap();
    for _ in 0..200 {
        if node.acquire(tokens(1)).await.unwrap().statuses()[0].shards() == shards {
            return;
        }
    }
    panic!("the bucket did not split");
}
