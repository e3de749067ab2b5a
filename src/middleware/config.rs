//! What the services of one layer share, and what they do with the limiter's answer.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response};

use super::headers::Standing;
use super::outcome::RefundPolicy;
use super::{Extraction, HeaderStyle, LeaseHandle, reply};
use crate::{Lease, LimitStatus, RateLimiter, Rejection};

type Extractor = dyn Fn(&Parts) -> Extraction + Send + Sync;
type RejectHook = dyn Fn(&Rejection, &Parts, &mut Response<Bytes>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) limiter: RateLimiter,
    pub(super) extract: Arc<Extractor>,
    pub(super) headers: HeaderStyle,
    /// `None` is the default policy, which spares each request a shared reference count.
    pub(super) refund_if: Option<Arc<RefundPolicy>>,
    pub(super) on_reject: Option<Arc<RejectHook>>,
}

/// What an admitted request needs when its response arrives.
pub(super) struct Admission {
    pub(super) lease: LeaseHandle,
    pub(super) standing: Standing,
    pub(super) serverless: bool,
    pub(super) is_head: bool,
}

impl Config {
    /// Puts a handle on `lease` in the request.
    pub(super) fn admit(&self, lease: Lease, request: &mut Parts) -> Admission {
        let standing = Standing::new(self.headers, lease.readings());
        let enclosing = request.extensions.get::<LeaseHandle>().cloned();
        let lease = LeaseHandle::new(Some(lease), self.refund_if.clone(), enclosing);
        request.extensions.insert(lease.clone());
        Admission { lease, standing, serverless: self.limiter.is_serverless(), is_head: request.method == Method::HEAD }
    }

    pub(super) fn refuse(&self, rejection: &Rejection, request: &Parts) -> Response<Bytes> {
        let mut response = reply::to(rejection, request);
        let readings = rejection.statuses().iter().map(LimitStatus::reading);
        Standing::new(self.headers, readings).add_to(response.headers_mut(), false);
        if let Some(edit) = &self.on_reject {
            edit(rejection, request, &mut response);
        }
        response
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("limiter", &self.limiter).field("headers", &self.headers).finish_non_exhaustive()
    }
}
