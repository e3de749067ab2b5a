//! In serverless mode the table is up to date by the time a server has the end of the response, however it finds that.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Method, Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_dynamo_limit::{LeaseHandle, Limit, RateLimitLayer, RateLimiter, ResponseBody};

use super::harness::{Fleet, tenant};
use crate::support::{Call, Fault, Link, secs};

/// A serverless node that estimates 10 tokens a request.
pub(super) struct Function {
    pub(super) fleet: Fleet,
    pub(super) limiter: RateLimiter,
    link: Link,
}

impl Function {
    pub(super) async fn new() -> Self {
        let limits = [Limit::per_day("tokens", 100)];
        let fleet = Fleet::new(limits.clone()).await;
        let link = fleet.table.link();
        let limiter = RateLimiter::builder(link.client(), "limits").default_limits(limits).serverless(true);
        Self { limiter: limiter.build().unwrap(), fleet, link }
    }

    /// The handler reports `actual`, and leaks its handle.
    async fn call(
        &self,
        method: Method,
        actual: Option<u64>,
        answer: Result<Response<Body>, &'static str>,
    ) -> Result<Response<ResponseBody<Body>>, &'static str> {
        let answer = std::sync::Arc::new(parking_lot::Mutex::new(Some(answer)));
        let handler = service_fn(move |request: Request<()>| {
            let lease = request.extensions().get::<LeaseHandle>().unwrap().clone();
            actual.inspect(|actual| lease.set_cost("tokens", *actual));
            tokio::spawn(async move { (sleep(secs(3600)).await, lease) });
            std::future::ready(answer.lock().take().unwrap())
        });
        let layer = RateLimitLayer::new(self.limiter.clone(), |_| tenant().cost("tokens", 10));
        layer.layer(handler).oneshot(Request::builder().method(method).body(()).unwrap()).await
    }

    pub(super) async fn assert_idle(&self) {
        let sent = self.link.calls_sent();
        assert_eq!(self.link.calls_in_flight(), 0);
        sleep(secs(120)).await;
        assert_eq!(self.link.calls_sent(), sent, "a call was made after the response");
    }

    async fn assert_settled_at(&self, tokens: u64) {
        self.assert_idle().await;
        assert_eq!(self.fleet.spent_now(tenant(), "tokens").await, tokens);
    }
}

/// A body with no size hint, which never says that it has ended.
fn frames<const N: usize>(frames: [io::Result<Frame<Bytes>>; N]) -> Body {
    Body::new(StreamBody::new(stream::iter(frames)))
}

fn data(text: &'static str) -> io::Result<Frame<Bytes>> {
    Ok(Frame::data(text.into()))
}

#[tokio::test(start_paused = true)]
async fn a_response_whose_body_is_never_polled_waits_for_the_settlement() {
    let with = |status, length: Option<u64>| {
        let response = length.into_iter().fold(Response::builder(), |own, length| own.header("content-length", length));
        response.status(status).body(frames([data("unread")])).unwrap()
    };
    let cases = [
        (Method::GET, Response::new(Body::empty())),
        (Method::HEAD, with(200, None)),
        (Method::GET, with(204, None)),
        (Method::GET, with(304, None)),
        (Method::GET, with(200, Some(0))),
    ];
    for (method, response) in cases {
        let function = Function::new().await;
        let _unread = function.call(method, Some(40), Ok(response)).await.unwrap();
        function.assert_settled_at(40).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_waits_for_the_refund() {
    let function = Function::new().await;
    assert_eq!(function.call(Method::GET, None, Err("broken")).await.unwrap_err(), "broken");
    function.assert_settled_at(0).await;
}

#[tokio::test(start_paused = true)]
async fn the_frame_after_which_a_server_stops_waits_for_the_settlement() {
    let declared = Response::builder().header("content-length", 5).body(frames([data("hello")])).unwrap();
    for response in [Response::new(Body::from("hello")), declared] {
        let function = Function::new().await;
        let mut body = function.call(Method::GET, Some(3), Ok(response)).await.unwrap().into_body();
        assert!(futures_util::FutureExt::now_or_never(body.frame()).is_none());
        assert_eq!((body.is_end_stream(), body.size_hint().exact()), (false, Some(5)));
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "hello");
        function.assert_settled_at(3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_streams_end_waits_for_the_settlement_and_its_data_does_not() {
    let internal = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 13.into())]);
    let cases = [
        (frames([data("a")]), Some(40), 40),
        (frames([data("a"), Err(io::Error::other("cut"))]), Some(40), 40),
        (frames([data("a"), Ok(Frame::trailers(internal))]), None, 0),
    ];
    for (body, actual, spent) in cases {
        let function = Function::new().await;
        let mut body = function.call(Method::GET, actual, Ok(Response::new(body))).await.unwrap().into_body();
        assert!(body.frame().await.unwrap().unwrap().is_data());
        function.assert_settled_at(10).await;
        let _end = body.frame().await;
        function.assert_settled_at(spent).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_settlement_that_hangs_delays_the_response_by_no_more_than_the_deadline() {
    let function = Function::new().await;
    let body = function.call(Method::GET, Some(40), Ok(Response::new("hello".into()))).await.unwrap().into_body();
    function.fleet.table.script(|call: &Call| call.is_write().then_some(Fault::Hang));
    let whole = tokio::time::timeout(crate::support::ms(1_100), body.collect()).await.unwrap();
    assert_eq!(whole.unwrap().to_bytes(), "hello");
}
