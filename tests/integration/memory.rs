//! One-off keys leave a limiter's memory flat. The table is a canned reply, so the heap holds only the limiter.

use std::time::UNIX_EPOCH;

use aws_sdk_dynamodb::Client;
use aws_smithy_async::time::StaticTimeSource;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use serde_json::json;
use tower_dynamo_limit::{Charge, Limit, RateLimiter, RateLimiterBuilder};

use crate::support::{Capacity, Clock, Table, secs};

/// Answers as a table would for a key that it has never seen, while the clock stands still.
#[derive(Debug)]
struct EmptyTable {
    first_claim: String,
}

impl EmptyTable {
    fn new() -> Self {
        let number = |number: u128| json!({"N": number.to_string()});
        let full_at = number((Clock::MIDDAY + secs(1)).as_nanos() * 1_000_000_000);
        let item = json!({
            "v": number(1), "epoch": number(7), "n": number(1), "ttl": number(1_894_838_400),
            "r:rpm:60000000000": full_at, "r:tpm:60000000000": full_at,
        });
        Self { first_claim: json!({"Attributes": item}).to_string() }
    }
}

impl HttpConnector for EmptyTable {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let is_claim = request.headers().get("x-amz-target").is_some_and(|target| target.ends_with("UpdateItem"));
        let body = if is_claim { self.first_claim.as_str() } else { r#"{"Responses": {"limits": []}}"# };
        HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), body.into())))
    }
}

/// The bytes that a limiter holds after each tenth of `keys` keys, each as long as a hashed API key.
fn heap_by_tenths(keys: u64, configure: impl FnOnce(RateLimiterBuilder) -> RateLimiterBuilder) -> Vec<i64> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let limiter = runtime.block_on(async {
        let connector = SharedHttpConnector::new(EmptyTable::new());
        let config = Table::new(1, Capacity::default()).link().client().config().to_builder();
        let config = config.http_client(http_client_fn(move |_, _| connector.clone()));
        let client = Client::from_conf(config.time_source(StaticTimeSource::new(UNIX_EPOCH + Clock::MIDDAY)).build());
        let limits = [Limit::per_minute("rpm", 60), Limit::per_minute("tpm", 60_000).unit("tokens")];
        configure(RateLimiter::builder(client, "limits").default_limits(limits).serverless(false)).build().unwrap()
    });
    let send = async |tenth: u64| {
        for key in tenth * keys / 10..(tenth + 1) * keys / 10 {
            drop(limiter.acquire(Charge::new(format!("{key:064}"), "api").cost("tokens", 1_000)).await.unwrap());
        }
    };
    let mut held = 0;
    let tenths = (0..10).map(|tenth| {
        held += allocation_counter::measure(|| runtime.block_on(send(tenth))).bytes_current;
        println!("{} keys: {held} bytes", (tenth + 1) * keys / 10);
        held
    });
    tenths.collect()
}

/// The cache fills unevenly, so it takes a few more keys than its cap. Its index may then grow once more.
fn assert_flat_once_full(heap: &[i64], keys: u64, cap: u64) {
    let full = &heap[(12 * cap).div_ceil(keys) as usize - 1..];
    assert!(full.iter().all(|held| *held < 2_000 * cap as i64 && *held <= full[0] + full[0] / 20), "{heap:?}");
}

#[test]
fn one_off_keys_leave_memory_flat() {
    assert_flat_once_full(&heap_by_tenths(5_000, |builder| builder.max_buckets(400)), 5_000, 400);
}

#[test]
#[ignore = "slow"]
fn a_million_one_off_keys_leave_memory_flat_and_under_100_mb_with_the_defaults() {
    let keys =
        std::env::var("MEMORY_KEYS").map_or(1_000_000, |keys| keys.parse().expect("a whole number")).max(100_000);
    assert_flat_once_full(&heap_by_tenths(keys, |builder| builder), keys, 50_000);
}
