//! When refunds and debts are written.
//!
//! A busy node keeps both for a while, so that its next requests spend the one and its next prefetch pays the other. A
//! small one may wait for as long as a purse lasts, and a large one for a hold.

use std::ops::Range;

use super::state::State;
use super::step::Step;
use super::writer::{Draft, Writer};
use crate::ledger::time::Nanos;
use crate::ledger::{Claim, Credit, Length, Plan, Purpose, Receipt, Weight};
use crate::strategy::tuning;
use crate::strategy::{Context, Event};

#[derive(Debug, Default)]
pub(super) struct Settlements {
    /// When the oldest debt must be written.
    debt_due: Nanos,
    /// Whether a debt was written last, so that the next write is for whoever waits.
    pub(super) has_debt_had_turn: bool,
    /// Whether a refund is on its way, which is then in neither the purse nor the last image.
    pub(super) is_crediting: bool,
    /// Counts the rounds of payments that began after a clean one. Each takes all that is owed, once the last has
    /// ended.
    pub(super) payment_rounds: u8,
    /// Whether a write of the latest round has failed, so that its debt may be owed again.
    pub(super) has_round_failed: bool,
}

impl Settlements {
    /// Moves a request from the costs that it was `charged` to its `finals`.
    pub(super) fn settle(
        &mut self,
        state: &mut State,
        plan: &Plan,
        receipt: &mut Receipt,
        [charged, finals]: [&[u64]; 2],
        cx: &Context,
    ) {
        for (position, rule) in plan.rules.iter().enumerate() {
            if finals[position] == charged[position] {
                continue;
            }
            let need = state.need(rule, charged[position], receipt.admitted_at(), cx);
            let due = cx.now + delay(state, need.account, need.weight - rule.weight(finals[position]), cx);
            let was_owing = state.ledger.owes();
            let debt = receipt.settle(&mut state.ledger, (position, &need), finals[position], due, cx.now);
            if state.account(&need).owed().is_positive() {
                self.debt_due = if was_owing { self.debt_due.min(due) } else { due };
            }
            state.tell(Event::Overran(need.account, debt), cx);
            state.watch_purse(need.account, cx);
        }
    }

    /// Makes every debt and every slice due.
    pub(super) fn hurry(&mut self, state: &mut State, now: Nanos) {
        self.debt_due = now;
        state.ledger.give_up_purses(now);
    }

    pub(super) fn next_due(&self, state: &State) -> Option<Nanos> {
        state.ledger.first_slice_due().into_iter().chain(state.ledger.owes().then_some(self.debt_due)).min()
    }

    /// Whether a debt or a refund should be written now.
    pub(super) fn is_due(&self, state: &State, cx: &Context) -> bool {
        !state.ledger.payments().is_empty()
            || self.next_due(state).is_some_and(|due| !not_due(state, cx).contains(&due))
    }

    /// Whether all has been written that was due when `payment_rounds` was `round`. New debts may come without end.
    pub(super) fn has_written_since(&self, round: u8, state: &State, cx: &Context) -> bool {
        let is_refund_due = || state.ledger.first_slice_due().is_some_and(|due| !not_due(state, cx).contains(&due));
        !self.is_crediting
            && (!self.is_due(state, cx) || (self.payment_rounds.wrapping_sub(round) > 1 && !is_refund_due()))
    }

    /// Writes debt before a claim, but not twice running: new debts may come faster than the table answers.
    pub(super) fn debt_step(
        &mut self,
        state: &mut State,
        writer: &mut Writer,
        is_claim_wanted: bool,
        is_retry: bool,
        cx: &Context,
    ) -> Option<Step> {
        if is_claim_wanted && self.has_debt_had_turn {
            return None;
        }
        // A debt that can wait for longer than a hold is small, and is paid out of the prefetch.
        let is_large = self.debt_due <= cx.now + state.horizon(cx).hold;
        let is_time = (is_claim_wanted && is_large) || !not_due(state, cx).contains(&self.debt_due);
        if is_time && state.ledger.owes() && state.ledger.payments().is_empty() {
            start_payments(state, cx.now);
            let was_clean = !std::mem::take(&mut self.has_round_failed);
            self.payment_rounds = self.payment_rounds.wrapping_add(was_clean.into());
        }
        let mut claims = Vec::new();
        for number in 0..state.ledger.payments().len() {
            let payment = &state.ledger.payments()[number];
            let (shard, proof) = (payment.shard(), Some(payment.proof()));
            let wants: Vec<_> =
                state.ledger.accounts().iter().map(|account| payment.weight(account.timeline())).collect();
            let (start, is_just_seen) = (writer.first_try(cx), Some(is_retry && writer.has_news_of(state, shard)));
            let draft = Draft { shard, purpose: Purpose::Debt, wants: &wants, start, prefetch: None, is_just_seen };
            claims.push(Claim { proof, ..writer.claim(state, draft, cx) });
        }
        (!claims.is_empty()).then_some(Step::Claim(claims))
    }
}

/// As long a wait for a `refund`, or below zero a debt, as the strategy advises and the guarantees allow.
fn delay(state: &mut State, account: usize, refund: Weight, cx: &Context) -> Nanos {
    if !cx.keeps_purses() {
        return 0;
    }
    let (strategy, mut view) = state.consult(cx);
    let (advised, horizon) = (strategy.settlement_delay(account, refund, &mut view), state.horizon(cx));
    let account = &state.ledger.accounts()[account];
    let most = account.most_in_hand(horizon.most_ahead(), cx.now);
    let is_small = (Weight::ZERO - most..=most).contains(&(account.held(cx.now) + refund));
    advised.clamp(0, if is_small { horizon.longest_kept() } else { horizon.hold })
}

fn start_payments(state: &mut State, now: Nanos) {
    let (latest, count) = (state.ledger.shards().latest(), state.ledger.shards().layout().count());
    let mut spread = 1;
    for account in state.ledger.accounts() {
        let part = (account.capacity() / tuning::DEBT_PARTS_OF_A_SHARD).max(Length::new(1));
        spread = spread.max(latest.length(account.owed()).get() / part.get() + 1);
    }
    state.ledger.start_payments(spread.try_into().unwrap_or(count), &mut state.rng, now);
}

/// Drops the slices that are due and not worth a write. Waiters may still need any of them, so there must be none.
pub(super) fn discard_worthless(state: &mut State, cx: &Context) {
    let (not_due, soon) = (not_due(state, cx), cx.now + state.horizon(cx).reach());
    Credit::discard_worthless(&mut state.ledger, &not_due, soon, cx.now);
}

pub(super) fn credit_step(state: &mut State, writer: &mut Writer, cx: &Context) -> Option<Step> {
    discard_worthless(state, cx);
    let not_due = not_due(state, cx);
    let mut credit = Credit::withdraw(&mut state.ledger, &not_due, &mut state.rng, cx.now)?;
    credit.writes = writer.count_write();
    Some(Step::Credit(credit))
}

/// The due times that can still wait. A later one was set before the clock went back, or before the horizon drew in.
fn not_due(state: &State, cx: &Context) -> Range<Nanos> {
    let horizon = state.horizon(cx);
    let longest = if cx.is_lasting { horizon.longest_kept() + horizon.hold } else { 0 };
    cx.now + 1..cx.now + 1 + longest
}
