//! Resources: what a caller is charged for. None is text that a client can choose.

use std::collections::BTreeSet;
use std::sync::Arc;

use compact_str::format_compact;
use http::request::Parts;

use crate::Charge;

/// The resource that an extractor charges unless it is given another.
pub const DEFAULT_RESOURCE: &str = "default";

/// The one resource of all requests that match no route or no listed method, so that a client cannot make up more.
pub const UNMATCHED_RESOURCE: &str = "unmatched";

/// Charges the caller that `caller` finds for the resource `name`.
pub fn resource<F>(name: &str, caller: F) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<F>
where
    F: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
{
    let name = Arc::<str>::from(name);
    move |request| Some(caller(request)?.with_resource(&*name))
}

/// Gives each caller a bucket for each of axum's routes, named by its pattern, such as `/users/{id}`.
///
/// Add the layer with `Router::layer` or `Router::route_layer`. Outside the router, in a fallback, and in a service
/// added with `nest_service`, no route is known and the resource is [`UNMATCHED_RESOURCE`].
///
/// It needs the feature `axum`.
#[cfg(feature = "axum")]
pub fn per_route<F>(caller: F) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<F>
where
    F: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
{
    use axum::extract::MatchedPath;

    move |request| {
        let route = request.extensions.get().map_or(UNMATCHED_RESOURCE, MatchedPath::as_str);
        Some(caller(request)?.with_resource(route))
    }
}

/// Splits the resource that `caller` charges by HTTP method, as in `POST /users/{id}` or `GET default`.
///
/// `HEAD` counts as `GET`, since the same handler does the same work. A client can make up methods, so all but the
/// standard ones share the name `OTHER`. [`UNMATCHED_RESOURCE`] stays one resource.
///
/// ```
/// use tower_dynamo_limit::extract;
///
/// let charge = extract::per_method(extract::resource("orders", extract::bearer()));
/// ```
pub fn per_method<F>(caller: F) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<F>
where
    F: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
{
    move |request| {
        let charge = caller(request)?;
        let Some(resource) = charge.resource().filter(|resource| *resource != UNMATCHED_RESOURCE) else {
            return Some(charge);
        };
        let method = match request.method.as_str() {
            "HEAD" => "GET",
            known @ ("GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "QUERY" | "CONNECT" | "TRACE") => known,
            _ => "OTHER",
        };
        let resource = format_compact!("{method} {resource}");
        Some(charge.with_resource(resource))
    }
}

/// Gives each caller a bucket for each of `methods`, named as `package.Service/Method`.
///
/// The layer runs before a server knows whether a method exists, so all that are not listed share
/// [`UNMATCHED_RESOURCE`].
///
/// ```
/// use tower_dynamo_limit::extract;
///
/// let charge = extract::per_grpc_method(&["shop.Orders/Create", "shop.Orders/List"], extract::bearer());
/// ```
pub fn per_grpc_method<F>(
    methods: &[&str],
    caller: F,
) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<F>
where
    F: Fn(&Parts) -> Option<Charge> + Clone + Send + Sync,
{
    let methods: Arc<BTreeSet<Box<str>>> =
        Arc::new(methods.iter().map(|method| method.trim_start_matches('/').into()).collect());
    move |request| {
        let method = request.uri.path().strip_prefix('/').filter(|method| methods.contains(*method));
        Some(caller(request)?.with_resource(method.unwrap_or(UNMATCHED_RESOURCE)))
    }
}
