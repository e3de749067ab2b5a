//! Makes the calls that one step of a bucket asks for, and gives the bucket their replies.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::host::step_deadline;
use super::node::Node;
use super::reshard::{rescue_reshard, run_reshard};
use super::slot::{Slot, State};
use crate::ledger::time::Nanos;
use crate::ledger::{Image, Seal, Shard};
use crate::model::{Failure, Throttle};
use crate::protocol::bucket::{Claim, Context, Credit, Step};
use crate::protocol::reshard::Reshard;
use crate::protocol::{CallKind, Rank, Reaction};

/// Says whether the step achieved anything.
pub(super) async fn carry_out(slot: &Slot, step: Step, until: Instant) -> bool {
    let Node { table, host, .. } = &*slot.node;
    let attempt = Attempt { slot, began: host.steady(), until };
    match step {
        Step::Rest | Step::Sleep(_) => {}
        Step::Read { shards, consistent } => {
            let images = table.read_shards(&slot.id, &shards, consistent, until).await;
            attempt.take_in(images.map(|images| shards.into_iter().zip(images)));
        }
        Step::Claim(claims) => return attempt.claim(&claims).await,
        Step::Credit(credit) => return attempt.credit(credit).await,
        Step::Reshard { epoch, shift, amounts } => {
            let seal = Seal { next_epoch: host.random(), next_shift: shift, at: host.now(), edit: None, amounts };
            // A request that is waiting for this must still get its answer.
            let until = step_deadline(until);
            attempt.take_in_reshard(run_reshard(table, &slot.id, Reshard::start(epoch, seal), until).await);
        }
        Step::Finish(first) => attempt.take_in_reshard(rescue_reshard(table, &slot.id, *first, until).await),
    }
    false
}

struct Attempt<'a> {
    slot: &'a Slot,
    began: Nanos,
    until: Instant,
}

impl Attempt<'_> {
    /// Says whether any was applied.
    async fn claim(&self, claims: &[Claim]) -> bool {
        let Slot { node, id, .. } = self.slot;
        let update = CallKind::UPDATE.after(self.slot.lock().trouble.outages());
        let writes = claims.iter().map(|claim| {
            let kind = if claim.proof.is_some() { update.repeatable() } else { update };
            node.table.write(kind, self.until, node.table.store.claim(id, claim))
        });
        let results = join_all(writes).await;
        let (mut state, cx) = (self.slot.lock(), node.context());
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
            Some(failure) => self.fail(&mut state, &failure, &cx),
            None => state.trouble.handle_answer(),
        }
        is_applied
    }

    /// Says whether it was answered.
    async fn credit(&self, credit: Credit) -> bool {
        let Slot { node, id, .. } = self.slot;
        let kind = CallKind::UPDATE.after(self.slot.lock().trouble.outages());
        let result = node.table.write(kind, self.until, node.table.store.credit(id, &credit)).await;
        let (mut state, cx) = (self.slot.lock(), node.context());
        let failure = match result {
            Ok(written) => {
                state.bucket.handle_credit(credit, written, &cx);
                state.trouble.handle_answer();
                return true;
            }
            Err(failure) => failure,
        };
        state.bucket.handle_lost_credit(credit, &failure);
        if failure.is_unclear {
            node.lost_refunds.fetch_add(1, Relaxed);
            state.end_flushes(Err(&failure));
        }
        self.fail(&mut state, &failure, &cx);
        false
    }

    fn take_in_reshard(&self, first: Result<Image, Failure>) {
        if first.is_err() {
            self.slot.lock().bucket.doubt_layout();
        }
        self.take_in(first.map(|image| [(Shard::default(), image)]));
    }

    fn take_in(&self, images: Result<impl IntoIterator<Item = (Shard, Image)>, Failure>) {
        let (mut state, cx) = (self.slot.lock(), self.slot.node.context());
        match images {
            Ok(images) => {
                images.into_iter().for_each(|(shard, image)| state.bucket.handle_image(shard, image, &cx));
                state.trouble.handle_answer();
            }
            Err(failure) => self.fail(&mut state, &failure, &cx),
        }
    }

    fn fail(&self, state: &mut State, failure: &Failure, cx: &Context) {
        let Node { table, host, .. } = &*self.slot.node;
        state.trouble.handle_failure(failure, self.began, host.steady());
        match state.trouble.reaction(failure.class, table.monitor.is_breaker_open()) {
            Reaction::Retry => return state.bucket.handle_failure(cx),
            Reaction::RetryOnBudget(throttle) => return self.retry_on_budget(state, throttle, failure, cx),
            Reaction::GiveUp => {}
            Reaction::GiveUpAndRead => state.bucket.doubt_layout(),
        }
        state.bucket.handle_failure(cx);
        state.fail_requests(failure);
        state.end_flushes(Err(failure));
        if let Some(job) = &mut state.job {
            job.until = Instant::now();
        }
    }

    fn retry_on_budget(&self, state: &mut State, throttle: Throttle, failure: &Failure, cx: &Context) {
        let Slot { node, id, .. } = self.slot;
        let mut health = node.table.monitor.health();
        let is_blameless = health.retries.is_crowded_by_strangers();
        let Some(throttles) = state.bucket.handle_throttle(throttle, is_blameless, cx) else { return };
        let is_granted = health.retries.handle_throttle(&id.entity, &mut state.rank, throttles, node.host.steady());
        drop(health);
        state.bucket.handle_retry(is_granted, cx);
        if !is_granted {
            state.fail_requests(failure);
        }
    }
}
