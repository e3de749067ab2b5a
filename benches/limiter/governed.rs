//! The in-memory limiter to compare with: `tower_governor`, keyed by the same header and with its headers on.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use tower::{Layer, Service};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::KeyExtractor;
use tower_governor::{GovernorError, GovernorLayer};

pub(crate) const KEY_HEADER: &str = "x-tenant";

#[derive(Clone)]
struct Tenant(http::HeaderName);

impl KeyExtractor for Tenant {
    type Key = String;

    fn extract<T>(&self, request: &Request<T>) -> Result<String, GovernorError> {
        let key = request.headers().get(&self.0).and_then(|value| value.to_str().ok());
        key.map(String::from).ok_or(GovernorError::UnableToExtractKey)
    }
}

/// Gives one unit each `period`.
pub(crate) fn governed<S, B>(
    inner: S,
    period: Duration,
    burst: u32,
) -> impl Service<Request<B>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send
where
    S: Service<Request<B>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send,
{
    let mut config = GovernorConfigBuilder::default().key_extractor(Tenant(KEY_HEADER.parse().unwrap())).use_headers();
    GovernorLayer::new(config.period(period).burst_size(burst).finish().unwrap()).layer(inner)
}
