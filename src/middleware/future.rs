//! One request's way from the limiter, through the inner service, to its response.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONTENT_LENGTH;
use http::{Request, Response, StatusCode};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::ResponseBody;
use super::config::{Admission, Config};
use super::grpc_web::StatusScanner;
use super::handle::{FreshHandle, Grant};
use super::holdback::Holdback;
use crate::Rejection;

const POLLED_AGAIN: &str = "a response future was polled after it completed";

pin_project! {
    /// The response of a [`RateLimit`](crate::RateLimit).
    ///
    /// Dropping it before the inner service is called costs nothing. After that the request is settled as abandoned.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<S, B>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, B>
    where
        S: Service<Request<B>>,
    {
        Acquiring { acquire: BoxFuture<'static, Result<Grant, Rejection>>, waiting: Option<Box<Waiting<S, B>>> },
        Refused { response: Option<Response<Bytes>> },
        Calling { #[pin] future: S::Future, admission: Option<Admission> },
        Settling { result: Box<Holdback<Result<S::Response, S::Error>>> },
    }
}

/// A request that waits for the limiter, and the ready service that will take it.
pub(super) struct Waiting<S, B> {
    pub(super) service: S,
    pub(super) request: Request<B>,
    pub(super) config: Arc<Config>,
    pub(super) handle: FreshHandle,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn acquiring(acquire: BoxFuture<'static, Result<Grant, Rejection>>, waiting: Waiting<S, B>) -> Self {
        Self { state: State::Acquiring { acquire, waiting: Some(Box::new(waiting)) } }
    }

    pub(super) fn refused(response: Response<Bytes>) -> Self {
        Self { state: State::Refused { response: Some(response) } }
    }

    pub(super) fn calling(future: S::Future, admission: Admission) -> Self {
        Self { state: State::Calling { future, admission: Some(admission) } }
    }
}

impl<S: Service<Request<B>>, B> Waiting<S, B> {
    #[inline(never)]
    fn proceed(mut self, answer: Result<Grant, Rejection>) -> ResponseFuture<S, B> {
        let (mut parts, body) = self.request.into_parts();
        match answer {
            Ok(grant) => {
                self.handle.fill(grant);
                let admission = self.config.admit(self.handle, &mut parts);
                ResponseFuture::calling(self.service.call(Request::from_parts(parts, body)), admission)
            }
            Err(rejection) => ResponseFuture::refused(self.config.refuse(rejection, &parts)),
        }
    }
}

impl<S, ReqBody, ResBody> Future for ResponseFuture<S, ReqBody>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    ResBody: Body<Data = Bytes>,
{
    type Output = Result<Response<ResponseBody<ResBody>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let next = match state.as_mut().project() {
                StateProjection::Acquiring { acquire, waiting } => {
                    let answer = ready!(acquire.as_mut().poll(cx));
                    waiting.take().expect(POLLED_AGAIN).proceed(answer).state
                }
                StateProjection::Refused { response } => {
                    return Poll::Ready(Ok(response.take().expect(POLLED_AGAIN).map(ResponseBody::refusal)));
                }
                StateProjection::Calling { future, admission } => {
                    let mut result = ready!(future.poll(cx));
                    let Admission { lease, style, before_end, is_head, upgrade } =
                        admission.take().expect(POLLED_AGAIN);
                    let mut scanner = None;
                    match &mut result {
                        Ok(response) => {
                            lease.handle_response(response.status(), response.headers_mut(), style);
                            scanner = StatusScanner::for_response(response.headers());
                        }
                        Err(_) => lease.ending().record_error(),
                    }
                    let is_upgraded = match (upgrade, &result) {
                        (Some(upgrade), Ok(response)) => upgrade.conclude(response.status(), &lease),
                        _ => false,
                    };
                    let Some(duty) = before_end.filter(|_| !is_upgraded) else {
                        let watch = |body| ResponseBody::holding(body, lease, scanner);
                        return Poll::Ready(result.map(|response| response.map(watch)));
                    };
                    match result.as_ref().map_or(Some(0), |response| length_sent(response, is_head)) {
                        Some(0) => State::Settling { result: Box::new(Holdback::new(&lease, duty, result)) },
                        length => {
                            let watch = |body| ResponseBody::settling_before_end(body, lease, scanner, duty, length);
                            return Poll::Ready(result.map(|response| response.map(watch)));
                        }
                    }
                }
                StateProjection::Settling { result } => {
                    let result = ready!(result.poll(cx)).expect(POLLED_AGAIN);
                    return Poll::Ready(result.map(|response| response.map(ResponseBody::settled)));
                }
            };
            state.set(next);
        }
    }
}

/// The bytes after which a server stops polling the body, if that is known.
fn length_sent<B: Body>(response: &Response<B>, is_head: bool) -> Option<u64> {
    let status = response.status();
    let has_no_body = status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if is_head || has_no_body || response.body().is_end_stream() {
        return Some(0);
    }
    let declared = response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    declared.or_else(|| response.body().size_hint().exact())
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
