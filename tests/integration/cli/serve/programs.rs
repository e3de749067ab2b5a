//! Real proxies with the manual's configs, grpcurl, and the examples in other languages. A test whose program is
//! missing is skipped.

use std::io::Write;
use std::process::Stdio;

use axum::Router;
use http::{HeaderMap, Request};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::server::{SECRET, Server, eventually, send};
use crate::cli::harness::{Shell, finish, serve};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `None` if it is not installed, unless `REQUIRE_PROGRAMS` is set.
fn program(name: &str, shell: &Shell) -> Option<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let Some(found) = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file()) else {
        assert!(std::env::var_os("REQUIRE_PROGRAMS").is_none(), "{name} is not installed");
        // Straight to the stream, since the test harness hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "skipped: {name} is not installed");
        return None;
    };
    let mut command = Command::new(found);
    command.env_clear().env("PATH", path).env("HOME", shell.home.path()).current_dir(&shell.home).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Some(command)
}

/// Runs a proxy on the manual's config in `language`. `launch` gets that with this test's addresses, and the address to
/// listen on.
async fn check_proxy(name: &str, language: &str, launch: impl FnOnce(&Shell, &mut Command, String, &str)) {
    let shell = Shell::new().await;
    let Some(mut command) = program(name, &shell) else { return };
    let server = Server::start(&shell, &["--limit", "calls=2/hour", "--auth-entity", "api-key,ip"]).await;
    let backend =
        serve(Router::new().fallback(async |headers: HeaderMap, body: String| format!("{headers:?} {body}"))).await;
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();

    let (_, config) = include_str!("../../../../docs/proxies.md").split_once(&format!("```{language}\n")).unwrap();
    let config = config.split_once("```").unwrap().0.replace("127.0.0.1:8080", &server.address);
    let config = config.replace("127.0.0.1:3000", &backend["http://".len()..]).replace("127.0.0.1:8000", &address);
    launch(&shell, &mut command, config, &address);
    let _proxy = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(async || TcpStream::connect(&address).await.is_ok()).await;
    let ask = |key: &'static str| send(&address, Request::post("/chat?page=2").header("x-api-key", key), "hello");
    // Traefik listens before it has its routes.
    eventually(async || ask("early").await.status != 404).await;

    for _ in 0..2 {
        let reply = ask("alice").await;
        assert!(reply.status == 200 && reply.text.ends_with("hello") && !reply.text.contains(SECRET), "{reply:?}");
    }
    let refused = ask("alice").await;
    let wait: u64 = refused.header("retry-after").unwrap_or_else(|| panic!("{refused:?}")).parse().unwrap();
    assert!(
        refused.status == 429 && (1_700..=1_800).contains(&wait) && refused.header("ratelimit").is_some(),
        "{refused:?}"
    );
    assert_eq!(ask("bob").await.status, 200);
    for (claimed, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.3", 429)] {
        assert_eq!(send(&address, Request::get("/").header("x-forwarded-for", claimed), "").await.status, status);
    }
}

#[tokio::test]
async fn nginx_passes_a_request_on_and_then_answers_429() {
    check_proxy("nginx", "nginx", |shell, command, config, _| {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        shell.file(
            "nginx.conf",
            format!(
                "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} {config} }}"
            ),
        );
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(shell.home.path());
    })
    .await;
}

#[tokio::test]
async fn caddy_passes_a_request_on_and_then_answers_429() {
    check_proxy("caddy", "caddyfile", |shell, command, config, _| {
        shell.file("Caddyfile", format!("{{\n admin off\n}}\n{config}"));
        command.args(["run", "--config", "Caddyfile"]);
    })
    .await;
}

#[tokio::test]
async fn traefik_passes_a_request_on_and_then_answers_429() {
    check_proxy("traefik", "yaml", |shell, command, config, address| {
        shell.file("routes.yaml", config);
        command.args([
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--providers.file.filename=routes.yaml",
        ]);
        command.arg(format!("--entryPoints.web.address={address}"));
    })
    .await;
}

#[tokio::test]
async fn grpcurl_is_told_ok_and_then_over_limit() {
    let shell = Shell::new().await;
    let Some(mut command) = program("grpcurl", &shell) else { return };
    let server = Server::start(&shell, &["--limit", "calls=1/hour"]).await;
    let request =
        json!({"domain": "api", "descriptors": [{"entries": [{"key": "entity", "value": "acme"}]}]}).to_string();
    command.current_dir(ROOT).args([
        "-plaintext",
        "-proto",
        "tests/integration/cli/serve/ratelimit.proto",
        "-d",
        &request,
    ]);
    command.args([
        "-H",
        &format!("x-rate-limit-secret: {SECRET}"),
        &server.address,
        "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
    ]);
    for code in ["OK", "OVER_LIMIT"] {
        let reply: Value = finish(&mut command, "").await.ok().parse().unwrap();
        assert_eq!(
            [&reply["overallCode"], &reply["statuses"][0]["code"], &reply["statuses"][0]["currentLimit"]["unit"]],
            [code, code, "HOUR"]
        );
    }
}

#[tokio::test]
async fn the_examples_in_python_and_node_charge_an_estimate_and_settle_it() {
    for (name, file) in [("python3", "client.py"), ("node", "client.mjs")] {
        let shell = Shell::new().await;
        let Some(mut command) = program(name, &shell) else { continue };
        let server = Server::start(&shell, &["--limit", "tokens=600/1000h"]).await;
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PYENV_ROOT")).env("RATE_LIMIT_SECRET", SECRET);
        command.args([format!("{ROOT}/examples/clients/{file}"), server.url()]);
        assert_eq!(finish(&mut command, "").await.ok(), "settled at 120 tokens\n");
        let status = server.post("status", &json!({"entity": "acme", "resource": "chat"})).await.ok();
        assert_eq!(status["limits"][0]["remaining"], 480);
        let refused = finish(&mut command, "").await;
        assert!(refused.code == 1 && refused.err.contains("429: rate limit exceeded: tokens"), "{refused:?}");
    }
}
