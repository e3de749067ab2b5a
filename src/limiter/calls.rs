//! Making a call to the table: the cap on calls, the breaker, the timeout, and the report.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::health::ProbeDuty;
use super::node::Node;
use crate::dynamo::{Class, Failure, Key, MOST_KEYS, Probe, Record};
use crate::ledger::time::duration;
use crate::ledger::{Image, Shard, Written};
use crate::model::Throttle;
use crate::model::{BucketId, CallOutcome, Event};

/// The pause before the first retry, which then doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// The calls in a row that may leave every key unprocessed before that counts as throttling.
const EMPTY_READS: u32 = 3;

/// What a call costs, and how soon it may be given up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    name: &'static str,
    write_units: u64,
    /// Whether nothing is lost by giving up on it and sending it again.
    pub(super) is_repeatable: bool,
    /// Whether it names a few items, and so is quick. A scan or a transaction is not.
    pub(super) is_on_few_items: bool,
    /// How many tries at the same item have just failed.
    pub(super) failures: u32,
}

impl Operation {
    pub(crate) const READ: Self = Self { is_on_few_items: true, ..Self::new("BatchGetItem", 0) }.repeatable();
    pub(crate) const UPDATE: Self = Self { is_on_few_items: true, ..Self::new("UpdateItem", 1) };
    pub(crate) const PUT: Self = Self { is_on_few_items: true, ..Self::new("PutItem", 1) };

    pub(crate) const fn new(name: &'static str, write_units: u64) -> Self {
        Self { name, write_units, is_repeatable: false, is_on_few_items: false, failures: 0 }
    }

    pub(super) const fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    pub(super) const fn after(self, failures: u32) -> Self {
        Self { failures, ..self }
    }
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
        let turn = async {
            let permit = self.calls.pass().await;
            self.health.pass(|duty| self.start_probe(duty, until)).await.map(|()| permit)
        };
        let _permit = timeout_at(until, turn).await.map_err(|_| self.late())??;
        if Instant::now() >= until {
            return Err(self.late());
        }
        let patience = self.health.patience(operation);
        let result = self.send(operation, until, patience, call, is_applied, None).await;
        if result.is_err()
            && !self.is_closing()
            && let Some(duty) = self.health.suspicion()
        {
            self.start_probe(duty, self.deadline());
        }
        result
    }

    /// A probe is a write, since a table that only reads is of no use. It is exempt from `max_calls`, which calls that
    /// hang may have used up.
    fn start_probe(&self, duty: ProbeDuty, until: Instant) {
        let Some(node) = self.this.upgrade() else { return };
        self.spawn(async move {
            let call = node.store.probe(Probe::UpdateItem, node.random());
            let _ = node.send(Operation::UPDATE, until, node.settings.deadline, call, |()| false, Some(&duty)).await;
        });
    }

    /// Waits for one call for as long as `patience` and `until` allow, and reports how it went.
    async fn send<T>(
        &self,
        operation: Operation,
        until: Instant,
        patience: Duration,
        call: impl Future<Output = Result<T, Failure>>,
        is_applied: impl FnOnce(&T) -> bool,
        probe: Option<&ProbeDuty>,
    ) -> Result<T, Failure> {
        let (result, elapsed) = self.store.send(until.min(Instant::now() + patience), call).await;
        let elapsed = elapsed.unwrap_or_default();
        let result = result.unwrap_or_else(|| {
            // A call that had only the tail of a deadline says nothing about the table.
            if elapsed < (patience * 9 / 10).min(self.settings.deadline / 3) {
                return Err(self.late().unclear());
            }
            self.health.timed_out();
            Err(Failure::new(Class::Outage, format!("table {:?}: no reply in {elapsed:.0?}", self.store.table))
                .unclear())
        });

        let (outcome, write_units) = match &result {
            Ok(answer) => {
                self.health.answered(elapsed);
                let outcome = if is_applied(answer) { CallOutcome::Succeeded } else { CallOutcome::ConditionFailed };
                (outcome, operation.write_units)
            }
            Err(failure) => {
                tracing::debug!(operation = operation.name, cause = %failure, "a call to the table failed");
                self.health.failed(failure, probe);
                let is_throttled = matches!(failure.class, Class::Throttled(_));
                (if is_throttled { CallOutcome::Throttled } else { CallOutcome::Failed }, 0)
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
    pub(crate) async fn persist<T, F>(&self, until: Instant, attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.persist_while(until, attempt, |_| true).await
    }

    /// The same, but only while `may_retry` agrees.
    pub(super) async fn persist_while<T, F>(
        &self,
        until: Instant,
        mut attempt: impl FnMut() -> F,
        mut may_retry: impl FnMut(&Failure) -> bool,
    ) -> Result<T, Failure>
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
            let pause = self.jittered(longest);
            let is_cut_off = failure.class == Class::Outage && self.health.is_open();
            let is_hopeless = failure.class == Class::Misconfigured || is_cut_off;
            if is_hopeless || Instant::now() + pause >= until || !may_retry(&failure) {
                return Err(failure);
            }
            sleep(pause).await;
            (longest, earlier) = ((2 * longest).min(LONGEST_PAUSE), Some(failure));
        }
    }

    fn jittered(&self, longest: Duration) -> Duration {
        longest.mul_f64(0.5 + (self.random() % 512) as f64 / 1024.0)
    }

    /// Reads distinct items, in order. It asks again for those left unprocessed, and does not retry a failure.
    pub(crate) async fn read(&self, keys: &[Key], consistent: bool, until: Instant) -> Result<Vec<Record>, Failure> {
        self.read_as(Operation::READ, keys, consistent, until).await
    }

    pub(super) async fn read_as(
        &self,
        operation: Operation,
        keys: &[Key],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Record>, Failure> {
        let batches = keys.chunks(MOST_KEYS).map(|keys| self.read_batch(operation, keys, consistent, until));
        Ok(join_all(batches).await.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    async fn read_batch(
        &self,
        operation: Operation,
        keys: &[Key],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Record>, Failure> {
        let (mut records, mut missing) = (vec![None; keys.len()], keys.to_vec());
        let (mut empty_reads, mut longest) = (0, FIRST_PAUSE);
        loop {
            let read = self.call(operation, until, self.store.read(&missing, consistent), |_| true).await?;
            empty_reads = if read.iter().any(Option::is_some) { 0 } else { empty_reads + 1 };
            records.iter_mut().filter(|record| record.is_none()).zip(read).for_each(|(record, read)| *record = read);
            let unread = keys.iter().zip(&records).filter(|(_, record)| record.is_none());
            missing = unread.map(|(key, _)| key.clone()).collect();
            if missing.is_empty() {
                return Ok(records.into_iter().flatten().collect());
            }
            // Keys are left unprocessed when their partition is throttled, so asking again at once would only add to that.
            let pause = self.jittered(longest);
            if empty_reads == EMPTY_READS || Instant::now() + pause >= until {
                return Err(Failure::new(Class::Throttled(Throttle::Partition), "the table left a read unprocessed"));
            }
            sleep(pause).await;
            longest = (2 * longest).min(LONGEST_PAUSE);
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
        self.read(&keys, consistent, until).await?.iter().map(|record| self.image_of(record)).collect()
    }

    pub(super) fn image_of(&self, record: &Record) -> Result<Image, Failure> {
        record.image().inspect_err(|failure| self.health.log_fault(failure))
    }

    /// The failure of something that ran out of time, and met no other.
    pub(super) fn late(&self) -> Failure {
        if let Some(fault) = self.store.credentials_fault() {
            return fault;
        }
        let class = if self.health.is_failing() { Class::Outage } else { Class::Busy };
        let hint = if self.calls.is_full() { ", and the node is at `max_calls`" } else { "" };
        Failure::new(class, format!("table {:?}: no answer within the deadline{hint}", self.store.table))
    }

    /// Whether a request's read and write would both queue for too long. Taking it on would only make all late. New
    /// buckets are turned away first, which keeps the queue short enough for known ones.
    pub(super) fn is_swamped(&self, is_known: bool) -> bool {
        let (turns, deadline) = (self.calls.turns_queued(), self.settings.deadline);
        let calls = if is_known { 2 } else { 3 };
        turns > 0 && duration(self.health.round_trip()) * calls > deadline / turns && !self.health.is_failing()
    }
}
