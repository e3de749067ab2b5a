//! The blocking limiter, with and without a runtime around it.

use std::cell::RefCell;
use std::thread;
use std::time::SystemTime;

use tower_dynamo_limit::blocking::{Lease, RateLimiter};
use tower_dynamo_limit::{Charge, ErrorKind, Limit, RateLimiterBuilder, RejectionKind};

use super::harness::tenant;
use crate::support::secs;

/// A hundred tokens, which refill too slowly for a test to see.
fn table() -> RateLimiterBuilder {
    let limit = Limit::per_day("tokens", 100);
    tower_dynamo_limit::RateLimiter::local().default_limits([limit]).serverless(false).deadline(secs(30))
}

fn tokens(cost: u64) -> Charge {
    tenant().cost("tokens", cost)
}

/// As another node reads it.
fn remaining(table: &RateLimiterBuilder) -> u64 {
    RateLimiter::new(table.clone()).unwrap().status(tenant()).unwrap()[0].remaining()
}

fn acquires_and_settles() {
    let table = table();
    let limiter = RateLimiter::new(table.clone()).unwrap();
    limiter.create_table().unwrap();

    let mut lease = limiter.acquire(tokens(50)).unwrap();
    assert_eq!(lease.statuses()[0].remaining(), 50);
    lease.set_cost("tokens", 20);
    lease.commit().unwrap();
    limiter.acquire(tokens(70)).unwrap().compensate().unwrap();
    assert_eq!(limiter.status(tenant()).unwrap()[0].remaining(), 80);
    assert_eq!(limiter.acquire(tokens(81)).unwrap_err().kind(), RejectionKind::Limited);

    let mut dropped = limiter.acquire(tokens(1)).unwrap();
    dropped.set_cost("tokens", 30);
    drop(dropped);
    limiter.shutdown().unwrap();
    assert_eq!(remaining(&table), 50);
}

#[test]
fn it_works_with_no_runtime() {
    acquires_and_settles();
}

#[tokio::test]
async fn it_works_inside_a_runtime_with_one_thread() {
    acquires_and_settles();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_works_inside_a_task_of_a_runtime_with_workers() {
    tokio::spawn(async { acquires_and_settles() }).await.unwrap();
}

#[test]
fn a_lease_that_outlives_its_limiter_is_written_before_its_drop_returns() {
    let table = table();
    let mut lease = RateLimiter::new(table.clone()).unwrap().acquire(tokens(1)).unwrap();
    lease.set_cost("tokens", 60);
    drop(lease);
    assert_eq!(remaining(&table), 40);
}

#[test]
fn a_lease_in_a_thread_local_is_written_as_its_thread_ends() {
    thread_local!(static LEASE: RefCell<Option<Lease>> = const { RefCell::new(None) });
    let table = table();
    let own = table.clone();
    // Touched before tokio's thread-locals are, so it is dropped after them.
    let work = move || {
        LEASE.with_borrow_mut(|lease| {
            lease.insert(RateLimiter::new(own).unwrap().acquire(tokens(1)).unwrap()).set_cost("tokens", 60);
        });
    };
    thread::spawn(work).join().unwrap();
    assert_eq!(remaining(&table), 40);
}

#[test]
fn threads_on_two_limiters_share_a_limit_exactly() {
    let table = table();
    let nodes = [(); 2].map(|()| RateLimiter::new(table.clone()).unwrap());
    let threads = [0, 1, 0, 1].map(|index| {
        let limiter = nodes[index].clone();
        thread::spawn(move || (0..50).filter(|_| limiter.acquire(tokens(1)).is_ok()).count())
    });
    assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>(), 100);
}

#[test]
fn a_lease_holds_its_permit_until_it_is_dropped() {
    let table = table().default_limits([Limit::concurrent("jobs", 1)]);
    let nodes = [(); 2].map(|()| RateLimiter::new(table.clone()).unwrap());
    for turn in 0..4 {
        // A drop does not wait for its write.
        let lease = nodes[turn % 2].acquire(tenant().max_wait(secs(30))).unwrap();
        assert!(!lease.is_permit_lost());
        assert_eq!(nodes[1 - turn % 2].acquire(tenant()).unwrap_err().kind(), RejectionKind::Limited);
    }
}

#[test]
fn a_token_is_settled_once_on_another_limiter() {
    let table = table();
    let [gateway, worker] = [(); 2].map(|()| RateLimiter::new(table.clone()).unwrap());
    let [done, failed] = [50, 30].map(|cost| gateway.acquire(tokens(cost)).unwrap().into_token(secs(600)).unwrap());
    assert!(worker.renew_token(&done, secs(7200)).unwrap() > SystemTime::now() + secs(7000));
    assert!(worker.commit_token(&done, [("tokens", 20)]).unwrap() && !gateway.compensate_token(&done).unwrap());
    assert!(worker.compensate_token(&failed).unwrap());
    worker.shutdown().unwrap();
    assert_eq!(remaining(&table), 80);
}

#[test]
fn a_patient_charge_blocks_until_there_is_room() {
    let limiter = RateLimiter::new(table().default_limits([Limit::per_second("rps", 20).burst(1)])).unwrap();
    let began = std::time::Instant::now();
    for _ in 0..4 {
        limiter.acquire(tenant().max_wait(secs(60))).unwrap().commit().unwrap();
    }
    assert!(began.elapsed().as_millis() >= 145, "{:?}", began.elapsed());
}

#[tokio::test]
async fn an_invalid_limit_is_named() {
    let error = RateLimiter::new(table().default_limits([Limit::per_hour("r p h", 1)])).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("r p h"), "{error}");
}

/// A test cannot change its own environment, so this one runs itself again in a process that has the right one.
#[tokio::test]
async fn the_endpoint_region_and_credentials_come_from_the_environment() {
    const IN_CHILD: &str = "DYNAMO_LIMIT_TEST_CHILD";
    if std::env::var_os(IN_CHILD).is_some() {
        let limiter = RateLimiter::from_env("from-env", |builder| builder.deadline(secs(30))).unwrap();
        return assert_eq!(limiter.acquire(tenant()).unwrap_err().kind(), RejectionKind::Misconfigured);
    }

    let (called, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let deny = async move |headers: http::HeaderMap, body: String| {
        called.send(format!("{:?} {body}", headers["authorization"])).unwrap();
        (http::StatusCode::BAD_REQUEST, r#"{"__type": "com.amazonaws.dynamodb.v20120810#AccessDeniedException"}"#)
    };
    let endpoint = super::harness::serve(axum::Router::new().fallback(deny)).await;
    let child = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env_clear()
        .envs([(IN_CHILD, "1"), ("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "eu-west-3")])
        .envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
        .envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")])
        .env("AWS_ENDPOINT_URL", format!("http://{endpoint}"))
        .output();
    let output = child.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let call = calls.try_recv().unwrap();
    assert!(["Credential=dummy/", "/eu-west-3/", "from-env"].iter().all(|part| call.contains(part)), "{call}");
}
