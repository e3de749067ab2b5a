//! Limits a plain hyper server to five requests a minute for each `x-api-key`.
//!
//! Run it with `cargo run --example hyper --features local`. It uses an embedded table, unless `RATE_LIMIT_TABLE` names
//! a DynamoDB table to use.

use std::convert::Infallible;
use std::env;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_dynamo_limit::{Limit, RateLimitLayer, RateLimiter, extract};

async fn hello(_: Request<Incoming>) -> Result<Response<String>, Infallible> {
    Ok(Response::new("Hello!\n".to_owned()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let builder = match env::var("RATE_LIMIT_TABLE") {
        Ok(table) => RateLimiter::from_env(table).await,
        Err(_) => RateLimiter::local(),
    };
    let limiter = builder.default_limits([Limit::per_minute("rpm", 5)]).build()?;
    limiter.warm_up().await?;

    let layer = RateLimitLayer::new(limiter, extract::api_key("x-api-key"));
    let service = TowerToHyperService::new(ServiceBuilder::new().layer(layer).service_fn(hello));

    let listener = TcpListener::bind(env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    println!("The sixth of these gets a 429:");
    println!("  for i in 1 2 3 4 5 6; do curl -i -H 'x-api-key: alice' http://{}/; done", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
    }
}
