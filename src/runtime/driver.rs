//! The task that takes one bucket's steps, one at a time, for as long as it has any.
//!
//! It is a task of its own so that a request which hangs up cannot abandon a write that others wait for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::bucket_calls::carry_out;
use super::host::time_left;
use super::permit_driver;
use super::slot::{Job, Request, Slot, State};
use crate::ledger::Costs;
use crate::ledger::time::duration;
use crate::model::{BucketKind, Failure};
use crate::protocol::Progress;
use crate::protocol::bucket::{Answer, Context, Step};

/// Has the driver look at the bucket, and keep at it for one deadline.
pub(super) fn wake(slot: &Arc<Slot>, state: MutexGuard<'_, State>) {
    assign(slot, state, slot.node.host.deadline(), None);
}

/// Has the driver keep at it `until` then, and starts one if none is running. `flush` is told when what is due has been
/// settled.
pub(super) fn assign(
    slot: &Arc<Slot>,
    mut state: MutexGuard<'_, State>,
    until: Instant,
    flush: Option<oneshot::Sender<Result<(), Failure>>>,
) {
    let flush = flush.map(|flush| (state.bucket.payment_round(), flush));
    if let Some(job) = &mut state.job {
        job.until = job.until.max(until);
        job.flushes.extend(flush);
        let wake = job.wake.clone();
        drop(state);
        wake.notify_one();
    } else {
        let wake = Arc::new(Notify::new());
        state.job = Some(Box::new(Job { until, flushes: flush.into_iter().collect(), wake: wake.clone() }));
        state.bucket.reseed(slot.node.host.random());
        drop(state);
        slot.node.drivers.fetch_add(1, Relaxed);
        slot.node.host.spawn(Driver { slot: slot.clone(), wake, has_ended: false }.run());
    }
}

/// Waits until the bucket has written the settlements that are due now.
pub(crate) async fn flush(slot: &Arc<Slot>, until: Instant) -> Result<(), Failure> {
    let (began, (done, is_done)) = (Instant::now(), oneshot::channel());
    {
        let state = slot.lock();
        if state.job.is_none() && !state.bucket.has_settlement_due(&slot.node.context()) {
            return Ok(());
        }
        assign(slot, state, until, Some(done));
    }
    let Ok(Ok(result)) = timeout_at(until, is_done).await else { return Err(slot.overdue(began)) };
    result
}

struct Driver {
    slot: Arc<Slot>,
    wake: Arc<Notify>,
    has_ended: bool,
}

impl Driver {
    async fn run(mut self) {
        if self.slot.id.kind == BucketKind::Permits {
            Box::pin(permit_driver::run(&self.slot, &self.wake)).await;
            self.has_ended = true;
            return;
        }
        let mut progress = Progress::default();
        loop {
            match self.next_step(&mut progress) {
                (Step::Rest, _) => return,
                (Step::Sleep(time), _) => drop(timeout(duration(time), self.wake.notified()).await),
                (call, until) => {
                    // Boxed, so that a driver that only sleeps is small.
                    let is_fruitful = Box::pin(carry_out(&self.slot, call, until)).await;
                    // Before any request has its answer, after which a serverless node may be frozen.
                    self.slot.report_crossings(None);
                    if let Some(pause) = progress.handle_step(is_fruitful) {
                        sleep(duration(pause)).await;
                    }
                }
            }
        }
    }

    /// Hands out the answers that are ready. Gives the next step, and the time by which its calls must end.
    fn next_step(&mut self, progress: &mut Progress) -> (Step, Instant) {
        let (node, mut answers) = (&self.slot.node, Vec::new());
        let mut state = self.slot.lock();
        let cx = node.step_context();
        let until = match &state.job {
            Some(job) if !cx.is_lasting => job.until,
            _ => node.host.deadline(),
        };
        state.bucket.retain_waiters(|request| !request.reply.is_closed());
        let mut step = if Instant::now() < until { state.bucket.next_step(&cx, &mut answers) } else { Step::Rest };
        if let Step::Sleep(time) = &mut step {
            *time = time_left(until).min(*time);
        }
        if let State { job: Some(job), bucket, .. } = &mut *state {
            let is_over = |(round, flush): &mut (u8, oneshot::Sender<_>)| {
                flush.is_closed() || bucket.has_settled_since(*round, &cx)
            };
            job.flushes.extract_if(.., is_over).for_each(|(_, flush)| drop(flush.send(Ok(()))));
        }
        if matches!(step, Step::Rest) {
            self.has_ended = true;
            end(&mut state);
        }
        drop(state);

        for (request, answer) in answers {
            progress.handle_step(true);
            self.reply(request, answer, &cx);
        }
        (step, until)
    }

    /// A request that has hung up in the last moment gives back what it was granted.
    fn reply(&self, Request { ask, reply }: Request, answer: Answer, cx: &Context) {
        if let Err(Ok(Answer::Admitted(mut receipt))) = reply.send(Ok(answer)) {
            let mut state = self.slot.lock();
            state.bucket.settle(&ask.plan, &mut receipt, &ask.costs, &Costs::from_elem(0, ask.costs.len()), cx);
            wake(&self.slot, state);
        }
    }
}

/// Whoever still waits is let go, and finds its own reason. A debt stays for the next driver.
fn end(state: &mut State) {
    state.job = None;
    state.bucket.handle_stop();
}

/// A runtime that shuts down drops its tasks, and the limiter may live on in another.
impl Drop for Driver {
    fn drop(&mut self) {
        self.slot.node.drivers.fetch_sub(1, Relaxed);
        if !self.has_ended {
            end(&mut self.slot.lock());
        }
    }
}
