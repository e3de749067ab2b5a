//! A hot tenant is answered from memory, also when the table is slow.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::Limit;

use crate::rig::{Rig, timed, tokens};
use crate::support::{Faults, ms};

#[tokio::test(start_paused = true)]
async fn prefetch_keeps_up_when_the_table_takes_50_ms() {
    let plans = [
        vec![Limit::per_second("requests", 4_000)],
        vec![Limit::per_second("requests", 2_500)],
        vec![Limit::per_minute("requests", 240_000), Limit::per_minute("tokens", 24_000_000)],
        vec![Limit::per_second("requests", 4_000), Limit::monthly_quota("tokens", 10_000_000_000)],
    ];
    for limits in plans {
        let rig = Rig::new(limits.clone()).await;
        let node = || {
            let link = rig.table.link();
            link.set_faults(Faults::latency_ms(45..=55));
            rig.builder_on(&link).build().unwrap()
        };
        // Four nodes each get 500 requests a second, for two seconds to warm up and four more.
        let fleet = [node(), node(), node(), node()];
        let requests = (0..12_000).map(|n| {
            let node = fleet[n % 4].clone();
            tokio::spawn(async move {
                sleep(ms(n as u64 / 2)).await;
                let (result, time) = timed(node.acquire(tokens(100))).await;
                (result.is_ok(), time)
            })
        });
        let answers: Vec<_> = join_all(requests).await.into_iter().map(Result::unwrap).collect();
        let refused = answers.iter().filter(|(is_admitted, _)| !is_admitted).count();
        let waited = answers[4_000..].iter().filter(|(_, time)| !time.is_zero()).count();
        let writes = rig.table.bill().writes();
        println!("{limits:?}: {refused} refused, {waited} of 8000 waited, {writes} writes");
        assert!(refused == 0 && waited <= 240 && writes <= 300);
    }
}
