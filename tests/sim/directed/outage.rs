//! The deadline, the failure modes and the breaker.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Limited, NeverFits, Unavailable};
use tower_dynamo_limit::{Charge, Event, FailureMode, Limit, RateLimiter, RateLimiterBuilder};

use crate::rig::{Rig, admitted, refusal, tenant, timed, tokens};
use crate::support::{Fault, Faults, ServiceError, ms, secs};

const OUTAGES: [Fault; 5] = [
    Fault::Hang,
    Fault::Disconnect,
    Fault::Refuse(ServiceError::Internal),
    Fault::Refuse(ServiceError::ServiceUnavailable),
    Fault::Late(secs(5)),
];

/// A node, and each change of its breaker: `true` when it opens.
fn watch_breaker(builder: RateLimiterBuilder) -> (RateLimiter, Arc<Mutex<Vec<bool>>>) {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let seen = changes.clone();
    let builder = builder.on_event(move |event| match event {
        Event::BreakerOpened { .. } => seen.lock().push(true),
        Event::BreakerClosed { .. } => seen.lock().push(false),
        _ => {}
    });
    (builder.build().unwrap(), changes)
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_an_acquire_and_then_the_failure_mode_answers() {
    let modes = [(FailureMode::Closed, Some(Unavailable)), (FailureMode::Open, None), (FailureMode::local(2), None)];
    for (fault, (mode, expected)) in OUTAGES.iter().flat_map(|fault| modes.map(|mode| (fault, mode))) {
        for (is_warm, serverless) in [(false, false), (true, false), (false, true), (true, true)] {
            let rig = Rig::new([Limit::per_hour("requests", 100)]).await;
            let node = rig.builder().failure_mode(mode).serverless(serverless).deadline(ms(300)).build().unwrap();
            let charge = tenant().also(Charge::new("team", "api"));
            assert_eq!(admitted(&node, charge.clone(), is_warm.into()).await, usize::from(is_warm));
            let scripted = fault.clone();
            rig.table.script(move |_| Some(scripted.clone()));
            for request in 0..8 {
                let (kind, time) = timed(refusal(&node, charge.clone())).await;
                let case = format!("request {request}, {fault:?}, {mode:?}, warm {is_warm}, serverless {serverless}");
                assert_eq!(kind, expected, "{case}");
                assert!(time <= ms(300), "{time:?}: {case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_of_a_crowd_gets_the_failure_mode_when_the_table_hangs() {
    for is_warm in [false, true] {
        let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
        let node = rig.builder().failure_mode(FailureMode::Open).max_calls(8).build().unwrap();
        let charge = |n: u64| Charge::new((n % 50).to_string(), "api");
        for n in (0..50).filter(|_| is_warm) {
            assert_eq!(admitted(&node, charge(n), 1).await, 1);
        }
        rig.table.script(|_| Some(Fault::Hang));
        let request = async |n| {
            sleep(ms(10 * n)).await;
            node.acquire(charge(n)).await.err().map(|rejection| format!("{n}: {rejection}"))
        };
        let refusals: Vec<_> = join_all((0..400).map(request)).await.into_iter().flatten().collect();
        assert_eq!(refusals, [""; 0], "warm {is_warm}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_call_is_retried_within_the_deadline() {
    for fault in OUTAGES.into_iter().chain([Fault::FailAfter, Fault::LoseReply]) {
        for is_write in [false, true] {
            let rig = Rig::new([Limit::per_hour("requests", 100)]).await;
            rig.table.fail_once(fault.clone(), move |call| call.is_write() == is_write);
            assert_eq!(refusal(&rig.node(), tenant()).await, None, "{fault:?}, write {is_write}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_only_slow_still_enforces_the_limit() {
    let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
    let link = rig.table.link();
    let node = rig.builder_on(&link).failure_mode(FailureMode::Open).build().unwrap();
    link.set_faults(Faults::latency_ms(250..=300));
    assert_eq!(admitted(&node, tenant(), 20).await, 5);
}

#[tokio::test(start_paused = true)]
async fn the_breaker_answers_at_once_probes_and_closes() {
    for fault in OUTAGES {
        let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
        let link = rig.table.link();
        let (node, changes) = watch_breaker(rig.builder_on(&link));
        assert_eq!(admitted(&node, tenant(), 1).await, 1);
        let scripted = fault.clone();
        rig.table.script(move |_| Some(scripted.clone()));
        for _ in 0..5 {
            assert_eq!(refusal(&node, tenant()).await, Some(Unavailable));
        }
        assert_eq!(*changes.lock(), [true], "{fault:?}");

        // Twenty seconds of requests, half for a known bucket and half for new ones.
        let calls_before = link.calls_sent();
        let request = async |n: u64| {
            sleep(ms(20 * n)).await;
            let charge = if n.is_multiple_of(2) { tenant() } else { Charge::new(n.to_string(), "api") };
            let (kind, time) = timed(refusal(&node, charge)).await;
            assert_eq!(kind, Some(Unavailable));
            time
        };
        let waited = join_all((0..1_000).map(request)).await.iter().filter(|time| !time.is_zero()).count();
        let probes = link.calls_sent() - calls_before;
        assert!((15..=42).contains(&probes) && waited <= 60, "{fault:?}: {probes} probes, {waited} requests waited");

        rig.table.clear_scripts();
        sleep(ms(1_500)).await;
        assert_eq!(admitted(&node, tenant(), 5).await, 5, "{fault:?}");
        assert_eq!(*changes.lock(), [true, false], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_answers_reads_and_fails_writes_is_an_outage_too() {
    for fault in OUTAGES {
        let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
        let node = rig.builder().failure_mode(FailureMode::Open).build().unwrap();
        let scripted = fault.clone();
        rig.table.script(move |call| call.is_write().then(|| scripted.clone()));
        let request = async |n: u64| {
            sleep(ms(20 * n)).await;
            node.acquire(Charge::new((n % 100).to_string(), "api")).await.err().map(|refusal| format!("{n}: {refusal}"))
        };
        let refusals: Vec<_> = join_all((0..200).map(request)).await.into_iter().flatten().collect();
        assert_eq!(refusals, [""; 0], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_table_decides_whatever_the_failure_mode() {
    for mode in [FailureMode::Open, FailureMode::local(1), FailureMode::local(100)] {
        let rig = Rig::new([Limit::per_hour("requests", 2)]).await;
        let node = || rig.builder().failure_mode(mode).build().unwrap();
        let (first, second) = (node(), node());
        assert_eq!(admitted(&first, tenant(), 2).await, 2);
        assert_eq!(refusal(&first, tenant()).await, Some(Limited));
        assert_eq!(refusal(&second, tenant()).await, Some(Limited));
    }
}

#[tokio::test(start_paused = true)]
async fn local_mode_enforces_a_share_of_what_was_left_and_hands_back_to_the_table() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let node = rig.builder().failure_mode(FailureMode::local(4)).build().unwrap();
    assert_eq!(admitted(&node, tokens(20), 1).await, 1);
    rig.table.script(|_| Some(Fault::Disconnect));

    node.acquire(tokens(10)).await.unwrap().compensate().await.unwrap();
    assert_eq!(admitted(&node, tokens(1), 50).await, 20);
    assert_eq!(admitted(&node, Charge::new("never seen", "api"), 50).await, 25);

    rig.table.clear_scripts();
    sleep(secs(1)).await;
    assert_eq!(admitted(&node, tokens(10), 20).await, 8);
}

#[tokio::test(start_paused = true)]
async fn local_mode_refills_at_its_share_of_the_rate() {
    let rig = Rig::new([Limit::per_second("requests", 40)]).await;
    let node = rig.builder().failure_mode(FailureMode::local(4)).build().unwrap();
    rig.table.script(|_| Some(Fault::Disconnect));
    admitted(&node, tenant(), 30).await;
    let mut total = 0;
    for _ in 0..100 {
        sleep(ms(100)).await;
        total += admitted(&node, tenant(), 5).await;
    }
    assert!((100..=103).contains(&total), "{total}");
}

#[tokio::test(start_paused = true)]
async fn failing_open_charges_nothing_is_reported_and_still_refuses_what_can_never_fit() {
    let rig = Rig::new([Limit::daily_quota("tokens", 100)]).await;
    let degraded = Arc::new(Mutex::new(Vec::new()));
    let seen = degraded.clone();
    let builder = rig.builder().failure_mode(FailureMode::Open).on_event(move |event| {
        if let Event::Admitted { degraded, .. } = event {
            seen.lock().push(*degraded);
        }
    });
    let node = builder.build().unwrap();
    rig.table.script(|_| Some(Fault::Disconnect));
    let mut lease = node.acquire(tokens(90)).await.unwrap();
    assert!(lease.statuses().is_empty());
    assert_eq!(refusal(&node, tokens(101)).await, Some(NeverFits));

    rig.table.clear_scripts();
    sleep(secs(1)).await;
    lease.set_cost("tokens", 500);
    lease.commit().await.unwrap();
    assert_eq!(admitted(&node, tokens(100), 2).await, 1);
    assert_eq!(*degraded.lock(), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn one_throttled_tenant_neither_opens_the_breaker_nor_fails_open() {
    let rig = Rig::new([Limit::per_hour("requests", 1_000)]).await;
    let (node, changes) = watch_breaker(rig.builder().failure_mode(FailureMode::Open));
    rig.table.script(|call| call.touches("#tenant").then_some(Fault::Refuse(ServiceError::HotPartition)));
    for _ in 0..20 {
        let (hot, neighbour) = tokio::join!(refusal(&node, tenant()), refusal(&node, Charge::new("quiet", "api")));
        assert_eq!((hot, neighbour), (Some(Unavailable), None));
    }
    assert!(changes.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn contention_is_neither_an_outage_nor_a_refusal() {
    let rig = Rig::new([Limit::per_second("fast", 2_000), Limit::daily_quota("quota", 300)]).await;
    let node = || rig.builder().serverless(true).failure_mode(FailureMode::Open).build().unwrap();
    let fleet: Vec<_> = (0..30).map(|_| node()).collect();
    assert_eq!(join_all(fleet.iter().map(|node| admitted(node, tenant(), 10))).await, [10; 30]);
    assert!(rig.table.bill().failed_conditions > 0);
    assert_eq!(join_all(fleet.iter().map(|node| admitted(node, tenant(), 2))).await, [0; 30]);
}
