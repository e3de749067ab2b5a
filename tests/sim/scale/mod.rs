//! Large fleets at DynamoDB's real partition sizes. Run with `--nocapture` for the figures in `docs/testing.md`.

mod load;

use load::{Report, Site, partitions};
use tower_dynamo_limit::Limit;

use crate::support::secs;

fn per_second(amount: u64) -> Limit {
    Limit::per_second("requests", amount)
}

fn assert_nobody_refused(report: &Report) {
    assert_eq!((report.hot.refused(), report.quiet.refused()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn eight_thousand_a_second_on_a_thousand_serverless_nodes() {
    let mut site = Site::new(partitions(40), per_second(16_000)).await;
    site.start_nodes(1_000, true);
    let start = site.run(8_000, secs(1)).await;
    let steady = site.run(8_000, secs(2)).await;
    assert_nobody_refused(&start);
    assert_nobody_refused(&steady);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_serverless_nodes_flooding_ten_a_second() {
    let mut site = Site::new(partitions(4), per_second(10)).await;
    site.start_nodes(1_000, true);
    let start = site.run(8_000, secs(1)).await;
    let steady = site.run(8_000, secs(4)).await;
    assert_eq!(start.quiet.refused() + steady.quiet.refused(), 0);
}
