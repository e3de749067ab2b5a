//! Stands in for the upstream model. It repeats the last message, and counts a word as a token.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_dynamo_limit::LeaseHandle;

pub(super) const MODELS: [&str; 2] = ["echo-small", "echo-large"];
const DEFAULT_MAX_TOKENS: u32 = 256;

#[derive(Deserialize)]
pub(super) struct Chat {
    pub(super) model: String,
    messages: Vec<Message>,
    #[serde(alias = "max_tokens")]
    max_completion_tokens: Option<u32>,
    stream: Option<bool>,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

impl Chat {
    /// The estimate. Charging the most up front keeps parallel streams from overspending together.
    pub(super) fn most_tokens(&self) -> u64 {
        self.prompt_tokens() + u64::from(self.longest_reply())
    }

    fn prompt_tokens(&self) -> u64 {
        self.messages.iter().map(|message| message.content.split_whitespace().count() as u64).sum()
    }

    fn longest_reply(&self) -> u32 {
        self.max_completion_tokens.unwrap_or(DEFAULT_MAX_TOKENS)
    }

    fn reply(&self, object: &str, choice: Value) -> Value {
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        json!({"id": "chatcmpl-echo", "object": object, "created": created, "model": self.model, "choices": [choice]})
    }
}

pub(super) async fn complete(
    Extension(chat): Extension<Arc<Chat>>,
    Extension(lease): Extension<LeaseHandle>,
) -> Response {
    let last = chat.messages.last().map_or("", |message| &message.content);
    let words: Vec<_> = last.split_whitespace().take(chat.longest_reply() as usize).collect();
    let (prompt, completion) = (chat.prompt_tokens(), words.len() as u64);
    let usage = json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion});

    if chat.stream != Some(true) {
        let message = json!({"role": "assistant", "content": words.join(" ")});
        let mut reply = chat.reply("chat.completion", json!({"index": 0, "message": message, "finish_reason": "stop"}));
        reply["usage"] = usage;
        report_usage(&reply, &lease);
        return Json(reply).into_response();
    }

    let chunk = |delta: Value, finish_reason: Option<&str>| {
        chat.reply("chat.completion.chunk", json!({"index": 0, "delta": delta, "finish_reason": finish_reason}))
    };
    let mut chunks: Vec<_> = words.iter().map(|word| chunk(json!({"content": format!("{word} ")}), None)).collect();
    let mut last_chunk = chunk(json!({}), Some("stop"));
    last_chunk["usage"] = usage;
    chunks.push(last_chunk);

    let upstream = stream::iter(chunks).then(async |chunk| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        chunk
    });
    // If this node is cut off from the table, another may soon give the stream's permit to a new request.
    let upstream = upstream.take_until(lease.permit_lost());
    // The stream owns the handle. A client that hangs up before the last event pays the estimate.
    let events = upstream.inspect(move |chunk| report_usage(chunk, &lease)).map(|chunk| chunk.to_string());
    let events = events.chain(stream::iter(["[DONE]".to_owned()]));
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response()
}

fn report_usage(reply: &Value, lease: &LeaseHandle) {
    if let Some(tokens) = reply["usage"]["total_tokens"].as_u64() {
        lease.set_cost("tokens", tokens);
    }
}
