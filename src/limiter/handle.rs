//! The limiter as users hold it.

use std::fmt;
use std::sync::Arc;

use super::acquire::Acquire;
use super::extractor_log::ExtractorLog;
use super::lazy_lease::LazyLease;
use super::lease::Lease;
use crate::model::{Charge, Error, Event, LimitStatus, Rejection};
use crate::runtime::{self, Cache, Table};

/// One node's access to the buckets in a table.
///
/// Make one for each process and clone it, which is cheap: clones share the memory that lets a busy bucket be answered
/// with no call. It needs a tokio runtime with its timer on.
#[derive(Clone)]
pub struct RateLimiter(Arc<Shared>);

struct Shared {
    cache: Arc<Cache>,
    extractor_log: ExtractorLog,
}

impl RateLimiter {
    pub(super) fn new(table: Arc<Table>) -> Self {
        Self(Arc::new(Shared { cache: Cache::new(table), extractor_log: ExtractorLog::default() }))
    }

    /// Takes `charge` from all of its buckets, or from none. If the future is dropped, nothing is taken.
    ///
    /// # Errors
    ///
    /// A [`Rejection`], whose [`kind`](Rejection::kind) says why.
    pub async fn acquire(&self, charge: Charge) -> Result<Lease, Rejection> {
        {
            let mut lease = LazyLease::empty();
            if let Some(answer) = self.acquiring(&charge).start(&mut lease) {
                return answer.map(|()| lease.into_lease());
            }
        }
        // Boxed, so that the future of a request answered from memory is small.
        Box::pin(self.acquiring(&charge).finish()).await
    }

    /// Reads where each limit stands for `charge`, on every shard, and spends nothing. Shadow limits come last.
    ///
    /// Units that other nodes have claimed ahead count as spent.
    ///
    /// # Errors
    ///
    /// If the table cannot be read within the deadline, or a limit of the charge is invalid.
    pub async fn status(&self, charge: Charge) -> Result<Vec<LimitStatus>, Error> {
        Ok(runtime::read_statuses(self.cache(), &charge).await?)
    }

    /// Creates the table with on-demand billing, waits until it is active, and turns its TTL on.
    ///
    /// It does only what is missing, and any number of nodes may call it at once. It needs IAM actions that an app's
    /// policy leaves out, so it is for set-up scripts and tests.
    ///
    /// # Errors
    ///
    /// If access is denied, a table of that name has another shape, or it is not ready in five minutes.
    pub async fn create_table(&self) -> Result<(), Error> {
        Ok(runtime::create_table(self.table()).await?)
    }

    #[inline]
    pub(crate) fn acquiring<'a>(&'a self, charge: &'a Charge) -> Acquire<'a> {
        Acquire { cache: self.cache(), charge }
    }

    pub(crate) fn report_extractor_refusal(&self, rejection: &Rejection) {
        self.0.extractor_log.write(rejection);
        self.table().host.observer.emit(Event::ExtractorRefused { rejection });
    }

    #[inline]
    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    #[inline]
    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.0.cache.node.table
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, settings) = (&self.table().store.table, &self.table().host.settings);
        f.debug_struct("RateLimiter").field("table", table).field("settings", settings).finish_non_exhaustive()
    }
}
