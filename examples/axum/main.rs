//! Limits `GET /` to five requests a minute for each `x-api-key`.
//!
//! Run it with `cargo run --example axum --features local`. It uses an embedded table, unless `RATE_LIMIT_TABLE` names
//! a DynamoDB table to use.

use std::env;

use axum::{Router, routing::get};
use tokio::net::TcpListener;
use tower_dynamo_limit::{Limit, RateLimitLayer, RateLimiter, extract};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let builder = match env::var("RATE_LIMIT_TABLE") {
        Ok(table) => RateLimiter::from_env(table).await,
        Err(_) => RateLimiter::local(),
    };
    let limiter = builder.default_limits([Limit::per_minute("rpm", 5)]).build()?;
    limiter.warm_up().await?;

    let app = Router::new()
        .route("/", get(async || "Hello!\n"))
        .route_layer(RateLimitLayer::new(limiter.clone(), extract::api_key("x-api-key")));

    let listener = TcpListener::bind(env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    println!("The sixth of these gets a 429:");
    println!("  for i in 1 2 3 4 5 6; do curl -i -H 'x-api-key: alice' http://{}/; done", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?;
    limiter.shutdown().await?;
    Ok(())
}
