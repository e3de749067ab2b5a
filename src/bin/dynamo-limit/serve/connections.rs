//! Accepting connections, and the caps on how many there are and on how slow their clients may be.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::arguments::Arguments;
use super::problem::Problem;
use super::routes::Routes;
use super::telemetry::CONNECTIONS;

/// Forward auth gets all of an end user's headers, with their cookies.
const LARGEST_HEAD: usize = 64 * 1024;
const MOST_HEADERS: usize = 100;
const MOST_STREAMS: u32 = 1024;
/// The connections over the cap that are being told so. Any more are closed with no word.
const MOST_FAREWELLS: usize = 64;
/// How long a client has to read its refusal.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);
/// How every HTTP/2 connection starts, and no HTTP/1.1 request that the server takes.
const HTTP2_START: &[u8] = b"PRI";

pub(super) struct Connections {
    routes: Arc<Routes>,
    most: usize,
    patience: Duration,
    draining: CancellationToken,
}

/// The routes, as one connection reaches them.
struct Peer {
    routes: Arc<Routes>,
    address: SocketAddr,
}

impl Connections {
    pub(super) fn new(arguments: &Arguments, routes: Routes, draining: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            routes: Arc::new(routes),
            most: arguments.max_connections(),
            patience: arguments.client_timeout(),
            draining,
        })
    }

    pub(super) async fn accept(self: Arc<Self>, listener: TcpListener, tasks: &TaskTracker) -> Infallible {
        let [places, farewells] = [self.most, MOST_FAREWELLS].map(|most| Arc::new(Semaphore::new(most)));
        loop {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Most likely the process is out of file descriptors, and trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(10 * PAUSE).await;
                    continue;
                }
            };
            let this = self.clone();
            if let Ok(place) = places.clone().try_acquire_owned() {
                tasks.spawn(async move {
                    metrics::gauge!(CONNECTIONS).increment(1);
                    if let Err(error) = this.serve(stream, address).await {
                        tracing::debug!(%error, "a connection failed");
                    }
                    metrics::gauge!(CONNECTIONS).decrement(1);
                    drop(place);
                });
            } else if let Ok(place) = farewells.clone().try_acquire_owned() {
                let detail = format!("the server has {} connections open, which is its --max-connections", self.most);
                tokio::spawn(
                    turn_away(stream, Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)).map(|()| drop(place)),
                );
            }
        }
    }

    async fn serve(&self, stream: TcpStream, address: SocketAddr) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let start = self.draining.run_until_cancelled(timeout(self.patience, is_http2(&stream))).await;
        let is_http2 = match start {
            None => return Ok(()),
            Some(Ok(is_http2)) => is_http2?,
            Some(Err(_)) => {
                turn_away(stream, self.too_slow()).await;
                return Ok(());
            }
        };
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(self.patience));
        // An idle HTTP/2 client answers pings. hyper reads an HTTP/1.1 connection also while its request waits for
        // room.
        stream.set_read_timeout(is_http2.then_some(2 * self.patience));
        let (stream, peer) = (TokioIo::new(Box::pin(stream)), Peer { routes: self.routes.clone(), address });
        Ok(if is_http2 { self.serve_http2(stream, peer).await } else { self.serve_http1(stream, peer).await }?)
    }

    async fn serve_http1(&self, stream: Stream, peer: Peer) -> hyper::Result<()> {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.patience)
            .max_buf_size(LARGEST_HEAD)
            .max_headers(MOST_HEADERS);
        let mut connection = builder.serve_connection(stream, peer);
        let result = self.drive(Pin::new(&mut connection), |connection| connection.graceful_shutdown()).await;
        let http1::Parts { io, read_buf, .. } = connection.into_parts();
        // A connection that is only idle gets no answer, which its client might take for that of its next request.
        if result.as_ref().is_err_and(hyper::Error::is_timeout) && !read_buf.is_empty() {
            turn_away(io.into_inner(), self.too_slow()).await;
        }
        result
    }

    async fn serve_http2(&self, stream: Stream, peer: Peer) -> hyper::Result<()> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(self.patience).keep_alive_timeout(self.patience);
        builder.max_concurrent_streams(MOST_STREAMS).max_header_list_size(LARGEST_HEAD as u32);
        self.drive(pin!(builder.serve_connection(stream, peer)), |connection| connection.graceful_shutdown()).await
    }

    /// Runs `connection` to its end, and has it take no more requests once the server drains.
    async fn drive<C: Future>(&self, mut connection: Pin<&mut C>, drain: impl FnOnce(Pin<&mut C>)) -> C::Output {
        // A child has a lock of its own, so connections do not contend for one on each poll.
        let draining = self.draining.child_token();
        if let Some(output) = draining.run_until_cancelled(poll_fn(|cx| connection.as_mut().poll(cx))).await {
            return output;
        }
        drain(connection.as_mut());
        connection.await
    }

    fn too_slow(&self) -> Problem {
        Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the request's head took over {:?}", self.patience))
    }
}

type Stream = TokioIo<Pin<Box<TimeoutStream<TcpStream>>>>;

/// hyper-util's own detection has no timeout, and does not give the socket back for a refusal.
async fn is_http2(stream: &TcpStream) -> io::Result<bool> {
    loop {
        let mut start = [0; HTTP2_START.len()];
        let length = stream.peek(&mut start).await?;
        if length == 0 || length == start.len() || !HTTP2_START.starts_with(&start[..length]) {
            return Ok(start == HTTP2_START);
        }
        sleep(PAUSE).await;
    }
}

async fn turn_away(mut stream: impl AsyncRead + AsyncWrite + Unpin, problem: Problem) {
    let farewell = async {
        stream.write_all(problem.into_farewell().as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with unread data would reset the connection, and the client would lose the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(FAREWELL_TIME, farewell).await;
}

impl Service<Request<Incoming>> for Peer {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        request.extensions_mut().insert(ConnectInfo(self.address));
        self.routes.clone().answer(request).map(Ok).boxed()
    }
}
