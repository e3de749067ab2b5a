//! A running server, and plain calls to it.

use std::time::Duration;

use axum::body::Body;
use http::request::Builder;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::cli::harness::{Ran, Shell};

/// The one that the manual's configs have.
pub(super) const SECRET: &str = "change-me-to-a-long-secret";

pub(super) struct Server {
    pub(super) address: String,
    child: Child,
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) text: String,
}

impl Server {
    /// With the secret, on the shell's table. A busy test machine must not look like an outage to it.
    pub(super) fn command(shell: &Shell, arguments: &[&str]) -> Command {
        let mut command = shell.command("serve --listen 127.0.0.1:0");
        command.args(arguments).env("RATE_LIMIT_SECRET", SECRET).env("RATE_LIMIT_DEADLINE_MS", "20000");
        command
    }

    pub(super) async fn start(shell: &Shell, arguments: &[&str]) -> Self {
        let server = Self::spawn(&mut Self::command(shell, arguments)).await;
        eventually(async || server.get("/readyz").await.status == 200).await;
        server
    }

    pub(super) async fn spawn(command: &mut Command) -> Self {
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
        match line.split_whitespace().find_map(|word| word.strip_prefix("http://")) {
            Some(address) => Self { address: address.into(), child },
            None => panic!("{:?}", child.wait_with_output().await),
        }
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) async fn get(&self, path: &str) -> Reply {
        send(&self.address, Request::get(path), "").await
    }

    pub(super) async fn post(&self, route: &str, body: &Value) -> Reply {
        send(&self.address, post(route), body.to_string()).await
    }

    pub(super) async fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    pub(super) async fn end(self) -> Ran {
        let output = self.child.wait_with_output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }
}

pub(super) fn trusted(request: Builder) -> Builder {
    request.header("x-rate-limit-secret", SECRET)
}

pub(super) fn post(route: &str) -> Builder {
    trusted(Request::post(format!("/v1/{route}"))).header("content-type", "application/json")
}

pub(super) async fn send(address: &str, request: Builder, body: impl Into<Body>) -> Reply {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = request.header("host", address).body(body.into()).unwrap();
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();
    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, text }
}

pub(super) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came to hold");
        sleep(Duration::from_millis(50)).await;
    }
}

impl Reply {
    pub(super) fn json(&self) -> Value {
        self.text.parse().unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub(super) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
