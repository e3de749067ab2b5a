//! The door for forward auth: the library's own layer, in front of a service that only says yes.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use clap::Args;
use http::request::Parts;
use http::{HeaderName, Request, Response, StatusCode};
use tower_dynamo_limit::extract::{self, ClientIp, DEFAULT_RESOURCE, Proxies};
use tower_dynamo_limit::{Charge, RateLimitLayer, RateLimiter, Rejection};
use tower_layer::Layer;
use tower_service::Service;

pub(super) const PATHS: [&str; 2] = ["/v1/auth", "/v1/auth/nginx"];
const TRUE_STATUS: HeaderName = HeaderName::from_static("x-refusal-status");

type Extractor = Box<dyn Fn(&Parts) -> Option<Charge> + Send + Sync>;

#[derive(Debug, Args)]
#[group(id = "auth")]
#[command(next_help_heading = "Forward auth")]
pub(super) struct Arguments {
    /// Who pays: api-key (x-api-key, hashed), api-key:HEADER, bearer (hashed), header:HEADER (as it is) or ip. Of
    /// several, the first that a request has
    #[arg(long, env = "RATE_LIMIT_AUTH_ENTITY", default_value = "api-key", value_name = "SOURCE", value_delimiter = ',', value_parser = source)]
    auth_entity: Vec<Source>,
    /// For ip: how many proxies add to X-Forwarded-For, or their ranges, such as 10.0.0.0/8,127.0.0.1
    #[arg(long, env = "RATE_LIMIT_TRUSTED_PROXIES", default_value = "1", value_name = "COUNT|RANGES")]
    trusted_proxies: String,
    /// The resource to charge
    #[arg(long, env = "RATE_LIMIT_AUTH_RESOURCE", default_value = DEFAULT_RESOURCE, value_name = "NAME")]
    auth_resource: String,
    /// A header that names the resource instead. The proxy must set it on every request, or a client can choose a fresh
    /// bucket
    #[arg(long, env = "RATE_LIMIT_AUTH_RESOURCE_HEADER", value_name = "HEADER")]
    auth_resource_header: Option<HeaderName>,
}

#[derive(Clone, Debug)]
enum Source {
    ApiKey(HeaderName),
    Bearer,
    Header(HeaderName),
    Ip,
}

fn source(text: &str) -> Result<Source, String> {
    let header = |name: &str| name.trim().parse().map_err(|_| format!("{name:?} is not the name of a header"));
    match text.trim().split_once(':').map_or((text.trim(), None), |(kind, name)| (kind, Some(name))) {
        ("api-key", name) => header(name.unwrap_or("x-api-key")).map(Source::ApiKey),
        ("header", Some(name)) => header(name).map(Source::Header),
        ("bearer", None) => Ok(Source::Bearer),
        ("ip", None) => Ok(Source::Ip),
        _ => Err("write api-key, api-key:HEADER, bearer, header:HEADER or ip".into()),
    }
}

pub(super) fn routes(limiter: RateLimiter, arguments: &Arguments) -> Result<Router> {
    let layer = RateLimitLayer::new(limiter, arguments.extractor()?);
    let [plain, for_nginx] = [layer.clone(), layer.on_reject(as_forbidden)].map(|layer| layer.layer(Yes));
    Ok(Router::new().route_service(PATHS[0], plain).route_service(PATHS[1], for_nginx))
}

/// An axum handler would do, at the price of a boxed future and a copy of the request's head.
#[derive(Clone)]
struct Yes;

impl Service<Request<Body>> for Yes {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}

/// nginx's `auth_request` turns any refusal but 401 and 403 into a 500. Its config puts the true status back.
fn as_forbidden(_: &Rejection, _: &Parts, response: &mut Response<Bytes>) {
    let status = response.status();
    if status != StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(TRUE_STATUS, status.as_u16().into());
        *response.status_mut() = StatusCode::FORBIDDEN;
    }
}

impl Arguments {
    fn extractor(&self) -> Result<Extractor> {
        let proxies = match self.trusted_proxies.trim().parse() {
            Ok(count) => Proxies::hops(count),
            Err(_) => Proxies::ranges(self.trusted_proxies.split(',').map(str::trim))?,
        };
        let extractor = |source: &Source| -> Extractor {
            match source {
                Source::ApiKey(name) => Box::new(extract::api_key(name.as_str())),
                Source::Bearer => Box::new(extract::bearer()),
                Source::Header(name) => Box::new(extract::header(name.as_str())),
                Source::Ip => Box::new(extract::ip(ClientIp::x_forwarded_for(proxies.clone()))),
            }
        };
        let callers: Vec<_> = self.auth_entity.iter().map(extractor).collect();
        let (resource, header) = (self.auth_resource.clone(), self.auth_resource_header.clone());
        Ok(Box::new(move |request| {
            // A proxy that adds its value to the client's puts it last.
            let named = header.as_ref().and_then(|name| request.headers.get_all(name).iter().next_back());
            let resource = named.map_or(resource.as_str().into(), |value| String::from_utf8_lossy(value.as_bytes()));
            Some(callers.iter().find_map(|caller| caller(request))?.with_resource(resource).without_permits())
        }))
    }
}
