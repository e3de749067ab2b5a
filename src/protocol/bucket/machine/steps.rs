//! Chooses the bucket's next call to the table.

use super::Bucket;
use crate::ledger::time::Nanos;
use crate::protocol::bucket::ask::Answer;
use crate::protocol::bucket::queue::Queue;
use crate::protocol::bucket::settlement;
use crate::protocol::bucket::step::Step;
use crate::protocol::bucket::throttling::Throttling;
use crate::strategy::Context;

impl<T> Bucket<T> {
    /// Answers the waiters that can be answered, and says what to do next. The caller reports how that step went
    /// before it asks for another.
    pub(crate) fn next_step(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) -> Step {
        (self.is_step_overtaken, self.settlements.is_crediting) = (false, false);
        // A node that may freeze after any response reshards while its request still waits.
        if !cx.is_lasting
            && let Some(step) = self.reshard_step(cx)
        {
            return step;
        }
        if self.queue.is_empty() {
            settlement::discard_worthless(&mut self.state, cx);
        }
        self.close_unused_accounts(cx);
        loop {
            let may_refuse = !self.seal_wait.changes_levels();
            let shedding = self.throttling.as_ref().and_then(|throttling| throttling.shedding(cx.now));
            self.queue.serve(&mut self.state, may_refuse, shedding, cx, answers);
            self.settlements.has_debt_had_turn &= answers.is_empty();
            if self.queue.is_empty() && self.state.ledger.owes() {
                self.state.ledger.pay_from_purses(cx.now);
            }
            if let Some(step) = self.reshard_step(cx) {
                return step;
            }
            if self.queue.is_empty() && !self.wants_step() && !self.has_settlement_due(cx) {
                self.queue = Queue::default();
                self.writer.start_afresh();
                return self.next_due().map_or(Step::Rest, |due| Step::Sleep(due - cx.now));
            }
            if let Some(throttling) = &self.throttling
                && let Some(wait) = throttling.remaining(!self.queue.is_empty() || !cx.is_lasting, cx.now)
            {
                return Step::Sleep(wait);
            }
            // With no step, a waiter was refused or something wanted was dropped, so the loop ends.
            if let Some(step) = self.layout_step(cx).or_else(|| self.write_step(cx, answers)) {
                return step;
            }
        }
    }

    fn reshard_step(&mut self, cx: &Context) -> Option<Step> {
        let (shift, shards) = (self.wanted_shift.take()?, self.state.ledger.shards());
        let step = Step::Reshard { epoch: shards.layout().epoch, shift, amounts: Default::default() };
        shards.is_layout_trusted(cx.now).then_some(step)
    }

    /// The step that must come before any write: learning the layout and the time, or waiting out a reshard.
    fn layout_step(&mut self, cx: &Context) -> Option<Step> {
        if cx.is_clock_checked
            && let Some(step) = self.seal_wait.next_step(cx)
        {
            return Some(step);
        }
        let first = self.state.ledger.shards().layout().shard(0);
        (self.needs_layout(cx.now) || !cx.is_clock_checked)
            .then(|| Step::Read { shards: vec![first], consistent: true })
    }

    /// The most urgent write, or the read that prepares it.
    fn write_step(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) -> Option<Step> {
        let Self { state, queue, writer, settlements, throttling, .. } = self;
        if let Some(step) = state.raise_step(cx.now) {
            return Some(step);
        }
        let is_claim_wanted = !queue.is_empty() || state.is_prefetch_due();
        let is_retry = writer.has_failed() || throttling.as_deref().is_some_and(Throttling::is_failing);
        if let Some(step) = settlements.debt_step(state, writer, is_claim_wanted, is_retry, cx) {
            return Some(step);
        }
        if !queue.is_empty() {
            return writer.waiter_step(state, queue, cx, answers);
        }
        if state.is_prefetch_due()
            && let Some(step) = writer.prefetch_step(state, cx)
        {
            return Some(step);
        }
        if let Some(step) = settlement::credit_step(state, writer, cx) {
            settlements.is_crediting = true;
            return Some(step);
        }
        state.descriptions.is_outdated().then(|| writer.describe_step(state, cx))
    }

    /// Whether a step is wanted though no request waits.
    #[inline]
    pub(crate) fn wants_step(&self) -> bool {
        self.state.is_prefetch_due() || self.state.descriptions.is_outdated()
    }

    pub(crate) fn has_settlement_due(&self, cx: &Context) -> bool {
        self.settlements.is_due(&self.state, cx)
    }

    /// The mark by which [`has_settled_since`](Self::has_settled_since) knows this moment.
    pub(crate) fn payment_round(&self) -> u8 {
        self.settlements.payment_rounds
    }

    pub(crate) fn has_settled_since(&self, round: u8, cx: &Context) -> bool {
        self.settlements.has_written_since(round, &self.state, cx)
    }

    /// When the next debt or refund must be written.
    pub(crate) fn next_due(&self) -> Option<Nanos> {
        self.settlements.next_due(&self.state)
    }

    /// Whether the table has yet to hear of a debt or a refund.
    pub(crate) fn is_unsettled(&self) -> bool {
        self.state.ledger.has_debt() || self.state.ledger.first_slice_due().is_some()
    }

    /// Whether the next write would have to wait for a read of shard 0.
    pub(crate) fn needs_layout(&self, now: Nanos) -> bool {
        !self.state.ledger.shards().is_layout_trusted(now)
    }

    /// Processes that were restored from one snapshot would otherwise choose the same shards and epochs.
    pub(crate) fn reseed(&mut self, seed: u64) {
        self.state.rng.seed(seed);
    }
}
