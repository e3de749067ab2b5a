//! Charges that wait for room instead of being refused.

use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tower::Layer;
use tower_dynamo_limit::{Charge, Limit, RateLimiter, Rejection, RejectionKind};

use super::harness::{Fleet, app, get, header, send, serve, tenant};
use crate::support::{Fault, ms, secs};

/// Ten tokens, which come back at one a second, and a node that has just spent them all.
async fn drained() -> (Fleet, RateLimiter) {
    let fleet = Fleet::new([Limit::new("tokens", 10, secs(10))]).await;
    let node = fleet.node();
    drop(node.acquire(tenant().cost("tokens", 10)).await.unwrap());
    (fleet, node)
}

fn patient(tokens: u64, seconds: u64) -> Charge {
    tenant().cost("tokens", tokens).max_wait(secs(seconds))
}

/// An acquire in a task of its own, which gives its answer and the seconds that it took.
struct Waiter(JoinHandle<(Result<(), Rejection>, f64)>);

impl Waiter {
    async fn start(node: &RateLimiter, charge: Charge) -> Self {
        let (node, began) = (node.clone(), Instant::now());
        let task = tokio::spawn(async move { (node.acquire(charge).await.map(drop), began.elapsed().as_secs_f64()) });
        sleep(ms(1)).await;
        Self(task)
    }

    /// To the nearest second.
    async fn admitted_after(self) -> u64 {
        let (answer, seconds) = self.0.await.unwrap();
        answer.unwrap();
        seconds.round() as u64
    }

    async fn refused_at_once(self) -> Rejection {
        let (answer, seconds) = self.0.await.unwrap();
        assert!(seconds < 0.1, "it waited for {seconds} s");
        answer.unwrap_err()
    }
}

fn retry_after(refusal: &Rejection) -> Option<u64> {
    refusal.retry_after().map(|wait| wait.as_secs_f64().round() as u64)
}

#[tokio::test(start_paused = true)]
async fn small_charges_do_not_overtake_a_large_one() {
    let (_fleet, node) = drained().await;
    let mut waiters = Vec::new();
    for tokens in [8, 1, 1, 5, 1] {
        waiters.push(Waiter::start(&node, patient(tokens, 60)).await);
    }
    assert_eq!(join_all(waiters.into_iter().map(Waiter::admitted_after)).await, [8, 9, 10, 15, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_take_what_has_built_up_for_the_first_in_line() {
    let (_fleet, node) = drained().await;
    let large = Waiter::start(&node, patient(8, 60)).await;
    sleep(secs(5)).await;
    let small = Waiter::start(&node, patient(1, 60)).await;
    assert_eq!((large.admitted_after().await, small.admitted_after().await), (8, 4));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_be_enough_fails_at_once() {
    let (_fleet, node) = drained().await;
    let alone = Waiter::start(&node, patient(5, 4)).await.refused_at_once().await;
    assert_eq!((alone.kind(), retry_after(&alone)), (RejectionKind::Limited, Some(5)));

    let first = Waiter::start(&node, patient(8, 60)).await;
    let behind = Waiter::start(&node, patient(2, 9)).await.refused_at_once().await;
    assert_eq!((behind.kind(), retry_after(&behind)), (RejectionKind::Limited, Some(10)));
    let too_large = Waiter::start(&node, patient(11, 3_600)).await.refused_at_once().await;
    assert_eq!(too_large.kind(), RejectionKind::NeverFits);
    assert_eq!(first.admitted_after().await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_has_room_now_but_not_for_the_whole_line_counts_too() {
    let fleet = Fleet::new([Limit::per_second("rps", 1), Limit::per_hour("rph", 3)]).await;
    let node = fleet.node();
    drop(node.acquire(tenant()).await.unwrap());
    let charge = tenant().max_wait(secs(60));
    let fitting = [Waiter::start(&node, charge.clone()).await, Waiter::start(&node, charge.clone()).await];
    let refusal = Waiter::start(&node, charge).await.refused_at_once().await;
    assert_eq!(retry_after(&refusal), Some(1_200));
    assert_eq!(join_all(fitting.map(Waiter::admitted_after)).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_costs_nothing_and_holds_nobody_up() {
    for (cancelled, expected) in [(0, [4, 6]), (1, [3, 5])] {
        let (_fleet, node) = drained().await;
        let mut waiters = Vec::new();
        for tokens in [3, 4, 2] {
            waiters.push(Waiter::start(&node, patient(tokens, 60)).await);
        }
        sleep(ms(1_500)).await;
        waiters.remove(cancelled).0.abort();
        assert_eq!(join_all(waiters.into_iter().map(Waiter::admitted_after)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_cancelled_at_any_moment_costs_nothing() {
    for millis in 985..1_015 {
        let fleet = Fleet::new([Limit::per_second("rps", 1), Limit::daily_quota("day", 100)]).await;
        let node = fleet.node();
        drop(node.acquire(tenant()).await.unwrap());
        let is_admitted = timeout(ms(millis), node.acquire(tenant().max_wait(secs(5)))).await.is_ok();
        assert_eq!(fleet.spent("day").await, 1 + u64::from(is_admitted), "cancelled after {millis} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_on_another_node_ends_a_long_wait_early() {
    let fleet = Fleet::new([Limit::per_minute("tokens", 10)]).await;
    let lease = fleet.node().acquire(tenant().cost("tokens", 10)).await.unwrap();
    let waiter = Waiter::start(&fleet.node(), patient(10, 120)).await;
    sleep(secs(2)).await;
    lease.compensate().await.unwrap();
    assert!(waiter.admitted_after().await <= 10);
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_past_its_time_when_another_node_takes_the_refill() {
    let (fleet, node) = drained().await;
    let first = Waiter::start(&node, patient(5, 3_600)).await;
    let second = Waiter::start(&node, patient(1, 7)).await;
    sleep(ms(4_500)).await;
    drop(fleet.node().acquire(tenant().cost("tokens", 4)).await.unwrap());
    let (answer, seconds) = second.0.await.unwrap();
    assert_eq!(retry_after(&answer.unwrap_err()), Some(3));
    assert!(seconds < 7.01, "{seconds}");
    assert_eq!(first.admitted_after().await, 9);
}

#[tokio::test(start_paused = true)]
async fn a_key_held_up_by_its_own_limit_does_not_hold_up_its_team() {
    let node = Fleet::new([]).await.node();
    let team = Charge::new("team", "api").limits([Limit::per_second("rps", 1)]);
    let key = |name| Charge::new(name, "api").limits([Limit::per_minute("rpm", 1)]).also(team.clone());
    drop(node.acquire(team.clone()).await.unwrap());
    let mut waiters = Vec::new();
    for name in ["a", "a", "b"] {
        waiters.push(Waiter::start(&node, key(name).max_wait(secs(600))).await);
        sleep(ms(50)).await;
    }
    assert_eq!(join_all(waiters.into_iter().map(Waiter::admitted_after)).await, [1, 61, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_needs_none_of_what_the_line_waits_for_goes_ahead() {
    let (_fleet, node) = drained().await;
    let first = Waiter::start(&node, patient(8, 60)).await;
    assert_eq!(Waiter::start(&node, patient(0, 60)).await.admitted_after().await, 0);
    assert_eq!(first.admitted_after().await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_waited_for_until_midnight() {
    let fleet = Fleet::new([Limit::daily_quota("day", 2)]).await;
    let node = fleet.node();
    sleep(secs(12 * 3_600 - 30)).await;
    drop(node.acquire(tenant().cost("day", 2)).await.unwrap());
    let charge = |seconds| tenant().max_wait(secs(seconds));
    let waiters = [Waiter::start(&node, charge(60)).await, Waiter::start(&node, charge(u64::MAX)).await];
    assert_eq!(retry_after(&Waiter::start(&node, charge(20)).await.refused_at_once().await), Some(30));
    assert_eq!(join_all(waiters.map(Waiter::admitted_after)).await, [30, 30]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_every_wait() {
    let (fleet, node) = drained().await;
    let waiters = [Waiter::start(&node, patient(2, 600)).await, Waiter::start(&node, patient(2, 600)).await];
    fleet.table.script(|_| Some(Fault::Disconnect));
    for Waiter(task) in waiters {
        assert_eq!(task.await.unwrap().0.unwrap_err().kind(), RejectionKind::Unavailable);
    }
}

#[tokio::test(start_paused = true)]
async fn the_lines_of_several_nodes_share_the_whole_rate() {
    let fleet = Fleet::new([Limit::per_second("rps", 20)]).await;
    let (nodes, began) = ([fleet.node(), fleet.node(), fleet.node()], Instant::now());
    fleet.table.take_bill();
    let lines = nodes.each_ref().map(|node| {
        join_all((0..100).map(async |_| {
            drop(node.acquire(tenant().max_wait(secs(60))).await.unwrap());
            began.elapsed()
        }))
    });
    let lines = join_all(lines).await;
    let last = lines.iter().flatten().max().unwrap();
    assert!((secs(14)..ms(14_700)).contains(last), "{last:?}");
    for times in &lines {
        assert!(times.is_sorted(), "{times:?}");
        assert!(times[30] < secs(10), "a node was starved: {times:?}");
    }
    let bill = fleet.table.bill();
    assert!(bill.write_units <= 3 * 300 + 30, "each try is one write from each node at most: {bill:?}");
}

#[tokio::test(start_paused = true)]
async fn the_layer_delays_what_can_wait_and_refuses_the_rest() {
    let fleet = Fleet::new([Limit::per_second("rps", 1)]).await;
    let (app, began) = (app(fleet.layer(tenant().max_wait(ms(2_500)))), Instant::now());
    let replies = join_all((0..4).map(async |_| (send(&app, get("/")).await, began.elapsed().as_secs_f64().round())));
    let replies = replies.await;
    let seen: Vec<_> = replies.iter().map(|(reply, seconds)| (reply.status().as_u16(), *seconds as u64)).collect();
    assert_eq!(seen, [(200, 0), (200, 1), (200, 2), (429, 0)]);
    assert_eq!(header(&replies[3].0, "retry-after"), Some("3"));
    assert_eq!(header(&replies[3].0, "ratelimit"), Some(r#""rps";r=0;t=3"#));
}

#[tokio::test]
async fn an_outbound_client_waits_for_its_turn_or_sends_nothing() {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let server = serve(Router::new().fallback(async move || arrived.send(Instant::now()).unwrap())).await;
    let fleet = Fleet::new([Limit::per_second("rps", 10).burst(1), Limit::per_hour("rph", 6)]).await;
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http();
    let client = fleet.layer(tenant().max_wait(secs(60))).layer(client);
    let (url, began) = (format!("http://{server}/"), Instant::now());
    let replies = join_all((0..8).map(|_| send(&client, get(&url)))).await;
    assert_eq!(replies.iter().map(|reply| reply.status().as_u16()).collect::<Vec<_>>()[5..], [200, 429, 429]);

    let times: Vec<Duration> = std::iter::from_fn(|| Some(arrivals.try_recv().ok()? - began)).collect();
    assert_eq!(times.len(), 6);
    assert!(times.iter().zip(0..).all(|(time, turn)| *time + ms(5) >= ms(100) * turn), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_line_keeps_up_with_a_rate_of_many_to_a_round_trip() {
    let mut seen = Vec::new();
    for (serverless, burst) in [(false, 1_000), (false, 50), (true, 1_000), (true, 50)] {
        let fleet = Fleet::new([Limit::per_second("rps", 1_000).burst(burst)]).await;
        let node = fleet.builder().serverless(serverless).build().unwrap();
        drop(node.acquire(tenant().cost("rps", burst)).await.unwrap());
        let began = Instant::now();
        let waiters = (0..2_000).map(|_| {
            let node = node.clone();
            tokio::spawn(async move { node.acquire(tenant().max_wait(secs(60))).await.map(|_| began.elapsed()) })
        });
        let times: Vec<_> = join_all(waiters).await.into_iter().map(|time| time.unwrap().unwrap()).collect();
        seen.push((times.is_sorted(), *times.iter().max().unwrap(), fleet.table.bill().write_units));
    }
    assert!(seen.iter().all(|(in_order, last, writes)| *in_order && *last < ms(2_100) && *writes < 500), "{seen:?}");
}
