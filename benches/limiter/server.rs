//! A hyper server's throughput on loopback with the layer, beside the same server without it.
//!
//! It runs in real time. The table's work is done on the server's thread too, and counts against the layer.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, service_fn};
use tower_dynamo_limit::{Limit, RateLimitLayer, extract};

use crate::governed::{KEY_HEADER, governed};
use crate::support::{Capacity, Table};
use crate::{builder, heading, median};

const CONNECTIONS: usize = 32;
/// Many short rounds, so that the three servers of one meet the machine under the same load.
pub(crate) const ROUNDS: usize = 75;
pub(crate) const WARM_UP: Duration = Duration::from_millis(30);
pub(crate) const MEASURED: Duration = Duration::from_millis(200);
const HELLO: &[u8] = b"Hello!\n";

pub(crate) fn run() {
    let server = runtime();
    let addresses = server.block_on(async {
        let limit = Limit::per_minute("rpm", 100_000_000);
        let limiter = builder(Table::new(1, Capacity::default()).link().client(), &[limit]).build().unwrap();
        limiter.create_table().await.unwrap();
        let hello = service_fn(|_| ready(Ok(Response::new(axum::body::Body::from(HELLO)))));
        let ours = RateLimitLayer::new(limiter, extract::header(KEY_HEADER)).layer(hello);
        [serve(hello).await, serve(ours).await, serve(governed(hello, Duration::from_nanos(1), 1_000_000_000)).await]
    });
    let (finished, is_finished) = tokio::sync::oneshot::channel();
    let client = thread::spawn(move || {
        let runtime = runtime();
        let round = |_| addresses.map(|address| runtime.block_on(throughput(address)));
        let _ = finished.send((0..ROUNDS).map(round).collect::<Vec<_>>());
    });
    let rounds = server.block_on(is_finished).unwrap();
    client.join().unwrap();

    heading(&["Server", "Requests a second", "Ratio"]);
    for (index, name) in ["no limiter", "ours", "governor"].into_iter().enumerate() {
        let rate = median(rounds.iter().map(|round| round[index]).collect());
        let ratio = median(rounds.iter().map(|round| round[index] / round[0]).collect());
        println!("| {name} | {rate:.0} | {ratio:.2} |");
    }
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error = axum::Error> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    address
}

/// Requests a second, over connections that each wait for one response before they send the next request.
///
/// The client parses nothing, so that the server sets the pace.
async fn throughput(address: SocketAddr) -> f64 {
    let began = Instant::now();
    let connection = move || async move {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let request = format!("GET / HTTP/1.1\r\nhost: localhost\r\n{KEY_HEADER}: tenant\r\n\r\n");
        let (mut response, mut answered) = (Vec::with_capacity(1024), 0_u32);
        while let elapsed = began.elapsed()
            && elapsed < WARM_UP + MEASURED
        {
            stream.write_all(request.as_bytes()).await.unwrap();
            response.clear();
            while !response.ends_with(HELLO) {
                assert!(stream.read_buf(&mut response).await.unwrap() > 0 && response.starts_with(b"HTTP/1.1 200"));
            }
            answered += u32::from(elapsed >= WARM_UP);
        }
        answered
    };
    let spawn = |_| tokio::spawn(connection());
    let answered: u32 = join_all((0..CONNECTIONS).map(spawn)).await.into_iter().map(Result::unwrap).sum();
    f64::from(answered) / MEASURED.as_secs_f64()
}
