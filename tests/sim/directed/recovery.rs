//! Soon after a fault has ended, a node decides as if it had never happened.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower_dynamo_limit::RejectionKind::{Disabled, Unavailable};
use tower_dynamo_limit::admin::{Access, EntityFields, Scope};
use tower_dynamo_limit::{Charge, FailureMode, Limit};

use crate::rig::{DAY, Rig, admitted, refusal, served, stream, tenant, timed, tokens};
use crate::support::{Call, Capacity, Fault, Faults, Operation, ServiceError, Table, ms, secs};

fn two_buckets() -> Charge {
    tenant().also(Charge::new("team", "api"))
}

#[tokio::test(start_paused = true)]
async fn a_new_node_whose_first_request_meets_a_brief_fault_recovers() {
    for fault in [Fault::Disconnect, Fault::Hang, Fault::Refuse(ServiceError::Internal)] {
        for (mode, serverless) in
            [(FailureMode::Closed, false), (FailureMode::Open, false), (FailureMode::Closed, true)]
        {
            let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
            let node = rig.builder().failure_mode(mode).serverless(serverless).build().unwrap();
            rig.fail_for(ms(100), fault.clone(), |_| true);
            let charged = node.acquire(two_buckets()).await.map_or(0, |lease| lease.statuses().len() / 2);
            sleep(secs(1)).await;
            assert_eq!(admitted(&node, two_buckets(), 20).await, 5 - charged, "{fault:?}, {mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_closes_though_every_request_hangs_up() {
    let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
    let node = rig.node();
    rig.fail_for(secs(2), Fault::Disconnect, |_| true);
    for _ in 0..100 {
        let _ = timeout(ms(2), node.acquire(two_buckets())).await;
        sleep(ms(30)).await;
        let _ = node.acquire(two_buckets()).await;
    }
    assert_eq!(served(&stream(&node, 1_000, 20, |_| two_buckets()).await), 20);
}

#[tokio::test(start_paused = true)]
async fn serverless_nodes_reshard_while_a_tenth_of_the_replies_are_lost() {
    let table = Table::new(1, Capacity { partition_wcu: 100, ..Capacity::default() });
    let rig = Rig::on(table, [Limit::per_second("requests", 400)]).await;
    let client = async |number: u64| {
        let link = rig.table.link();
        link.set_faults(Faults { lose_reply: 0.1, ..Faults::default() });
        let node = rig.builder_on(&link).serverless(true).partition_wcu(100).build().unwrap();
        sleep(ms(200 * number / 60)).await;
        stream(&node, 5, 40, |_| tenant()).await
    };
    let answers = join_all((0..60).map(client)).await.concat();
    let unavailable = answers.iter().filter(|answer| **answer == Some(Unavailable)).count();
    assert!(rig.status(tenant()).await.shards() > 1);
    assert!(100 * unavailable < answers.len(), "{unavailable} of {}", answers.len());
}

#[tokio::test(start_paused = true)]
async fn a_disabled_key_is_refused_though_a_read_takes_most_of_the_deadline() {
    for serverless in [false, true] {
        let rig = Rig::new([Limit::per_second("requests", 1_000)]).await;
        let link = rig.table.link();
        link.set_faults(Faults::latency_ms(55..=55));
        let builder = rig.builder_on(&link).serverless(serverless).deadline(ms(100));
        let node = builder.config_cache_time(secs(5)).build().unwrap();
        assert!(served(&stream(&node, 5, 10, |_| tenant()).await) >= 8);
        rig.node().admin().set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
        assert_eq!(stream(&node, 5, 50, |_| tenant()).await[25..], [Some(Disabled); 25]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_week_old_policy_admits_nobody_when_its_read_fails() {
    let is_read = |call: &Call| call.operation == Operation::BatchGetItem;
    for (time, expected) in [(ms(1), Disabled), (secs(5), Unavailable)] {
        let rig = Rig::new([Limit::per_second("requests", 1_000)]).await;
        let node = rig.node();
        assert_eq!(admitted(&node, tenant(), 1).await, 1);
        rig.node().admin().set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
        sleep(7 * DAY).await;
        rig.fail_for(time, Fault::Disconnect, is_read);
        assert_eq!(refusal(&node, tenant()).await, Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_in_use_stands_in_while_its_reads_fail_and_no_longer() {
    for fault in [Fault::Hang, Fault::Refuse(ServiceError::Internal), Fault::Refuse(ServiceError::HotPartition)] {
        for serverless in [false, true] {
            let rig = Rig::new([Limit::per_second("requests", 1_000)]).await;
            let node = rig.builder().serverless(serverless).config_cache_time(secs(2)).build().unwrap();
            assert_eq!(admitted(&node, tenant(), 1).await, 1);
            rig.node().admin().set_access(Scope::entity("tenant"), Access::Disabled).await.unwrap();
            rig.fail_for(secs(10), fault.clone(), |call| call.touches("#e#"));
            let answers = stream(&node, 4, 64, |_| tenant()).await;
            assert_eq!((served(&answers[..36]), &answers[56..]), (36, &[Some(Disabled); 8][..]), "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_left_unprocessed_are_asked_for_after_growing_pauses() {
    let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
    let link = rig.table.link();
    link.set_faults(Faults { unprocessed: 1.0, ..Faults::latency_ms(1..=1) });
    let mut retries = 0;
    for number in 0..20 {
        rig.table.start_log();
        let node = rig.builder_on(&link).build().unwrap();
        assert_eq!(admitted(&node, Charge::new(number.to_string(), "api"), 1).await, 1);
        let reads: Vec<_> = rig
            .table
            .take_log()
            .into_iter()
            .filter(|logged| !logged.call.is_write() && !logged.call.touches("#n#"))
            .collect();
        for (round, pair) in reads.windows(2).enumerate() {
            assert!(pair[1].call.sent - pair[0].call.sent >= ms(4 << round));
            retries += 1;
        }
    }
    assert!(retries > 20);
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_a_serverless_refusal_and_its_tidying_up() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10)]).await;
    assert_eq!(admitted(&rig.node(), tokens(10), 1).await, 1);
    let node = rig.builder().serverless(true).record_usage(DAY).build().unwrap();
    let slow_until = Instant::now() + ms(600);
    rig.table.script(move |call| (call.is_write() || Instant::now() < slow_until).then_some(Fault::Hang));
    let (kind, time) = timed(refusal(&node, tokens(1).also(Charge::new("team", "api")))).await;
    assert!(kind.is_some() && time <= secs(1), "{kind:?} after {time:?}");

    rig.table.clear_scripts();
    sleep(secs(5)).await;
    rig.table.script(|call| Some(if call.is_write() { Fault::Hang } else { Fault::SlowReply(ms(90)) }));
    let (kind, time) = timed(refusal(&node, tokens(1))).await;
    assert!(kind == Some(tower_dynamo_limit::RejectionKind::Limited) && time <= secs(1), "{kind:?} after {time:?}");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cascade_needs_one_read_and_one_write_of_its_deadline() {
    let rig = Rig::new([Limit::daily_quota("requests", 5)]).await;
    let admin = rig.node().admin();
    admin.create_entity("team", EntityFields::new()).await.unwrap();
    admin.create_entity("tenant", EntityFields::new().parent("team")).await.unwrap();
    let link = rig.table.link();
    link.set_faults(Faults::latency_ms(40..=40));
    let node = rig.builder_on(&link).deadline(ms(100)).build().unwrap();
    // The first request learns of the parent, and has no time left for a claim.
    assert_eq!(refusal(&node, tenant()).await, Some(Unavailable));
    let mut total = 0;
    for _ in 0..8 {
        sleep(secs(70)).await;
        total += admitted(&node, tenant(), 1).await;
    }
    assert_eq!(total, 5);
}

#[tokio::test(start_paused = true)]
async fn a_long_deadline_does_not_make_a_hang_last() {
    for (deadline, hang) in [(secs(30), ms(100)), (secs(30), secs(10)), (secs(5), secs(10))] {
        let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
        let node = rig.builder().deadline(deadline).build().unwrap();
        assert_eq!(admitted(&node, tenant(), 1).await, 1);
        rig.fail_for(hang, Fault::Hang, |_| true);
        let later = async {
            sleep(hang + secs(3)).await;
            timed(refusal(&node, tenant())).await
        };
        let (_, (kind, time)) = tokio::join!(stream(&node, 2, 24, |_| tenant()), later);
        assert!(kind.is_none() && time < ms(50), "{kind:?} after {time:?}: deadline {deadline:?}, hang {hang:?}");
    }
}
