//! The door for forward auth, called directly.

use http::Request;
use tower_dynamo_limit::Charge;

use super::server::{Reply, Server, send, trusted};
use crate::cli::harness::{Shell, slow};

const LIMIT: [&str; 2] = ["--limit", "calls=2/1000h"];

async fn ask(server: &Server, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request =
        headers.iter().fold(trusted(Request::get(path)), |request, (name, value)| request.header(*name, *value));
    send(&server.address, request, "").await
}

async fn spent(shell: &Shell, charge: Charge) -> u64 {
    2 - shell.node([slow("calls", 2)]).status(charge).await.unwrap()[0].remaining()
}

#[tokio::test]
async fn the_hashed_key_pays_and_a_refusal_is_the_layers_own() {
    let shell = Shell::new().await;
    let (server, key) = (Server::start(&shell, &LIMIT).await, [("x-api-key", "sk-alice")]);
    assert!(ask(&server, "/v1/auth", &key).await.header("ratelimit").unwrap().starts_with(r#""calls";r=1;"#));
    // A proxy may ask with its client's method, and with the length of a body that it does not send.
    let request =
        trusted(Request::post("/v1/auth?page=2")).header("x-api-key", "sk-alice").header("content-length", 9_000_000);
    let never = axum::body::Body::from_stream(futures_util::stream::pending::<Result<String, String>>());
    assert_eq!(send(&server.address, request, never).await.status, 200);
    assert_eq!(spent(&shell, Charge::for_api_key("sk-alice", "default")).await, 2);

    let refused = ask(&server, "/v1/auth", &key).await;
    assert!(refused.status == 429 && refused.header("retry-after").is_some(), "{refused:?}");
    assert_eq!(refused.json()["violated-policies"][0], "calls");
    let for_nginx = ask(&server, "/v1/auth/nginx", &key).await;
    assert_eq!((for_nginx.status, for_nginx.header("x-refusal-status")), (403, Some("429")));
    for path in ["/v1/auth", "/v1/auth/nginx"] {
        assert_eq!(ask(&server, path, &[]).await.status, 401);
    }
    assert!(shell.wire.lock().calls.iter().all(|call| !call.body.contains("sk-alice")));
}

#[tokio::test]
async fn a_refusal_of_a_grpc_call_is_never_a_200() {
    let server = Server::start(&Shell::new().await, &["--limit", "calls=0/hour"]).await;
    for (path, refusal) in [("/v1/auth", 429), ("/v1/auth/nginx", 403)] {
        let call = || Request::post(path).header("content-type", "application/grpc").header("x-api-key", "sk-alice");
        assert_eq!(send(&server.address, trusted(call()), "").await.status, refusal);
        assert_eq!(send(&server.address, call(), "").await.status, 401);
    }
}

#[tokio::test]
async fn flags_choose_who_pays_and_for_what() {
    let address = |text: &str| Charge::for_ip(text.parse().unwrap(), "default");
    let forwarded = ("x-forwarded-for", "192.0.2.1, 198.51.100.7, 10.0.0.5");
    let cases: [(&str, &[_], _); 6] = [
        (
            "--auth-entity bearer --auth-resource chat",
            &[("authorization", "Bearer t0")],
            Charge::for_api_key("t0", "chat"),
        ),
        ("--auth-entity api-key:x-key", &[("x-key", "k")], Charge::for_api_key("k", "default")),
        (
            "--auth-entity header:x-org --auth-resource-header x-route",
            &[("x-org", "acme"), ("x-route", "up")],
            Charge::new("acme", "up"),
        ),
        ("--auth-entity api-key,ip", &[forwarded], address("10.0.0.5")),
        ("--auth-entity ip --trusted-proxies 127.0.0.1,10.0.0.0/8", &[forwarded], address("198.51.100.7")),
        ("--auth-entity ip --trusted-proxies 10.0.0.0/8", &[forwarded], address("127.0.0.1")),
    ];
    for (flags, headers, charge) in cases {
        let shell = Shell::new().await;
        let server = Server::start(&shell, &Vec::from_iter(flags.split(' ').chain(LIMIT))).await;
        assert_eq!(ask(&server, "/v1/auth", headers).await.status, 200, "{flags}");
        assert_eq!(spent(&shell, charge).await, 1, "{flags}");
    }
}
