//! Keeps the last piece of a response from the server until the table has what the lease owes it.

use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::LeaseHandle;
use crate::Lease;

/// What must be written before a response ends.
#[derive(Clone, Copy)]
pub(super) enum BeforeEnd {
    /// The whole lease, since a serverless process may be frozen as soon as the server has the last piece.
    Settle,
    /// Its permits, since the client may send its next request to another node as soon as it has the last piece.
    FreePermits,
}

pub(super) struct Holdback<T> {
    /// Never locked: the mutex only makes a body `Sync`, although the future is not.
    state: Mutex<State<T>>,
}

struct State<T> {
    write: Option<BoxFuture<'static, ()>>,
    last: Option<T>,
}

impl<T> Holdback<T> {
    /// Does `duty` now, whoever else still has a handle on `lease`.
    pub(super) fn new(lease: &LeaseHandle, duty: BeforeEnd, last: T) -> Self {
        let settlement = match duty {
            BeforeEnd::Settle => lease.settle_now(),
            BeforeEnd::FreePermits => lease.with_lease(Lease::free_permits),
        };
        let write = settlement.filter(|settlement| !settlement.is_done()).map(|settlement| {
            Box::pin(async move {
                // The work is done, so the client gets its response even if the write fails.
                if let Err(error) = settlement.finish().await {
                    tracing::warn!(%error, "a response ended before its lease was settled");
                }
            }) as BoxFuture<'static, ()>
        });
        Self { state: Mutex::new(State { write, last: Some(last) }) }
    }

    /// Gives the piece back, once.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let state = self.state.get_mut();
        if let Some(write) = &mut state.write {
            ready!(write.as_mut().poll(cx));
            state.write = None;
        }
        Poll::Ready(state.last.take())
    }
}
