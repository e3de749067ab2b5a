//! Waiting for the writes that a settled lease needs.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join_all};
use tokio::time::Instant;

use super::driver::flush;
use super::slot::Slot;
use crate::model::Error;

/// The buckets that have writes to make. They make them whether or not anyone waits.
#[derive(Debug, Default)]
pub(crate) struct Settlement(Vec<Arc<Slot>>);

impl Settlement {
    pub(crate) fn add(&mut self, slot: &Arc<Slot>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, slot)) {
            self.0.push(slot.clone());
        }
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        other.0.iter().for_each(|slot| self.add(slot));
        self
    }

    pub(crate) fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    /// On a node that may not last, it writes the usage too.
    pub(crate) async fn finish(self) -> Result<(), Error> {
        let Some(node) = self.0.first().map(|slot| &slot.node) else { return Ok(()) };
        let (until, meter) = (node.host.deadline(), node.meter.as_ref().filter(|_| !node.host.is_lasting()));
        // Usage that is not written now is logged, and is no fault of the lease.
        let usage = OptionFuture::from(meter.map(|meter| Box::pin(meter.flush(Some(until)))));
        join(self.finish_by(until), usage).await.0
    }

    pub(crate) async fn finish_by(&self, until: Instant) -> Result<(), Error> {
        let results = join_all(self.0.iter().map(|slot| flush(slot, until))).await;
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }
}
