//! Holds a lease's permits for as long as its upgraded connection, such as a WebSocket, is open.
//!
//! hyper gives an upgraded connection to the app through an [`OnUpgrade`] in the request, out of any layer's sight, and
//! only a hyper connection can make one of those. So the app gets the `OnUpgrade` of a *stand-in*: a connection that
//! reads one made-up request, and answers it once the real upgrade has happened. From then on its transport is the real
//! connection, with the lease beside it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Upgraded};
use parking_lot::Mutex;

use super::LeaseHandle;
use crate::Lease;

const MADE_UP_REQUEST: &[u8] = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: any\r\n\r\n";

/// A request that may be upgraded. Dropping it fails the app's `OnUpgrade`, as a response that is no upgrade does.
pub(super) struct Upgrade {
    /// Never locked: the mutex only makes a response's future `Sync`, although this one is not.
    stand_in: Mutex<BoxFuture<'static, ()>>,
    handover: Arc<Mutex<Handover>>,
    is_connect: bool,
}

/// What passes between the layer and the stand-in's parts.
#[derive(Default)]
struct Handover {
    for_app: Option<OnUpgrade>,
    connection: Option<Upgraded>,
    lease: Option<LeaseHandle>,
}

/// The stand-in's transport.
struct Relay {
    unread: &'static [u8],
    handover: Arc<Mutex<Handover>>,
    /// `None` until the stand-in has written its answer.
    connection: Option<Upgraded>,
}

impl Upgrade {
    /// Swaps the request's `OnUpgrade` for the stand-in's. `None` if it has none.
    #[cold]
    pub(super) fn intercept(request: &mut Parts) -> Option<Box<Self>> {
        let (real, handover) = (request.extensions.get::<OnUpgrade>()?.clone(), Arc::<Mutex<Handover>>::default());
        let relay = Relay { unread: MADE_UP_REQUEST, handover: handover.clone(), connection: None };
        let shared = handover.clone();
        let answer = service_fn(move |made_up: Request<_>| {
            shared.lock().for_app = Some(hyper::upgrade::on(made_up));
            let shared = shared.clone();
            real.clone().map(move |connection| {
                shared.lock().connection = Some(connection?);
                let mut response = Response::new(String::new());
                *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
                Ok::<_, hyper::Error>(response)
            })
        });
        let stand_in = http1::Builder::new().half_close(true).header_read_timeout(None).serve_connection(relay, answer);
        let mut stand_in = stand_in.with_upgrades().map(drop).boxed();
        // The request is there to be read, so one poll brings it to the service.
        let _ = stand_in.poll_unpin(&mut Context::from_waker(Waker::noop()));
        let for_app = handover.lock().for_app.take()?;
        request.extensions.insert(for_app);
        Some(Box::new(Self { stand_in: stand_in.into(), handover, is_connect: request.method == Method::CONNECT }))
    }

    /// Leaves the permits of `lease` to the connection, if a response of `status` upgrades it. Says whether it does.
    pub(super) fn conclude(self, status: StatusCode, lease: &LeaseHandle) -> bool {
        let is_upgraded = status == StatusCode::SWITCHING_PROTOCOLS || (self.is_connect && status.is_success());
        if is_upgraded {
            self.handover.lock().lease = Some(lease.clone());
            tokio::spawn(self.stand_in.into_inner());
        }
        is_upgraded
    }
}

/// The app may keep a handle for longer than the connection.
impl Drop for Relay {
    fn drop(&mut self) {
        let lease = self.handover.lock().lease.take();
        lease.and_then(|lease| lease.with_lease(Lease::free_permits));
    }
}

impl Read for Relay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(connection) = &mut self.connection {
            return Pin::new(connection).poll_read(cx, buffer);
        } else if self.unread.is_empty() {
            // The real upgrade wakes the stand-in.
            return Poll::Pending;
        }
        let (now, later) = self.unread.split_at(self.unread.len().min(buffer.remaining()));
        buffer.put_slice(now);
        self.unread = later;
        Poll::Ready(Ok(()))
    }
}

impl Write for Relay {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Some(connection) = &mut self.connection {
            return Pin::new(connection).poll_write(cx, bytes);
        }
        // This is the stand-in's answer, which nobody reads. It has no body, so it ends with its head.
        if bytes.ends_with(b"\r\n\r\n") {
            let connection = self.handover.lock().connection.take();
            self.connection = connection;
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.as_mut().map_or(Poll::Ready(Ok(())), |connection| Pin::new(connection).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.as_mut().map_or(Poll::Ready(Ok(())), |connection| Pin::new(connection).poll_shutdown(cx))
    }
}
