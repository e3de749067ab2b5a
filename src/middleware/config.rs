//! What the services of one layer share, and what they do with the limiter's answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response};

use super::handle::FreshHandle;
use super::headers::{agree_with_retry_after, describe_refusal};
use super::holdback::BeforeEnd;
use super::outcome::RefundPolicy;
use super::upgrade::Upgrade;
use super::{Extraction, HeaderStyle, LeaseHandle, reply};
use crate::{RateLimiter, Rejection};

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
    pub(super) challenge: HeaderValue,
    pub(super) retry_spread: Duration,
}

/// What an admitted request needs when its response arrives.
pub(super) struct Admission {
    pub(super) lease: LeaseHandle,
    pub(super) style: HeaderStyle,
    pub(super) before_end: Option<BeforeEnd>,
    pub(super) is_head: bool,
    /// Only if the lease has permits.
    pub(super) upgrade: Option<Box<Upgrade>>,
}

impl Config {
    /// Puts a clone of `handle` in the request.
    #[inline(always)]
    pub(super) fn admit(&self, mut handle: FreshHandle, request: &mut Parts) -> Admission {
        let has_permits = handle.lease().has_permits();
        let before_end = match self.limiter.table().host.settings.serverless {
            true => Some(BeforeEnd::Settle),
            false => has_permits.then_some(BeforeEnd::FreePermits),
        };
        let lease = handle.share();
        request.extensions.insert(lease.clone());
        Admission {
            lease,
            style: self.headers,
            before_end,
            is_head: request.method == Method::HEAD,
            upgrade: if has_permits { Upgrade::intercept(request) } else { None },
        }
    }

    pub(super) fn refuse(&self, rejection: Rejection, request: &Parts) -> Response<Bytes> {
        let rejection = self.spread(rejection);
        let mut response = reply::to(&rejection, request);
        describe_refusal(self.headers, rejection.statuses(), reply::retry_seconds(&rejection), response.headers_mut());
        if let Some(edit) = &self.on_reject {
            edit(&rejection, request, &mut response);
            agree_with_retry_after(response.headers_mut());
        }
        reply::finish(&mut response, request, &self.challenge);
        response
    }

    /// Only ever adds to the wait, so that no client comes back before it can succeed.
    fn spread(&self, rejection: Rejection) -> Rejection {
        let Some(wait) = rejection.retry_after().filter(|_| !self.retry_spread.is_zero()) else { return rejection };
        let longest = u64::try_from(self.retry_spread.as_nanos()).unwrap_or(u64::MAX);
        let extra = Duration::from_nanos(fastrand::Rng::with_seed(self.limiter.table().host.random()).u64(..=longest));
        rejection.delayed(wait.saturating_add(extra))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("limiter", &self.limiter).field("headers", &self.headers).finish_non_exhaustive()
    }
}
