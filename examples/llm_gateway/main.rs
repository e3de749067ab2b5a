//! An OpenAI-compatible gateway that sells tiers with a monthly budget of tokens, and credits for when that is spent.
//!
//! Run it with `cargo run --example llm_gateway --features local`. The table is embedded, and the model only echoes.

mod gateway;

use std::env;
use std::sync::Arc;

use tokio::net::TcpListener;
use tower_dynamo_limit::RateLimiter;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let outbox = Arc::new(gateway::Outbox::new(|mail| println!("{mail}")));
    let app = gateway::app(RateLimiter::local(), outbox).await?;
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into())).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let chat = |key: &str, option: &str| {
        let body = format!(r#"{{"model": "echo-small", {option}, "messages": [{{"role": "user", "content": "Hi"}}]}}"#);
        println!("  curl -iN {url}/v1/chat/completions -H 'authorization: Bearer {key}' --json '{body}'");
    };
    println!("The keys sk-alice and sk-bob belong to acme, which is on the tier pro. Try:");
    chat("sk-alice", r#""stream": true"#);
    println!("The key sk-carol belongs to globex, which has 1,000 free tokens a month. That is too few for this:");
    chat("sk-carol", r#""max_tokens": 1500"#);
    println!("Buy credits, and try it again. The same payment is credited only once:");
    let payment = r#"{"id": "order-1", "customer": "globex", "tokens": 5000}"#;
    println!("  curl {url}/webhooks/payment -H 'x-webhook-secret: whsec-demo' --json '{payment}'");
    Ok(axum::serve(listener, app).await?)
}
