//! The limiter as users hold it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::RateLimiterBuilder;
use super::acquire::{Admission, rejection};
use super::cache::Cache;
use super::extractor_log::ExtractorLog;
use super::lease::Lease;
use super::node::Node;
use super::waiters::Waiting;
use crate::dynamo::{self, Client};
use crate::model::{Charge, Error, Event, LimitStatus, Rejection};

/// One node's access to the buckets in a table.
///
/// Make one for each process and clone it, which is cheap: clones share the memory that lets a busy bucket be answered
/// with no call. It needs a tokio runtime with its timer on.
#[derive(Clone)]
pub struct RateLimiter(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) node: Arc<Node>,
    pub(super) cache: Cache,
    pub(super) has_noted_unlimited: AtomicBool,
    pub(super) extractor_log: ExtractorLog,
}

impl RateLimiter {
    /// Starts to set up a limiter on `table`, which is a name or an ARN.
    ///
    /// The limiter uses a copy of `client` with retries off, since it knows which of its writes may be sent twice.
    pub fn builder(client: Client, table: impl Into<String>) -> RateLimiterBuilder {
        RateLimiterBuilder::new(Ok(client), table.into())
    }

    /// As [`builder`](Self::builder), with the region, credentials and endpoint of the standard AWS environment.
    pub async fn from_env(table: impl Into<String>) -> RateLimiterBuilder {
        Self::builder(dynamo::client_from_env().await, table)
    }

    /// As [`builder`](Self::builder), on a new table embedded in this process, for examples and tests.
    ///
    /// It needs the feature `local`, and no port, credentials or [`create_table`](Self::create_table). Its time is
    /// tokio's, so a test can pause and advance it. Limiters built from clones of one builder share the table, like the
    /// nodes of a fleet.
    #[cfg(feature = "local")]
    pub fn local() -> RateLimiterBuilder {
        const TABLE: &str = "rate-limits";
        RateLimiterBuilder::new(dynamo::local_client(TABLE), TABLE.into())
    }

    pub(super) fn new(node: Arc<Node>) -> Self {
        let cache = Cache::new(&node);
        Self(Arc::new(Inner {
            node,
            cache,
            has_noted_unlimited: AtomicBool::new(false),
            extractor_log: ExtractorLog::default(),
        }))
    }

    /// Takes `charge` from all of its buckets, or from none. If the future is dropped, nothing is taken.
    ///
    /// # Errors
    ///
    /// A [`Rejection`], whose [`kind`](Rejection::kind) says why.
    pub async fn acquire(&self, charge: Charge) -> Result<Lease, Rejection> {
        {
            let mut lease = Lease::empty();
            if let Some(answer) = self.acquire_from_memory(&charge, &mut lease) {
                return answer.map(|()| lease);
            }
        }
        // Boxed, so that the future of a request answered from memory is small.
        Box::pin(self.acquire_from_table(charge)).await
    }

    /// Reads where each limit stands for `charge`, on every shard, and spends nothing. Shadow limits come last.
    ///
    /// Units that other nodes have claimed ahead count as spent.
    ///
    /// # Errors
    ///
    /// If the table cannot be read within the deadline, or a limit of the charge is invalid.
    pub async fn status(&self, charge: Charge) -> Result<Vec<LimitStatus>, Error> {
        Ok(self.0.status(&charge).await?)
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
        Ok(self.0.node.create_table().await?)
    }

    pub(crate) fn is_serverless(&self) -> bool {
        self.0.node.settings.serverless
    }

    pub(crate) fn random(&self) -> u64 {
        self.0.node.random()
    }

    /// Answers if that needs no wait, into an empty `lease`. Otherwise it takes nothing.
    pub(crate) fn acquire_from_memory(&self, charge: &Charge, lease: &mut Lease) -> Option<Result<(), Rejection>> {
        let answer = self.take_from_memory(charge, lease)?;
        if self.0.node.meter.is_some() {
            self.0.tally_now(charge, answer.as_ref().map(|()| lease))?;
        }
        self.report(charge, answer.as_ref().map(|_| false), None);
        Some(answer)
    }

    pub(crate) async fn acquire_from_table(&self, charge: Charge) -> Result<Lease, Rejection> {
        let began = Instant::now();
        let answer = self.take_from_table(&charge).await;
        self.conclude(&charge, answer, began, Some(began.elapsed())).await
    }

    /// Answers if that needs no wait, and reports nothing.
    #[inline]
    pub(super) fn take_from_memory(&self, charge: &Charge, lease: &mut Lease) -> Option<Result<(), Rejection>> {
        if charge.patience().is_zero() {
            self.0.take_from_memory(charge, lease)
        } else {
            self.0.take_without_waiting(charge, lease).map(Ok)
        }
    }

    /// Waits for an answer, and reports nothing.
    pub(super) async fn take_from_table(&self, charge: &Charge) -> Result<Admission, Rejection> {
        let slot = charge.items().first().map(|item| self.0.slot(&item.bucket)).transpose().map_err(rejection)?;
        let waiting = slot.as_ref().map(|slot| slot.start_waiting()).transpose()?;
        let span = tracing::debug_span!("acquire", entity = charge.entity(), resource = charge.resource());
        let admission = match charge.patience().is_zero() {
            true => self.0.take(charge).instrument(span).await?,
            false => Box::pin(self.0.take_patiently(charge)).instrument(span).await?,
        };
        waiting.inspect(Waiting::note_answer);
        Ok(admission)
    }

    /// Reports the answer to an acquire that began at `began`, and counts it in usage.
    pub(super) async fn conclude(
        &self,
        charge: &Charge,
        answer: Result<Admission, Rejection>,
        began: Instant,
        waited: Option<Duration>,
    ) -> Result<Lease, Rejection> {
        self.report(charge, answer.as_ref().map(|admission| admission.is_degraded), waited);
        let mut answer = answer.map(|Admission { lease, .. }| lease);
        if self.0.node.meter.is_some() {
            // Writing a refusal down is part of the acquire, so it gets only what is left of the same deadline.
            let until = self.deadline_of(charge, began);
            Box::pin(self.0.tally_and_wait(charge, answer.as_mut().map_err(|rejection| &*rejection), until)).await;
        }
        answer
    }

    /// When an acquire must end. Only the time that it may have waited for room adds to the deadline.
    pub(super) fn deadline_of(&self, charge: &Charge, began: Instant) -> Instant {
        began + began.elapsed().min(charge.patience()) + self.0.node.settings.deadline
    }

    /// `waited` is `None` for an answer from memory.
    fn report(&self, charge: &Charge, degraded: Result<bool, &Rejection>, waited: Option<Duration>) {
        let (from_memory, elapsed) = (waited.is_none(), waited.unwrap_or_default());
        self.0.node.observer.emit(match degraded {
            Ok(degraded) => Event::Admitted { charge, from_memory, degraded, elapsed },
            Err(rejection) => {
                tracing::debug!(entity = charge.entity(), resource = charge.resource(), %rejection, "refused a request");
                Event::Refused { charge, rejection, from_memory, elapsed }
            }
        });
    }
}

/// Each task gets one deadline to write what is pending, and then ends.
impl Drop for Inner {
    fn drop(&mut self) {
        self.node.close();
        for slot in self.cache.busy_slots() {
            slot.rouse(slot.state.lock(), None);
        }
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { store, settings, .. } = &*self.0.node;
        f.debug_struct("RateLimiter").field("table", &store.table).field("settings", settings).finish_non_exhaustive()
    }
}
