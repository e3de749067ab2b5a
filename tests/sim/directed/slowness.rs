//! A table, or one item of it, that answers late or never.

use tower_dynamo_limit::{Charge, FailureMode, Limit};

use crate::rig::{Rig, admitted, served, stream, tenant, timed};
use crate::support::{Fault, Faults, ms, secs};

fn plenty() -> [Limit; 1] {
    [Limit::per_hour("requests", 100_000)]
}

#[tokio::test(start_paused = true)]
async fn a_table_too_slow_for_the_deadline_brings_in_the_failure_mode() {
    for latency in [350, 600, 900, 1_500] {
        for spacing in [100, 1_000] {
            let (rig, count) = (Rig::new(plenty()).await, 10_000 / spacing);
            let link = rig.table.link();
            let node = rig.builder_on(&link).failure_mode(FailureMode::Open).build().unwrap();
            assert_eq!(admitted(&node, tenant(), 1).await, 1);
            link.set_faults(Faults::latency_ms(latency..=latency));
            let refusals = stream(&node, 1_000 / spacing, count, |n| Charge::new(format!("key-{n}"), "api")).await;
            // The first reply may come before the node has measured the new round trip.
            assert!(served(&refusals) + 1 >= refusals.len(), "{latency} ms, every {spacing} ms: {refusals:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_item_is_waited_for_while_others_answer_at_once() {
    let rig = Rig::new(plenty()).await;
    let node = rig.builder().serverless(true).build().unwrap();
    rig.fail_for(secs(60), Fault::SlowReply(ms(450)), |call| call.is_write() && call.touches("#tenant#"));
    let others = stream(&node, 50, 250, |_| Charge::new("other", "api"));
    assert_eq!(tokio::join!(others, admitted(&node, tenant(), 5)).1, 5);
}

#[tokio::test(start_paused = true)]
async fn a_reshard_that_hangs_leaves_time_to_answer_the_request_that_began_it() {
    let rig = Rig::new(plenty()).await;
    let node = rig.builder().serverless(true).partition_wcu(8).build().unwrap();
    rig.fail_for(secs(60), Fault::Hang, |call| call.update().contains("next_shards"));
    assert_eq!(admitted(&node, tenant(), 10).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_limit_that_hangs_costs_at_most_half_of_the_deadline() {
    let rig = Rig::new([Limit::per_hour("next", 10).shadow()]).await;
    rig.fail_for(secs(60), Fault::Hang, |call| call.touches("#h#"));
    let (admitted, time) = timed(admitted(&rig.node(), tenant(), 1)).await;
    assert!(admitted == 1 && time < ms(550), "{admitted} after {time:?}");
}
