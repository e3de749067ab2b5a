//! Ready-made extractors, which say who pays for a request and for what.
//!
//! | Who pays | Entity |
//! |---|---|
//! | [`api_key`], [`bearer`] | `key:` and a hash of the secret |
//! | [`ip`] | `ip:` and the address, or its IPv6 prefix |
//! | [`header`], [`extension`] | the text as it is |
//!
//! Each charges the resource [`DEFAULT_RESOURCE`], unless it is wrapped in [`resource`], `per_route` (feature `axum`)
//! or [`per_grpc_method`], and [`per_method`] splits any of those by HTTP method.
//!
//! A header that is missing, empty, repeated or malformed gives `None`, which the layer answers with
//! 401 and [`or`] passes to a second extractor.
//!
//! All are plain functions from a request to an `Option<Charge>`, so a closure can build on them:
//!
//! ```
//! use tower_dynamo_limit::extract::{self, ClientIp};
//! use tower_dynamo_limit::{Charge, RateLimitLayer, RateLimiter};
//!
//! # fn layer(limiter: RateLimiter) -> RateLimitLayer {
//! let caller = extract::or(extract::bearer(), extract::ip(ClientIp::peer()));
//! RateLimitLayer::new(limiter, move |request| match request.uri.path() {
//!     "/health" => Some(Charge::exempt()),
//!     "/export" => Some(caller(request)?.cost("requests", 10)),
//!     _ => caller(request),
//! })
//! # }
//! ```
//!
//! # Identity is not authentication
//!
//! Nothing here checks a key, and each new key has a full bucket. Put authentication outside the layer, or charge the
//! address as well with [`Charge::also`], so that a client gains nothing by making keys up.

mod address;
mod client_ip;
mod identity;
mod peer;
mod proxies;
mod resource;
pub(crate) mod syntax;

use http::request::Parts;

pub use client_ip::{ClientIp, ip};
pub use identity::{api_key, bearer, extension, header};
pub use proxies::Proxies;
#[cfg(feature = "axum")]
pub use resource::per_route;
pub use resource::{DEFAULT_RESOURCE, UNMATCHED_RESOURCE, per_grpc_method, per_method, resource};

use crate::Charge;

/// Tries `first`, and `second` if that finds no identity.
pub fn or<A, B>(first: A, second: B) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<A, B>
where
    A: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
    B: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
{
    move |request| first(request).or_else(|| second(request))
}
