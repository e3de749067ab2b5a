//! What a request costs, by how it ends.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::body::Body;
use axum::{Extension, Router};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_dynamo_limit::{LeaseHandle, Limit, RateLimitLayer};

use super::harness::{Fleet, app, channel, get, obey, open, send, serve, tenant};
use crate::support::{Call, Fault, ms, secs};

async fn fleet() -> Fleet {
    Fleet::new([Limit::per_day("requests", 100), Limit::per_day("tokens", 1_000)]).await
}

fn estimating(fleet: &Fleet) -> RateLimitLayer {
    fleet.layer(tenant().cost("tokens", 10))
}

async fn spent(fleet: &Fleet) -> (u64, u64) {
    (fleet.spent("requests").await, fleet.spent("tokens").await)
}

/// The status of each outcome that was settled.
type Settled = Arc<Mutex<Vec<Option<u16>>>>;

/// A layer with the default policy that also records what it settles.
fn recording(fleet: &Fleet) -> (RateLimitLayer, Settled) {
    let settled = Settled::default();
    let record = settled.clone();
    let layer = estimating(fleet).refund_if(move |outcome| {
        if outcome.unit() == "requests" {
            record.lock().push(outcome.status().map(u16::from));
        }
        outcome.is_server_fault() && !outcome.has_true_cost()
    });
    (layer, settled)
}

#[tokio::test(start_paused = true)]
async fn client_errors_cost_and_server_errors_do_not() {
    let fleet = fleet().await;
    let app = app(estimating(&fleet));
    for status in [200, 302, 401, 404, 500, 502, 503] {
        send(&app, get("/").header("x-status", status)).await;
    }
    assert_eq!(spent(&fleet).await, (4, 40));
}

#[tokio::test(start_paused = true)]
async fn a_server_error_still_costs_the_units_whose_true_cost_was_set() {
    let fleet = fleet().await;
    send(&app(estimating(&fleet)), get("/").header("x-status", 500).header("x-actual", 7)).await;
    assert_eq!(spent(&fleet).await, (0, 7));
}

#[tokio::test(start_paused = true)]
async fn the_inner_error_passes_through_and_costs_nothing() {
    let fleet = fleet().await;
    let service = estimating(&fleet).layer(service_fn(async |_| Err::<Response<String>, _>("broken")));
    assert_eq!(service.oneshot(Request::new(())).await.unwrap_err(), "broken");
    assert_eq!(spent(&fleet).await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_refund_only_one_status() {
    let fleet = fleet().await;
    let app = app(estimating(&fleet).refund_if(|outcome| outcome.status() == Some(StatusCode::UNPROCESSABLE_ENTITY)));
    for status in [400, 422, 422, 422, 500] {
        send(&app, get("/").header("x-status", status)).await;
    }
    assert_eq!(spent(&fleet).await, (2, 20));
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_count_only_failed_logins() {
    let fleet = Fleet::new([Limit::per_hour("failures", 3)]).await;
    let app = app(fleet.layer(tenant()).refund_if(|outcome| outcome.status() != Some(StatusCode::UNAUTHORIZED)));
    for _ in 0..20 {
        assert_eq!(send(&app, get("/")).await.status(), 200);
    }
    for expected in [401, 401, 401, 429] {
        assert_eq!(send(&app, get("/").header("x-status", 401)).await.status(), expected);
    }
}

#[tokio::test]
async fn a_stream_is_not_buffered_and_its_last_event_sets_the_cost() {
    let fleet = fleet().await;
    let received = Arc::new(Notify::new());
    let go_on = received.clone();
    let handler = async move |Extension(lease): Extension<LeaseHandle>| {
        let (mut events, body) = channel();
        tokio::spawn(async move {
            events.send_data("data: first\n\n".into()).await.unwrap();
            go_on.notified().await;
            lease.set_cost("tokens", 499);
            lease.set_cost("tokens", 500);
            events.send_data("data: last\n\n".into()).await.unwrap();
        });
        body
    };
    let server = serve(Router::new().fallback(handler).layer(estimating(&fleet))).await;
    let mut body = open(server, get("/").body(Body::empty()).unwrap()).await.into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "data: first\n\n");
    received.notify_one();
    assert_eq!(body.collect().await.unwrap().to_bytes(), "data: last\n\n");
    assert_eq!(fleet.spent("tokens").await, 500);
}

#[tokio::test(start_paused = true)]
async fn a_handle_that_outlives_the_response_can_still_report() {
    let fleet = fleet().await;
    let handler = async |Extension(lease): Extension<LeaseHandle>| {
        tokio::spawn(async move {
            sleep(secs(10)).await;
            lease.set_cost("tokens", 300);
        });
    };
    send(&Router::new().fallback(handler).layer(estimating(&fleet)), get("/")).await;
    assert_eq!(fleet.spent("tokens").await, 10);
    sleep(secs(10)).await;
    assert_eq!(fleet.spent("tokens").await, 300);
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_during_the_acquire_costs_nothing() {
    let fleet = fleet().await;
    let (layer, settled) = recording(&fleet);
    fleet.table.fail_once(Fault::SlowReply(ms(300)), Call::is_write);
    assert!(timeout(ms(100), send(&app(layer.clone()), get("/"))).await.is_err());
    assert_eq!(fleet.spent_now(tenant(), "tokens").await, 10);
    assert_eq!(spent(&fleet).await, (0, 0));
    assert!(settled.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_in_the_handler_is_charged_once() {
    let fleet = fleet().await;
    let (layer, settled) = recording(&fleet);
    let app = Router::new().fallback(pending::<()>).layer(layer);
    assert!(timeout(secs(1), send(&app, get("/"))).await.is_err());
    assert_eq!(spent(&fleet).await, (1, 10));
    assert_eq!(*settled.lock(), [None]);
}

#[tokio::test]
async fn a_hang_up_in_the_body_is_charged_once_at_the_cost_so_far() {
    let fleet = fleet().await;
    let (layer, settled) = recording(&fleet);
    let (ended, mut has_ended) = mpsc::channel(1);
    let handler = async move |Extension(lease): Extension<LeaseHandle>| {
        let (mut events, body) = channel();
        tokio::spawn(async move {
            lease.set_cost("tokens", 25);
            while events.send_data("data: more\n\n".into()).await.is_ok() {
                sleep(ms(5)).await;
            }
            drop(lease);
            ended.send(()).await.unwrap();
        });
        body
    };
    let server = serve(Router::new().fallback(handler).layer(layer)).await;
    drop(open(server, get("/").body(Body::empty()).unwrap()).await);
    has_ended.recv().await;
    assert_eq!(fleet.spent("tokens").await, 25);
    assert_eq!(*settled.lock(), [Some(200)]);
}

async fn crash(request: Request<Body>) -> Result<Response<String>, Infallible> {
    request.extensions().get::<LeaseHandle>().unwrap().set_cost("tokens", 30);
    panic!("the handler crashed");
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_charged_once() {
    let fleet = fleet().await;
    let (layer, settled) = recording(&fleet);
    let call = layer.layer(service_fn(crash)).oneshot(Request::new(Body::empty()));
    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    assert_eq!(spent(&fleet).await, (1, 30));
    assert_eq!(*settled.lock(), [None]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_panics_refunds_nothing_even_while_a_handler_panics() {
    let fleet = fleet().await;
    let layer = estimating(&fleet).refund_if(|outcome| outcome.status().unwrap().is_server_error());
    let call = layer.layer(service_fn(crash)).oneshot(Request::new(Body::empty()));
    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    assert_eq!(spent(&fleet).await, (1, 30));
}

#[tokio::test]
async fn a_detached_handle_shows_what_a_handler_set() {
    let lease = LeaseHandle::detached();
    let headers = get("/").header("x-actual", 12).headers_ref().unwrap().clone();
    assert_eq!(obey(Extension(lease.clone()), headers).await.0, 200);
    assert_eq!((lease.cost("tokens"), lease.cost("requests")), (Some(12), None));
}
