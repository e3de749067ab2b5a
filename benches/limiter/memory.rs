//! The heap that a node holds for each bucket, counted as what dropping the limiter frees.

use futures_util::future::join_all;
use tower_dynamo_limit::{Charge, Limit};

use crate::support::{Capacity, Table, run_paused, secs};
use crate::{builder, heading};

pub(crate) fn run() {
    heading(&["Buckets", "Bytes each", "Megabytes", "Ratio to the first"]);
    let mut first = None;
    for buckets in [10_000, 100_000] {
        let bytes = run_paused(held_bytes(buckets));
        let each = bytes / buckets as f64;
        println!("| {buckets} | {each:.0} | {:.1} | {:.2} |", bytes / 1e6, each / *first.get_or_insert(each));
    }
}

async fn held_bytes(buckets: usize) -> f64 {
    let table = Table::new(1, Capacity::default());
    let limiter =
        builder(table.link().client(), &[Limit::per_minute("rpm", 100)]).max_buckets(2 * buckets).build().unwrap();
    limiter.create_table().await.unwrap();
    for batch in (0..buckets).collect::<Vec<_>>().chunks(250) {
        let acquires = batch.iter().map(|key| limiter.acquire(Charge::for_api_key(key.to_string(), "chat")));
        assert!(join_all(acquires).await.iter().all(Result::is_ok));
    }
    tokio::time::sleep(secs(2)).await;
    -allocation_counter::measure(|| drop(limiter)).bytes_current as f64
}
