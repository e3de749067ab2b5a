//! One node's connection to the table: the SDK's transport, its clock, and its faults.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::config::{BehaviorVersion, IdentityCache, Region, StalledStreamProtectionConfig};
use aws_sdk_dynamodb::{Client, Config};
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::date_time::{DateTime, Format};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::call::Call;
use super::clock::{NodeClock, ms};
use super::credentials::Issuer;
use super::faults::{Fault, Faults, ServiceError};
use super::table::Table;

#[derive(Clone)]
pub(crate) struct Link {
    table: Table,
    node: usize,
    clock: NodeClock,
    issuer: Issuer,
    state: Arc<Mutex<State>>,
}

struct State {
    rng: Rng,
    faults: Faults,
    dead: bool,
    frozen_until: Instant,
    sent: u64,
    in_flight: usize,
    most_in_flight: usize,
}

impl Link {
    pub(super) fn new(table: Table, node: usize, rng: Rng) -> Self {
        let (faults, frozen_until) = (Faults::default(), Instant::now());
        let state = State { rng, faults, dead: false, frozen_until, sent: 0, in_flight: 0, most_in_flight: 0 };
        let (clock, issuer) = (NodeClock::new(table.clock()), Issuer::new(table.clock()));
        Self { clock, issuer, table, node, state: Arc::new(Mutex::new(state)) }
    }

    /// A real SDK client whose calls and clock are this link's. It opens no socket.
    pub(crate) fn client(&self) -> Client {
        let connector = SharedHttpConnector::new(self.clone());
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static("us-east-1"))
            .credentials_provider(self.issuer.clone())
            // The cache draws its own random numbers, and reads a clock that tests move.
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .endpoint_url("http://127.0.0.1")
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .time_source(self.clock.clone())
            .sleep_impl(TokioSleep::new());
        Client::from_conf(config.build())
    }

    /// The number that this link's calls carry.
    pub(crate) fn node(&self) -> usize {
        self.node
    }

    pub(crate) fn set_faults(&self, faults: Faults) {
        self.state.lock().faults = faults;
    }

    /// Puts the node's wall clock ahead of the true time, or behind it.
    pub(crate) fn set_skew_ms(&self, skew_ms: i64) {
        self.clock.set_skew_ms(skew_ms);
    }

    /// Holds every call and reply for `duration`, as a paused process would.
    pub(crate) fn freeze(&self, duration: Duration) {
        self.state.lock().frozen_until = Instant::now() + duration;
    }

    /// Expires the node's credentials. Its next call must fetch new ones, which takes `fetch_time`.
    pub(crate) fn expire_credentials(&self, fetch_time: Duration) {
        self.issuer.expire(fetch_time);
    }

    /// For each expiry that a call has met: the true time at which it first did, and how long a fetch takes.
    pub(crate) fn credential_fetches(&self) -> Vec<(Duration, Duration)> {
        self.issuer.fetches()
    }

    /// From now on nothing leaves the node or reaches it. Calls already on their way still land.
    pub(crate) fn kill(&self) {
        self.state.lock().dead = true;
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.state.lock().dead
    }

    /// The calls that the node has made, whatever became of them.
    pub(crate) fn calls_sent(&self) -> u64 {
        self.state.lock().sent
    }

    /// The calls that the node is waiting for.
    pub(crate) fn calls_in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    pub(crate) fn most_calls_in_flight(&self) -> usize {
        self.state.lock().most_in_flight
    }

    async fn exchange(self, call: Call) -> Result<HttpResponse, ConnectorError> {
        let _in_flight = InFlight::begin(&self);
        self.until_running().await;
        let (random, mut outward, mut back) = {
            let State { rng, faults, .. } = &mut *self.state.lock();
            let round_trip = rng.u64(faults.latency_ms.clone());
            let outward = rng.u64(..=round_trip);
            (faults.draw(rng), ms(outward), ms(round_trip - outward))
        };
        let fault = self.table.scripted_fault(&call).or(random);
        match fault {
            Some(Fault::Hang) => pending().await,
            Some(Fault::KillBefore) => {
                self.kill();
                pending().await
            }
            Some(Fault::Disconnect) => {
                pause(outward + back).await;
                return Err(ConnectorError::io("simulated connection reset".into()));
            }
            Some(Fault::Reply(status, body)) => {
                pause(outward + back).await;
                return Ok(self.response(status, body.to_owned()));
            }
            Some(Fault::KillAfter) => self.kill(),
            Some(Fault::Late(delay)) => outward += delay,
            Some(Fault::SlowReply(delay)) => back += delay,
            _ => {}
        }
        // Its own task, since a call that has left lands even if the node stops waiting for it.
        let link = self.clone();
        let delivery = tokio::spawn(async move {
            pause(outward).await;
            let reply = link.table.serve(call, fault.as_ref());
            let (status, body) = match fault {
                Some(Fault::LoseReply) => return None,
                Some(Fault::FailAfter) => ServiceError::Internal.reply(true),
                _ => (reply.status, reply.body),
            };
            Some(link.response(status, body))
        });
        let Some(response) = delivery.await.expect("the table does not panic") else { return pending().await };
        pause(back).await;
        self.until_running().await;
        Ok(response)
    }

    async fn until_running(&self) {
        let frozen_until = self.state.lock().frozen_until;
        if frozen_until > Instant::now() {
            sleep_until(frozen_until).await;
        }
        if self.is_dead() {
            pending().await
        }
    }

    fn response(&self, status: u16, body: String) -> HttpResponse {
        let date = DateTime::from_secs(self.table.clock().now().as_secs() as i64).fmt(Format::HttpDate).unwrap();
        let mut response = HttpResponse::new(status.try_into().unwrap(), SdkBody::from(body));
        response.headers_mut().insert("content-type", "application/x-amz-json-1.0");
        response.headers_mut().insert("date", date);
        response
    }
}

async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

impl HttpConnector for Link {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let target = request.headers().get("x-amz-target").unwrap_or_default();
        let body = str::from_utf8(request.body().bytes().unwrap_or_default()).unwrap();
        let call =
            Call::parse(self.node, target.rsplit('.').next().unwrap_or_default(), body, self.table.clock().now());
        HttpConnectorFuture::new(self.clone().exchange(call))
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Link({})", self.node)
    }
}

/// Counts a call until the node has its reply or gives up on it.
struct InFlight(Arc<Mutex<State>>);

impl InFlight {
    fn begin(link: &Link) -> Self {
        let mut state = link.state.lock();
        state.sent += 1;
        state.in_flight += 1;
        state.most_in_flight = state.most_in_flight.max(state.in_flight);
        Self(link.state.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.lock().in_flight -= 1;
    }
}
