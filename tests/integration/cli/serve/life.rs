//! Starting, health, logs and stopping.

use http::Request;
use serde_json::{Value, json};
use tower_dynamo_limit::{Charge, Limit};

use super::server::{SECRET, Server, eventually, send};
use crate::cli::harness::{Shell, finish};

#[tokio::test]
async fn a_mistake_at_the_start_is_named() {
    let shell = Shell::new().await;
    shell.file("short", "hunter2\n");
    let cases = [
        ("--listen 192.0.2.1:0", "needs a secret"),
        ("--secret-file short", "16 to 512"),
        ("--secret-file missing", "cannot read the secret"),
        ("--limit rpm=5/fortnight", "fortnight"),
        ("--limit a=1/min;a=2/min", "used twice"),
        ("--failure-mode local", "local:4"),
        ("--auth-entity cookie", "bearer"),
        ("--trusted-proxies 10.0.0.0/99", "10.0.0.0/99"),
    ];
    for (flags, cause) in cases {
        shell.run(&*format!("serve {flags}")).await.fails(2, cause);
    }
    let ran = finish(&mut Server::command(&shell, &["--table", "missing"]), "").await;
    assert!(ran.code == 1 && ran.err.contains("missing"), "{ran:?}");
}

#[tokio::test]
async fn loopback_needs_no_secret_and_one_from_a_file_is_required_whole() {
    let shell = Shell::new().await;
    shell.file("secret", format!("\u{feff}{SECRET}\r\n"));
    let ask = async |server: &Server, secret: &str| {
        send(
            &server.address,
            Request::get("/v1/auth").header("x-api-key", "a").header("x-rate-limit-secret", secret),
            "",
        )
        .await
        .status
    };
    let open = Server::spawn(&mut shell.command("serve --listen 127.0.0.1:0 --local --limit rph=1/hour")).await;
    assert_eq!([ask(&open, "").await, ask(&open, "").await], [200, 429]);
    let mut command = shell.command("serve --local");
    let closed =
        Server::spawn(command.env("RATE_LIMIT_LISTEN", "127.0.0.1:0").env("RATE_LIMIT_SECRET_FILE", "secret")).await;
    for (secret, status) in [("", 401), (&SECRET[1..], 401), (&format!("{SECRET}!"), 401), (SECRET, 200)] {
        assert_eq!(ask(&closed, secret).await, status);
    }
}

#[tokio::test]
async fn it_is_ready_once_the_table_answers_and_the_failure_mode_decides_an_outage() {
    let shell = Shell::new().await;
    let outage = vec![("BatchGetItem", 500, "InternalServerError"), ("UpdateItem", 500, "InternalServerError")];
    shell.wire.lock().failing.clone_from(&outage);
    let start =
        |mode| Server::command(&shell, &["--limit", "rpm=9/min", "--deadline-ms", "2000", "--failure-mode", mode]);
    let (closed, open) = (Server::spawn(&mut start("closed")).await, Server::spawn(&mut start("open")).await);
    assert_eq!([closed.get("/healthz").await.status, closed.get("/readyz").await.status], [200, 503]);
    let request = json!({"entity": "acme", "lease_seconds": 60});
    let refused = closed.post("acquire", &request).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    let token = open.post("acquire", &request).await.ok()["token"].take();
    open.post("settle", &json!({"token": token})).await.ok();

    shell.wire.lock().failing.clear();
    eventually(async || closed.get("/readyz").await.status == 200).await;
    assert!(
        closed
            .get("/metrics")
            .await
            .text
            .contains(r#"dynamo_limit_decisions_total{decision="unavailable",source="table"} 1"#)
    );
}

#[cfg(unix)]
#[tokio::test]
async fn on_sigterm_it_finishes_its_requests_returns_its_claims_and_has_logged_no_secret() {
    let shell = Shell::new().await;
    let server =
        Server::start(&shell, &["--log", "trace", "--limit", "calls=1M/1000h session", "--usage-days", "1"]).await;
    for _ in 0..40 {
        server.post("acquire", &json!({"api_key": "sk-secret"})).await.ok();
    }
    let slow = json!({"entity": "slow", "limits": ["rate=1/3s"], "max_wait_ms": 30_000, "lease_seconds": 60});
    let token = server.post("acquire", &slow).await.ok()["token"].take();
    let stop = async {
        eventually(async || server.get("/metrics").await.text.contains("dynamo_limit_server_connections 2")).await;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        server.terminate().await;
    };
    tokio::join!(server.post("acquire", &slow), stop).0.ok();
    let ran = server.end().await;
    let lines: Vec<Value> = ran.err.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((ran.code, &lines.last().unwrap()["message"]), (0, &json!("stopped")));
    assert!(["sk-secret", SECRET, token.as_str().unwrap()].iter().all(|secret| !ran.err.contains(secret)));

    let node = shell.node(["calls=1M/1000h session".parse::<Limit>().unwrap()]);
    assert_eq!(node.status(Charge::for_api_key("sk-secret", "default")).await.unwrap()[0].remaining(), 999_960);
    assert!(shell.wire.lock().calls.iter().any(|call| call.body.contains("#u#")), "usage is written");
}
