//! Which door a request goes to, once it has shown the secret and sent its body.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tower_dynamo_limit::RateLimiter;
use tower_service::Service;

use super::arguments::Arguments;
use super::problem::Problem;
use super::secret::{self, Secret};
use super::{auth, envoy, json};

const LARGEST_BODY: usize = 64 * 1024;
/// The routes that need no secret. They tell nothing of any customer.
const OPEN: [&str; 6] = [
    "/healthz",
    "/readyz",
    "/metrics",
    "/openapi.json",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
];

pub(super) struct Routes {
    router: Router,
    secret: Option<Secret>,
    patience: Duration,
}

impl Routes {
    pub(super) fn new(
        arguments: &Arguments,
        secret: Option<Secret>,
        limiter: &RateLimiter,
        tasks: &TaskTracker,
        metrics: PrometheusHandle,
        is_ready: watch::Receiver<bool>,
    ) -> Result<Self> {
        let envoy = envoy::routes(limiter.clone(), arguments, tasks.clone(), is_ready.clone());
        let readiness = async move || match *is_ready.borrow() {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        };
        let router = Router::new()
            // Load balancers differ in the method that they check with.
            .route("/healthz", any(async || "alive\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())))
            .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))))
            .merge(json::routes(limiter.clone()))
            .method_not_allowed_fallback(async |method: Method| {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
            })
            .merge(auth::routes(limiter.clone(), &arguments.auth)?)
            .merge(envoy)
            .fallback(async |request: Request<Body>| {
                reply(
                    Problem::new(StatusCode::NOT_FOUND, "there is no such route: /openapi.json lists them"),
                    is_grpc(&request),
                )
            });
        // This makes each handler's route once, and not for each request.
        Ok(Self { router: router.with_state(()), secret, patience: arguments.client_timeout() })
    }

    pub(super) async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        if auth::PATHS.contains(&request.uri().path()) {
            // The type is the end user's. gRPC's would get a refusal as a 200, which the proxy takes for a yes.
            request.headers_mut().remove(CONTENT_TYPE);
        }
        let is_grpc = is_grpc(&request);
        match self.admit(request).await {
            Ok(request) => self.router.clone().call(request).await.into_response(),
            Err(problem) => reply(problem, is_grpc),
        }
    }

    async fn admit(&self, request: Request<Incoming>) -> Result<Request<Body>, Problem> {
        let path = request.uri().path();
        if self.secret.as_ref().is_some_and(|secret| !secret.is_in(request.headers())) && !OPEN.contains(&path) {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                format!("the header {} is missing or wrong", secret::HEADER),
            ));
        }
        // A proxy may pass on the length of its client's body, and never send that.
        if request.method() != Method::POST || auth::PATHS.contains(&path) {
            return Ok(request.map(|_| Body::empty()));
        }
        let (head, body) = request.into_parts();
        let too_large = || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB, or was cut short");
        if body.size_hint().lower() > LARGEST_BODY as u64 {
            return Err(too_large());
        }
        let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {:?}", self.patience));
        let bytes = timeout(self.patience, to_bytes(Body::new(body), LARGEST_BODY)).await.map_err(too_slow)?;
        Ok(Request::from_parts(head, bytes.map_err(|_| too_large())?.into()))
    }
}

fn is_grpc<B>(request: &Request<B>) -> bool {
    let has_its_type =
        || request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    request.method() == Method::POST && has_its_type()
}

fn reply(problem: Problem, is_grpc: bool) -> Response {
    if is_grpc { problem.into_grpc() } else { problem.into_response() }
}
