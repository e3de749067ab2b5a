//! Making a call to the table: the cap on calls, the breaker, the timeout, the report, and trying again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::call_queue::CallQueue;
use super::host::{Host, time_left};
use super::monitor::{Monitor, ProbeDuty};
use super::settings::Settings;
use crate::dynamo::{Key, MOST_KEYS, Probe, Record, Store};
use crate::ledger::time::{duration, nanos};
use crate::ledger::{Image, Shard, Written};
use crate::model::{BucketId, CallOutcome, Class, Event, Failure, Observer, Throttle};
use crate::protocol::{CallKind, Retry};
use crate::strategy::tuning;

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) store: Store,
    pub(crate) host: Arc<Host>,
    pub(super) monitor: Monitor,
    pub(super) queue: CallQueue,
}

impl Table {
    pub(crate) fn new(store: Store, settings: Settings, observer: Observer) -> Arc<Self> {
        let queue = CallQueue::new(settings.max_calls);
        let host = Arc::new(Host::new(settings, observer, store.clock.clone()));
        Arc::new(Self { store, monitor: Monitor::new(host.clone()), host, queue })
    }

    /// The same table with its own breaker and cap on calls, so that an operator's slow calls never hold up or shut off
    /// requests. It shares the credentials, the connections and the clock.
    pub(crate) fn for_operator(&self) -> Arc<Self> {
        let mut settings = self.host.settings.clone();
        settings.deadline = settings.deadline.max(tuning::OPERATOR_DEADLINE);
        settings.random_seed = settings.random_seed.map(|_| self.host.random());
        Self::new(self.store.clone(), settings, self.host.observer.clone())
    }

    /// Makes one attempt, which ends by `until`. `is_applied` tells an answer from a failed condition.
    pub(crate) async fn call<T>(
        self: &Arc<Self>,
        kind: CallKind,
        until: Instant,
        call: impl Future<Output = Result<T, Failure>>,
        is_applied: impl FnOnce(&T) -> bool,
    ) -> Result<T, Failure> {
        let turn = async {
            let permit = self.queue.turn().await;
            self.monitor.pass(|duty| self.start_probe(duty, until)).await.map(|()| permit)
        };
        let _permit = timeout_at(until, turn).await.map_err(|_| self.late())??;
        if Instant::now() >= until {
            return Err(self.late());
        }
        let patience = duration(self.monitor.health().handle_call(kind, self.host.steady()));
        let result = self.send(kind, until, patience, call, is_applied, None).await;
        if result.is_err()
            && !self.host.is_closing()
            && let Some(duty) = self.monitor.suspicion()
        {
            self.start_probe(duty, self.host.deadline());
        }
        result
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        kind: CallKind,
        until: Instant,
        call: impl Future<Output = Result<Written, Failure>>,
    ) -> Result<Written, Failure> {
        self.call(kind, until, call, |written| written.applied).await
    }

    /// A probe is a write, since a table that only reads is of no use. It is exempt from `max_calls`, which calls that
    /// hang may have used up.
    fn start_probe(self: &Arc<Self>, duty: ProbeDuty, until: Instant) {
        let table = self.clone();
        self.host.spawn(async move {
            let call = table.store.probe(Probe::UpdateItem, table.host.random());
            let _ =
                table.send(CallKind::UPDATE, until, table.host.settings.deadline, call, |()| false, Some(&duty)).await;
        });
    }

    /// Waits for one call for as long as `patience` and `until` allow, and reports how it went.
    async fn send<T>(
        &self,
        kind: CallKind,
        until: Instant,
        patience: Duration,
        call: impl Future<Output = Result<T, Failure>>,
        is_applied: impl FnOnce(&T) -> bool,
        probe: Option<&ProbeDuty>,
    ) -> Result<T, Failure> {
        let (result, elapsed) = self.store.send(until.min(Instant::now() + patience), call).await;
        let result = result.unwrap_or_else(|| Err(self.unanswered(elapsed, patience).unclear()));
        let (outcome, write_units) = match &result {
            Ok(answer) => {
                self.monitor.answered(elapsed);
                let outcome = if is_applied(answer) { CallOutcome::Succeeded } else { CallOutcome::ConditionFailed };
                (outcome, kind.write_units)
            }
            Err(failure) => {
                tracing::debug!(operation = kind.name, cause = %failure, "a call to the table failed");
                self.monitor.failed(failure, probe);
                let is_throttled = matches!(failure.class, Class::Throttled(_));
                (if is_throttled { CallOutcome::Throttled } else { CallOutcome::Failed }, 0)
            }
        };
        let read_units = if result.is_ok() { kind.half_read_units as f64 / 2.0 } else { 0.0 };
        self.host.observer.emit(Event::TableCall { operation: kind.name, outcome, write_units, read_units, elapsed });
        result
    }

    fn unanswered(&self, elapsed: Duration, patience: Duration) -> Failure {
        let is_outage = self.monitor.health().handle_timeout(nanos(elapsed), nanos(patience));
        if is_outage {
            self.store.failure(Class::Outage, format_args!("no reply in {elapsed:.0?}"))
        } else {
            self.late()
        }
    }

    /// The failure of something that ran out of time, and met no other.
    pub(crate) fn late(&self) -> Failure {
        if let Some(fault) = self.store.credentials_fault() {
            return fault;
        }
        let class = if self.monitor.health().is_failing(self.host.steady()) { Class::Outage } else { Class::Busy };
        let hint = if self.queue.is_full() { ", and the node is at `max_calls`" } else { "" };
        self.store.failure(class, format_args!("no answer within the deadline{hint}"))
    }

    /// Tries something that is safe to repeat until it works, cannot work, or `until` comes.
    pub(crate) async fn persist<T, F>(&self, until: Instant, attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.persist_if(|_| true, until, attempt).await
    }

    /// The same, for something that is repeated only after some failures.
    pub(super) async fn persist_if<T, F>(
        &self,
        may_repeat: impl Fn(&Failure) -> bool,
        until: Instant,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retry = Retry::default();
        loop {
            match attempt().await {
                Err(failure) if may_repeat(&failure) => sleep(self.plan_retry(&mut retry, failure, until)?.0).await,
                result => return result,
            }
        }
    }

    /// For work such as a shutdown, which unlike a request has nothing to gain from giving up while the breaker is
    /// open.
    pub(crate) async fn insist<T, F>(&self, until: Instant, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retry = Retry::default();
        loop {
            let failure = match attempt().await {
                Err(failure) => failure,
                answer => return answer,
            };
            let (cause, pause) = retry.handle_failure(failure, false, time_left(until), self.host.random());
            sleep(duration(pause.ok_or(cause)?)).await;
        }
    }

    /// Makes a call if the clock has jumped since the last reply, whose date corrects it.
    pub(crate) async fn check_clock(self: &Arc<Self>, until: Instant) -> Result<(), Failure> {
        if self.store.clock.is_checked() {
            return Ok(());
        }
        let probe = || self.store.probe(Probe::BatchGetItem, self.host.random());
        self.persist(until, || self.call(CallKind::READ, until, probe(), |()| true)).await
    }

    /// The pause before another try, and what it is for. Fails with that if no try can help.
    pub(super) fn plan_retry(
        &self,
        retry: &mut Retry,
        failure: Failure,
        until: Instant,
    ) -> Result<(Duration, Failure), Failure> {
        match retry.handle_failure(failure, self.monitor.is_breaker_open(), time_left(until), self.host.random()) {
            (cause, Some(pause)) => Ok((duration(pause), cause)),
            (cause, None) => Err(cause),
        }
    }

    /// Reads distinct items, in order. It asks again for those left unprocessed, and does not retry a failure.
    pub(crate) async fn read(
        self: &Arc<Self>,
        kind: CallKind,
        keys: &[Key],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Record>, Failure> {
        let batches = keys.chunks(MOST_KEYS).map(|keys| self.read_batch(kind, keys, consistent, until));
        let mut records = Vec::new();
        for batch in join_all(batches).await {
            records.extend(batch?.into_iter().flatten());
        }
        Ok(records)
    }

    async fn read_batch(
        self: &Arc<Self>,
        kind: CallKind,
        keys: &[Key],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Option<Record>>, Failure> {
        let (mut records, mut missing) = (vec![None; keys.len()], keys.to_vec());
        let mut retry = Retry::default();
        loop {
            let kind = kind.reading(missing.len(), consistent);
            let read = self.call(kind, until, self.store.read(&missing, consistent), |_| true).await?;
            for (record, read) in records.iter_mut().filter(|record| record.is_none()).zip(read) {
                *record = read;
            }
            let unread = keys.iter().zip(&records).filter(|(_, record)| record.is_none());
            missing = unread.map(|(key, _)| key.clone()).collect();
            if missing.is_empty() {
                return Ok(records);
            }
            // Keys are left unprocessed when their partition is throttled, so asking again at once would only add to
            // that.
            let throttled = Failure::new(Class::Throttled(Throttle::Partition), "the table left a read unprocessed");
            sleep(self.plan_retry(&mut retry, throttled, until)?.0).await;
        }
    }

    pub(super) async fn read_shards(
        self: &Arc<Self>,
        bucket: &BucketId,
        shards: &[Shard],
        consistent: bool,
        until: Instant,
    ) -> Result<Vec<Image>, Failure> {
        let keys: Vec<_> = shards.iter().map(|shard| self.store.keys.shard(bucket, *shard)).collect();
        self.images_of(&self.read(CallKind::READ, &keys, consistent, until).await?)
    }

    pub(super) fn images_of(&self, records: &[Record]) -> Result<Vec<Image>, Failure> {
        let images: Result<_, _> = records.iter().map(Record::image).collect();
        images.inspect_err(|failure| self.monitor.log_fault(failure))
    }
}
