//! What the services of one layer share, and what they do with the limiter's answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response};

use super::handle::FreshHandle;
use super::headers::{Standing, agree_with_retry_after};
use super::holdback::BeforeEnd;
use super::outcome::RefundPolicy;
use super::upgrade::Upgrade;
use super::{Extraction, HeaderStyle, LeaseHandle, reply};
use crate::model::{Reading, Readings};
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
    pub(super) challenge: HeaderValue,
    pub(super) retry_spread: Duration,
}

/// What an admitted request needs when its response arrives.
pub(super) struct Admission {
    pub(super) lease: LeaseHandle,
    pub(super) standing: Standing,
    pub(super) style: HeaderStyle,
    pub(super) before_end: Option<BeforeEnd>,
    pub(super) is_head: bool,
    /// Only if the lease has permits.
    pub(super) upgrade: Option<Box<Upgrade>>,
}

impl Config {
    /// Puts a clone of `handle` in the request.
    #[inline]
    pub(super) fn admit(&self, mut handle: FreshHandle, standing: Standing, request: &mut Parts) -> Admission {
        let has_permits = handle.lease().has_permits();
        let before_end = match self.limiter.table().host.settings.serverless {
            true => Some(BeforeEnd::Settle),
            false => has_permits.then_some(BeforeEnd::FreePermits),
        };
        let lease = handle.share();
        request.extensions.insert(lease.clone());
        Admission {
            lease,
            standing,
            style: self.headers,
            before_end,
            is_head: request.method == Method::HEAD,
            upgrade: if has_permits { Upgrade::intercept(request) } else { None },
        }
    }

    /// `shared` is that of a [`Grant`](super::stack::Grant).
    pub(super) fn standing(&self, lease: &Lease, shared: &[LimitStatus]) -> Standing {
        if let (Some(reading), []) = (lease.only_reading(), shared) {
            return Standing::of_one(self.headers, reading);
        }
        let mut readings = lease.readings();
        for status in shared {
            readings.push(status.reading());
        }
        readings.retain(|reading| is_told(reading));
        Standing::new(self.headers, &readings, None)
    }

    pub(super) fn refuse(&self, rejection: Rejection, request: &Parts) -> Response<Bytes> {
        let rejection = self.spread(rejection);
        let mut response = reply::to(&rejection, request);
        let readings: Readings<'_> = rejection.statuses().iter().map(LimitStatus::reading).filter(is_told).collect();
        Standing::new(self.headers, &readings, reply::retry_seconds(&rejection)).add_to(response.headers_mut(), false);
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

/// A balance has no window for the headers to give. And a spent quota must not tell a client to stop while its balance
/// pays.
fn is_told(Reading { limit, balance }: &Reading<'_>) -> bool {
    let has_fallen_back = limit.fallback_name().is_some() && balance.units <= 0 && !balance.is_violated();
    !limit.is_balance() && !has_fallen_back
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("limiter", &self.limiter).field("headers", &self.headers).finish_non_exhaustive()
    }
}
