//! The binary serves a table, an app uses it, and the binary changes what the app does.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Child;
use tokio::time::sleep;
use tower_dynamo_limit::{RateLimitLayer, extract};

use super::harness::{Shell, serve, slow};

const KEY: &str = "sk-live-4f9a";

async fn local() -> (Child, Shell) {
    let mut shell = Shell::at(String::new());
    let mut server = shell.command("local --port 0").spawn().unwrap();
    let mut first = String::new();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut first).await.unwrap();
    shell.endpoint = first.split(' ').find(|word| word.starts_with("http://127.0.0.1:")).expect(&first).into();
    (server, shell)
}

#[tokio::test]
async fn raising_a_limit_stops_an_apps_429s() {
    let (_server, shell) = local().await;
    let limiter = shell.app().default_limits([slow("calls", 3)]).config_cache_time(Duration::from_millis(200));
    let layer = RateLimitLayer::new(limiter.build().unwrap(), extract::api_key("x-api-key"));
    let url = serve(Router::new().route("/", get(async || "hello")).layer(layer)).await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let request = async |key| {
        let request = Request::get(&url).header("x-api-key", key).body(Body::empty()).unwrap();
        client.request(request).await.unwrap().status().as_u16()
    };
    let statuses = async |key, count| {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(request(key).await);
        }
        statuses
    };
    let becomes = async |wanted| {
        for _ in 0..600 {
            if request(KEY).await == wanted {
                return;
            }
            sleep(Duration::from_millis(50)).await;
        }
        panic!("the app never answered {wanted}");
    };
    assert_eq!(statuses(KEY, 5).await, [200, 200, 200, 429, 429]);

    let why = shell.run_with("status --api-key -", &format!("{KEY}\r\n")).await.ok();
    assert!(why.contains("is refused (429): limit \"calls\"") && why.contains("code (default)"), "{why}");
    assert!(!why.contains(KEY));

    shell.ok(["limits", "set", "--api-key", KEY, "calls=1k/hour"]).await;
    becomes(200).await;
    assert_eq!(statuses(KEY, 30).await, [200; 30]);
    assert_eq!(statuses("another", 4).await, [200, 200, 200, 429]);
    assert_eq!(shell.json(["status", "--api-key", KEY]).await[0]["limits"][0]["source"], "entity");

    shell.ok(["access", "disable", "--yes", "--api-key", KEY]).await;
    becomes(403).await;
    shell.ok(["access", "restore", "--api-key", KEY]).await;
    becomes(200).await;
}

#[tokio::test]
async fn local_says_when_its_port_is_taken() {
    let (shell, taken) = (Shell::new().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    shell.run(["local", "--port", &port]).await.fails(1, &format!("cannot listen on port {port}"));
}
