//! The response body, which keeps a lease open until it ends.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::LeaseHandle;
use super::grpc_web::StatusScanner;
use super::holdback::{BeforeEnd, Holdback};

type Polled<E> = Option<Result<Frame<Bytes>, E>>;

pin_project! {
    /// The body of a response from a [`RateLimit`](crate::RateLimit): the inner service's, or a refusal's.
    ///
    /// Nothing is buffered, and the size hint is kept. In serverless mode the last frame waits for the lease to settle,
    /// and near a limit on concurrency for its permit to be freed.
    pub struct ResponseBody<B>
    where
        B: Body,
    {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B>
    where
        B: Body,
    {
        Refusal { data: Bytes },
        Inner { #[pin] body: B, watch: Watch<B::Error> },
    }
}

enum Watch<E> {
    Holding(Observer),
    /// `unsent` is what is left of a known length.
    SettlingBeforeEnd {
        observer: Observer,
        duty: BeforeEnd,
        unsent: Option<u64>,
    },
    /// `length` is the held frame's.
    Settling {
        last: Box<Holdback<Polled<E>>>,
        length: u64,
    },
    Over,
}

/// Tells a lease how its call ended.
struct Observer {
    lease: LeaseHandle,
    /// Only for gRPC-Web.
    scanner: Option<Box<StatusScanner>>,
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn refusal(data: Bytes) -> Self {
        Self { kind: Kind::Refusal { data } }
    }

    #[inline]
    pub(super) fn holding(body: B, lease: LeaseHandle, scanner: Option<Box<StatusScanner>>) -> Self {
        let watch = if body.is_end_stream() { Watch::Over } else { Watch::Holding(Observer { lease, scanner }) };
        Self { kind: Kind::Inner { body, watch } }
    }

    pub(super) fn settling_before_end(
        body: B,
        lease: LeaseHandle,
        scanner: Option<Box<StatusScanner>>,
        duty: BeforeEnd,
        length: Option<u64>,
    ) -> Self {
        let watch = Watch::SettlingBeforeEnd { observer: Observer { lease, scanner }, duty, unsent: length };
        Self { kind: Kind::Inner { body, watch } }
    }

    pub(super) fn settled(body: B) -> Self {
        Self { kind: Kind::Inner { body, watch: Watch::Over } }
    }
}

impl<E> Watch<E> {
    fn poll<B>(&mut self, mut body: Pin<&mut B>, cx: &mut Context<'_>) -> Poll<Polled<E>>
    where
        B: Body<Data = Bytes, Error = E>,
    {
        loop {
            match self {
                Self::Over => return body.poll_frame(cx),
                Self::Holding(observer) => {
                    let polled = ready!(body.as_mut().poll_frame(cx));
                    if observer.observe(&polled).is_none() || body.is_end_stream() {
                        *self = Self::Over;
                    }
                    return Poll::Ready(polled);
                }
                Self::SettlingBeforeEnd { observer, duty, unsent } => {
                    let polled = ready!(body.as_mut().poll_frame(cx));
                    let length = observer.observe(&polled);
                    *unsent = unsent.map(|unsent| unsent.saturating_sub(length.unwrap_or(0)));
                    if length.is_some() && *unsent != Some(0) && !body.is_end_stream() {
                        return Poll::Ready(polled);
                    }
                    let last = Box::new(Holdback::new(&observer.lease, *duty, polled));
                    *self = Self::Settling { last, length: length.unwrap_or(0) };
                }
                Self::Settling { last, .. } => {
                    let polled = ready!(last.poll(cx)).flatten();
                    *self = Self::Over;
                    return Poll::Ready(polled);
                }
            }
        }
    }
}

impl Observer {
    /// Records any trailers, and gives the length of a data frame. Anything else ends a body.
    fn observe<E>(&mut self, polled: &Polled<E>) -> Option<u64> {
        let frame = polled.as_ref()?.as_ref().ok()?;
        if let Some(trailers) = frame.trailers_ref() {
            self.lease.ending().record_grpc_status(trailers);
        }
        let data = frame.data_ref()?;
        if let Some(code) = self.scanner.as_mut().and_then(|scanner| scanner.scan(data)) {
            self.lease.ending().record_grpc_code(code);
        }
        Some(data.len() as u64)
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled<B::Error>> {
        match self.project().kind.project() {
            KindProjection::Refusal { data } if data.is_empty() => Poll::Ready(None),
            KindProjection::Refusal { data } => Poll::Ready(Some(Ok(Frame::data(mem::take(data))))),
            KindProjection::Inner { body, watch } => watch.poll(body, cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Refusal { data } => data.is_empty(),
            Kind::Inner { watch: Watch::Settling { .. }, .. } => false,
            Kind::Inner { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Refusal { data } => SizeHint::with_exact(data.len() as u64),
            Kind::Inner { watch: Watch::Settling { length, .. }, .. } => SizeHint::with_exact(*length),
            Kind::Inner { body, .. } => body.size_hint(),
        }
    }
}

/// An empty body, which middleware such as CORS needs for replies of its own.
impl<B: Body> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refusal(Bytes::new())
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
