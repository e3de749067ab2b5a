//! The runtime behind a blocking limiter.

use std::sync::mpsc;

use futures_util::FutureExt;
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};
use tracing::Instrument;

use crate::{Error, ErrorKind};

/// What a blocking limiter, its clones and its leases all hold.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) limiter: crate::RateLimiter,
    pub(super) worker: Worker,
}

impl Shared {
    pub(super) fn run<T, E, F>(&self, call: impl FnOnce(crate::RateLimiter) -> F) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.worker.run(call(self.limiter.clone()))
    }

    pub(super) fn shutdown(&self) -> Result<(), Error> {
        self.run(|limiter| async move { limiter.shutdown().await })
    }
}

/// The worker stops next, and with it any write that is still pending.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.shutdown() {
            tracing::warn!(%error, "a blocking rate limiter was dropped before its leases were settled");
        }
    }
}

#[derive(Debug)]
pub(super) struct Worker {
    handle: Handle,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Worker {
    pub(super) fn start() -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("dynamo-limit").enable_all().build();
        let runtime = runtime.map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("the limiter's runtime did not start: {error}"))
        })?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Sends the limiter's tasks and timers here. On a caller's runtime they would stop whenever the caller blocks.
    pub(super) fn enter(&self) -> Option<EnterGuard<'_>> {
        // Entering panics on a thread that is dropping its thread-locals.
        let is_exiting = Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
        (!is_exiting).then(|| self.handle.enter())
    }

    /// Waits on a channel, since `block_on` panics inside a runtime.
    pub(super) fn run<T, E>(&self, work: impl Future<Output = Result<T, E>> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let mut work = Box::pin(work);
        if let Some(answer) = self.enter().and_then(|_entered| work.as_mut().now_or_never()) {
            return answer;
        }
        let (reply, replied) = mpsc::sync_channel(1);
        self.handle.spawn(work.map(move |answer| drop(reply.send(answer))).in_current_span());
        replied.recv().unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the limiter's task panicked").into()))
    }
}

/// A runtime's own `drop` waits for its threads, which panics inside another runtime.
impl Drop for Worker {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
