//! The LLM gateway example, over loopback.

#[path = "../../../examples/llm_gateway/gateway/mod.rs"]
mod example;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};
use time::UtcDateTime;
use tokio::time::sleep;
use tower_dynamo_limit::admin::{EntityFields, Scope};
use tower_dynamo_limit::{Charge, Event, Limit, RateLimiter};

use super::harness::{Fleet, header, open, read, serve};
use crate::support::{ms, secs};

struct Gateway {
    address: SocketAddr,
    fleet: Fleet,
    outbox: Arc<example::Outbox>,
    mail: Arc<Mutex<Vec<String>>>,
}

impl Gateway {
    /// Serverless, so that the table is up to date when a reply ends.
    async fn start() -> Self {
        let fleet = Fleet::new([]).await;
        let mail = Arc::<Mutex<Vec<_>>>::default();
        let inbox = mail.clone();
        let outbox = Arc::new(example::Outbox::new(move |text| inbox.lock().push(text)));
        let app = example::app(fleet.builder().serverless(true), outbox.clone()).await.unwrap();
        Self { address: serve(app).await, fleet, outbox, mail }
    }

    fn operator(&self) -> RateLimiter {
        self.fleet.node()
    }

    async fn post(&self, key: &str, chat: Value) -> Response<String> {
        read(self.open(key, chat).await).await
    }

    async fn open(&self, key: &str, chat: Value) -> Response<Incoming> {
        let request = Request::post("/v1/chat/completions")
            .header("host", "localhost")
            .header("authorization", format!("Bearer {key}"))
            .header("content-type", "application/json");
        open(self.address, request.body(chat.to_string().into()).unwrap()).await
    }

    /// Spends exactly twice `words` of globex's tokens.
    async fn echo(&self, model: &str, words: usize) -> Response<String> {
        let messages = json!([{"role": "user", "content": "word ".repeat(words)}]);
        self.post("sk-carol", json!({"model": model, "max_tokens": words, "messages": messages})).await
    }

    async fn pay(&self, secret: &str, payment: Value) -> (u16, String) {
        let request = Request::post("/webhooks/payment")
            .header("host", "localhost")
            .header("x-webhook-secret", secret)
            .header("content-type", "application/json");
        let reply = read(open(self.address, request.body(payment.to_string().into()).unwrap()).await).await;
        (reply.status().as_u16(), reply.body().trim().to_owned())
    }

    async fn credits(&self) -> u64 {
        self.operator().admin().balances("globex").await.unwrap().iter().map(|balance| balance.remaining()).sum()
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
async fn the_last_event_of_a_stream_sets_what_the_organisation_pays_across_models() {
    let gateway = Gateway::start().await;
    let reply = gateway.post("sk-alice", chat("echo-large", json!({"stream": true, "max_tokens": 997}))).await;
    assert_eq!(header(&reply, "content-type"), Some("text/event-stream"));
    assert!(header(&reply, "ratelimit").unwrap().contains(r#""plan";r=999000;"#), "{reply:?}");
    assert!(reply.body().contains(r#""total_tokens":6"#) && reply.body().ends_with("data: [DONE]\n\n"));
    assert_eq!((gateway.spent_of_plan("echo-large").await, gateway.spent_of_plan("echo-small").await), (6, 6));

    let reply = gateway.post("sk-bob", small()).await;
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
async fn a_free_customer_has_one_stream_at_a_time_across_models() {
    let gateway = Gateway::start().await;
    let messages = json!([{"role": "user", "content": "word ".repeat(200)}]);
    let stream = gateway.open("sk-carol", json!({"model": "echo-large", "stream": true, "messages": messages})).await;
    let refused = gateway.post("sk-carol", small()).await;
    assert_eq!(error(&refused), (429, "rate_limit_exceeded".into()));
    assert!(refused.body().contains("streams") && header(&refused, "retry-after").is_some(), "{refused:?}");
    assert_eq!(gateway.post("sk-alice", small()).await.status(), 200);
    read(stream).await;
    assert_eq!(gateway.post("sk-carol", small()).await.status(), 200);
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
async fn each_customer_has_its_tiers_budget_from_its_own_billing_day() {
    let gateway = Gateway::start().await;
    for (customer, amount, day) in [("acme", 1_000_000, 15), ("globex", 1_000, 3)] {
        let statuses = gateway.operator().status(Charge::new(customer, "echo-small")).await.unwrap();
        let plan = statuses.iter().find(|status| status.limit().name() == "plan").unwrap();
        let morning = UtcDateTime::from(UNIX_EPOCH + gateway.fleet.table.clock().now() + plan.full_in() + secs(3600));
        assert_eq!((plan.remaining(), morning.day()), (amount, day));
    }
    assert_eq!(gateway.echo("echo-small", 400).await.status(), 200);
    assert_eq!(error(&gateway.echo("echo-large", 400).await), (429, "insufficient_quota".into()));

    gateway.operator().admin().update_entity("globex", EntityFields::new().tier("pro")).await.unwrap();
    sleep(ms(2_500)).await;
    assert_eq!(gateway.echo("echo-large", 400).await.status(), 200);
    assert_eq!(gateway.fleet.spent_now(Charge::new("globex", "echo-small"), "plan").await, 1_600);
}

#[tokio::test]
async fn a_payment_is_credited_once_and_pays_for_what_the_budget_lacks() {
    let gateway = Gateway::start().await;
    assert_eq!(error(&gateway.echo("echo-small", 600).await), (429, "insufficient_quota".into()));
    assert_eq!(gateway.echo("echo-small", 450).await.status(), 200);
    assert_eq!(error(&gateway.echo("echo-large", 150).await), (429, "insufficient_quota".into()));

    let payment = json!({"id": "order-1", "customer": "globex", "tokens": 500});
    for answer in ["credited", "already credited"] {
        assert_eq!(gateway.pay("whsec-demo", payment.clone()).await, (200, answer.into()));
        assert_eq!(gateway.credits().await, 500);
    }
    assert_eq!(gateway.echo("echo-large", 150).await.status(), 200);
    assert_eq!(gateway.credits().await, 300);
    assert_eq!(error(&gateway.echo("echo-large", 200).await), (429, "insufficient_quota".into()));
}

#[tokio::test]
async fn a_bad_payment_buys_nothing() {
    let gateway = Gateway::start().await;
    assert_eq!(gateway.pay("whsec-demo", json!({"id": "order-1", "customer": "globex", "tokens": 5})).await.0, 200);
    for (secret, id, customer, tokens, status) in [
        ("wrong", "order-2", "globex", 7, 401),
        ("whsec-demo", "order-2", "globbex", 7, 404),
        ("whsec-demo", "order-2", "globex", 0, 422),
        ("whsec-demo", "", "globex", 7, 422),
        ("whsec-demo", "order-1", "globex", 7, 422),
    ] {
        let reply = gateway.pay(secret, json!({"id": id, "customer": customer, "tokens": tokens})).await;
        assert_eq!(reply.0, status, "{id:?} for {tokens} of {customer}");
    }
    assert_eq!(gateway.credits().await, 5);
}

#[tokio::test]
async fn one_warning_is_sent_at_80_percent_however_many_nodes_report_it() {
    let gateway = Gateway::start().await;
    assert_eq!(gateway.echo("echo-small", 390).await.status(), 200);
    assert!(gateway.mail.lock().is_empty());
    for model in ["echo-large", "echo-small"] {
        assert_eq!(gateway.echo(model, 20).await.status(), 200);
        assert_eq!(*gateway.mail.lock(), ["To globex: you have used 80% of this month's 1000 tokens."]);
    }

    let (outbox, reports) = (gateway.outbox.clone(), Arc::new(Mutex::new(0)));
    let counter = reports.clone();
    let other = gateway.fleet.builder().serverless(true).on_event(move |event| {
        *counter.lock() += u32::from(matches!(event, Event::Threshold { .. }));
        outbox.observe(event);
    });
    let lease = other.build().unwrap().acquire(Charge::new("globex", "echo-small").cost("tokens", 1)).await.unwrap();
    lease.commit().await.unwrap();
    assert_eq!((*reports.lock(), gateway.mail.lock().len()), (1, 1));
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
