//! The layer under `lambda_http`, from an event's JSON to the reply's.

use lambda_http::{Adapter, Context, LambdaEvent};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_dynamo_limit::extract::{self, ClientIp, DEFAULT_RESOURCE, Proxies};
use tower_dynamo_limit::{Charge, RateLimitLayer};

use super::harness::obey;
use super::serverless::Function;

const CLIENT: &str = "192.0.2.7";

fn api_gateway_v1(headers: Value) -> Value {
    let context = json!({"httpMethod": "GET", "requestTimeEpoch": 0, "identity": {"sourceIp": CLIENT}});
    json!({"httpMethod": "GET", "path": "/", "headers": headers, "requestContext": context})
}

fn api_gateway_v2(headers: Value) -> Value {
    let context = json!({"timeEpoch": 0, "http": {"method": "GET", "path": "/", "sourceIp": CLIENT}});
    json!({"version": "2.0", "rawPath": "/", "headers": headers, "requestContext": context})
}

fn alb(mut headers: Value) -> Value {
    headers["x-forwarded-for"] = format!("203.0.113.1, {CLIENT}").into();
    let context = json!({"elb": {"targetGroupArn": "arn"}});
    json!({"httpMethod": "GET", "path": "/", "headers": headers, "requestContext": context, "isBase64Encoded": false})
}

async fn limits_and_leaves_nothing_to_do(event: fn(Value) -> Value, client: ClientIp) {
    let function = Function::new().await;
    let layer = RateLimitLayer::new(function.limiter.clone(), extract::ip(client));
    let adapter = Adapter::from(layer.layer(axum::Router::new().fallback(obey)));
    let invoke = async |headers| {
        let payload = serde_json::from_str(&event(headers).to_string()).unwrap();
        let reply = adapter.clone().oneshot(LambdaEvent::new(payload, Context::default())).await.unwrap();
        function.assert_idle().await;
        let charge = Charge::for_ip(CLIENT.parse().unwrap(), DEFAULT_RESOURCE);
        (serde_json::to_value(reply).unwrap(), function.fleet.spent_now(charge, "tokens").await)
    };

    let (reply, spent) = invoke(json!({"x-status": "500"})).await;
    assert_eq!((&reply["statusCode"], spent), (&json!(500), 0));
    let (reply, spent) = invoke(json!({"x-actual": "150"})).await;
    assert_eq!((&reply["statusCode"], &reply["body"], spent), (&json!(200), &json!("hello"), 150));
    let (reply, _) = invoke(json!({})).await;
    assert_eq!(reply["statusCode"], 429);
    assert!(reply.to_string().contains("retry-after") && reply.to_string().contains("violated-policies"), "{reply}");
}

#[tokio::test(start_paused = true)]
async fn api_gateway_v1_events_are_limited_by_source_address() {
    limits_and_leaves_nothing_to_do(api_gateway_v1, ClientIp::peer()).await;
}

#[tokio::test(start_paused = true)]
async fn api_gateway_v2_events_are_limited_by_source_address() {
    limits_and_leaves_nothing_to_do(api_gateway_v2, ClientIp::peer()).await;
}

#[tokio::test(start_paused = true)]
async fn alb_events_are_limited_by_forwarded_address() {
    limits_and_leaves_nothing_to_do(alb, ClientIp::x_forwarded_for(Proxies::hops(1))).await;
}

/// Its header has only what the client wrote.
fn function_url(mut headers: Value) -> Value {
    headers["x-forwarded-for"] = "203.0.113.1".into();
    let mut event = api_gateway_v2(headers);
    event["requestContext"]["domainName"] = "a1b2c3.lambda-url.eu-west-1.on.aws".into();
    event
}

#[tokio::test(start_paused = true)]
async fn function_url_events_are_limited_by_source_address_whatever_the_client_forwards() {
    limits_and_leaves_nothing_to_do(function_url, ClientIp::x_forwarded_for(Proxies::hops(1))).await;
}

#[test]
fn only_behind_a_function_url_is_the_forwarded_address_ignored() {
    let found = |event: &Value, client: ClientIp| {
        let (request, _) = lambda_http::request::from_str(&event.to_string()).unwrap().into_parts();
        client.find(&request).map(|address| address.to_string())
    };
    let (mut event, behind) = (function_url(json!({})), ClientIp::x_forwarded_for);
    assert_eq!(found(&event, behind(Proxies::ranges([CLIENT]).unwrap())).unwrap(), CLIENT);
    assert_eq!(found(&event, ClientIp::header("x-forwarded-for")).unwrap(), CLIENT);
    assert_eq!(found(&event, behind(Proxies::hops(2))), None);

    event["requestContext"]["domainName"] = "a1b2c3.execute-api.eu-west-1.amazonaws.com".into();
    assert_eq!(found(&event, behind(Proxies::hops(1))).unwrap(), "203.0.113.1");
}
