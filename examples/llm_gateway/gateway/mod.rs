//! The gateway's stack: read the body, look up the key, charge an estimate, and run the model.

mod accounts;
mod errors;
mod model;
mod payments;
mod warnings;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::request::Parts;
use axum::http::{Response, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::routing::post;
use axum::{Json, Router};
use tower::ServiceBuilder;
use tower_dynamo_limit::{Charge, Error, Extraction, RateLimitLayer, RateLimiterBuilder, Rejection, extract};

use self::model::{Chat, MODELS};
pub(crate) use self::warnings::Outbox;

pub(crate) async fn app(limiter: RateLimiterBuilder, outbox: Arc<Outbox>) -> Result<Router, Error> {
    let limiter =
        limiter.default_limits(accounts::key_limits()).on_event(move |event| outbox.observe(event)).build()?;
    let admin = limiter.admin().actor("gateway");
    accounts::register(&admin).await?;
    let limit = RateLimitLayer::new(limiter, charge).on_reject(errors::reword);
    let stack = ServiceBuilder::new().layer(from_fn(read_chat)).layer(limit);
    Ok(Router::new()
        .route("/v1/chat/completions", post(model::complete).route_layer(stack))
        .route("/webhooks/payment", post(payments::receive).with_state(admin)))
}

/// An extractor sees no body, so this leaves what the body asks for in an extension.
async fn read_chat(request: Request, next: Next) -> Response<Body> {
    let (mut parts, body) = request.into_parts();
    let chat = match Json::<Chat>::from_request(Request::from_parts(parts.clone(), body), &()).await {
        Ok(Json(chat)) => chat,
        Err(error) => return errors::invalid(error.status(), "invalid_body", &error.body_text()),
    };
    // The model is the resource, so a name that is made up must not get a fresh bucket.
    if !MODELS.contains(&chat.model.as_str()) {
        return errors::invalid(StatusCode::NOT_FOUND, "model_not_found", &format!("The models are {MODELS:?}."));
    }
    parts.extensions.insert(Arc::new(chat));
    next.run(Request::from_parts(parts, Body::empty())).await
}

fn charge(request: &Parts) -> Extraction {
    let Some(chat) = request.extensions.get::<Arc<Chat>>().cloned() else {
        return Rejection::misconfigured("read_chat must run before the rate limit").into();
    };
    let holder = extract::bearer()(request);
    Extraction::later(async move {
        let key = accounts::find_key(holder?.entity()?).await?;
        Some(Charge::new(key, &chat.model).cost("tokens", chat.most_tokens()))
    })
}
