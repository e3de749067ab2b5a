//! A table on loopback that a test can watch and restrict, and the binary pointed at it.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_dynamodb::{Client, Config};
use axum::Router;
use axum::routing::post;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tower_dynamo_limit::admin::{Admin, LocalTable};
use tower_dynamo_limit::{Charge, Limit, RateLimiter, RateLimiterBuilder};

const TABLE: &str = "rate-limits";

/// An operator's shell, with an empty home and no AWS settings.
pub(super) struct Shell {
    pub(super) endpoint: String,
    pub(super) home: TempDir,
    pub(super) wire: Arc<Mutex<Wire>>,
}

#[derive(Default)]
pub(super) struct Wire {
    pub(super) calls: Vec<Seen>,
    /// The operations that get an error, and its status and code.
    pub(super) failing: Vec<(&'static str, u16, &'static str)>,
    /// The most items that a page of a listing reads.
    pub(super) page_size: Option<u32>,
}

pub(super) struct Seen {
    pub(super) operation: String,
    pub(super) authorization: String,
    pub(super) body: String,
}

#[derive(Debug)]
pub(super) struct Ran {
    pub(super) code: i32,
    pub(super) out: String,
    pub(super) err: String,
}

impl Shell {
    pub(super) fn at(endpoint: String) -> Self {
        Self { endpoint, home: TempDir::new().unwrap(), wire: Arc::default() }
    }

    pub(super) async fn new() -> Self {
        let (table, wire) = (Arc::new(LocalTable::new(TABLE).unwrap()), Arc::<Mutex<Wire>>::default());
        let served = wire.clone();
        let answer =
            move |headers: HeaderMap, body: String| async move { served.lock().answer(&table, &headers, body) };
        Self { wire, ..Self::at(serve(Router::new().route("/", post(answer))).await) }
    }

    /// A node of an app on the same table. A busy test machine must not look like an outage to it.
    pub(super) fn app(&self) -> RateLimiterBuilder {
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static("local"))
            .credentials_provider(Credentials::new("app", "app", None, None, "test"))
            .endpoint_url(&self.endpoint);
        RateLimiter::builder(Client::from_conf(config.build()), TABLE).deadline(Duration::from_secs(30))
    }

    /// One that claims nothing ahead and records usage, so that the table's figures are exact after each request.
    pub(super) fn node(&self, limits: impl IntoIterator<Item = Limit>) -> RateLimiter {
        self.app().serverless(true).record_usage(Duration::from_secs(86_400)).default_limits(limits).build().unwrap()
    }

    pub(super) fn admin(&self) -> Admin {
        self.app().build().unwrap().admin()
    }

    pub(super) fn file(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.home.path().join(name), content).unwrap();
    }

    /// How many of the calls so far could have changed an item.
    pub(super) fn writes(&self) -> usize {
        let is_write =
            |call: &&Seen| ["Put", "Update", "Delete", "Transact"].iter().any(|verb| call.operation.starts_with(verb));
        self.wire.lock().calls.iter().filter(is_write).count()
    }

    pub(super) fn command(&self, arguments: impl Arguments) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dynamo-limit"));
        command.args(arguments.words()).current_dir(&self.home).env_clear().kill_on_drop(true);
        command.env("HOME", self.home.path()).env("USER", "ada").env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_ENDPOINT_URL_DYNAMODB", &self.endpoint);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(super) async fn run(&self, arguments: impl Arguments) -> Ran {
        self.run_with(arguments, "").await
    }

    pub(super) async fn run_with(&self, arguments: impl Arguments, input: &str) -> Ran {
        finish(&mut self.command(arguments), input).await
    }

    /// The output of a command that must succeed.
    pub(super) async fn ok(&self, arguments: impl Arguments) -> String {
        self.run(arguments).await.ok()
    }

    pub(super) async fn json(&self, arguments: impl Arguments) -> Value {
        serde_json::from_str(&finish(self.command(arguments).arg("--json"), "").await.ok()).unwrap()
    }
}

/// Serves `app` until the test ends, and gives its URL.
pub(super) async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

pub(super) async fn finish(command: &mut Command, input: &str) -> Ran {
    let mut child = command.spawn().unwrap();
    // The command may have ended without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

impl Ran {
    #[track_caller]
    pub(super) fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub(super) fn fails(&self, code: i32, cause: &str) {
        assert!(
            self.code == code && self.err.contains(cause) && self.out.is_empty(),
            "not {code}, {cause:?}: {self:?}"
        );
    }
}

impl Wire {
    fn answer(&mut self, table: &LocalTable, headers: &HeaderMap, mut body: String) -> Response<String> {
        let header = |name: &str| headers[name].to_str().unwrap().to_owned();
        let operation = header("x-amz-target").rsplit('.').next().unwrap().to_owned();
        if let Some(size) = self.page_size.filter(|_| operation == "Scan" || operation == "Query") {
            let mut request: Value = serde_json::from_str(&body).unwrap();
            request["Limit"] = size.into();
            body = request.to_string();
        }
        let response = match self.failing.iter().find(|(failing, ..)| *failing == operation) {
            Some((_, status, code)) => {
                let error = json!({"__type": code, "message": format!("no {operation}")});
                Response::builder().status(*status).body(error.to_string()).unwrap()
            }
            None => table.answer(headers, body.as_bytes()),
        };
        self.calls.push(Seen { operation, authorization: header("authorization"), body });
        response
    }
}

/// A line to split at its spaces, or the words themselves.
pub(super) trait Arguments {
    fn words(self) -> Vec<String>;
}

impl Arguments for &str {
    fn words(self) -> Vec<String> {
        self.split(' ').map(String::from).collect()
    }
}

impl<const N: usize> Arguments for [&str; N] {
    fn words(self) -> Vec<String> {
        self.map(String::from).into()
    }
}

impl Arguments for Vec<String> {
    fn words(self) -> Vec<String> {
        self
    }
}

/// Sends `requests` one after another, and counts those admitted.
pub(super) async fn send(node: &RateLimiter, charge: Charge, requests: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..requests {
        if let Ok(lease) = node.acquire(charge.clone()).await {
            lease.commit().await.unwrap();
            admitted += 1;
        }
    }
    node.shutdown().await.unwrap();
    admitted
}

/// A rate that refills too slowly for a test to notice, and that no midnight restarts.
pub(super) fn slow(name: &str, amount: u64) -> Limit {
    Limit::new(name, amount, Duration::from_secs(1000 * 3600))
}

/// The value at `pointer` in each item of a list.
pub(super) fn column(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

/// Each line with its runs of spaces as one.
pub(super) fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
