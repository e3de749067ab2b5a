//! An OpenAI-compatible gateway that limits requests and tokens for each key and for its organisation.
//!
//! Run it with `cargo run --example llm_gateway --features local`. The table is embedded, and the model only echoes.

mod gateway;

use std::env;

use tokio::net::TcpListener;
use tower_dynamo_limit::RateLimiter;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let app = gateway::app(RateLimiter::local()).await?;
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    println!("The keys sk-alice and sk-bob belong to one organisation. Try:");
    let url = format!("http://{}/v1/chat/completions", listener.local_addr()?);
    let chat = r#"{"model": "echo-small", "stream": true, "messages": [{"role": "user", "content": "Hello there"}]}"#;
    println!("  curl -iN {url} -H 'authorization: Bearer sk-alice' --json '{chat}'");
    Ok(axum::serve(listener, app).await?)
}
