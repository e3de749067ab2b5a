//! The layer and its options.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response};
use tower_layer::Layer;

use super::config::Config;
use super::{Extraction, HeaderStyle, Outcome, RateLimit};
use crate::{RateLimiter, Rejection};

/// Limits the requests that reach a service.
///
/// An extractor turns each request into a [`Charge`](crate::Charge). An admitted request goes on with a
/// [`LeaseHandle`](crate::LeaseHandle) in its extensions, and its lease settles once the response body has ended. A
/// refused one gets an RFC 9457 problem, or a gRPC status if it is a gRPC call:
///
/// | [`RejectionKind`](crate::RejectionKind) | HTTP | gRPC |
/// |---|---|---|
/// | `Limited` | 429, with `Retry-After` | `RESOURCE_EXHAUSTED`, with a pushback |
/// | `NeverFits` | 429 | `RESOURCE_EXHAUSTED`, with a pushback that forbids a retry |
/// | `Disabled` | 403 | `PERMISSION_DENIED` |
/// | `Unidentified` | 401, with `WWW-Authenticate` | `UNAUTHENTICATED` |
/// | `Unavailable` | 503, with `Retry-After` | `UNAVAILABLE`, with a pushback |
/// | `Misconfigured` | 500 | `INTERNAL` |
///
/// The inner service's errors and readiness pass through. What it reserved to become ready, such as a concurrency
/// permit, is held while a request waits for the limiter, and is released on a refusal.
///
/// Layers can be stacked. Where those of one limiter, or of its clones, reach the same bucket, they charge each limit
/// once, at the largest of their costs, and a request that the inner one refuses costs that bucket nothing. On other
/// buckets the inner one's 429 is a response like any other. For buckets that are charged all or nothing, use
/// [`Charge::also`](crate::Charge::also).
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_dynamo_limit::{RateLimitLayer, RateLimiter, extract};
///
/// fn app(limiter: RateLimiter) -> Router {
///     Router::new()
///         .route("/", get(async || "hello"))
///         .layer(RateLimitLayer::new(limiter, extract::api_key("x-api-key")))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RateLimitLayer {
    config: Arc<Config>,
}

impl RateLimitLayer {
    /// Charges each request to `limiter` as `extract` says. It makes no call to the table.
    ///
    /// `extract` is one of those in [`extract`](crate::extract), or any function that returns something that converts
    /// to an [`Extraction`].
    pub fn new<R: Into<Extraction>>(
        limiter: RateLimiter,
        extract: impl Fn(&Parts) -> R + Send + Sync + 'static,
    ) -> Self {
        let extract = Arc::new(move |request: &Parts| extract(request).into());
        let config = Config {
            limiter,
            extract,
            headers: HeaderStyle::default(),
            refund_if: None,
            on_reject: None,
            challenge: HeaderValue::from_static("Bearer"),
            retry_spread: Duration::ZERO,
        };
        Self { config: Arc::new(config) }
    }

    /// Chooses the headers that tell a client where it stands. The default is [`HeaderStyle::Draft11`].
    #[must_use]
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        Arc::make_mut(&mut self.config).headers = style;
        self
    }

    /// Sets the `WWW-Authenticate` of a 401, which tells a client how to identify itself. The default is `Bearer`.
    ///
    /// ```
    /// # use tower_dynamo_limit::RateLimitLayer;
    /// # fn keys(layer: RateLimitLayer) -> RateLimitLayer {
    /// layer.challenge(http::HeaderValue::from_static(r#"ApiKey header="x-api-key""#))
    /// # }
    /// ```
    #[must_use]
    pub fn challenge(mut self, challenge: HeaderValue) -> Self {
        Arc::make_mut(&mut self.config).challenge = challenge;
        self
    }

    /// Adds a random time of up to `spread` to the wait of each refusal: its `Retry-After`, or its gRPC pushback. The
    /// default is none.
    ///
    /// Clients that share a bucket are otherwise told the same moment, and all but one are refused again. A good spread
    /// is about a third of the time that the limit takes to serve each of them once. A client that is alone waits
    /// longer than it had to, by half of `spread` on average, and is never told to come back early.
    #[must_use]
    pub fn spread_retries(mut self, spread: Duration) -> Self {
        Arc::make_mut(&mut self.config).retry_spread = spread;
        self
    }

    /// Decides, for each unit of a finished request, whether to give it back whole. A unit that is not given back
    /// costs its true cost, or else its estimate.
    ///
    /// The default is `outcome.is_server_fault() && !outcome.has_true_cost()`. So a client's own errors count, and
    /// hanging up frees no work. A policy that panics gives nothing back.
    ///
    /// ```
    /// # use tower_dynamo_limit::RateLimitLayer;
    /// # fn logins(layer: RateLimitLayer) -> RateLimitLayer {
    /// // Successful logins are free.
    /// layer.refund_if(|outcome| outcome.status().is_some_and(|status| status.is_success()))
    /// # }
    /// ```
    #[must_use]
    pub fn refund_if(mut self, policy: impl Fn(&Outcome<'_>) -> bool + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.config).refund_if = Some(Arc::new(policy));
        self
    }

    /// Edits the reply to a refused request. `edit` gets the rejection, the request, and the default reply.
    ///
    /// A rejection's text can hold the table's errors, so keep it for your logs.
    ///
    /// After `edit`, a 401 with no [`challenge`](Self::challenge) gets one, a browser's empty gRPC-Web body gets the
    /// status, and a reply to `HEAD` loses its body.
    ///
    /// ```
    /// # use tower_dynamo_limit::{RateLimitLayer, RejectionKind};
    /// # fn upsell(layer: RateLimitLayer) -> RateLimitLayer {
    /// layer.on_reject(|rejection, _request, response| {
    ///     if rejection.kind() == RejectionKind::Limited {
    ///         response.headers_mut().insert("link", http::HeaderValue::from_static("</plans>; rel=help"));
    ///     }
    /// })
    /// # }
    /// ```
    #[must_use]
    pub fn on_reject(
        mut self,
        edit: impl Fn(&Rejection, &Parts, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.config).on_reject = Some(Arc::new(edit));
        self
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit::new(inner, self.config.clone())
    }
}
