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
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, service_fn};
use tower_dynamo_limit::{Limit, RateLimitLayer, extract};

use crate::governed::KEY_HEADER;
use crate::support::{Capacity, Table};
use crate::{builder, heading, median};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(1500);

pub(crate) fn run() {
    let server = runtime();
    let [bare, limited] = server.block_on(async {
        let limit = Limit::per_minute("rpm", 100_000_000);
        let limiter = builder(Table::new(1, Capacity::default()).link().client(), &[limit]).build().unwrap();
        limiter.create_table().await.unwrap();
        let hello = service_fn(|_| ready(Ok(Response::new(Full::new(Bytes::from_static(b"Hello!\n"))))));
        [serve(hello).await, serve(RateLimitLayer::new(limiter, extract::header(KEY_HEADER)).layer(hello)).await]
    });
    let (finished, is_finished) = tokio::sync::oneshot::channel();
    let client = thread::spawn(move || {
        let round = async |_| (throughput(bare).await, throughput(limited).await);
        let runtime = runtime();
        let _ = finished.send((0..ROUNDS).map(|number| runtime.block_on(round(number))).collect::<Vec<_>>());
    });
    let rounds = server.block_on(is_finished).unwrap();
    client.join().unwrap();

    let of = |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure).collect());
    heading(&["Without, requests a second", "With", "Ratio"]);
    println!("| {:.0} | {:.0} | {:.2} |", of(|round| round.0), of(|round| round.1), of(|round| round.1 / round.0));
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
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
async fn throughput(address: SocketAddr) -> f64 {
    let began = Instant::now();
    let connection = move || async move {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let mut answered = 0_u32;
        while began.elapsed() < ROUND {
            let request = Request::get("/").header(KEY_HEADER, "tenant").body(Empty::<Bytes>::new()).unwrap();
            sender.ready().await.unwrap();
            let response = sender.send_request(request).await.unwrap();
            assert!(response.status().is_success());
            response.into_body().collect().await.unwrap();
            answered += 1;
        }
        answered
    };
    let spawn = |_| tokio::spawn(connection());
    let answered: u32 = join_all((0..CONNECTIONS).map(spawn)).await.into_iter().map(Result::unwrap).sum();
    f64::from(answered) / began.elapsed().as_secs_f64()
}
