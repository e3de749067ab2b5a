//! An acquire that is dropped takes nothing, and holds up nobody.

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_dynamo_limit::{Charge, Limit};

use crate::rig::{Rig, admitted, tenant, tokens};
use crate::support::{Faults, ms, secs};

#[tokio::test(start_paused = true)]
async fn an_acquire_dropped_at_any_moment_takes_nothing_from_any_bucket() {
    for serverless in [false, true] {
        let rig = Rig::new([Limit::per_day("tokens", 1_000), Limit::daily_quota("requests", 100)]).await;
        rig.reshard(4).await;
        let charge = tokens(600).also(Charge::new("team", "api"));
        let mut moment = 0;
        loop {
            let node = rig.builder().serverless(serverless).build().unwrap();
            if let Ok(result) = timeout(ms(moment), node.acquire(charge.clone())).await {
                drop(result.unwrap());
                break;
            }
            sleep(ms(200)).await;
            let statuses = rig.node().status(charge.clone()).await.unwrap();
            let remaining: Vec<_> = statuses.iter().map(|status| status.remaining()).collect();
            assert_eq!(remaining, [1_000, 100, 1_000, 100], "dropped after {moment} ms");
            moment += 1;
        }
        assert!(moment > 15, "it takes several round trips");
    }
}

#[tokio::test(start_paused = true)]
async fn those_who_share_a_read_or_a_claim_are_served_when_its_starter_hangs_up() {
    for hang_up in [5, 25, 45] {
        let rig = Rig::new([Limit::daily_quota("requests", 10)]).await;
        let link = rig.table.link();
        link.set_faults(Faults::latency_ms(20..=20));
        let node = rig.builder_on(&link).build().unwrap();
        let others = join_all((0..4).map(|_| admitted(&node, tenant(), 1)));
        let (first, others) = tokio::join!(biased; timeout(ms(hang_up), node.acquire(tenant())), others);
        assert_eq!(others, [1; 4]);
        sleep(secs(2)).await;
        assert_eq!(rig.remaining().await, [6 - u64::from(first.is_ok())]);
    }
}
