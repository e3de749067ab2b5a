//! An SDK client whose calls go to a table embedded in the process. It opens no socket.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, IdentityCache, Region, StalledStreamProtectionConfig};
use aws_sdk_dynamodb::{Client, Config};
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use dynoxide::{Database, DynoxideError};
use serde_json::json;
use tokio::time::Instant;

use super::record::{PK, SK, TTL};
use crate::model::{Error, ErrorKind};

/// Expired items are deleted once in this many calls.
const CALLS_BETWEEN_SWEEPS: u32 = 50_000;
/// The header that names a call's operation.
const TARGET: &str = "x-amz-target";

/// A client for a new database that holds `table`.
pub(crate) fn local_client(table: &str) -> Result<Client, Error> {
    let connector = SharedHttpConnector::new(Engine::start(table)?);
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::from_static("local"))
        .credentials_provider(Credentials::new("local", "local", None, None, "local"))
        .identity_cache(IdentityCache::no_cache())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .endpoint_url("http://127.0.0.1")
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .time_source(TokioTime { wall: SystemTime::now(), origin: Instant::now() });
    Ok(Client::from_conf(config.build()))
}

/// Wall time that moves with tokio's clock, so that a test can pause and advance it.
#[derive(Debug)]
struct TokioTime {
    wall: SystemTime,
    origin: Instant,
}

impl TimeSource for TokioTime {
    fn now(&self) -> SystemTime {
        self.wall.checked_add(self.origin.elapsed()).unwrap_or(self.wall)
    }
}

/// An embedded table for a server to put behind DynamoDB's JSON protocol, so that several processes can share it.
///
/// It holds everything in memory and checks no credentials, so serve it on loopback only.
#[derive(Debug)]
pub struct LocalTable(Engine);

impl LocalTable {
    /// Starts an empty table called `name`, which needs no [`create_table`](crate::RateLimiter::create_table).
    ///
    /// # Errors
    ///
    /// If `name` is not one that a table can have.
    pub fn new(name: &str) -> Result<Self, Error> {
        Engine::start(name).map(Self)
    }

    /// Answers one call of those that a limiter or an operator makes.
    pub fn answer(&self, headers: &http::HeaderMap, body: &[u8]) -> http::Response<String> {
        let (status, body) = self.0.answer(headers.get(TARGET).and_then(|target| target.to_str().ok()), body);
        let mut response = http::Response::new(body);
        *response.status_mut() = status.try_into().unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
        let json = http::HeaderValue::from_static("application/x-amz-json-1.0");
        response.headers_mut().insert(http::header::CONTENT_TYPE, json);
        response
    }
}

struct Engine {
    database: Arc<Database>,
    calls: AtomicU32,
}

impl Engine {
    fn start(table: &str) -> Result<Self, Error> {
        Self::with_table(table)
            .map_err(|error| Error::new(ErrorKind::Misconfigured, format!("the embedded table did not start: {error}")))
    }

    /// Gives the status and the body.
    fn answer(&self, target: Option<&str>, request: &[u8]) -> (u16, String) {
        if self.calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(CALLS_BETWEEN_SWEEPS) {
            // An item that is not deleted reads and updates as usual, so a failed sweep only costs memory.
            let _ = self.database.sweep_ttl();
        }
        match self.run(target.and_then(|target| target.rsplit('.').next()).unwrap_or_default(), request) {
            Ok(body) => (200, body),
            Err(error) => (error.status_code(), error.to_json()),
        }
    }

    fn with_table(table: &str) -> Result<Self, DynoxideError> {
        let engine = Self { database: Arc::new(Database::memory()?), calls: AtomicU32::new(0) };
        let schema = json!({
            "TableName": table,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": PK, "KeyType": "HASH"}, {"AttributeName": SK, "KeyType": "RANGE"}],
            "AttributeDefinitions": [{"AttributeName": PK, "AttributeType": "S"}, {"AttributeName": SK, "AttributeType": "S"}],
        });
        engine.run("CreateTable", schema.to_string().as_bytes())?;
        let ttl = json!({"TableName": table, "TimeToLiveSpecification": {"AttributeName": TTL, "Enabled": true}});
        engine.run("UpdateTimeToLive", ttl.to_string().as_bytes())?;
        Ok(engine)
    }

    fn run(&self, operation: &str, request: &[u8]) -> Result<String, DynoxideError> {
        let invalid = |error: serde_json::Error| DynoxideError::ValidationException(error.to_string());
        macro_rules! serve {
            ($method:ident) => {
                serde_json::to_string(&self.database.$method(serde_json::from_slice(request).map_err(invalid)?)?)
            };
        }
        match operation {
            "BatchGetItem" => serve!(batch_get_item),
            "CreateTable" => serve!(create_table),
            "DeleteItem" => serve!(delete_item),
            "DescribeTable" => serve!(describe_table),
            "DescribeTimeToLive" => serve!(describe_time_to_live),
            "PutItem" => serve!(put_item),
            "Query" => serve!(query),
            "Scan" => serve!(scan),
            "TransactWriteItems" => serve!(transact_write_items),
            "UpdateItem" => serve!(update_item),
            "UpdateTimeToLive" => serve!(update_time_to_live),
            _ => return Err(DynoxideError::ValidationException(format!("{operation} is not served"))),
        }
        .map_err(invalid)
    }
}

impl HttpConnector for Engine {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (status, body) = self.answer(request.headers().get(TARGET), request.body().bytes().unwrap_or_default());
        let status = status.try_into().map_err(|error| ConnectorError::other(Box::new(error), None));
        HttpConnectorFuture::ready(status.map(|status| HttpResponse::new(status, SdkBody::from(body))))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
