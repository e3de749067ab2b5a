//! The task that makes one bucket's calls, one step at a time, for as long as it has any to make.
//!
//! It is a task of its own so that a request which hangs up cannot abandon a write that others wait for.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::calls::Operation;
use super::slot::{Slot, State};
use crate::dynamo::{Class, Failure};
use crate::ledger::time::duration;
use crate::ledger::{Image, Seal, Shard};
use crate::protocol::Rank;
use crate::protocol::bucket::{Claim, Context, Credit, Step};

/// After this many steps in a row that achieve nothing, each further one waits a little.
const FRUITLESS_STEPS: u32 = 16;
const FRUITLESS_PAUSE: Duration = Duration::from_millis(10);

/// The caller has just given the slot its errand.
pub(super) fn start(slot: Arc<Slot>) {
    let seed = slot.node.random();
    slot.state.lock().bucket.reseed(seed);
    slot.node.clone().spawn(Driver { slot, fruitless: 0, tried_at: Instant::now(), has_ended: false }.run());
}

struct Driver {
    slot: Arc<Slot>,
    fruitless: u32,
    /// When the current step began.
    tried_at: Instant,
    has_ended: bool,
}

impl Driver {
    async fn run(mut self) {
        loop {
            let (step, until) = self.next_step();
            match step {
                Step::Rest => return,
                Step::Sleep(time) => drop(timeout(duration(time), self.slot.wake.notified()).await),
                // Boxed, so that a driver that only sleeps is small.
                call => Box::pin(self.call(call, until)).await,
            }
        }
    }

    /// Hands out the answers that are ready. Gives the next step, and the time by which its calls must end.
    fn next_step(&mut self) -> (Step, Instant) {
        let (node, now, mut answers) = (&self.slot.node, Instant::now(), Vec::new());
        let mut state = self.slot.state.lock();
        let cx = Context { is_clock_checked: node.store.clock.is_checked(), ..node.context() };
        let until =
            state.errand.as_ref().filter(|_| !cx.is_lasting).map_or_else(|| node.deadline(), |errand| errand.until);
        state.bucket.retain_waiters(|ticket| !ticket.reply.is_closed());
        let step = match (now < until).then(|| state.bucket.next_step(&cx, &mut answers)) {
            Some(Step::Sleep(time)) => Step::Sleep(time.min(crate::ledger::time::nanos(until - now))),
            Some(step) => step,
            None => Step::Rest,
        };
        let is_settled = !matches!(step, Step::Credit(_)) && !state.bucket.has_settlement_due(&cx);
        if let Some(errand) = &mut state.errand {
            errand.flushes.retain(|flush| !flush.is_closed());
            let flushed = if is_settled { mem::take(&mut errand.flushes) } else { Vec::new() };
            flushed.into_iter().for_each(|flush| drop(flush.send(Ok(()))));
        }
        if matches!(step, Step::Rest) {
            self.has_ended = true;
            end(&mut state);
        }
        drop(state);

        if !answers.is_empty() {
            self.fruitless = 0;
        }
        for (ticket, answer) in answers {
            // If the request has gone, its share is dropped here and gives back what it took.
            let _ = ticket.reply.send(Ok(self.slot.clone().verdict(ticket.ask, answer)));
        }
        (step, until)
    }

    async fn call(&mut self, step: Step, until: Instant) {
        self.tried_at = Instant::now();
        let (node, id) = (&self.slot.node, &self.slot.id);
        let mut is_fruitful = false;
        match step {
            Step::Rest | Step::Sleep(_) => {}
            Step::Read { shards, consistent } => {
                let images = node.read_shards(id, &shards, consistent, until).await;
                self.take_in(images.map(|images| shards.into_iter().zip(images)));
            }
            Step::Claim(claims) => is_fruitful = self.claim(&claims, until).await,
            Step::Credit(credit) => is_fruitful = self.credit(credit, until).await,
            Step::Reshard { epoch, shift: next_shift, amounts } => {
                // A request that is waiting for this must still get its answer.
                let until = Instant::now() + until.saturating_duration_since(Instant::now()) / 2;
                let seal =
                    Seal { next_epoch: node.random(), next_shift, at: node.store.clock.now(), edit: None, amounts };
                self.take_in_reshard(node.reshard(id, epoch, &seal, until).await);
            }
            Step::Finish(first) => self.take_in_reshard(node.take_over_reshard(id, *first, until).await),
        }
        self.fruitless = if is_fruitful { 0 } else { self.fruitless + 1 };
        if self.fruitless > FRUITLESS_STEPS {
            sleep(FRUITLESS_PAUSE).await;
        }
    }

    /// Says whether any was applied.
    async fn claim(&self, claims: &[Claim], until: Instant) -> bool {
        let (node, id) = (&self.slot.node, &self.slot.id);
        let update = Operation::UPDATE.after(self.slot.state.lock().outages());
        let writes = claims.iter().map(|claim| {
            let operation = if claim.proof.is_some() { update.repeatable() } else { update };
            node.write(operation, until, node.store.claim(id, claim))
        });
        let results = join_all(writes).await;
        let (mut state, cx) = (self.slot.state.lock(), node.context());
        let (mut is_applied, mut failed) = (false, None);
        for (claim, result) in claims.iter().zip(results) {
            match result {
                Ok(written) => {
                    is_applied |= written.applied;
                    state.bucket.handle_claim(claim, written, &cx);
                }
                Err(failure) => {
                    state.bucket.handle_lost_claim(claim, failure.is_unclear);
                    failed = Some(failure);
                }
            }
        }
        if is_applied {
            state.rank = Rank::Known;
        }
        match failed {
            Some(failure) => self.fail(&mut state, &failure),
            None => state.clear_trouble(),
        }
        is_applied
    }

    /// Says whether it was answered.
    async fn credit(&self, credit: Credit, until: Instant) -> bool {
        let node = &self.slot.node;
        let operation = Operation::UPDATE.after(self.slot.state.lock().outages());
        let result = node.write(operation, until, node.store.credit(&self.slot.id, &credit)).await;
        let (mut state, cx) = (self.slot.state.lock(), node.context());
        let failure = match result {
            Ok(written) => {
                state.bucket.handle_credit(credit, written, &cx);
                state.clear_trouble();
                return true;
            }
            Err(failure) => failure,
        };
        if failure.is_unclear {
            // Sending it again could refund twice, so it is lost, and those who wait for it are told.
            node.losses.fetch_add(1, Relaxed);
            fail_flushes(&mut state, &failure);
        } else if failure.class != Class::Misconfigured {
            state.bucket.handle_unsent_credit(credit);
        }
        self.fail(&mut state, &failure);
        false
    }

    fn take_in_reshard(&self, first: Result<Image, Failure>) {
        if first.is_err() {
            self.slot.state.lock().bucket.doubt_layout();
        }
        self.take_in(first.map(|image| [(Shard::default(), image)]));
    }

    fn take_in(&self, images: Result<impl IntoIterator<Item = (Shard, Image)>, Failure>) {
        let (mut state, cx) = (self.slot.state.lock(), self.slot.node.context());
        match images {
            Ok(images) => {
                images.into_iter().for_each(|(shard, image)| state.bucket.handle_image(shard, image, &cx));
                state.clear_trouble();
            }
            Err(failure) => self.fail(&mut state, &failure),
        }
    }

    /// Backs off. Those who wait are told at once if waiting will not help.
    fn fail(&self, state: &mut State, failure: &Failure) {
        let (node, cx) = (&self.slot.node, self.slot.node.context());
        state.note_trouble(failure, self.tried_at);
        match failure.class {
            Class::Throttled(throttle) => {
                state.bucket.handle_throttle(throttle, node.health.is_crowded_by_strangers(), &cx);
                if let Some(throttles) = state.bucket.retries(cx.now) {
                    let is_granted = node.health.may_retry(&self.slot.id.entity, &mut state.rank, throttles);
                    state.bucket.handle_retry(is_granted, &cx);
                    if !is_granted {
                        fail_waiters(state, failure);
                    }
                }
                return;
            }
            Class::Busy => return state.bucket.handle_failure(&cx),
            Class::Outage if !node.health.is_open() && !state.is_cut_off() => return state.bucket.handle_failure(&cx),
            Class::Outage => {}
            // Reading is cheaper than writing to an item that cannot be used.
            Class::Misconfigured => state.bucket.doubt_layout(),
        }
        state.bucket.handle_failure(&cx);
        fail_waiters(state, failure);
        fail_flushes(state, failure);
        state.errand.iter_mut().for_each(|errand| errand.until = Instant::now());
    }
}

fn fail_waiters(state: &mut State, failure: &Failure) {
    state.bucket.take_waiters().for_each(|ticket| drop(ticket.reply.send(Err(failure.clone()))));
}

fn fail_flushes(state: &mut State, failure: &Failure) {
    let flushes = state.errand.iter_mut().flat_map(|errand| errand.flushes.drain(..));
    flushes.for_each(|flush| drop(flush.send(Err(failure.clone()))));
}

/// Whoever still waits is let go, and finds its own reason. A debt stays for the next driver.
fn end(state: &mut State) {
    state.errand = None;
    state.bucket.handle_stop();
}

/// A runtime that shuts down drops its tasks, and the limiter may live on in another.
impl Drop for Driver {
    fn drop(&mut self) {
        if !self.has_ended {
            end(&mut self.slot.state.lock());
        }
    }
}
