//! All that a node holds for one bucket, and the ways in which requests reach it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::driver;
use super::line::Line;
use super::load::{Load, Loaded};
use super::node::Node;
use super::share::Share;
use crate::dynamo::{Class, Failure};
use crate::ledger::time::{Nanos, duration};
use crate::model::{BucketId, LimitStatus, Rejection};
use crate::protocol::Rank;
use crate::protocol::bucket::{Answer, Ask, Balances, Bucket, Context};

/// This many outage failures in a row cut a bucket off, as the breaker cuts off the whole table.
const FAILURES_TO_CUT_OFF: u32 = 5;
/// How often a bucket that is cut off is tried again.
const CUT_OFF_TIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) id: BucketId,
    pub(super) node: Arc<Node>,
    /// Never held across a call or a user's code, nor while a [`Share`] is dropped.
    pub(super) state: Mutex<State>,
    pub(super) wake: Notify,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) bucket: Bucket<Ticket>,
    pub(super) loaded: Option<Loaded>,
    /// The read of the config that is under way.
    pub(super) load: Option<Arc<Load>>,
    pub(super) rank: Rank,
    /// Whether a request has found the config at hand since an eviction last looked, so that one-off keys go first.
    pub(super) is_reused: bool,
    /// The charges that are waiting for room.
    pub(super) line: Weak<Line>,
    /// Present while a driver task runs.
    pub(super) errand: Option<Box<Errand>>,
    /// Until a call works.
    trouble: Option<Box<Trouble>>,
}

#[derive(Debug)]
struct Trouble {
    last: Failure,
    at: Instant,
    /// The calls in a row that met an outage, and when the last of them was made.
    outages: u32,
    tried_at: Instant,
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
            bucket: Bucket::new(node.random(), node.settings.hostile_seed),
            loaded: None,
            load: None,
            rank: Rank::default(),
            is_reused: false,
            line: Weak::new(),
            errand: None,
            trouble: None,
        };
        Self { id, node, state: Mutex::new(state), wake: Notify::new() }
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
        if state.bucket.wants_step() && answer.is_some() {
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
                if state.bucket.wants_step() {
                    self.rouse(state, None);
                }
                return Ok(self.clone().verdict(ask.clone(), answer));
            }
            self.node.health.check()?;
            state.check_cut_off()?;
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
}

impl State {
    /// Whether an image of shard 0 from outside the driver is wanted. A running driver may know of a later one.
    pub(super) fn needs_layout(&self, now: Nanos) -> bool {
        self.errand.is_none() && self.bucket.needs_layout(now)
    }

    /// Notes the failure of a call that was made at `tried_at`.
    pub(super) fn note_trouble(&mut self, failure: &Failure, tried_at: Instant) {
        let at = Instant::now();
        let trouble =
            self.trouble.get_or_insert_with(|| Box::new(Trouble { last: failure.clone(), at, outages: 0, tried_at }));
        match (failure.class, failure.is_unclear) {
            // Running out of time is less of a reason than what used the time up.
            (Class::Busy, true) => return,
            (Class::Outage, true) => {
                (trouble.outages, trouble.tried_at) = (trouble.outages.saturating_add(1), tried_at)
            }
            // The breaker kept it from being sent, so it says nothing about this bucket.
            (Class::Outage, false) => {}
            _ => trouble.outages = 0,
        }
        (trouble.last, trouble.at) = (failure.clone(), at);
    }

    pub(super) fn outages(&self) -> u32 {
        self.trouble.as_ref().map_or(0, |trouble| trouble.outages)
    }

    /// Whether this bucket's calls keep failing, so that its requests should not wait for another.
    pub(super) fn is_cut_off(&self) -> bool {
        self.outages() >= FAILURES_TO_CUT_OFF
    }

    /// Fails if the bucket is cut off, and not yet due to be tried again.
    pub(super) fn check_cut_off(&self) -> Result<(), Failure> {
        match &self.trouble {
            Some(trouble) if self.is_cut_off() && trouble.tried_at.elapsed() < CUT_OFF_TIME => {
                Err(trouble.last.clone())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn clear_trouble(&mut self) {
        self.trouble = None;
    }

    pub(super) fn trouble_since(&self, since: Instant) -> Option<Failure> {
        self.trouble.as_ref().filter(|trouble| trouble.at > since).map(|trouble| trouble.last.clone())
    }

    /// Says whether a driver must be started.
    fn extend_errand(&mut self, until: Instant) -> bool {
        let starts = self.errand.is_none();
        let errand = self.errand.get_or_insert_with(|| Box::new(Errand { until, flushes: Vec::new() }));
        errand.until = errand.until.max(until);
        starts
    }
}
