//! The layer's time and allocations for a request answered from memory, beside `tower_governor`'s.
//!
//! Purses are filled in simulated time, and the clock is then held so that no call falls inside the timing. The server
//! benchmark includes the calls.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::pin::pin;
use std::sync::{Arc, Barrier, OnceLock};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::Client;
use aws_smithy_async::time::TimeSource;
use axum::body::Body;
use futures_util::future::join_all;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use tower::{Layer, Service, service_fn};
use tower_dynamo_limit::{Charge, Limit, RateLimitLayer, RateLimiter, extract};

use crate::governed::{KEY_HEADER, governed};
use crate::support::{Capacity, Clock, Table, ms, secs};
use crate::{builder, heading, median};

/// Enough that the median of the rounds is steady on a noisy machine.
const ROUNDS: usize = 61;
const REQUESTS_A_ROUND: usize = 50_000;
/// Each key's purse is filled for a few requests of this cost, which is more than all rounds take from it.
const WARM_COST: u64 = 10_000_000;

pub(crate) fn run() {
    heading(&["Answer", "Keys", "Threads", "Ours, ns", "Governor, ns", "Ratio", "Our allocations", "Governor's"]);
    for (status, keys) in
        [StatusCode::OK, StatusCode::TOO_MANY_REQUESTS].into_iter().flat_map(|s| [(s, 1), (s, 10_000)])
    {
        let names: Vec<_> = (0..keys).map(|key| format!("tenant-{key}")).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let limiter = runtime.block_on(warm_limiter(&names, status));
        let keys: Vec<_> = names.iter().map(|name| HeaderValue::from_static(name.clone().leak())).collect();

        let bare = service_fn(|_: Request<()>| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
        let ours = RateLimitLayer::new(limiter, extract::header(KEY_HEADER)).layer(bare);
        let (period, burst) =
            if status.is_success() { (Duration::from_nanos(1), 1_000_000_000) } else { (secs(3600), 1) };
        let mut theirs = governed(bare, period, burst);
        send(&mut theirs, &keys, 0..keys.len(), StatusCode::OK);

        let bare_allocations = allocations(bare, &keys, StatusCode::OK);
        let our_allocations = allocations(ours.clone(), &keys, status) - bare_allocations;
        let their_allocations = allocations(theirs.clone(), &keys, status) - bare_allocations;
        for threads in [1, 2] {
            let (mut our_times, mut their_times, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let bare = time(&bare, &keys, threads, StatusCode::OK);
                let (ours, theirs) =
                    (time(&ours, &keys, threads, status) - bare, time(&theirs, &keys, threads, status) - bare);
                our_times.push(ours);
                their_times.push(theirs);
                ratios.push(ours / theirs);
            }
            println!(
                "| {} | {} | {threads} | {:.0} | {:.0} | {:.2} | {our_allocations:.0} | {their_allocations:.0} |",
                if status.is_success() { "admitted" } else { "refused" },
                keys.len(),
                median(our_times),
                median(their_times),
                median(ratios),
            );
        }
    }
}

/// A limiter that will give `status` to each of `names` from memory.
async fn warm_limiter(names: &[String], status: StatusCode) -> RateLimiter {
    let table = Table::new(1, Capacity { partition_wcu: u32::MAX / 4, ..Capacity::default() });
    let clock = HeldClock { running: table.clock(), held_at: Arc::default() };
    let client = Client::from_conf(table.link().client().config().to_builder().time_source(clock.clone()).build());
    let (limit, cost, waves) = match status {
        StatusCode::OK => (Limit::per_minute("rpm", 1000 * WARM_COST), WARM_COST, 3),
        _ => (Limit::per_hour("rpm", 100), 100, 1),
    };
    let limiter = builder(client, &[limit]).max_calls(names.len()).max_waiters(8 * names.len()).build().unwrap();
    limiter.create_table().await.unwrap();
    let charges = || names.iter().map(|name| Charge::new(name, extract::DEFAULT_RESOURCE).cost("rpm", cost));
    for _ in 0..waves {
        tokio::time::sleep(ms(250)).await;
        let twice = charges().chain(charges().filter(|_| waves > 1));
        join_all(twice.map(|charge| async { drop(limiter.acquire(charge).await.unwrap()) })).await;
    }
    clock.held_at.set(UNIX_EPOCH + clock.running.now()).unwrap();
    limiter
}

#[derive(Clone, Debug)]
struct HeldClock {
    running: Clock,
    held_at: Arc<OnceLock<SystemTime>>,
}

impl TimeSource for HeldClock {
    fn now(&self) -> SystemTime {
        // The real clock is read all the same, so that its cost is counted.
        black_box(SystemTime::now());
        self.held_at.get().copied().unwrap_or_else(|| UNIX_EPOCH + self.running.now())
    }
}

/// Nanoseconds a request on each thread.
fn time<S, B>(service: &S, keys: &[HeaderValue], threads: usize, status: StatusCode) -> f64
where
    S: Service<Request<()>, Response = Response<B>, Error = Infallible> + Clone + Send,
{
    let start = &Barrier::new(threads);
    let total: Duration = thread::scope(|scope| {
        let spawn = |thread: usize| {
            let (mut service, first) = (service.clone(), thread * keys.len() / threads);
            scope.spawn(move || {
                start.wait();
                let began = Instant::now();
                send(&mut service, keys, first..first + REQUESTS_A_ROUND, status);
                began.elapsed()
            })
        };
        (0..threads).map(spawn).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    total.as_nanos() as f64 / (threads * REQUESTS_A_ROUND) as f64
}

fn allocations<S, B>(mut service: S, keys: &[HeaderValue], status: StatusCode) -> f64
where
    S: Service<Request<()>, Response = Response<B>, Error = Infallible>,
{
    send(&mut service, keys, 0..4 * keys.len(), status);
    let counted = allocation_counter::measure(|| send(&mut service, keys, 0..REQUESTS_A_ROUND, status));
    counted.count_total as f64 / REQUESTS_A_ROUND as f64
}

/// Polls each request once, so one that needed the table would fail the run.
fn send<S, B>(service: &mut S, keys: &[HeaderValue], numbers: std::ops::Range<usize>, status: StatusCode)
where
    S: Service<Request<()>, Response = Response<B>, Error = Infallible>,
{
    let mut cx = Context::from_waker(Waker::noop());
    for number in numbers {
        let mut request = Request::new(());
        // A prime stride visits every key, in an order that memory prefetching cannot follow.
        let key = keys[number * 7919 % keys.len()].clone();
        request.headers_mut().insert(const { HeaderName::from_static(KEY_HEADER) }, key);
        assert!(service.poll_ready(&mut cx).is_ready());
        let Poll::Ready(Ok(response)) = pin!(service.call(request)).poll(&mut cx) else { panic!("not from memory") };
        assert_eq!(black_box(response).status(), status);
    }
}
