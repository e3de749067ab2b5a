//! The JSON door.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tower_dynamo_limit::Charge;

use super::server::{Server, eventually, post, send, trusted};
use crate::cli::harness::{Shell, column, slow};

async fn left(server: &Server, charge: &Value) -> Value {
    column(&server.post("status", charge).await.ok()["limits"], "/remaining")
}

#[tokio::test]
async fn a_lease_from_one_server_is_renewed_and_settled_once_at_another() {
    let shell = Shell::new().await;
    let first = Server::start(&shell, &["--limit", "tokens=1000/1000h;streams=1 concurrent"]).await;
    let (second, acme) = (Server::start(&shell, &[]).await, json!({"entity": "acme"}));
    let request = json!({"entity": "acme", "costs": {"tokens": 500}, "lease_seconds": 600});
    let lease = first.post("acquire", &request).await.ok();
    assert_eq!(column(&lease["limits"], "/remaining"), json!([500, 0]));

    let tokenless = first.post("acquire", &json!({"entity": "acme", "costs": {"tokens": 0}})).await.ok();
    assert_eq!(column(&tokenless["limits"], "/remaining"), json!([500]));
    let refused = first.post("acquire", &json!({"entity": "acme", "lease_seconds": 600})).await;
    assert_eq!((refused.status, &refused.json()["violated-policies"]), (429, &json!(["streams"])));
    assert_eq!(
        (refused.header("retry-after"), refused.header("content-type")),
        (Some("1"), Some("application/problem+json"))
    );

    let renewal = json!({"token": lease["token"], "lease_seconds": 900});
    assert!(second.post("renew", &renewal).await.ok()["expires_at"].as_str().unwrap().ends_with('Z'));
    for changed in [true, false] {
        let settlement = json!({"token": lease["token"], "costs": {"tokens": 120}});
        assert_eq!(second.post("settle", &settlement).await.ok(), json!({"changed": changed}));
    }
    assert_eq!(second.post("renew", &renewal).await.status, 409);
    eventually(async || left(&first, &acme).await == json!([880, 1])).await;

    let lease = first.post("acquire", &request).await.ok();
    first.post("settle", &json!({"token": lease["token"], "compensate": true})).await.ok();
    eventually(async || left(&first, &acme).await == json!([880, 1])).await;
}

#[tokio::test]
async fn servers_and_a_rust_service_share_one_exact_limit() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "-e", "acme", "calls=60/1000h"]).await;
    let (servers, node) = ([Server::start(&shell, &[]).await, Server::start(&shell, &[]).await], shell.node([]));
    let request = json!({"entity": "acme", "resource": "api"});
    let by_servers = join_all((0..80).map(|number| servers[number % 2].post("acquire", &request)));
    let (replies, by_node) = tokio::join!(by_servers, crate::cli::harness::send(&node, Charge::new("acme", "api"), 40));
    assert!(replies.iter().all(|reply| [200, 429].contains(&reply.status)));
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count() + by_node, 60);
    assert!(shell.wire.lock().calls.iter().all(|call| !call.body.contains("#l#")), "no token was asked for");
}

#[tokio::test]
async fn a_charge_may_have_a_key_a_tier_limits_and_further_buckets() {
    let shell = Shell::new().await;
    shell.ok("tier set pro calls=9/1000h").await;
    shell.ok("access disable -e banned --yes").await;
    let server = Server::start(&shell, &[]).await;
    let team = json!({"entity": "team", "resource": "all", "limits": ["tokens=100/1000h"]});
    let request = json!({"api_key": "sk-1", "resource": "api", "tier": "pro", "costs": {"tokens": 60}, "also": [team]});
    assert_eq!(column(&server.post("acquire", &request).await.ok()["limits"], "/remaining"), json!([8, 40]));
    assert_eq!(server.post("acquire", &request).await.json()["violated-policies"], json!(["tokens"]));
    let statuses = shell.node([slow("calls", 9)]).status(Charge::for_api_key("sk-1", "api")).await.unwrap();
    assert_eq!(statuses[0].remaining(), 8);
    assert_eq!(server.post("acquire", &json!({"entity": "banned"})).await.status, 403);
    let unknown = server.post("acquire", &json!({"entity": "a", "tier": "gold"})).await;
    assert!(unknown.status == 500 && unknown.text.contains("gold"), "{unknown:?}");
}

#[tokio::test]
async fn a_bad_request_gets_a_problem_that_names_the_field_and_writes_nothing() {
    let shell = Shell::new().await;
    let server = Server::start(&shell, &["--limit", "calls=9/1000h"]).await;
    let (writes, token) = (shell.writes(), format!("dl1_{}", "5".repeat(32)));
    let cases = [
        ("acquire", json!({}), "entity"),
        ("acquire", json!({"entity": ""}), "entity"),
        ("acquire", json!({"entity": 7}), "entity"),
        ("acquire", json!({"entity": "a", "api_key": "b"}), "entity"),
        ("acquire", json!({"entity": "a", "cost": 5}), "cost"),
        ("acquire", json!({"entity": "a", "costs": {"tokens": -1}}), "costs.tokens"),
        ("acquire", json!({"entity": "a", "costs": {"tokens": 1.5}}), "costs.tokens"),
        ("acquire", json!({"entity": "a", "limits": ["a=1/min", "5/fortnight"]}), "limits[1]"),
        ("acquire", json!({"entity": "a", "limits": ["a=1/min", "a=2/min"]}), "limits"),
        ("acquire", json!({"entity": "a", "limits": ["a=1/day fallback b", "b=2/min"]}), "limits"),
        ("acquire", json!({"entity": "a", "also": [{"entity": "b"}, {}]}), "also[1].entity"),
        ("acquire", json!({"entity": "a", "also": [{"entity": "b", "lease_seconds": 5}]}), "also[0].lease_seconds"),
        ("acquire", json!({"entity": "a", "also": vec![json!({"entity": "b"}); 9]}), "also"),
        ("acquire", json!({"entity": "a", "lease_seconds": 0}), "lease_seconds"),
        ("status", json!({"entity": "a", "max_wait_ms": 60_001}), "max_wait_ms"),
        ("settle", json!({}), "token"),
        ("settle", json!({"token": "dl1_"}), "token"),
        ("settle", json!({"token": token, "compensate": true, "costs": {"a": 1}}), "costs"),
        ("renew", json!({"token": token}), "lease_seconds"),
    ];
    for (route, body, field) in cases {
        let reply = server.post(route, &body).await;
        assert_eq!((reply.status, &reply.json()["field"]), (400, &json!(field)), "{body}: {reply:?}");
    }
    assert_eq!(server.post("settle", &json!({"token": token})).await.status, 404);
    let form = trusted(http::Request::post("/v1/acquire")).header("content-type", "text/plain");
    let others = [
        (post("acquire"), "{", 400),
        (post("acquire"), "", 400),
        (post("acquire"), "[]", 400),
        (form, "{}", 415),
        (post("admin"), "{}", 404),
        (post("acquire").method("GET"), "", 405),
    ];
    for (request, body, status) in others {
        let reply = send(&server.address, request, body).await;
        assert_eq!((reply.status, &reply.json()["status"]), (status, &json!(status)), "{reply:?}");
    }
    assert_eq!(shell.writes(), writes);
    send(&server.address, post("acquire"), "\u{feff}{\"entity\": \"a\", \"tier\": null}\r\n").await.ok();
}

#[tokio::test]
async fn an_admission_is_a_part_of_the_status_whatever_its_text() {
    let server = Server::start(&Shell::new().await, &["--limit", "calls=9/day;credits=balance"]).await;
    let charge = json!({"entity": "a\"},\\\n\u{0}é", "resource": "\"", "costs": {"credits": 0}});
    let (admission, status) = (server.post("acquire", &charge).await.ok(), server.post("status", &charge).await.ok());
    assert_eq!(column(&admission["limits"], "/entity"), json!([charge["entity"], charge["entity"]]));
    for field in ["/entity", "/resource", "/limit/name", "/limit/capacity", "/remaining"] {
        assert_eq!(column(&admission["limits"], field), column(&status["limits"], field), "{field}");
    }
}
