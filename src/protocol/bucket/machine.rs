//! The bucket as its callers see it.

use super::admission::{self, Place};
use super::ask::{Answer, Ask, Outlook};
use super::queue::{Queue, Waiter};
use super::seal_wait::SealWait;
use super::settlement::{self, Settlements};
use super::state::{MOST_ACCOUNTS, State};
use super::step::Step;
use super::throttling::Throttling;
use super::writer::Writer;
use crate::ledger::time::Nanos;
use crate::ledger::{
    Alone, Balances, Claim, Credit, Image, LocalShares, MOST_SHIFT, Need, Plan, Purpose, Receipt, Rule, Shard, Verdict,
    Weight, Written,
};
use crate::model::{Balance, Class, Failure, FailureMode, Throttle};
use crate::strategy::tuning;
use crate::strategy::{Advisor, Context, Event, Search};

/// `T` is whatever the caller needs in order to answer a waiting request.
#[derive(Debug)]
pub(crate) struct Bucket<T> {
    state: State,
    queue: Queue<T>,
    writer: Writer,
    settlements: Settlements,
    /// Only once a call has been throttled or has failed.
    throttling: Option<Box<Throttling>>,
    seal_wait: SealWait,
    wanted_shift: Option<u8>,
    /// Whether an operator's change has come since the last step was given out.
    is_step_overtaken: bool,
    /// Only in an outage.
    local_shares: Option<Box<LocalShares>>,
}

/// Requests.
impl<T> Bucket<T> {
    pub(crate) fn new(seed: u64, hostile_seed: Option<u64>) -> Self {
        let (queue, writer, settlements, throttling, seal_wait) = Default::default();
        let state = State::new(seed, Advisor::new(hostile_seed));
        Self {
            state,
            queue,
            writer,
            settlements,
            throttling,
            seal_wait,
            wanted_shift: None,
            is_step_overtaken: false,
            local_shares: None,
        }
    }

    /// Admits the usual request, which nobody is ahead of and which the ledger [plainly covers](Receipt::draw_plainly).
    /// Otherwise it changes nothing. It is a short way to what [`answer`](Self::answer) would do.
    #[inline]
    pub(crate) fn admit_plainly(&mut self, plan: &Plan, costs: &[u64], receipt: &mut Receipt, cx: &Context) -> bool {
        self.queue.is_empty() && self.state.draw_plainly(plan, costs, receipt, cx)
    }

    /// Answers a request if that needs no call.
    pub(crate) fn answer(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        // Requests that are refused from memory open accounts too, and take no step that would close them.
        if self.state.ledger.accounts().len() > MOST_ACCOUNTS && self.queue.is_empty() {
            self.close_unused_accounts(cx);
        }
        let needs = self.state.needs_on_arrival(ask, !self.queue.is_empty(), cx);
        match self.verdict(&needs, cx.now) {
            Verdict::Covered => {
                self.record_demand(&needs, cx);
                admission::admit(&mut self.state, &needs, cx.now, cx)
            }
            Verdict::NoRoom => {
                if ask.can_fit() {
                    self.record_demand(&needs, cx);
                }
                Some(admission::refuse(&mut self.state, ask, &needs, Place::Arriving, cx))
            }
            Verdict::NeedsTable => self.throttling.as_ref()?.shedding(cx.now).map(Answer::Shed),
        }
    }

    /// Looks at a request and takes nothing.
    pub(crate) fn outlook(&mut self, ask: &Ask, cx: &Context) -> Outlook {
        let needs = self.state.needs_on_arrival(ask, !self.queue.is_empty(), cx);
        // With others in the queue the room may be gone by its turn.
        let is_roomy = |need: &Need<'_>| {
            let (account, queued) = (self.state.account(need), self.queue.len() as i128);
            let margin = if queued > 0 { account.capacity().whole() / 2 } else { Weight::ZERO };
            account.available(cx.now) - margin >= need.weight * (queued + 1)
        };
        match self.verdict(&needs, cx.now) {
            Verdict::Covered => Outlook::Covered,
            Verdict::NoRoom => Outlook::Refused,
            Verdict::NeedsTable if !self.state.strategy().is_contended() && needs.iter().all(is_roomy) => {
                Outlook::Likely
            }
            Verdict::NeedsTable => Outlook::Doubtful,
        }
    }

    /// What can be said at once to a request that has just come.
    fn verdict(&self, needs: &[Need<'_>], now: Nanos) -> Verdict {
        if !needs.iter().all(|need| need.rule.may_fit(need.cost)) {
            return Verdict::NoRoom;
        }
        // Levels that are about to be changed are no ground to refuse. A node that refused on them would never finish the
        // reshard of an operator who died.
        let is_changing = self.state.is_raise_due() || self.seal_wait.changes_levels();
        let is_fresh = self.state.ledger.shards().is_fresh(now) && !is_changing;
        match admission::judge(&self.state, needs, Place::Arriving, now, is_fresh, now) {
            Verdict::Covered if self.queue.is_empty() => Verdict::Covered,
            Verdict::NoRoom if is_fresh => Verdict::NoRoom,
            _ => Verdict::NeedsTable,
        }
    }

    /// Queues a request that [`answer`](Self::answer) has just left open.
    pub(crate) fn join(&mut self, token: T, ask: Ask, began: Nanos, cx: &Context) {
        // One that no full bucket holds is most likely refused, and must not hold back or size anything for others.
        if ask.can_fit() {
            for need in self.state.needs(&ask, cx) {
                self.state.tell(Event::Requested(need.account, need.weight), cx);
                self.state.tell(Event::Queued(need.account, need.weight), cx);
            }
        }
        let search = Search { joined: self.state.ledger.shards().round(), ..Search::default() };
        self.queue.push(Waiter { token, ask, began, search });
    }

    fn record_demand(&mut self, needs: &[Need<'_>], cx: &Context) {
        for need in needs {
            self.state.tell(Event::Requested(need.account, need.weight), cx);
        }
    }

    pub(crate) fn retain_waiters(&mut self, keep: impl FnMut(&T) -> bool) {
        self.queue.retain(keep);
    }

    /// Empties the queue, for a failure that waiting will not cure.
    pub(crate) fn take_waiters(&mut self) -> impl Iterator<Item = T> + use<T> {
        let mut queue = std::mem::take(&mut self.queue);
        std::iter::from_fn(move || Some(queue.pop()?.token))
    }

    /// Moves a request from the costs that it was charged to `finals`. What is given back leaves the receipt.
    pub(crate) fn settle(&mut self, plan: &Plan, receipt: &mut Receipt, charged: &[u64], finals: &[u64], cx: &Context) {
        match (receipt.alone(), &mut self.local_shares) {
            (None, _) => self.settlements.settle(&mut self.state, plan, receipt, [charged, finals], cx),
            (Some(_), Some(shares)) => shares.settle(plan, receipt, [charged, finals], cx.now),
            (Some(_), None) => {}
        }
    }

    /// The figures of each rule, for a request that another bucket has refused.
    pub(crate) fn balances(&mut self, ask: &Ask, cx: &Context) -> Balances {
        let needs = self.state.needs(ask, cx);
        needs.iter().map(|need| Balance { wait_nanos: 0, ..self.state.ledger.balance(need, cx.now) }).collect()
    }

    /// What the node has in hand of `rule`, less its debt. The table knows of neither.
    pub(crate) fn held(&self, rule: &Rule, now: Nanos) -> Weight {
        let ledger = &self.state.ledger;
        ledger.find(rule, now).map_or(Weight::ZERO, |account| ledger.accounts()[account].held(now))
    }
}

/// Requests while the table is out of reach.
impl<T> Bucket<T> {
    /// What the failure `mode` makes of a request. `None` admits it and charges nothing.
    pub(crate) fn answer_in_outage(
        &mut self,
        ask: &Ask,
        mode: FailureMode,
        past_outages: u32,
        cx: &Context,
    ) -> Option<Answer> {
        // In any mode, a cost above a limit's amount is refused, unless top-ups were last known to cover it.
        let (needs, ledger) = (self.state.needs(ask, cx), &self.state.ledger);
        let balances: Balances = needs.iter().map(|need| ledger.balance(need, cx.now)).collect();
        if balances.iter().any(|balance| balance.wait_nanos == Balance::NEVER) {
            return Some(Answer::Refused(balances));
        }
        let FailureMode::Local { nodes } = mode else { return None };
        let drawn = self.local_shares.get_or_insert_default().draw(
            ledger,
            &needs,
            Alone { nodes, outage: past_outages },
            cx.now,
        );
        Some(drawn.map_or_else(Answer::Refused, Answer::Admitted))
    }

    /// Whether forgetting the bucket would give a tenant a second share in one outage.
    pub(crate) fn has_share_in_use(&self, now: Nanos) -> bool {
        self.local_shares.as_ref().is_some_and(|shares| shares.is_in_use(tuning::LOCAL_SHARE_LIFE, now))
    }
}

/// Steps.
impl<T> Bucket<T> {
    /// Answers the waiters that can be answered, and says what to do next. The caller reports how that step went
    /// before it asks for another.
    pub(crate) fn next_step(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) -> Step {
        self.is_step_overtaken = false;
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
            return Some(step);
        }
        state.descriptions.is_outdated().then(|| writer.describe_step(state, cx))
    }

    fn close_unused_accounts(&mut self, cx: &Context) {
        self.state.close_unused_accounts(cx);
        if let Some(shares) = &mut self.local_shares {
            shares.follow(&self.state.ledger);
        }
    }

    /// Whether a step is wanted though no request waits.
    #[inline]
    pub(crate) fn wants_step(&self) -> bool {
        self.state.is_prefetch_due() || self.state.descriptions.is_outdated()
    }

    pub(crate) fn has_settlement_due(&self, cx: &Context) -> bool {
        self.settlements.is_due(&self.state, cx)
    }

    /// When the next debt or refund must be written.
    pub(crate) fn next_due(&self) -> Option<Nanos> {
        self.settlements.next_due(&self.state)
    }

    pub(crate) fn has_debt(&self) -> bool {
        self.state.ledger.has_debt()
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

/// Replies and failures.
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
        match self.queue.first() {
            Some(first) if image.seal.is_some() => first.search = Search { misses: 0, losses: 0, ..first.search },
            Some(first) => first.search.misses = first.search.misses.saturating_add(is_miss.into()),
            None => {}
        }
        image.seal.is_none()
    }

    /// Notes a claim that got no answer. If it was applied all the same, its units are lost; they are never used.
    pub(crate) fn handle_lost_claim(&mut self, claim: &Claim, may_be_applied: bool) {
        self.writer.handle_no_answer(claim.shard, may_be_applied);
        if claim.purpose == Purpose::Debt {
            self.settlements.has_debt_had_turn = true;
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
