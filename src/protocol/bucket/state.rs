//! A bucket's ledger and its strategy, kept in step: whatever happens to one, the other is told.

use fastrand::Rng;
use smallvec::SmallVec;

use super::ask::Ask;
use super::describe::Descriptions;
use super::raise;
use super::step::Step;
use crate::ledger::time::Nanos;
use crate::ledger::{Account, ByTimeline, Claim, Draw, Image, Ledger, Length, Need, Rule, Shard};
use crate::strategy::tuning;
use crate::strategy::{Advisor, Context, Event, Horizon, Strategy, View};

/// Callers can make up limits without end. Past this many, those with nothing to settle are forgotten at once.
pub(super) const MOST_ACCOUNTS: usize = 64;

/// One for each rule of a request's plan.
pub(super) type Needs<'a> = SmallVec<[Need<'a>; 3]>;

#[derive(Debug)]
pub(super) struct State {
    pub(super) ledger: Ledger,
    pub(super) rng: Rng,
    pub(super) descriptions: Descriptions,
    advisor: Advisor,
    /// Whether the last image shows units that a smaller burst claimed, so that it understates the room.
    is_raise_due: bool,
    is_prefetch_due: bool,
}

impl State {
    pub(super) fn new(seed: u64, advisor: Advisor) -> Self {
        let (ledger, descriptions) = Default::default();
        Self { ledger, rng: Rng::with_seed(seed), descriptions, advisor, is_raise_due: false, is_prefetch_due: false }
    }

    pub(super) fn strategy(&self) -> &dyn Strategy {
        &*self.advisor
    }

    /// The strategy, and what it may look at.
    pub(super) fn consult<'a>(&'a mut self, cx: &'a Context) -> (&'a mut dyn Strategy, View<'a>) {
        (&mut *self.advisor, View { ledger: &self.ledger, cx, rng: &mut self.rng })
    }

    pub(super) fn tell(&mut self, event: Event<'_>, cx: &Context) {
        let (strategy, mut view) = self.consult(cx);
        strategy.observe(event, &mut view);
    }

    pub(super) fn horizon(&self, cx: &Context) -> Horizon {
        Horizon::of(&self.ledger, cx)
    }

    pub(super) fn account(&self, need: &Need<'_>) -> &Account {
        &self.ledger.accounts()[need.account]
    }

    /// What `rule` needs of the account that it had at `time`, which is opened if need be.
    pub(super) fn need<'a>(&mut self, rule: &'a Rule, cost: u64, time: Nanos, cx: &Context) -> Need<'a> {
        let account = self.ledger.find(rule, time).unwrap_or_else(|| self.open(rule, time, cx));
        Need { rule, cost, weight: rule.weight(cost), account }
    }

    #[cold]
    fn open(&mut self, rule: &Rule, time: Nanos, cx: &Context) -> usize {
        let account = self.ledger.open(rule, time, cx.now);
        self.tell(Event::Opened, cx);
        self.check_for_raise(account, cx.now);
        account
    }

    /// What a request needs now. Its accounts take on its limits.
    pub(super) fn needs<'a>(&mut self, ask: &'a Ask, cx: &Context) -> Needs<'a> {
        let mut needs = Needs::new();
        for (rule, cost) in ask.rules() {
            let need = self.need(rule, cost, cx.now, cx);
            if self.ledger.follow(need.account, rule, cx.now) {
                self.tell(Event::LimitChanged(need.account), cx);
            }
            needs.push(need);
        }
        needs
    }

    /// The same for a request that has just come, whose bursts are therefore the latest.
    #[inline]
    pub(super) fn needs_on_arrival<'a>(&mut self, ask: &'a Ask, has_waiters: bool, cx: &Context) -> Needs<'a> {
        let needs = self.needs(ask, cx);
        for need in &needs {
            // Charges may go on bringing both amounts, and those who wait may have brought the larger.
            let patience = if need.rule.source.is_code() { tuning::ACCOUNT_LIFE } else { 0 };
            if self.ledger.adopt_burst(need, (!has_waiters).then_some(patience), cx.now) {
                self.check_for_raise(need.account, cx.now);
            }
        }
        needs
    }

    pub(super) fn close_unused_accounts(&mut self, may_end_periods: bool, cx: &Context) {
        let life = if self.ledger.accounts().len() > MOST_ACCOUNTS { 1 } else { tuning::ACCOUNT_LIFE };
        while let Some(account) = self.ledger.close_one(life, may_end_periods && cx.is_clock_checked, cx.now) {
            self.tell(Event::Closed(account), cx);
        }
    }

    /// Takes in an image of a shard of the current epoch. `reply` is the claim that it answers, and whether that
    /// applied.
    pub(super) fn handle_image(&mut self, shard: Shard, image: &Image, reply: Option<(&Claim, bool)>, cx: &Context) {
        let (claim, applied) = reply.map_or((None, false), |(claim, applied)| (Some(claim), applied));
        self.tell(Event::Replied { shard, image, claim, applied }, cx);
        let own = |timeline: &_| {
            let part = claim.filter(|_| applied).and_then(|claim| claim.part(timeline));
            part.map_or(Length::ZERO, |part| part.debit.length())
        };
        self.ledger.handle_image(shard, image, own, cx.now);
        // A claim that was applied has described its own limits.
        self.descriptions = if applied { Descriptions::default() } else { Descriptions::on(image) };
        self.is_raise_due = !self.raises(cx.now).is_empty();
        self.tell(Event::Updated, cx);
    }

    #[inline(always)]
    pub(super) fn draw_plainly(&mut self, rule: &Rule, cost: u64, cx: &Context) -> Option<Draw> {
        let draw = Draw::take(&mut self.ledger, rule, cost, cx.now)?;
        let (strategy, mut view) = self.consult(cx);
        if strategy.handle_admission(draw.account, draw.weight, &mut view) {
            self.is_prefetch_due = true;
        }
        Some(draw)
    }

    /// Asks for a prefetch if the purse of `account` has run low.
    pub(super) fn watch_purse(&mut self, account: usize, cx: &Context) {
        if !self.is_prefetch_due {
            let (strategy, mut view) = self.consult(cx);
            self.is_prefetch_due = strategy.is_running_low(account, &mut view);
        }
    }

    pub(super) fn is_prefetch_due(&self) -> bool {
        self.is_prefetch_due
    }

    pub(super) fn end_prefetch(&mut self) {
        self.is_prefetch_due = false;
    }

    pub(super) fn is_raise_due(&self) -> bool {
        self.is_raise_due
    }

    fn check_for_raise(&mut self, account: usize, now: Nanos) {
        self.is_raise_due |= raise::is_needed(&self.ledger, &self.ledger.accounts()[account], &self.descriptions, now);
    }

    fn raises(&self, now: Nanos) -> ByTimeline<u64> {
        let accounts = self.ledger.accounts().iter();
        let raised = accounts.filter(|account| raise::is_needed(&self.ledger, account, &self.descriptions, now));
        raised.map(|account| (account.timeline().clone(), account.burst())).collect()
    }

    /// It must come before any claim or debt, whose mark would hide what the smaller burst has claimed.
    pub(super) fn raise_step(&mut self, now: Nanos) -> Option<Step> {
        if !std::mem::take(&mut self.is_raise_due) {
            return None;
        }
        let (amounts, layout) = (self.raises(now), self.ledger.shards().layout());
        (!amounts.is_empty()).then_some(Step::Reshard { epoch: layout.epoch, shift: layout.shift, amounts })
    }
}
