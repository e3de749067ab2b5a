//! gRPC-Web, with the layer on either side of tonic-web, as a page from another origin sees it.

use std::convert::Infallible;
use std::fmt::Debug;

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tonic::Code;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::health_server::HealthServer;
use tonic_web::GrpcWebLayer;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_dynamo_limit::{Limit, RateLimitLayer, Rejection};
use tower_http::cors::CorsLayer;

use super::grpc::Obedient;
use super::harness::{Fleet, header, open, tenant};

const BINARY: &str = "application/grpc-web+proto";
const TEXT: &str = "application/grpc-web-text";

fn frame(flags: u8, content: &[u8]) -> Vec<u8> {
    [&[flags][..], &(content.len() as u32).to_be_bytes(), content].concat()
}

fn encoded(content_type: &str, bytes: Vec<u8>) -> Vec<u8> {
    if content_type == TEXT { STANDARD.encode(bytes).into() } else { bytes }
}

/// A call that gets one message, and then `code`.
fn watch(content_type: &str, code: Code) -> Request<Body> {
    let code = i32::from(code).to_string();
    let message = [&[0x0a, code.len() as u8][..], code.as_bytes()].concat();
    let request = Request::post("/grpc.health.v1.Health/Watch").header("origin", "https://app.example");
    let request = request.header("content-type", content_type).header("accept", content_type);
    request.body(encoded(content_type, frame(0, &message)).into()).unwrap()
}

/// The lines of the trailers in the body, and of the headers that the reply exposes.
async fn seen_by_page<S, B>(service: &S, request: Request<Body>) -> Vec<String>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
    B: http_body::Body<Error: Debug>,
{
    let reply = service.clone().oneshot(request).await.unwrap();
    assert_eq!(reply.status(), 200);
    let exposed =
        header(&reply, "access-control-expose-headers").into_iter().flat_map(|names| names.split(',').map(str::trim));
    let mut lines: Vec<_> = exposed.map(|name| format!("{name}:{}", header(&reply, name).unwrap())).collect();
    let is_text = header(&reply, "content-type").unwrap().starts_with(TEXT);
    let mut body = reply.into_body().collect().await.unwrap().to_bytes().to_vec();
    if is_text {
        body = body.chunks(4).flat_map(|group| STANDARD.decode(group).unwrap()).collect();
    }
    let mut rest = body.as_slice();
    while let Some(([flags, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let content;
        (content, rest) = after.split_at(u32::from_be_bytes(*length) as usize);
        if *flags == 0x80 {
            lines.extend(str::from_utf8(content).unwrap().lines().map(String::from));
        }
    }
    lines
}

async fn refunds_faults_and_refuses_readably<S, B>(service: S, content_type: &str)
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
    B: http_body::Body<Error: Debug>,
{
    for code in [Code::Internal, Code::Ok, Code::Unavailable, Code::Internal, Code::NotFound] {
        let lines = seen_by_page(&service, watch(content_type, code)).await;
        assert!(lines.contains(&format!("grpc-status:{}", i32::from(code))), "{code:?}: {lines:?}");
    }
    let mut lines = seen_by_page(&service, watch(content_type, Code::Ok)).await;
    lines.sort();
    assert_eq!([&lines[0], &lines[2]], ["grpc-message:Rate limit exceeded: rph", "grpc-status:8"]);
    let pushback: u64 = lines[1].strip_prefix("grpc-retry-pushback-ms:").unwrap().parse().unwrap();
    assert!((1_790_000..=1_800_000).contains(&pushback), "{pushback}");
}

#[tokio::test(start_paused = true)]
async fn a_servers_fault_is_refunded_and_a_page_can_read_a_refusal() {
    for (content_type, serverless) in [(BINARY, false), (TEXT, false), (BINARY, true), (TEXT, true)] {
        let limit = async || {
            let node = Fleet::new([Limit::per_hour("rph", 2)]).await.builder().serverless(serverless);
            RateLimitLayer::new(node.build().unwrap(), |_| tenant())
        };
        let (web, server) = (GrpcWebLayer::new(), HealthServer::new(Obedient));
        refunds_faults_and_refuses_readably(limit().await.layer(web.layer(server.clone())), content_type).await;
        refunds_faults_and_refuses_readably(web.layer(limit().await.layer(server)), content_type).await;
    }
}

#[tokio::test]
async fn behind_cors_a_page_can_read_a_refusal_from_a_server() {
    let fleet = Fleet::new([Limit::per_hour("rph", 0)]).await;
    let cors = CorsLayer::new().allow_origin(HeaderValue::from_static("https://app.example"));
    let listing = |names: [&'static str; 2]| cors.clone().expose_headers(names.map(HeaderName::from_static));
    let [inside, outside] = [(); 2].map(|()| TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap());
    let addresses = [inside.local_addr().unwrap(), outside.local_addr().unwrap()];

    let server = Server::builder().accept_http1(true).layer(listing(["grpc-status", "grpc-message"]));
    let mut server = server.layer(GrpcWebLayer::new()).layer(fleet.layer(tenant()));
    tokio::spawn(server.add_service(HealthServer::new(Obedient)).serve_with_incoming(inside));
    let server = Server::builder().accept_http1(true).layer(listing(["ratelimit", "ratelimit-policy"]));
    let mut server = server.layer(fleet.layer(tenant())).layer(GrpcWebLayer::new());
    tokio::spawn(server.add_service(HealthServer::new(Obedient)).serve_with_incoming(outside));

    for address in addresses {
        let client = service_fn(async |request| Ok::<_, Infallible>(open(address, request).await));
        let lines = seen_by_page(&client, watch(TEXT, Code::Ok)).await;
        assert!(lines.contains(&"grpc-status:8".to_owned()), "{lines:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_body_has_the_status_as_on_reject_left_it() {
    let layer = RateLimitLayer::new(Fleet::new([]).await.node(), |_| Rejection::disabled());
    let layer = layer.on_reject(|_, _, reply| drop(reply.headers_mut().insert("grpc-status", 9.into())));
    let lines = seen_by_page(&layer.layer(HealthServer::new(Obedient)), watch(TEXT, Code::Ok)).await;
    assert!(lines.contains(&"grpc-status:9".to_owned()), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn trailers_are_found_however_the_body_is_cut_and_never_inside_a_message() {
    let fault = frame(0x80, format!("grpc-message: {}\r\nGrpc-Status: 13", "long ".repeat(50)).as_bytes());
    let bodies = [
        (vec![frame(0, b"a"), frame(0, b""), frame(1, &[7; 300]), fault.clone()], 0),
        (vec![frame(0, &fault), frame(0x80, b"grpc-status:0\r\n")], 1),
        (vec![frame(0x80, b"grpc-message:grpc-status:13\r\ngrpc-status:5\r\n")], 1),
        (vec![vec![0, 0xff, 0xff, 0xff, 0xff], fault], 1),
    ];
    for (frames, cost) in bodies {
        for (content_type, size) in [1, 3, 7, 1_000].into_iter().flat_map(|size| [(BINARY, size), (TEXT, size)]) {
            let fleet = Fleet::new([Limit::daily_quota("day", 9)]).await;
            let sent: Vec<_> = frames.iter().flat_map(|frame| encoded(content_type, frame.clone())).collect();
            let service = fleet.layer(tenant()).layer(service_fn(|_| {
                let chunks: Vec<_> = sent.chunks(size).map(Bytes::copy_from_slice).map(Ok::<_, Infallible>).collect();
                let reply = Response::builder().header("content-type", content_type);
                std::future::ready(reply.body(Body::from_stream(stream::iter(chunks))))
            }));
            let reply = service.oneshot(watch(content_type, Code::Ok)).await.unwrap();
            assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), sent);
            assert_eq!(fleet.spent("day").await, cost, "{content_type} in chunks of {size}");
        }
    }
}
