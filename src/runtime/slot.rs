//! All that a node holds for one bucket.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, RwLock, oneshot};
use tokio::time::Instant;

use super::line::SharedLine;
use super::node::Node;
use crate::ledger::time::nanos;
use crate::model::{BucketId, BucketKind, Event, Failure, LimitStatus};
use crate::policy::{Config, Tier};
use crate::protocol::bucket::{Answer, Ask, Balances, Bucket, Context, Crossing};
use crate::protocol::permits::Permits;
use crate::protocol::{Rank, Refresh, Timer, Trouble};

/// About a microsecond.
const SPINS_FOR_LOCK: usize = 40;
const CACHE_LINE: usize = 64;

/// The fields stay in this order. A request writes the count of the slot's `Arc` and then the lock, and side by side
/// those come from another core's cache in one step.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Slot {
    state: Mutex<State>,
    pub(crate) id: BucketId,
    pub(crate) node: Arc<Node>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) bucket: Bucket<Request>,
    /// Present while a driver task runs.
    pub(super) job: Option<Box<Job>>,
    pub(super) trouble: Trouble,
    pub(super) rank: Rank,
    pub(super) loaded: Loaded,
    pub(super) refresh: Refresh,
    pub(super) load: Option<Arc<Load>>,
    /// Whether a request has found the config at hand since an eviction last looked, so that one-off keys go first.
    pub(super) is_reused: bool,
    /// The charges that are waiting for room.
    pub(super) line: Weak<SharedLine>,
}

/// What the slot has besides its bucket, which is mostly what a load has read. Its [kind](crate::model::BucketKind)
/// decides which.
#[derive(Debug)]
pub(super) enum Loaded {
    Nothing,
    Config(Config),
    /// `None` for one that does not exist.
    Tier(Option<Arc<Tier>>),
    Timer(Box<Timer>),
    Permits(Box<KeptPermits>),
}

#[derive(Debug)]
pub(super) struct KeptPermits {
    pub(super) permits: Permits<Request>,

    announced_losses: u32,
}

impl KeptPermits {
    pub(super) fn new(ask: &Ask) -> Self {
        Self { permits: Permits::new(ask), announced_losses: 0 }
    }

    /// Says whether there has been one since it was last asked.
    pub(super) fn has_new_loss(&mut self) -> bool {
        std::mem::replace(&mut self.announced_losses, self.permits.all_losses()) != self.announced_losses
    }
}

impl Loaded {
    pub(super) fn permits(&mut self) -> Option<&mut KeptPermits> {
        if let Self::Permits(kept) = self { Some(kept) } else { None }
    }
    pub(super) fn config(&self) -> Option<&Config> {
        if let Self::Config(config) = self { Some(config) } else { None }
    }

    pub(super) fn timer(&self) -> Timer {
        if let Self::Timer(timer) = self { **timer } else { Timer::default() }
    }
}

/// A request that waits in the bucket's queue.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) ask: Ask,
    pub(super) reply: oneshot::Sender<Result<Answer, Failure>>,
}

/// What is asked of a running driver.
#[derive(Debug)]
pub(super) struct Job {
    /// The last deadline of anyone who wants something of it. On a node that may not last, it stops then.
    pub(super) until: Instant,
    /// Those who wait for the settlements that are due, each with the round of payments in which it came.
    pub(super) flushes: Vec<(u8, oneshot::Sender<Result<(), Failure>>)>,
    /// Ends the driver's sleep.
    pub(super) wake: Arc<Notify>,
}

/// A read of the bucket's config that is under way.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// Its task holds this for writing. Readers are let in in the order in which they came, which `max_wait` relies on.
    /// It stays `None` if the task's runtime shuts down.
    pub(super) result: Arc<RwLock<Option<Result<(), Failure>>>>,
    /// Whether a read has failed, and is being tried again.
    pub(super) is_retrying: AtomicBool,
}

impl Slot {
    pub(super) fn new(id: BucketId, node: Arc<Node>) -> Self {
        let state = State {
            bucket: Bucket::new(node.host.random(), node.host.settings.hostile_seed),
            job: None,
            trouble: Trouble::default(),
            rank: Rank::default(),
            loaded: Loaded::Nothing,
            refresh: Refresh::default(),
            load: None,
            is_reused: false,
            line: Weak::new(),
        };
        Self { id, node, state: Mutex::new(state) }
    }

    /// Has the processor fetch all of it at once. Among many buckets it is seldom at hand, and a request would wait for
    /// one part after another.
    #[inline(always)]
    pub(super) fn load_into_cpu_cache(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        for offset in (0..size_of::<Self>()).step_by(CACHE_LINE) {
            branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
        }
    }

    /// Never held across a call or a user's code, nor while a bucket lease is dropped.
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    /// The holder is most likely a request, which is done sooner than the mutex's own way of waiting could yield to the
    /// system and come back.
    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, State> {
        for _ in 0..SPINS_FOR_LOCK {
            std::hint::spin_loop();
            if let Some(state) = self.state.try_lock() {
                return state;
            }
        }
        self.state.lock()
    }

    /// `cx` as this slot's machine must see it. A node whose clock is set back must not take its permits to last
    /// longer.
    #[inline]
    pub(super) fn view(&self, cx: &Context) -> Context {
        match self.id.kind {
            BucketKind::Permits => Context { now: self.node.table.store.clock.now_at_latest(), ..*cx },
            _ => *cx,
        }
    }

    pub(super) fn context(&self) -> Context {
        self.view(&self.node.context())
    }

    pub(super) fn statuses<'a>(&'a self, ask: &'a Ask, balances: &'a Balances) -> impl Iterator<Item = LimitStatus> {
        let rules = ask.plan.rules.iter().zip(balances);
        rules.map(|(rule, balance)| LimitStatus::new(&self.id, &rule.limit, rule.source, *balance))
    }

    /// Reports the thresholds that the bucket has newly reached, if need be by the request that it has just `refused`.
    pub(super) fn report_crossings(&self, refused: Option<&Ask>) {
        let (host, entity, resource) = (&self.node.host, self.id.entity.as_str(), self.id.resource.as_str());
        let crossings = self.lock().bucket.take_crossings(refused, host.now());
        for crossing in &crossings {
            let &Crossing { ref limit, percent, used, total, .. } = crossing;
            host.observer.emit(Event::Threshold {
                id: &crossing.id(&self.id),
                percent,
                entity,
                resource,
                limit,
                used,
                total,
            });
        }
    }

    /// Fails if the table or this bucket is cut off, so that a request need not wait to find that out.
    pub(super) fn check_reachable(&self, state: &State) -> Result<(), Failure> {
        self.node.table.monitor.check()?;
        state.trouble.check(self.node.host.steady())
    }

    /// Why something that began at `began` ran out of time.
    pub(super) fn overdue(&self, began: Instant) -> Failure {
        let host = &self.node.host;
        let trouble = self.lock().trouble.last_since(host.steady() - nanos(began.elapsed() + host.settings.deadline));
        trouble.unwrap_or_else(|| self.node.table.late())
    }
}

impl State {
    pub(super) fn is_idle(&self) -> bool {
        self.job.is_none() && self.load.is_none() && self.line.strong_count() == 0
    }

    /// A runtime that shuts down drops its tasks, and the limiter may live on in another.
    pub(super) fn running_load(&self) -> Option<Arc<Load>> {
        self.load.clone().filter(|load| load.result.try_read().is_err())
    }

    pub(super) fn fail_requests(&mut self, failure: &Failure) {
        let for_permits = self.loaded.permits().map(|kept| kept.permits.take_waiters());
        for request in self.bucket.take_waiters().chain(for_permits.into_iter().flatten()) {
            let _ = request.reply.send(Err(failure.clone()));
        }
    }

    pub(super) fn end_flushes(&mut self, result: Result<(), &Failure>) {
        for (_, flush) in self.job.iter_mut().flat_map(|job| job.flushes.drain(..)) {
            let _ = flush.send(result.map_err(Failure::clone));
        }
    }
}
