//! How long the layer holds a permit, and what it tells a client that gets none.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::routing::any;
use axum::{Extension, Router};
use http::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_dynamo_limit::{LeaseHandle, Limit, RateLimitLayer};

use super::harness::{Fleet, app, channel, fetch, get, header, send, serve, tenant};
use crate::support::{Fault, ms, secs};

async fn capped(amount: u64) -> Fleet {
    Fleet::new([Limit::concurrent("streams", amount)]).await
}

fn request(path: &str) -> Request {
    get(path).body(Body::empty()).unwrap()
}

/// An app whose paths are the ways in which a request can end.
fn endings(layer: RateLimitLayer) -> Router {
    async fn crash() -> StatusCode {
        panic!("on purpose")
    }
    let endless = || Body::from_stream(futures_util::stream::pending::<Result<String, String>>());
    Router::new()
        .route("/ok", any(async || "hello"))
        .route("/fail", any(async || StatusCode::BAD_GATEWAY))
        .route("/panic", any(crash))
        .route("/hang", any(pending::<()>))
        .route("/stream", any(async move || endless()))
        .route("/broken", any(async || Body::from_stream(futures_util::stream::iter([Err::<String, _>("cut")]))))
        .layer(layer)
}

#[tokio::test(start_paused = true)]
async fn each_way_in_which_a_request_ends_frees_its_permit_once() {
    for serverless in [false, true] {
        let fleet = capped(2).await;
        let node = fleet.builder().serverless(serverless).build().unwrap();
        let app = endings(RateLimitLayer::new(node, |_| tenant()));
        let _bystander = app.clone().oneshot(request("/stream")).await.unwrap();
        for path in ["/ok", "/fail", "/panic", "/hang", "/stream", "/broken"] {
            let reply = app.clone().oneshot(request(path));
            let exchange = async { axum::body::to_bytes(reply.await.unwrap().into_body(), 100).await };
            let _ = tokio::spawn(timeout(secs(5), exchange)).await;
            assert_eq!(fleet.spent("streams").await, 1, "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_permit_is_in_the_table_when_the_client_has_the_end_of_its_reply() {
    for serverless in [false, true] {
        let fleet = capped(1).await;
        let node = || fleet.builder().serverless(serverless).build().unwrap();
        let apps = [node(), node()].map(|node| app(RateLimitLayer::new(node, |_| tenant())));
        fleet.table.script(|call| call.is_write().then_some(Fault::Late(ms(100))));
        for turn in 0..50 {
            let status = [200, 204, 500][turn % 3];
            assert_eq!(send(&apps[turn % 2], get("/").header("x-status", status)).await.status(), status);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_429_in_the_drafts_unit_and_a_handle_keeps_no_permit_past_the_body() {
    let (fleet, (sender, body)) = (capped(1).await, channel());
    let (body, kept) = (Arc::new(Mutex::new(Some(body))), Arc::new(Mutex::new(Vec::new())));
    let handles = kept.clone();
    let handler = async move |Extension(lease): Extension<LeaseHandle>| {
        handles.lock().push(lease);
        body.lock().take().unwrap_or_default()
    };
    let app = Router::new().fallback(handler).layer(fleet.layer(tenant()));
    let stream = app.clone().oneshot(request("/")).await.unwrap();
    sleep(secs(3_600)).await;
    let refused = send(&app, get("/")).await;
    assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, Some("1")));
    assert_eq!(header(&refused, "ratelimit-policy"), Some(r#""streams";q=1;qu="concurrent-requests""#));
    assert_eq!([header(&stream, "ratelimit"), header(&refused, "ratelimit")], [Some(r#""streams";r=0"#); 2]);
    drop(sender);
    super::harness::read(stream).await;
    let _hung_up = app.clone().oneshot(request("/")).await.unwrap().status();
    assert_eq!((send(&app, get("/")).await.status().as_u16(), kept.lock().len()), (200, 3));
}

#[tokio::test(start_paused = true)]
async fn a_handle_hears_that_the_permit_of_an_outer_layer_is_lost() {
    let fleet = capped(1).await;
    let table = fleet.table.clone();
    let handler = async move |Extension(lease): Extension<LeaseHandle>| {
        table.script(|_| Some(Fault::Disconnect));
        lease.permit_lost().await;
        lease.is_permit_lost().to_string()
    };
    let node = fleet.node();
    let layer = || RateLimitLayer::new(node.clone(), |_| tenant());
    let app = Router::new().fallback(handler).layer(layer()).layer(layer());
    assert_eq!(timeout(secs(100), send(&app, get("/"))).await.unwrap().body(), "true");
}

/// Echoes on the upgraded connection, and knows nothing of the limiter.
async fn echo(request: Request) -> Response<Body> {
    let status = if request.uri() == "/decline" { StatusCode::OK } else { StatusCode::SWITCHING_PROTOCOLS };
    let upgrade = hyper::upgrade::on(request);
    tokio::spawn(async move {
        if let Ok(connection) = upgrade.await {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(connection));
            let _ = tokio::io::copy(&mut reader, &mut writer).await;
        }
    });
    Response::builder().status(status).header("upgrade", "echo").body(Body::empty()).unwrap()
}

/// Gives the status and the connection. It sends `early` before it has the answer.
async fn ask_for_upgrade(address: SocketAddr, path: &str, early: &str) -> (String, TcpStream) {
    let (mut stream, mut head) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    let request =
        format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n{early}");
    stream.write_all(request.as_bytes()).await.unwrap();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    (String::from_utf8_lossy(&head[9..12]).into(), stream)
}

#[tokio::test]
async fn an_upgraded_connection_holds_its_permits_until_it_closes() {
    let fleet = capped(1).await;
    let inner = fleet.layer(tower_dynamo_limit::Charge::new("other", "api").max_wait(secs(30)));
    let sockets = serve(Router::new().fallback(echo).layer(inner).layer(fleet.layer(tenant()))).await;
    let (status, _declined) = ask_for_upgrade(sockets, "/decline", "").await;
    assert_eq!(status, "200");

    let (status, mut socket) = ask_for_upgrade(sockets, "/", "early").await;
    socket.write_all(b", late").await.unwrap();
    let mut echoed = [0; 11];
    socket.read_exact(&mut echoed).await.unwrap();
    assert_eq!((status.as_str(), &echoed), ("101", b"early, late"));
    assert_eq!(fetch(sockets, get("/decline")).await.status(), 429);

    drop(socket);
    for entity in ["tenant", "other"] {
        drop(fleet.node().acquire(tower_dynamo_limit::Charge::new(entity, "api").max_wait(secs(30))).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_a_handler_takes_over_outlives_a_response_that_would_refund_it() {
    let fleet = Fleet::new([Limit::concurrent("jobs", 2), Limit::per_day("tokens", 1000)]).await;
    let enqueue = async |Extension(handle): Extension<LeaseHandle>| {
        let token = handle.take_lease().unwrap().into_token(secs(600)).await.unwrap();
        assert!(handle.take_lease().is_none());
        (StatusCode::BAD_GATEWAY, token.to_string())
    };
    let app = Router::new().route("/", any(enqueue)).layer(fleet.layer(tenant().cost("tokens", 500)));
    let token = send(&app, get("/")).await.into_body().parse().unwrap();
    assert_eq!([fleet.spent("jobs").await, fleet.spent("tokens").await], [1, 500]);

    let worker = fleet.node();
    assert!(worker.commit_token(&token, [("tokens", 120)]).await.unwrap());
    assert_eq!([fleet.spent("jobs").await, fleet.spent("tokens").await], [0, 120]);
}
