//! The service that the layer makes.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::config::Config;
use super::extraction::Answer;
use super::future::Waiting;
use super::handle::{Enclosing, FreshHandle, Grant};
use super::stack::Stack;
use super::{Extraction, ResponseBody, ResponseFuture};
use crate::{RateLimiter, Rejection};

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

    /// Takes the request that memory could not answer.
    #[inline(never)]
    fn wait_for<B>(
        &mut self,
        extraction: Extraction,
        stack: Option<Stack>,
        handle: FreshHandle,
        request: Request<B>,
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let limiter = self.config.limiter.clone();
        let acquire: BoxFuture<'static, _> = match extraction.0 {
            Answer::Now(Ok(charge)) if stack.is_none() => {
                Box::pin(async move { limiter.acquiring(&charge).finish().await.map(Grant::alone) })
            }
            answer => Box::pin(look_up_and_acquire(limiter, Extraction(answer), stack)),
        };
        let waiting = Waiting { service: self.take_ready(), request, config: self.config.clone(), handle };
        ResponseFuture::acquiring(acquire, waiting)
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
        let config = &*self.config;
        let extraction = (config.extract)(&parts);
        let enclosing = Enclosing::of(&parts);
        let stack = enclosing.as_ref().and_then(|enclosing| Stack::under(enclosing, &config.limiter));
        let mut handle = FreshHandle::new(config.refund_if.clone(), enclosing);
        let answer = match &extraction.0 {
            Answer::Now(Ok(charge)) if stack.is_none() => config.limiter.acquiring(charge).start(handle.lease()),
            Answer::Now(Err(rejection)) => {
                config.limiter.report_extractor_refusal(rejection);
                Some(Err(rejection.clone()))
            }
            _ => None,
        };
        let Some(answer) = answer else {
            return self.wait_for(extraction, stack, handle, Request::from_parts(parts, body));
        };
        match answer {
            Ok(()) => {
                let admission = config.admit(handle, &mut parts);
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
