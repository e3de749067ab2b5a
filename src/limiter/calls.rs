//! Making a call to the table: the cap on calls, the breaker, the timeout, and the report.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::node::Node;
use crate::bucket::{Image, Shard, Throttle, Written, duration};
use crate::dynamo::{Class, Failure, Key, MOST_KEYS, Record};
use crate::model::{BucketId, CallOutcome, Event};

/// The pause before the first retry, which then doubles four times.
const FIRST_PAUSE: Duration = Duration::from_millis(8);
/// The calls in a row that may leave every key unprocessed before that counts as throttling.
const EMPTY_READS: u32 = 3;

/// What a call costs, for its event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) name: &'static str,
    pub(crate) write_units: u64,
}

impl Operation {
    pub(crate) const READ: Self = Self { name: "BatchGetItem", write_units: 0 };
    pub(crate) const UPDATE: Self = Self { name: "UpdateItem", write_units: 1 };
    pub(crate) const PUT: Self = Self { name: "PutItem", write_units: 1 };
}

impl Node {
    /// Makes one attempt, which ends by `until`. `is_applied` tells an answer from a failed condition.
    pub(crate) async fn call<T>(
        &self,
        operation: Operation,
        until: Instant,
        call: impl Future<Output = Result<T, Failure>>,
        is_applied: impl FnOnce(&T) -> bool,
    ) -> Result<T, Failure> {
        let Ok(_permit) = timeout_at(until, self.calls.pass()).await else { return Err(self.late()) };
        let began = Instant::now();
        if began >= until {
            return Err(self.late());
        }
        self.health.admit()?;
        let deadline = self.settings.deadline;
        let result = timeout_at(until.min(began + self.health.patience(deadline)), call).await.unwrap_or_else(|_| {
            // A call that had only the tail of a deadline says nothing about the table.
            if began.elapsed() < deadline / 3 {
                return Err(self.late().unclear());
            }
            self.health.timed_out();
            let message = format!("table {:?}: no reply in {:.0?}", self.store.table, began.elapsed());
            Err(Failure::new(Class::Outage, message).unclear())
        });

        let elapsed = began.elapsed();
        let (outcome, write_units) = match &result {
            Ok(answer) => {
                self.health.answered(elapsed);
                (
                    if is_applied(answer) { CallOutcome::Succeeded } else { CallOutcome::ConditionFailed },
                    operation.write_units,
                )
            }
            Err(failure) => {
                tracing::debug!(operation = operation.name, cause = %failure, "a call to the table failed");
                self.health.failed(failure);
                (
                    if matches!(failure.class, Class::Throttled(_)) {
                        CallOutcome::Throttled
                    } else {
                        CallOutcome::Failed
                    },
                    0,
                )
            }
        };
        self.observer.emit(Event::TableCall { operation: operation.name, outcome, write_units, elapsed });
        result
    }

    pub(super) async fn write(
        &self,
        operation: Operation,
        until: Instant,
        call: impl Future<Output = Result<Written, Failure>>,
    ) -> Result<Written, Failure> {
        self.call(operation, until, call, |written| written.applied).await
    }

    /// Tries something that is safe to repeat until it works, cannot work, or `until` comes.
    pub(crate) async fn persist<T, F>(&self, until: Instant, mut attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (mut longest, mut earlier) = (FIRST_PAUSE, None);
        loop {
            let failure = match attempt().await {
                Ok(answer) => return Ok(answer),
                // Running out of time is less of a reason than what used the time up.
                Err(failure) if failure.class == Class::Busy => earlier.take().unwrap_or(failure),
                Err(failure) => failure,
            };
            let pause = longest.mul_f64(0.5 + (self.random() % 512) as f64 / 1024.0);
            let is_cut_off = failure.class == Class::Outage && self.health.is_open();
            if failure.class == Class::Misconfigured || is_cut_off || Instant::now() + pause >= until {
                return Err(failure);
            }
            sleep(pause).await;
            (longest, earlier) = ((2 * longest).min(16 * FIRST_PAUSE), Some(failure));
        }
    }

    /// Reads distinct items, in order. It asks again for those left unprocessed, and does not retry a failure.
    pub(crate) async fn read(&self, keys: &[Key], consistent: bool, until: Instant) -> Result<Vec<Record>, Failure> {
        let batches = join_all(keys.chunks(MOST_KEYS).map(|keys| self.read_batch(keys, consistent, until))).await;
        Ok(batches.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    async fn read_batch(&self, keys: &[Key], consistent: bool, until: Instant) -> Result<Vec<Record>, Failure> {
        let (mut records, mut empty_reads) = (vec![None; keys.len()], 0);
        loop {
            let missing = keys.iter().zip(&records).filter(|(_, record)| record.is_none());
            let missing: Vec<_> = missing.map(|(key, _)| key.clone()).collect();
            if missing.is_empty() {
                return Ok(records.into_iter().flatten().collect());
            }
            if empty_reads == EMPTY_READS {
                return Err(Failure::new(Class::Throttled(Throttle::Partition), "the table left a read unprocessed"));
            }
            let read = self.call(Operation::READ, until, self.store.read(&missing, consistent), |_| true).await?;
            empty_reads = if read.iter().any(Option::is_some) { 0 } else { empty_reads + 1 };
            records.iter_mut().filter(|record| record.is_none()).zip(read).for_each(|(record, read)| *record = read);
        }
    }

    pub(super) async fn read_shards(
        &self,
        bucket: &BucketId,
        shards: &[Shard],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Image>, Failure> {
        let keys: Vec<_> = shards.iter().map(|shard| self.store.keys.shard(bucket, *shard)).collect();
        let images: Result<_, _> = self.read(&keys, consistent, until).await?.iter().map(Record::image).collect();
        images.inspect_err(|failure| self.health.log_fault(failure))
    }

    /// The failure of something that ran out of time, and met no other.
    pub(super) fn late(&self) -> Failure {
        let class = if self.health.is_failing(self.settings.deadline) { Class::Outage } else { Class::Busy };
        let hint = if self.calls.is_full() { ", and the node is at `max_calls`" } else { "" };
        Failure::new(class, format!("table {:?}: no answer within the deadline{hint}", self.store.table))
    }

    /// Whether a new request's read and write would both queue for too long. Taking it on would only make all late.
    pub(super) fn is_swamped(&self) -> bool {
        let (turns, deadline) = (self.calls.turns_queued(), self.settings.deadline);
        turns > 0 && duration(self.health.round_trip()) * 3 > deadline / turns && !self.health.is_failing(deadline)
    }
}
