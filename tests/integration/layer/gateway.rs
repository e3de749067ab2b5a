//! The LLM gateway example, over loopback.

#[path = "../../../examples/llm_gateway/gateway/mod.rs"]
mod example;

use std::net::SocketAddr;

use http::{Request, Response};
use serde_json::{Value, json};
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use super::harness::{Fleet, header, open, read, serve};

struct Gateway {
    address: SocketAddr,
    fleet: Fleet,
}

impl Gateway {
    /// Serverless, so that the table is up to date when a reply ends.
    async fn start() -> Self {
        let fleet = Fleet::new([]).await;
        Self { address: serve(example::app(fleet.builder().serverless(true)).await.unwrap()).await, fleet }
    }

    fn operator(&self) -> RateLimiter {
        self.fleet.node()
    }

    async fn post(&self, key: &str, chat: Value) -> Response<String> {
        let request = Request::post("/v1/chat/completions")
            .header("host", "localhost")
            .header("authorization", format!("Bearer {key}"))
            .header("content-type", "application/json");
        read(open(self.address, request.body(chat.to_string().into()).unwrap()).await).await
    }

    async fn spent_of_plan(&self, model: &str) -> u64 {
        self.fleet.spent_now(Charge::new("acme", model), "plan").await
    }
}

/// Three tokens in and three out.
fn chat(model: &str, options: Value) -> Value {
    let mut chat = options;
    chat["model"] = model.into();
    chat["messages"] = json!([{"role": "user", "content": "one two three"}]);
    chat
}

fn small() -> Value {
    chat("echo-small", json!({}))
}

fn error(reply: &Response<String>) -> (u16, String) {
    assert_eq!(header(reply, "content-type"), Some("application/json"));
    let error = &reply.body().parse::<Value>().unwrap()["error"];
    assert!(error["message"].is_string() && error["type"].is_string(), "{error}");
    (reply.status().as_u16(), error["code"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn the_last_event_of_a_stream_sets_what_the_organisation_pays_for_that_model() {
    let gateway = Gateway::start().await;
    let reply = gateway.post("sk-alice", chat("echo-large", json!({"stream": true, "max_tokens": 997}))).await;
    assert_eq!(header(&reply, "content-type"), Some("text/event-stream"));
    assert!(header(&reply, "ratelimit").unwrap().contains(r#""plan";r=999000;"#), "{reply:?}");
    assert!(reply.body().contains(r#""total_tokens":6"#) && reply.body().ends_with("data: [DONE]\n\n"));
    assert_eq!((gateway.spent_of_plan("echo-large").await, gateway.spent_of_plan("echo-small").await), (6, 0));

    let reply = gateway.post("sk-bob", chat("echo-large", json!({}))).await;
    assert_eq!(reply.body().parse::<Value>().unwrap()["choices"][0]["message"]["content"], "one two three");
    assert_eq!(gateway.spent_of_plan("echo-large").await, 12);
}

#[tokio::test]
async fn a_key_is_held_to_its_own_limit_and_to_its_organisations() {
    let gateway = Gateway::start().await;
    // Slower than the example's, so that nothing refills while the test runs.
    for (entity, limit) in [("acme/alice", Limit::per_hour("rpm", 2)), ("acme", Limit::per_hour("org-rpm", 3))] {
        gateway.operator().admin().set_limits(Scope::entity(entity), [limit]).await.unwrap();
    }
    for (key, admitted, limit) in [("sk-alice", 2, ": rpm;"), ("sk-bob", 1, ": org-rpm;")] {
        for _ in 0..admitted {
            assert_eq!(gateway.post(key, small()).await.status(), 200);
        }
        let refused = gateway.post(key, small()).await;
        assert_eq!(error(&refused), (429, "rate_limit_exceeded".into()));
        assert!(refused.body().contains(limit) && header(&refused, "retry-after").is_some(), "{refused:?}");
        assert_eq!(header(&refused, "x-should-retry"), None);
    }
    assert_eq!(gateway.spent_of_plan("echo-small").await, 18);
}

#[tokio::test]
async fn a_spent_quota_and_an_oversized_request_are_not_to_be_retried() {
    let gateway = Gateway::start().await;
    let plan = Limit::monthly_quota("plan", 10).unit("tokens");
    gateway.operator().admin().set_limits(Scope::entity("acme"), [plan]).await.unwrap();
    let reply_to = async |key, most: u32| gateway.post(key, chat("echo-small", json!({"max_tokens": most}))).await;
    assert_eq!(reply_to("sk-alice", 3).await.status(), 200);
    for (most, code) in [(3, "insufficient_quota"), (u32::MAX, "rate_limit_exceeded")] {
        let refused = reply_to("sk-bob", most).await;
        assert_eq!((error(&refused), header(&refused, "x-should-retry")), ((429, code.into()), Some("false")));
    }
}

#[tokio::test]
async fn a_bad_key_model_or_body_is_named_and_writes_nothing() {
    let gateway = Gateway::start().await;
    gateway.fleet.table.take_bill();
    assert_eq!(error(&gateway.post("sk-nobody", small()).await), (401, "invalid_api_key".into()));
    assert_eq!(error(&gateway.post("sk-bob", chat("made-up", json!({}))).await), (404, "model_not_found".into()));
    assert_eq!(error(&gateway.post("sk-bob", json!({"model": 1})).await), (422, "invalid_body".into()));
    assert_eq!(gateway.fleet.table.bill().writes(), 0);
}
