//! Takes in how a step went, and word of an operator's change.

use super::Bucket;
use crate::ledger::{Claim, Credit, Image, MOST_SHIFT, Purpose, Shard, Written};
use crate::model::{Class, Failure, Throttle};
use crate::protocol::bucket::queue::Queue;
use crate::strategy::{Context, Event, Search};

impl<T> Bucket<T> {
    /// Takes in an image that a read or a reshard brought.
    pub(crate) fn handle_image(&mut self, shard: Shard, image: Image, cx: &Context) {
        self.observe(shard, &image, None, cx);
    }

    pub(crate) fn handle_credit(&mut self, credit: Credit, written: Written, cx: &Context) {
        let shard = credit.shard;
        credit.handle_reply(&mut self.state.ledger, &written);
        self.observe(shard, &written.image, None, cx);
    }

    pub(crate) fn handle_claim(&mut self, claim: &Claim, written: Written, cx: &Context) {
        self.local_shares = None;
        if claim.purpose == Purpose::Debt {
            self.settlements.has_round_failed |= !written.applied;
            self.state.ledger.handle_payment(claim.shard, &written);
        }
        claim.deposit(&mut self.state.ledger, &written, cx.now);

        let Written { applied, image } = written;
        if !applied
            && has_lost_a_race(claim, &image)
            && let Some(first) = self.queue.first()
        {
            first.search.losses = first.search.losses.saturating_add(1);
        }
        let is_open = self.observe(claim.shard, &image, Some((claim, applied)), cx);
        if applied {
            self.handle_applied(claim, &image, is_open, cx);
        } else {
            let met_reshard = !is_open || claim.shard.shift != self.state.ledger.shards().layout().shift;
            self.writer.handle_failed_condition(claim, met_reshard);
        }
        if self.is_step_overtaken && claim.purpose == Purpose::Prefetch {
            self.settlements.hurry(&mut self.state, cx.now);
        }
    }

    fn handle_applied(&mut self, claim: &Claim, image: &Image, is_open: bool, cx: &Context) {
        self.writer.handle_applied(self.state.ledger.shards().round());
        self.settlements.has_debt_had_turn = claim.purpose == Purpose::Debt;
        if let Some(throttling) = &mut self.throttling {
            throttling.handle_applied();
        }
        if matches!(claim.purpose, Purpose::Waiters | Purpose::Prefetch) {
            self.state.end_prefetch();
        }
        if claim.kept_for > 0 {
            self.state.ledger.keep_quotas_until(cx.now + claim.kept_for, cx.now);
        }
        let lacks_parts = self.queue.is_gathering()
            && self.queue.shortfall(&self.state.ledger, cx.now).iter().any(|want| want.is_positive());
        let is_patient = self.queue.first().is_some_and(|first| first.ask.is_patient);
        self.state.tell(Event::Claimed { claim, image, is_gathering: lacks_parts, is_patient }, cx);
        if is_open {
            let (strategy, mut view) = self.state.consult(cx);
            // A reshard in the middle of gathering would round the parts, and leave no shard to give them back to.
            let shift = strategy.reshard(claim, image, &mut view).filter(|_| !lacks_parts);
            self.wanted_shift = shift.map(|shift| shift.min(cx.most_shift).min(MOST_SHIFT));
        }
    }

    /// Says whether the image is of an open shard of the current epoch.
    fn observe(&mut self, shard: Shard, image: &Image, reply: Option<(&Claim, bool)>, cx: &Context) -> bool {
        if let Some(throttling) = &mut self.throttling {
            throttling.handle_answer();
        }
        if !self.state.ledger.shards().is_current(shard) {
            return false;
        }
        let epoch = self.state.ledger.shards().layout().epoch;
        self.state.handle_image(shard, image, reply, cx);
        if shard.index == 0 {
            self.seal_wait.handle_image(image, &mut self.state.rng, cx);
        }
        let (ledger, shard) = (&self.state.ledger, self.state.ledger.shards().latest());
        let is_miss =
            !matches!(reply, Some((_, true))) && !ledger.has_room(shard, &self.queue.shortfall(ledger, cx.now), cx.now);
        if image.seal.is_some() {
            self.wanted_shift = None;
            self.writer.start_afresh();
        }
        // What the old shards lacked says nothing of the new ones.
        let is_resharded = image.seal.is_some() || (epoch != 0 && ledger.shards().layout().epoch != epoch);
        match self.queue.first() {
            Some(first) if is_resharded => first.search = Search { misses: 0, losses: 0, ..first.search },
            Some(first) => first.search.misses = first.search.misses.saturating_add(is_miss.into()),
            None => {}
        }
        image.seal.is_none()
    }

    /// Notes a claim that got no answer. If it was applied all the same, its units are lost; they are never used.
    pub(crate) fn handle_lost_claim(&mut self, claim: &Claim, may_be_applied: bool) {
        self.writer.handle_no_answer(claim.shard, may_be_applied);
        if claim.purpose == Purpose::Debt {
            (self.settlements.has_debt_had_turn, self.settlements.has_round_failed) = (true, true);
            self.state.ledger.handle_lost_payment(claim.shard, may_be_applied);
        }
    }

    /// Notes a credit that got no answer. Unless it certainly was not applied and may yet be, it is lost: sending it
    /// again could refund twice.
    pub(crate) fn handle_lost_credit(&mut self, credit: Credit, failure: &Failure) {
        if !failure.is_unclear && failure.class != Class::Misconfigured {
            credit.cancel(&mut self.state.ledger);
        }
    }

    /// See [`Throttling::handle_throttle`].
    pub(crate) fn handle_throttle(&mut self, throttle: Throttle, is_blameless: bool, cx: &Context) -> Option<u8> {
        self.give_up_prefetch();
        self.throttling.get_or_insert_default().handle_throttle(throttle, is_blameless, &mut self.state, cx)
    }

    pub(crate) fn handle_retry(&mut self, is_granted: bool, cx: &Context) {
        self.throttling.get_or_insert_default().handle_retry(is_granted, &mut self.state, cx);
    }

    pub(crate) fn handle_failure(&mut self, cx: &Context) {
        self.give_up_prefetch();
        self.throttling.get_or_insert_default().handle_failure(&mut self.state, cx.now);
    }

    /// A prefetch is not worth a retry, unless a request waits for it.
    fn give_up_prefetch(&mut self) {
        if self.state.is_prefetch_due() && self.queue.is_empty() {
            self.writer.give_up_prefetch(&mut self.state);
        }
    }

    /// Notes that no more steps will be taken for now. Waiters are dropped, and a payment may be on its way.
    pub(crate) fn handle_stop(&mut self) {
        self.settlements.is_crediting = false;
        self.queue = Queue::default();
        for number in 0..self.state.ledger.payments().len() {
            self.state.ledger.handle_lost_payment(self.state.ledger.payments()[number].shard(), true);
        }
    }

    /// Takes in an operator's change, after which neither the purses nor the last image are to be relied on.
    pub(crate) fn handle_change(&mut self, cx: &Context) {
        self.is_step_overtaken = true;
        self.state.end_prefetch();
        self.settlements.hurry(&mut self.state, cx.now);
        self.doubt_levels();
    }

    /// Makes the bucket read shard 0 before it writes again.
    pub(crate) fn doubt_layout(&mut self) {
        self.state.ledger.doubt_layout();
    }

    /// Makes the bucket ask the table before it refuses again.
    pub(crate) fn doubt_levels(&mut self) {
        self.state.ledger.doubt_levels();
    }
}

/// Whether other nodes had emptied the shard. Only a rate refills, so only a race for one can go on without end.
fn has_lost_a_race(claim: &Claim, image: &Image) -> bool {
    let mut rates = claim.parts.iter().filter(|part| part.timeline.is_rate());
    let is_emptied = rates.any(|part| image.levels.get(&part.timeline) > Some(part.debit.highest()));
    is_emptied && claim.shard.shift > 0 && claim.purpose == Purpose::Waiters
}
