//! The service that the layer makes.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::config::Config;
use super::extraction::Answer;
use super::future::Waiting;
use super::stack::{Enclosing, Grant, Stack};
use super::{Extraction, ResponseBody, ResponseFuture};
use crate::{Lease, RateLimiter, Rejection};

/// A service behind a [`RateLimitLayer`](crate::RateLimitLayer).
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    config: Arc<Config>,
}

impl<S> RateLimit<S> {
    pub(super) fn new(inner: S, config: Arc<Config>) -> Self {
        Self { inner, config }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, to change.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Gives up the limit, and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone> RateLimit<S> {
    /// The instance that was polled ready, with whatever it reserved. A clone holds no reservation.
    fn take_ready(&mut self) -> S {
        let clone = self.inner.clone();
        mem::replace(&mut self.inner, clone)
    }

    fn wait_for<B>(
        &mut self,
        acquire: impl Future<Output = Result<Grant, Rejection>> + Send + 'static,
        enclosing: Option<Enclosing>,
        (parts, body): (Parts, B),
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let request = Request::from_parts(parts, body);
        let waiting = Waiting { service: self.take_ready(), request, config: self.config.clone(), enclosing };
        ResponseFuture::acquiring(Box::pin(acquire), waiting)
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for RateLimit<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ResBody: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        let extraction = (self.config.extract)(&parts);
        let enclosing = Enclosing::of(&parts);
        let stack = enclosing.as_ref().and_then(|enclosing| enclosing.stack(&self.config.limiter));
        let mut lease = Lease::empty();
        let answer = match extraction.0 {
            Answer::Now(Err(rejection)) => {
                self.config.limiter.report_extractor_refusal(&rejection);
                Err(rejection)
            }
            Answer::Now(Ok(charge)) if stack.is_none() => {
                match self.config.limiter.acquiring(&charge).start(&mut lease) {
                    Some(answer) => answer,
                    None => {
                        let limiter = self.config.limiter.clone();
                        let acquire = async move { limiter.acquiring(&charge).finish().await.map(Grant::alone) };
                        return self.wait_for(acquire, enclosing, (parts, body));
                    }
                }
            }
            answer => {
                let acquire = look_up_and_acquire(self.config.limiter.clone(), Extraction(answer), stack);
                return self.wait_for(acquire, enclosing, (parts, body));
            }
        };
        match answer {
            Ok(()) => {
                let admission = self.config.admit(lease, &[], enclosing, &mut parts);
                ResponseFuture::calling(self.inner.call(Request::from_parts(parts, body)), admission)
            }
            Err(rejection) => {
                // Left in place, the reservation would be held until this service's next request, which may never come.
                drop(self.take_ready());
                ResponseFuture::refused(self.config.refuse(rejection, &parts))
            }
        }
    }
}

async fn look_up_and_acquire(
    limiter: RateLimiter,
    extraction: Extraction,
    stack: Option<Stack>,
) -> Result<Grant, Rejection> {
    let charge = extraction.resolve().await.inspect_err(|rejection| limiter.report_extractor_refusal(rejection))?;
    match stack {
        Some(stack) => stack.acquire(&limiter, charge).await,
        None => limiter.acquire(charge).await.map(Grant::alone),
    }
}
