//! Limiters on a simulated table, and ways to send requests through them.

use std::convert::Infallible;
use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::{Extension, Router};
use bytes::Bytes;
use http::request::{Builder, Parts};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tower::{Service, ServiceExt};
use tower_dynamo_limit::{Charge, LeaseHandle, Limit, RateLimitLayer, RateLimiter, RateLimiterBuilder};
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};

use crate::support::{Capacity, Table, ms, secs};

/// A table, and the limits of the nodes that share it.
pub(super) struct Fleet {
    pub(super) table: Table,
    limits: Vec<Limit>,
}

impl Fleet {
    pub(super) async fn new(limits: impl IntoIterator<Item = Limit>) -> Self {
        let fleet = Self { table: Table::new(1, Capacity::default()), limits: limits.into_iter().collect() };
        fleet.node().create_table().await.unwrap();
        fleet
    }

    /// The deadline is long so that a busy machine does not fail the tests that run in real time.
    pub(super) fn builder(&self) -> RateLimiterBuilder {
        RateLimiter::builder(self.table.link().client(), "limits")
            .default_limits(self.limits.clone())
            .serverless(false)
            .deadline(secs(30))
    }

    pub(super) fn node(&self) -> RateLimiter {
        self.builder().build().unwrap()
    }

    /// A new node's layer, which charges each request the same.
    pub(super) fn layer(&self, charge: Charge) -> RateLimitLayer {
        RateLimitLayer::new(self.node(), move |_| charge.clone())
    }

    /// What the table holds against [`tenant`]'s limit `name` once the nodes have given back what they hold.
    pub(super) async fn spent(&self, name: &str) -> u64 {
        sleep(ms(2_500)).await;
        self.spent_now(tenant(), name).await
    }

    pub(super) async fn spent_now(&self, charge: Charge, name: &str) -> u64 {
        let statuses = self.node().status(charge).await.unwrap();
        let status = statuses.iter().find(|status| status.limit().name() == name).unwrap();
        status.limit().capacity() - status.remaining() + status.debt()
    }
}

pub(super) fn tenant() -> Charge {
    Charge::new("tenant", "api")
}

/// An app that reports `x-actual` as the true cost in tokens, and answers `x-status`.
pub(super) fn app(layer: RateLimitLayer) -> Router {
    Router::new().fallback(obey).layer(layer)
}

pub(super) async fn obey(Extension(lease): Extension<LeaseHandle>, headers: HeaderMap) -> (StatusCode, &'static str) {
    if let Some(actual) = headers.get("x-actual") {
        lease.set_cost("tokens", actual.to_str().unwrap().parse().unwrap());
    }
    (headers.get("x-status").map_or(StatusCode::OK, |status| status.to_str().unwrap().parse().unwrap()), "hello")
}

pub(super) fn get(path: &str) -> Builder {
    Request::get(path).header("host", "localhost")
}

pub(super) fn parts(request: Builder) -> Parts {
    request.body(()).unwrap().into_parts().0
}

/// Sends a request in process, and reads the whole reply.
pub(super) async fn send<S, B>(service: &S, request: Builder) -> Response<String>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
    B: http_body::Body<Error: Debug>,
{
    read(service.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()).await
}

pub(super) async fn read(response: Response<impl http_body::Body<Error: Debug>>) -> Response<String> {
    let (parts, body) = response.into_parts();
    Response::from_parts(parts, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

pub(super) fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    assert!(response.headers().get_all(name).iter().count() <= 1, "{name} is on several lines");
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

/// A body that yields what is sent to it.
pub(super) fn channel() -> (http_body_util::channel::Sender<Bytes, Infallible>, Body) {
    let (sender, body) = http_body_util::Channel::new(4);
    (sender, Body::new(body))
}

/// Serves `app` on loopback until the test's runtime ends.
pub(super) async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    address
}

/// Sends a request on a connection of its own, which closes when the reply is dropped.
pub(super) async fn open(address: SocketAddr, request: Request<Body>) -> Response<Incoming> {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request).await.unwrap()
}

pub(super) async fn fetch(address: SocketAddr, request: Builder) -> Response<String> {
    read(open(address, request.body(Body::empty()).unwrap()).await).await
}

/// What this thread logs.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(super) fn capture() -> (Self, DefaultGuard) {
        // While there is only one dispatcher, `tracing` lets a thread that has none turn a callsite off for all
        // threads.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        (log, tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish()))
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
