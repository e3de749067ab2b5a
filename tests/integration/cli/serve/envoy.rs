//! Envoy's door, through a gRPC client.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor as Descriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{Entry, RateLimitOverride};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code::{Ok as Fits, OverLimit};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, rate_limit::Unit};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;
use tonic::Status;
use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower_dynamo_limit::Charge;

use super::server::{SECRET, Server, eventually};
use crate::cli::harness::{Shell, slow};

struct Envoy {
    channel: Channel,
    server: Server,
}

impl Envoy {
    async fn before(server: Server) -> Self {
        Self { channel: Channel::from_shared(server.url()).unwrap().connect().await.unwrap(), server }
    }

    async fn call(&self, hits_addend: u32, descriptors: Vec<Descriptor>) -> Result<RateLimitResponse, Status> {
        let mut request = tonic::Request::new(RateLimitRequest { domain: "api".into(), descriptors, hits_addend });
        request.metadata_mut().insert("x-rate-limit-secret", SECRET.parse().unwrap());
        Ok(RateLimitServiceClient::new(self.channel.clone()).should_rate_limit(request).await?.into_inner())
    }

    async fn ask(&self, descriptor: Descriptor) -> (Code, u32) {
        let response = self.call(0, vec![descriptor]).await.unwrap();
        assert_eq!(response.overall_code, response.statuses[0].code);
        (response.overall_code(), response.statuses[0].limit_remaining)
    }
}

/// From `key=value key=value`.
fn descriptor(entries: &str) -> Descriptor {
    let entry = |(key, value): (&str, &str)| Entry { key: key.into(), value: value.into() };
    Descriptor {
        entries: entries.split(' ').filter_map(|pair| pair.split_once('=')).map(entry).collect(),
        ..Descriptor::default()
    }
}

fn hits(entries: &str, value: u64) -> Descriptor {
    Descriptor { hits_addend: Some(UInt64Value { value }), ..descriptor(entries) }
}

#[tokio::test]
async fn each_descriptor_gets_a_status_in_order_and_a_refusal_costs_the_others_nothing() {
    let shell = Shell::new().await;
    shell.ok("limits set -e tight calls=1/hour").await;
    let envoy = Envoy::before(Server::start(&shell, &["--limit", "calls=10/1000h"]).await).await;
    let both = || envoy.call(0, vec![descriptor("entity=roomy"), descriptor("entity=tight")]);
    assert_eq!(both().await.unwrap().overall_code(), Fits);
    let refused = both().await.unwrap();
    assert_eq!(
        (refused.overall_code(), refused.statuses[0].code(), refused.statuses[1].code()),
        (OverLimit, Fits, OverLimit)
    );
    let (limit, reset) =
        (refused.statuses[1].current_limit.clone().unwrap(), refused.statuses[1].duration_until_reset.unwrap());
    assert_eq!((limit.name.as_str(), limit.requests_per_unit, limit.unit()), ("calls", 1, Unit::Hour));
    assert!(reset.seconds > 3_500 && refused.response_headers_to_add[0].key == "retry-after", "{refused:?}");
    assert_eq!(envoy.ask(descriptor("entity=roomy")).await, (Fits, 8));
    assert_eq!(
        envoy.call(3, vec![descriptor("entity=roomy"), hits("entity=roomy", 0)]).await.unwrap().overall_code(),
        Fits
    );
    assert_eq!(envoy.ask(hits("entity=roomy", 0)).await, (Fits, 5));
}

#[tokio::test]
async fn entries_become_the_entity_and_the_resource_that_the_manual_says() {
    let shell = Shell::new().await;
    let envoy = Envoy::before(Server::start(&shell, &["--limit", "calls=10/1000h"]).await).await;
    let cases = [
        ("entity=acme resource=chat", Charge::new("acme", "chat")),
        ("path=/a entity=acme", Charge::new("acme", "api,path=/a")),
        ("api_key=sk-1", Charge::for_api_key("sk-1", "api")),
        ("remote_address=2001:db8::1", Charge::for_ip("2001:db8::2".parse().unwrap(), "api")),
        ("a=1 b=2", Charge::new("a=1,b=2", "api")),
        ("a=1,b=2", Charge::new(r"a=1\,b\=2", "api")),
    ];
    for (entries, charge) in cases {
        assert_eq!(envoy.ask(descriptor(entries)).await, (Fits, 9), "{entries}");
        assert_eq!(shell.node([slow("calls", 10)]).status(charge).await.unwrap()[0].remaining(), 9, "{entries}");
    }
}

#[tokio::test]
async fn a_report_is_charged_though_it_does_not_fit_and_negative_hits_refund() {
    let shell = Shell::new().await;
    let limits = ["--limit", "tokens=1000/1000h;requests=5000/1000h"];
    let (envoy, tokens) = (Envoy::before(Server::start(&shell, &limits).await).await, "entity=acme unit=tokens");
    assert_eq!(envoy.ask(hits(tokens, 700)).await, (Fits, 300));
    assert_eq!(envoy.ask(hits(tokens, 700)).await.0, OverLimit);
    assert_eq!(envoy.ask(descriptor("entity=acme unit=requests")).await.0, OverLimit);
    assert_eq!(envoy.ask(Descriptor { is_negative_hits: true, ..hits(tokens, 500) }).await.0, Fits);
    eventually(async || envoy.ask(hits(tokens, 0)).await == (Fits, 100)).await;
    assert_eq!(
        shell.node([slow("requests", 5_000)]).status(Charge::new("acme", "api")).await.unwrap()[0].remaining(),
        5_000
    );

    let strict = Envoy::before(Server::start(&shell, &[limits[0], limits[1], "--envoy-no-reports"]).await).await;
    assert_eq!(strict.ask(hits("entity=other", 1_001)).await.0, OverLimit);
    assert_eq!(strict.ask(hits("entity=other", 1_000)).await, (Fits, 0));
}

#[tokio::test]
async fn a_check_refuses_once_a_plan_and_its_credits_are_both_spent() {
    let shell = Shell::new().await;
    shell.ok("balance add acme credits 500").await;
    let envoy = Envoy::before(Server::start(&shell, &["--limit", "plan=1000/year fallback credits"]).await).await;
    for (reported, code) in [(1_200, Fits), (400, OverLimit)] {
        envoy.ask(hits("entity=acme", reported)).await;
        assert_eq!(envoy.ask(hits("entity=acme", 0)).await.0, code);
        assert_eq!(envoy.ask(descriptor("entity=acme unit=requests")).await.0, code);
    }
    eventually(async || shell.admin().balances("acme").await.unwrap()[0].debt() == 100).await;
}

#[tokio::test]
async fn a_limit_on_concurrency_binds_nothing() {
    let envoy = Envoy::before(Server::start(&Shell::new().await, &["--limit", "jobs=1 concurrent"]).await).await;
    assert_eq!(envoy.call(0, vec![descriptor("entity=acme"); 2]).await.unwrap().overall_code(), Fits);
}

#[tokio::test]
async fn a_watch_of_health_is_told_of_the_drain_and_ends() {
    let envoy = Envoy::before(Server::start(&Shell::new().await, &["--drain-seconds", "60"]).await).await;
    let watch = HealthClient::new(envoy.channel.clone()).watch(HealthCheckRequest::default()).await;
    let mut watch = watch.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    envoy.server.terminate().await;
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert!(watch.message().await.unwrap().is_none());
    let ended = envoy.server.end().await;
    assert!(ended.code == 0 && !ended.err.contains("have not finished"), "{ended:?}");
}

#[tokio::test]
async fn a_descriptors_own_limit_takes_the_place_of_the_servers() {
    let envoy = Envoy::before(Server::start(&Shell::new().await, &["--limit", "calls=1/hour"]).await).await;
    let own = |unit| Descriptor {
        limit: Some(RateLimitOverride { requests_per_unit: 2, unit }),
        ..descriptor("entity=acme")
    };
    for answer in [(Fits, 1), (Fits, 0), (OverLimit, 0)] {
        assert_eq!(envoy.ask(own(Unit::Hour as i32)).await, answer);
    }
    assert_eq!(envoy.call(0, vec![own(0)]).await.unwrap_err().code(), tonic::Code::InvalidArgument);
}

#[tokio::test]
async fn faults_are_grpc_errors_and_health_needs_no_secret() {
    let shell = Shell::new().await;
    let envoy = Envoy::before(Server::start(&shell, &["--limit", "calls=1/hour", "--deadline-ms", "2000"]).await).await;
    let cases = [
        (vec![], "1 to 32"),
        (vec![descriptor("entity=a"); 33], "1 to 32"),
        (vec![descriptor("entity=a"), descriptor("")], "descriptors[1]"),
        (vec![descriptor("entity=a api_key=b")], "both"),
        (vec![descriptor("remote_address=here")], "not an IP address"),
        (vec![descriptor("resource=a")], "who pays"),
        (vec![descriptor(&format!("entity={}", "a".repeat(70_000)))], "64 KiB"),
    ];
    for (descriptors, cause) in cases {
        let status = envoy.call(0, descriptors).await.unwrap_err();
        assert!(status.message().contains(cause), "{status:?}");
    }
    let stranger =
        RateLimitServiceClient::new(envoy.channel.clone()).should_rate_limit(RateLimitRequest::default()).await;
    assert_eq!(stranger.unwrap_err().code(), tonic::Code::Unauthenticated);
    for service in ["", "envoy.service.ratelimit.v3.RateLimitService"] {
        let health =
            HealthClient::new(envoy.channel.clone()).check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);
    }
    assert_eq!(envoy.ask(descriptor("entity=a")).await, (Fits, 0), "none of those was charged");
    shell.wire.lock().failing = vec![("BatchGetItem", 500, "InternalServerError")];
    assert_eq!(envoy.call(0, vec![descriptor("entity=new")]).await.unwrap_err().code(), tonic::Code::Unavailable);
}
