//! The layer among servers and other middleware.

use std::convert::Infallible;
use std::task::Poll;

use axum::Router;
use axum::body::Body;
use futures_util::future::{join_all, poll_fn};
use http::{Method, Request, Response};
use http_body::Body as _;
use tokio::time::{sleep, timeout};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_dynamo_limit::{Charge, FailureMode, Limit, RateLimitLayer, extract};
use tower_http::cors::CorsLayer;

use super::harness::{Fleet, app, fetch, get, header, obey, read, send, serve, tenant};
use crate::support::{Fault, Operation, ms, secs};

async fn hello(_: Request<Body>) -> Result<Response<String>, Infallible> {
    Ok(Response::new("hello".to_owned()))
}

#[tokio::test]
async fn a_hundred_connections_to_two_servers_share_five_requests() {
    let fleet = Fleet::new([Limit::per_hour("rph", 5)]).await;
    let servers = [serve(app(fleet.layer(tenant()))).await, serve(app(fleet.layer(tenant()))).await];
    let replies = join_all((0..100).map(|index| fetch(servers[index % 2], get("/")))).await;
    let count = |status| replies.iter().filter(|reply| reply.status() == status).count();
    assert_eq!((count(200), count(429)), (5, 95));
}

#[tokio::test(start_paused = true)]
async fn no_permit_stays_held_after_admissions_and_refusals() {
    let fleet = Fleet::new([Limit::per_hour("rph", 3)]).await;
    let layer = RateLimitLayer::new(fleet.node(), extract::header("x-tenant"));
    let buffer = Buffer::new(service_fn(hello), 1);
    let service = layer.layer(ConcurrencyLimit::new(buffer, 1));
    // Each clone outlives its request, as a connection's service does.
    let mut connections = vec![service; 30];
    let calls = connections.iter_mut().enumerate().map(async |(index, service)| {
        let request = if index % 3 == 0 { get("/") } else { get("/").header("x-tenant", index % 3) };
        service.ready().await.unwrap().call(request.body(Body::empty()).unwrap()).await.unwrap().status()
    });
    let statuses = timeout(secs(10), join_all(calls)).await.expect("a permit stayed held");
    let count = |status| statuses.iter().filter(|own| **own == status).count();
    assert_eq!((count(200), count(401), count(429)), (6, 10, 14));
    timeout(secs(1), connections[0].ready()).await.expect("the last permit stayed held").unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_layer_is_ready_only_when_the_inner_service_is() {
    let fleet = Fleet::new([Limit::per_hour("rph", 3)]).await;
    let mut first = fleet.layer(tenant()).layer(ConcurrencyLimit::new(service_fn(hello), 1));
    let mut second = first.clone();
    let response = first.ready().await.unwrap().call(Request::new(Body::empty()));
    assert!(poll_fn(|cx| Poll::Ready(second.poll_ready(cx))).await.is_pending());
    assert_eq!(response.await.unwrap().status(), 200);
    assert!(poll_fn(|cx| Poll::Ready(second.poll_ready(cx))).await.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_drained_bucket_admits_a_client_below_its_rate() {
    let fleet = Fleet::new([Limit::per_second("rps", 10)]).await;
    let app = app(fleet.layer(tenant()));
    while send(&app, get("/")).await.status() == 200 {}
    for request in 0..80 {
        sleep(ms(125)).await;
        assert_eq!(send(&app, get("/")).await.status(), 200, "request {request}");
    }
}

#[tokio::test(start_paused = true)]
async fn serving_makes_no_control_plane_call() {
    let fleet = Fleet::new([Limit::per_hour("rph", 5)]).await;
    fleet.table.start_log();
    let app = app(fleet.layer(tenant()));
    sleep(secs(1)).await;
    assert!(fleet.table.take_log().is_empty());
    assert_eq!(send(&app, get("/")).await.status(), 200);
    sleep(secs(120)).await;
    let log = fleet.table.take_log();
    assert!(log.iter().any(|logged| logged.call.is_write()));
    assert!(log.iter().all(|logged| logged.call.operation != Operation::Control), "{log:?}");
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_both_settle_and_join_their_lists() {
    let fleet = Fleet::new([]).await;
    let limited = |entity, name| Charge::new(entity, "api").limits([Limit::per_day(name, 100).unit("tokens")]);
    let (key, team) = (limited("key", "own"), limited("team", "shared"));
    let app = app(fleet.layer(key.clone().cost("tokens", 10))).layer(fleet.layer(team.clone().cost("tokens", 20)));

    let reply = send(&app, get("/").header("x-actual", 35)).await;
    assert_eq!(header(&reply, "ratelimit"), Some(r#""own";r=90;t=864, "shared";r=80;t=864"#));
    assert_eq!(header(&reply, "ratelimit-policy"), Some(r#""own";q=100;w=86400, "shared";q=100;w=86400"#));
    assert_eq!(send(&app, get("/").header("x-status", 500)).await.status(), 500);

    sleep(secs(3)).await;
    assert_eq!((fleet.spent_now(key, "own").await, fleet.spent_now(team, "shared").await), (35, 35));
}

#[tokio::test(start_paused = true)]
async fn a_handler_has_a_handle_when_exempt_or_failed_open() {
    let fleet = Fleet::new([Limit::per_hour("tokens", 5)]).await;
    let open = fleet.builder().failure_mode(FailureMode::Open).build().unwrap();
    fleet.table.script(|_| Some(Fault::Disconnect));
    for layer in [fleet.layer(Charge::exempt()), RateLimitLayer::new(open, |_| tenant())] {
        let reply = send(&app(layer), get("/").header("x-actual", 3)).await;
        assert_eq!((reply.status().as_u16(), header(&reply, "ratelimit")), (200, None));
    }
}

#[tokio::test]
async fn behind_cors_preflights_are_free_and_a_refusal_is_readable() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let stack = ServiceBuilder::new().layer(CorsLayer::permissive()).layer(fleet.layer(tenant()));
    let server = serve(Router::new().fallback(obey).layer(stack)).await;
    let from_browser = || get("/").header("origin", "https://app.example");
    for _ in 0..5 {
        let preflight = from_browser().method(Method::OPTIONS).header("access-control-request-method", "GET");
        assert_eq!(fetch(server, preflight).await.status(), 200);
    }
    assert_eq!(fetch(server, from_browser()).await.status(), 200);
    let refused = fetch(server, from_browser()).await;
    assert_eq!(refused.status(), 429);
    assert_eq!(header(&refused, "access-control-allow-origin"), Some("*"));
    assert_eq!(header(&refused, "access-control-expose-headers"), Some("*"));
}

#[tokio::test(start_paused = true)]
async fn a_body_keeps_its_size_hint() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let service = fleet.layer(tenant()).layer(service_fn(hello));
    for status in [200, 429] {
        let response = service.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        let hint = response.body().size_hint().exact();
        let reply = read(response).await;
        assert_eq!((reply.status().as_u16(), hint), (status, Some(reply.body().len() as u64)));
    }
}
