//! All that a node holds for one bucket, and the ways in which requests reach it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::driver;
use super::line::Line;
use super::load::Loaded;
use super::node::Node;
use super::share::Share;
use crate::bucket::{Answer, Ask, Balances, Bucket, Context, Nanos, duration};
use crate::dynamo::{Class, Failure};
use crate::model::{BucketId, LimitStatus, Rejection};

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) id: BucketId,
    pub(super) node: Arc<Node>,
    /// Never held across a call or a user's code, nor while a [`Share`] is dropped.
    pub(super) state: Mutex<State>,
    pub(super) wake: Notify,
    /// Held by whoever is reading the config.
    pub(super) loading: tokio::sync::Mutex<()>,
    waiters: AtomicUsize,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) bucket: Bucket<Ticket>,
    pub(super) loaded: Option<Loaded>,
    /// Whether a request has found the config at hand since an eviction last looked, so that one-off keys go first.
    pub(super) is_reused: bool,
    /// The charges that are waiting for room.
    pub(super) line: Weak<Line>,
    /// Present while a driver task runs.
    pub(super) errand: Option<Box<Errand>>,
    /// The last failure, until a call works.
    trouble: Option<Box<(Failure, Instant)>>,
}

/// What is asked of a running driver.
#[derive(Debug)]
pub(super) struct Errand {
    /// The last deadline of anyone who wants something of it. On a node that may not last, it stops then.
    pub(super) until: Instant,
    /// Those who wait for the settlements that are due.
    pub(super) flushes: Vec<oneshot::Sender<Result<(), Failure>>>,
}

/// How to answer a request that waits in the bucket's queue.
#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) ask: Ask,
    pub(super) reply: oneshot::Sender<Result<Verdict, Failure>>,
}

pub(super) type Verdict = Result<Share, Rejection>;

impl Slot {
    pub(super) fn new(id: BucketId, node: Arc<Node>) -> Self {
        let state = State {
            bucket: Bucket::new(node.random()),
            loaded: None,
            is_reused: false,
            line: Weak::new(),
            errand: None,
            trouble: None,
        };
        let (wake, loading, waiters) = Default::default();
        Self { id, node, state: Mutex::new(state), wake, loading, waiters }
    }

    /// Answers a request if that needs no call.
    pub(super) fn answer(self: &Arc<Self>, ask: &Ask, cx: &Context) -> Option<Answer> {
        self.answer_under(self.state.lock(), ask, cx)
    }

    #[inline]
    pub(super) fn answer_under(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        ask: &Ask,
        cx: &Context,
    ) -> Option<Answer> {
        let answer = state.bucket.answer(ask, cx);
        if state.bucket.wants_top_up() && answer.is_some() {
            self.rouse(state, None);
        }
        answer
    }

    /// Answers a request by `until`. Dropping the future takes nothing.
    pub(super) async fn request(self: &Arc<Self>, ask: &Ask, until: Instant) -> Result<Verdict, Failure> {
        let (began, (reply, replied)) = (Instant::now(), oneshot::channel());
        {
            let (mut state, cx) = (self.state.lock(), self.node.context());
            if let Some(answer) = state.bucket.answer(ask, &cx) {
                if state.bucket.wants_top_up() {
                    self.rouse(state, None);
                }
                return Ok(self.clone().verdict(ask.clone(), answer));
            }
            self.node.health.check()?;
            state.bucket.join(Ticket { ask: ask.clone(), reply }, ask.clone(), cx.now, &cx);
            self.rouse(state, Some(until));
        }
        timeout_at(until, replied).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(self.overdue(began)))
    }

    /// Waits until no settlement is due.
    pub(super) async fn flush(self: &Arc<Self>, until: Instant) -> Result<(), Failure> {
        let (began, (done, is_done)) = (Instant::now(), oneshot::channel());
        {
            let mut state = self.state.lock();
            if state.errand.is_none() && !state.bucket.has_settlement_due(&self.node.context()) {
                return Ok(());
            }
            let starts = state.extend_errand(until);
            state.errand.iter_mut().zip([done]).for_each(|(errand, done)| errand.flushes.push(done));
            drop(state);
            self.run_driver(starts);
        }
        timeout_at(until, is_done).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(self.overdue(began)))
    }

    /// Has the driver look at the bucket, and keep at it until `until` or for one deadline.
    pub(super) fn rouse(self: &Arc<Self>, mut state: MutexGuard<'_, State>, until: Option<Instant>) {
        let starts = state.extend_errand(until.unwrap_or_else(|| self.node.deadline()));
        drop(state);
        self.run_driver(starts);
    }

    fn run_driver(self: &Arc<Self>, starts: bool) {
        if starts { driver::start(self.clone()) } else { self.wake.notify_one() }
    }

    #[inline]
    pub(super) fn verdict(self: Arc<Self>, ask: Ask, answer: Answer) -> Verdict {
        match answer {
            Answer::Admitted(receipt) => Ok(Share::new(self, ask, receipt)),
            Answer::Refused(balances) => Err(Rejection::by_limits(self.statuses(&ask, &balances))),
            Answer::Shed(wait) => {
                Err(Rejection::unavailable("DynamoDB is throttling this bucket").delayed(duration(wait)))
            }
        }
    }

    pub(super) fn statuses<'a>(&'a self, ask: &'a Ask, balances: &'a Balances) -> impl Iterator<Item = LimitStatus> {
        ask.plan.rules.iter().zip(balances).map(|(rule, balance)| LimitStatus {
            bucket: self.id.clone(),
            limit: rule.limit.clone(),
            source: rule.source,
            balance: *balance,
        })
    }

    /// Why something that began at `began` ran out of time.
    pub(super) fn overdue(&self, began: Instant) -> Failure {
        let lately = began.checked_sub(self.node.settings.deadline).unwrap_or(began);
        let trouble = self.state.lock().trouble_since(lately);
        trouble.unwrap_or_else(|| self.node.late())
    }

    /// Counts an acquire that may have to wait, unless the node or this bucket has too many.
    pub(super) fn seat(self: &Arc<Self>) -> Result<Seat, Rejection> {
        let (most, seat) = (self.node.settings.max_waiters, Seat(self.clone()));
        let (on_node, on_bucket) = (self.node.waiters.fetch_add(1, Relaxed), self.waiters.fetch_add(1, Relaxed));
        if on_node >= most || on_bucket >= most.div_ceil(4) {
            return Err(Rejection::unavailable("too many requests are waiting: see `max_waiters`"));
        }
        if self.node.is_swamped() {
            return Err(Rejection::unavailable("too many calls are waiting for the table: see `max_calls`"));
        }
        Ok(seat)
    }
}

impl State {
    /// Whether an image of shard 0 from outside the driver is wanted. A running driver may know of a later one.
    pub(super) fn needs_layout(&self, now: Nanos) -> bool {
        self.errand.is_none() && self.bucket.needs_layout(now)
    }

    pub(super) fn note_trouble(&mut self, failure: &Failure) {
        // Running out of time is less of a reason than what used the time up.
        if failure.class != Class::Busy || !failure.is_unclear || self.trouble.is_none() {
            self.trouble = Some(Box::new((failure.clone(), Instant::now())));
        }
    }

    pub(super) fn clear_trouble(&mut self) {
        self.trouble = None;
    }

    pub(super) fn trouble_since(&self, since: Instant) -> Option<Failure> {
        self.trouble.as_deref().filter(|(_, at)| *at > since).map(|(failure, _)| failure.clone())
    }

    /// Says whether a driver must be started.
    fn extend_errand(&mut self, until: Instant) -> bool {
        let starts = self.errand.is_none();
        let errand = self.errand.get_or_insert_with(|| Box::new(Errand { until, flushes: Vec::new() }));
        errand.until = errand.until.max(until);
        starts
    }
}

/// One waiting acquire's place under `max_waiters`.
#[derive(Debug)]
pub(super) struct Seat(Arc<Slot>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.node.waiters.fetch_sub(1, Relaxed);
        self.0.waiters.fetch_sub(1, Relaxed);
    }
}
