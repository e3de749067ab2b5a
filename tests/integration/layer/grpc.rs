//! A tonic server behind the layer, called by a tonic client.

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower_dynamo_limit::{Limit, RateLimitLayer, Rejection, extract};

use super::harness::{Fleet, app, fetch, get, header, send, serve, tenant};
use crate::support::secs;

/// Ends each call with the status that the request names.
pub(super) struct Obedient;

fn answer(request: &HealthCheckRequest) -> Result<HealthCheckResponse, Status> {
    match Code::from_i32(request.service.parse().unwrap()) {
        Code::Ok => Ok(HealthCheckResponse::default()),
        code => Err(Status::new(code, "as asked")),
    }
}

#[tonic::async_trait]
impl Health for Obedient {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    /// An error goes in the headers.
    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        answer(request.get_ref()).map(Response::new)
    }

    /// An error goes in the trailers. A request that names no status is never ended.
    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        if request.get_ref().service.is_empty() {
            return Ok(Response::new(stream::pending().boxed()));
        }
        Ok(Response::new(stream::iter([Ok(HealthCheckResponse::default()), answer(request.get_ref())]).boxed()))
    }
}

async fn client_of(layer: RateLimitLayer) -> HealthClient<Channel> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().layer(layer).serve_with_incoming(HealthServer::new(Obedient), incoming));
    HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap())
}

fn ending_with(code: Code) -> HealthCheckRequest {
    HealthCheckRequest { service: i32::from(code).to_string() }
}

fn pushback(status: &Status) -> i64 {
    status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn grpc_and_http_share_a_limit_and_each_is_refused_in_its_own_way() {
    let fleet = Fleet::new([Limit::per_hour("rph", 2)]).await;
    let (mut grpc, http) = (client_of(fleet.layer(tenant())).await, serve(app(fleet.layer(tenant()))).await);
    assert_eq!(fetch(http, get("/")).await.status(), 200);
    assert!(grpc.check(ending_with(Code::Ok)).await.unwrap().metadata().contains_key("ratelimit"));

    let refused = grpc.check(ending_with(Code::Ok)).await.unwrap_err();
    assert_eq!((refused.code(), refused.message()), (Code::ResourceExhausted, "Rate limit exceeded: rph"));
    assert!((1_700_000..=1_801_000).contains(&pushback(&refused)), "{refused:?}");
    assert_eq!(grpc.watch(ending_with(Code::Ok)).await.unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(fetch(http, get("/")).await.status(), 429);
}

#[tokio::test]
async fn a_servers_fault_is_refunded_from_headers_or_trailers() {
    let fleet = Fleet::new([Limit::per_day("rpd", 100)]).await;
    let mut client = client_of(fleet.layer(tenant())).await;
    for code in [Code::Internal, Code::Unavailable, Code::NotFound, Code::DeadlineExceeded] {
        assert_eq!(client.check(ending_with(code)).await.unwrap_err().code(), code);
        let mut stream = client.watch(ending_with(code)).await.unwrap().into_inner();
        assert!(stream.message().await.unwrap().is_some());
        assert_eq!(stream.message().await.unwrap_err().code(), code);
    }
    assert_eq!(fleet.spent("rpd").await, 4);
}

#[tokio::test]
async fn a_stream_holds_its_permit_until_it_ends_or_its_client_goes() {
    let fleet = Fleet::new([Limit::concurrent("streams", 1)]).await;
    let mut first = client_of(fleet.layer(tenant())).await;
    let mut second = client_of(fleet.layer(tenant().max_wait(secs(30)))).await;
    let endless = second.watch(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(first.check(ending_with(Code::Ok)).await.unwrap_err().code(), Code::ResourceExhausted);
    drop(endless);
    let mut stream = second.watch(ending_with(Code::Internal)).await.unwrap().into_inner();
    while stream.message().await.is_ok() {}
    first.check(ending_with(Code::Ok)).await.unwrap();
}

#[tokio::test]
async fn each_rejection_has_its_own_status() {
    let fleet = Fleet::new([Limit::per_hour("rph", 2)]).await;
    let cases = [
        (Ok(tenant().cost("rph", 3)), Code::ResourceExhausted, -1),
        (Err(Rejection::disabled()), Code::PermissionDenied, -1),
        (Err(Rejection::unidentified()), Code::Unauthenticated, -1),
        (Err(Rejection::unavailable("secret")), Code::Unavailable, 1_000),
        (Err(Rejection::misconfigured("secret")), Code::Internal, -1),
    ];
    for (answer, code, wait) in cases {
        let mut client = client_of(RateLimitLayer::new(fleet.node(), move |_| answer.clone())).await;
        let status = client.check(ending_with(Code::Ok)).await.unwrap_err();
        assert_eq!((status.code(), pushback(&status)), (code, wait));
        assert!(!format!("{status:?}").contains("secret"));
    }
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_peer_has_a_bucket_for_each_listed_method_and_one_for_the_rest() {
    let fleet = Fleet::new([Limit::per_day("rpd", 100)]).await;
    let charge = extract::per_grpc_method(&["grpc.health.v1.Health/Check"], extract::ip(extract::ClientIp::peer()));
    let mut client = client_of(RateLimitLayer::new(fleet.node(), charge)).await;
    client.check(ending_with(Code::Ok)).await.unwrap();
    client.watch(ending_with(Code::Ok)).await.unwrap();
    for resource in ["grpc.health.v1.Health/Check", extract::UNMATCHED_RESOURCE] {
        assert_eq!(fleet.spent_now(tower_dynamo_limit::Charge::new("ip:127.0.0.1", resource), "rpd").await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_post_with_a_grpc_content_type_gets_a_grpc_status() {
    let app = app(RateLimitLayer::new(Fleet::new([]).await.node(), extract::bearer()));
    let cases = [
        ("POST", "application/grpc+proto", "application/grpc"),
        ("POST", "Application/GRPC; charset=utf-8", "application/grpc"),
        ("POST", "application/grpc-web+proto", "application/grpc-web"),
        ("POST", "application/grpcish", "application/problem+json"),
        ("GET", "application/grpc", "application/problem+json"),
    ];
    for (method, sent, answered) in cases {
        let reply = send(&app, get("/").method(method).header("content-type", sent)).await;
        assert_eq!(header(&reply, "content-type"), Some(answered));
        assert_eq!(header(&reply, "grpc-status").is_some(), reply.status() == 200);
    }
}
