//! Turning advice into writes, and remembering how the last ones went.

use super::admission;
use super::ask::Answer;
use super::queue::{Queue, fits_one_write};
use super::raise;
use super::state::State;
use super::step::Step;
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Claim, Guess, Order, Purpose, Shard, Weight};
use crate::strategy::tuning;
use crate::strategy::{Ahead, Context, Prefetch, Route, Search, heat};

/// Keeps a count that a long run of failures has built up from splitting a bucket by itself.
const MOST_FAILED_WRITES: u16 = 1_000;

#[derive(Debug, Default)]
pub(super) struct Writer {
    /// When the claim that is being retried was first tried. Its floor stays there, or it would chase other writers.
    first_try: Option<Nanos>,
    /// The round of the last claim that was applied.
    claimed: u64,
    /// The conditions that have failed since. Each heats the shard, so the next write counts them on the item.
    failed_writes: u16,
    /// The shard of the last claim since then that got no answer.
    unanswered: Option<u16>,
    /// Whether that claim may have been applied, and no reply has come since.
    is_in_doubt: bool,
}

/// A claim before the ledger has put it in terms of levels.
pub(super) struct Draft<'a> {
    pub(super) shard: Shard,
    pub(super) purpose: Purpose,
    /// A weight for each account.
    pub(super) wants: &'a [Weight],
    pub(super) start: Nanos,
    pub(super) prefetch: Option<Prefetch>,
    /// Whether the shard's image has only just come. With `None` the image is trusted, and the strategy is not asked.
    pub(super) is_just_seen: Option<bool>,
}

impl Writer {
    /// The call that the first waiter needs, or `None` if it has been refused instead.
    pub(super) fn waiter_step<T>(
        &mut self,
        state: &mut State,
        queue: &mut Queue<T>,
        cx: &Context,
        answers: &mut Vec<(T, Answer)>,
    ) -> Option<Step> {
        let first = queue.first()?;
        let began = first.began;
        self.first_try = self.first_try.filter(|tried| began <= *tried && within(*tried, cx.deadline, cx.now));
        let search = Search {
            claimed: self.claimed,
            is_retry: self.first_try.is_some(),
            unanswered: self.unanswered,
            ..first.search
        };
        drop(state.needs(&first.ask, cx));
        let wants = queue.shortfall(&state.ledger, cx.now);

        let (strategy, mut view) = state.consult(cx);
        let step = match strategy.route(&search, &wants, &mut view) {
            Route::Claim { shard, is_just_seen } => Some(self.claim_for_queue(state, queue, shard, is_just_seen, cx)),
            Route::Read { shards, consistent } => {
                let layout = state.ledger.shards().layout();
                Some(Step::Read { shards: shards.into_iter().map(|index| layout.shard(index)).collect(), consistent })
            }
            Route::Gather { shards, at_once } => {
                queue.first()?.search.gathers = search.gathers.saturating_add(1);
                self.gather(state, wants, began, &shards, at_once, cx)
            }
            Route::StandBack(time) => {
                let (joined, gathers) = (state.ledger.shards().round(), search.gathers.saturating_add(1));
                queue.first()?.search = Search { joined, misses: 0, gathers, ..search };
                Some(Step::Sleep(time))
            }
            Route::Refuse => None,
        };
        if step.is_none() {
            let first = queue.pop()?;
            self.first_try = None;
            answers.push((first.token, admission::give_up(state, &first.ask, cx)));
        }
        step
    }

    /// Claims for as many whole requests as the shard has room for, in order, and prefetches on top.
    fn claim_for_queue<T>(
        &mut self,
        state: &mut State,
        queue: &Queue<T>,
        index: u16,
        is_just_seen: bool,
        cx: &Context,
    ) -> Step {
        let (shard, first_try) = (state.ledger.shards().layout().shard(index), *self.first_try.get_or_insert(cx.now));
        let (wants, start) = queue.batch(state, shard, first_try, cx);
        // An idle claim from now on succeeds whether or not a lost one has moved the level.
        let (start, is_just_seen) = if self.is_in_doubt { (cx.now, None) } else { (start, Some(is_just_seen)) };
        let prefetch = prefetch(state, Some(shard), &wants, first_try, cx);
        let purpose = if prefetch.is_some() { Purpose::Prefetch } else { Purpose::Waiters };
        let draft = Draft { shard, purpose, wants: &wants, start, prefetch, is_just_seen };
        Step::Claim(vec![self.claim(state, draft, cx)])
    }

    /// Claims in parts what no one shard holds. `None` if all of them together have too little.
    fn gather(
        &mut self,
        state: &mut State,
        mut left: Vec<Weight>,
        start: Nanos,
        order: &[u16],
        at_once: bool,
        cx: &Context,
    ) -> Option<Step> {
        let mut claims = Vec::new();
        for &index in order {
            let shard = state.ledger.shards().layout().shard(index);
            let mut part = Vec::new();
            for (account, left) in state.ledger.accounts().iter().zip(&mut left) {
                let taken = shard.weight(state.ledger.shards().room(shard, account, cx.now)).clamp(Weight::ZERO, *left);
                *left -= taken;
                part.push(taken);
            }
            if part.iter().any(|weight| weight.is_positive()) && (at_once || claims.is_empty()) {
                // Padding would take the room that the part needs.
                let draft =
                    Draft { shard, purpose: Purpose::Waiters, wants: &part, start, prefetch: None, is_just_seen: None };
                claims.push(self.claim(state, draft, cx));
            }
        }
        (!claims.is_empty() && left.iter().all(|left| !left.is_positive())).then_some(Step::Claim(claims))
    }

    /// A prefetch that no request waits for.
    pub(super) fn prefetch_step(&mut self, state: &mut State, cx: &Context) -> Option<Step> {
        let horizon = state.horizon(cx);
        let retried = self.first_try.filter(|tried| within(*tried, horizon.lead + horizon.hold / 2, cx.now));
        // A retry goes by the image that its failure brought.
        let (shard, first_try) = (retried.map(|_| state.ledger.shards().latest()), retried.unwrap_or(cx.now));
        let nothing = vec![Weight::ZERO; state.ledger.accounts().len()];
        let Some(prefetch) = prefetch(state, shard, &nothing, first_try, cx) else {
            self.give_up_prefetch(state);
            return None;
        };
        self.first_try = Some(first_try);
        let (shard, is_just_seen) = (state.ledger.shards().layout().shard(prefetch.shard), Some(retried.is_some()));
        let draft = Draft {
            shard,
            purpose: Purpose::Prefetch,
            wants: &nothing,
            start: first_try,
            prefetch: Some(prefetch),
            is_just_seen,
        };
        Some(Step::Claim(vec![self.claim(state, draft, cx)]))
    }

    pub(super) fn give_up_prefetch(&mut self, state: &mut State) {
        state.end_prefetch();
        self.first_try = None;
    }

    /// A claim of nothing, which only removes descriptions.
    pub(super) fn describe_step(&mut self, state: &mut State, cx: &Context) -> Step {
        let (shard, undescribed) = (state.ledger.shards().latest(), state.descriptions.take_outdated());
        let draft =
            Draft { shard, purpose: Purpose::Describe, wants: &[], start: cx.now, prefetch: None, is_just_seen: None };
        Step::Claim(vec![Claim { undescribed, ..self.claim(state, draft, cx) }])
    }

    pub(super) fn claim(&mut self, state: &mut State, draft: Draft<'_>, cx: &Context) -> Claim {
        let Draft { shard, purpose, wants, start, prefetch, is_just_seen } = draft;
        let mut guesses = Vec::new();
        for (index, want) in wants.iter().enumerate() {
            let ahead = prefetch.as_ref().map_or(Ahead { start, ..Ahead::default() }, |prefetch| prefetch.parts[index]);
            let weight = *want + ahead.extra;
            if !weight.is_positive() {
                continue;
            }
            let padded = (purpose == Purpose::Waiters).then(|| shard.length(weight));
            let (strategy, mut view) = state.consult(cx);
            let guess = match is_just_seen {
                Some(is_just_seen) if !ahead.gap.is_positive() => {
                    strategy.guess(index, padded, is_just_seen, &mut view)
                }
                _ => Guess::Idle(0),
            };
            guesses.push((index, weight, ahead, guess));
        }
        let mut orders = Vec::new();
        for (index, weight, Ahead { start, gap, .. }, guess) in guesses {
            let account = &state.ledger.accounts()[index];
            let guards_raise = self.failed_writes < tuning::GUARDED_TRIES
                && raise::is_allowed(&state.ledger, shard, account, &state.descriptions, cx.now);
            orders.push(Order { account, weight, start, gap, guess, guards_raise });
        }
        Claim {
            kept_for: prefetch.map_or(0, |prefetch| prefetch.kept_for),
            new_epoch: state.rng.u64(1..),
            writes: self.count_write(),
            checkpoint: heat::checkpoint(&state.ledger, shard, cx),
            ..Claim::new(&state.ledger, shard, purpose, &orders, cx.now)
        }
    }

    /// What the next write adds to the item's count.
    pub(super) fn count_write(&mut self) -> u32 {
        1 + u32::from(std::mem::take(&mut self.failed_writes))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed_writes > 0
    }

    /// When the write that is about to be made was first tried.
    pub(super) fn first_try(&mut self, cx: &Context) -> Nanos {
        self.first_try.take_if(|tried| !within(*tried, cx.deadline, cx.now));
        *self.first_try.get_or_insert(cx.now)
    }

    /// Whether an image of `shard` has come since the last claim that was applied.
    pub(super) fn has_news_of(&self, state: &State, shard: Shard) -> bool {
        state.ledger.shards().is_seen_since(shard.index, self.claimed)
    }

    pub(super) fn handle_applied(&mut self, round: u64) {
        (self.claimed, self.first_try, self.unanswered, self.is_in_doubt) = (round, None, None, false);
    }

    pub(super) fn handle_no_answer(&mut self, shard: Shard, may_be_applied: bool) {
        (self.unanswered, self.is_in_doubt) = (Some(shard.index), may_be_applied);
    }

    /// A write that met a reshard says nothing about the heat of the new shards.
    pub(super) fn handle_failed_condition(&mut self, claim: &Claim, met_reshard: bool) {
        let writes = u16::try_from(claim.writes).unwrap_or(u16::MAX);
        let total = self.failed_writes.saturating_add(writes).min(MOST_FAILED_WRITES);
        (self.failed_writes, self.is_in_doubt) = (if met_reshard { 0 } else { total }, false);
    }

    /// Makes the next claim a first try.
    pub(super) fn start_afresh(&mut self) {
        self.first_try = None;
    }
}

/// As much of the strategy's prefetch as the guarantees allow.
fn prefetch(
    state: &mut State,
    shard: Option<Shard>,
    wants: &[Weight],
    first_try: Nanos,
    cx: &Context,
) -> Option<Prefetch> {
    let (strategy, mut view) = state.consult(cx);
    let mut prefetch = strategy.prefetch(shard, wants, first_try, &mut view).filter(|_| cx.keeps_purses())?;
    let (horizon, mut totals) = (state.horizon(cx), Vec::new());
    prefetch.kept_for = prefetch.kept_for.clamp(0, horizon.longest_kept());
    prefetch.parts.resize(wants.len(), Ahead::default());
    for ((account, want), ahead) in state.ledger.accounts().iter().zip(wants).zip(&mut prefetch.parts) {
        let most = account.most_prefetched(*want, horizon.most_ahead(), cx.now);
        ahead.extra = ahead.extra.clamp(Weight::ZERO, most);
        ahead.gap = ahead.gap.clamp(Weight::ZERO, most - ahead.extra);
        totals.push(*want + ahead.extra);
    }
    (totals.iter().any(|total| total.is_positive()) && fits_one_write(&totals)).then_some(prefetch)
}
