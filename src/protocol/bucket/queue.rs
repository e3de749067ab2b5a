//! The requests that wait for the table, first come first served.

use std::collections::VecDeque;

use super::admission::{self, Place};
use super::ask::{Answer, Ask};
use super::state::State;
use crate::ledger::time::Nanos;
use crate::ledger::{Ledger, Rule, Shard, Verdict, Weight};
use crate::model::MOST_LIMITS;
use crate::strategy::{Context, Search};

/// `T` is whatever the caller needs in order to answer a request.
/// Most are empty, and those take one word.
#[derive(Debug)]
#[allow(clippy::box_collection)]
pub(super) struct Queue<T>(Option<Box<VecDeque<Waiter<T>>>>);

#[derive(Debug)]
pub(super) struct Waiter<T> {
    pub(super) token: T,
    pub(super) ask: Ask,
    pub(super) began: Nanos,
    pub(super) search: Search,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Queue<T> {
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |waiters| waiters.len())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn push(&mut self, waiter: Waiter<T>) {
        self.0.get_or_insert_default().push_back(waiter);
    }

    pub(super) fn first(&mut self) -> Option<&mut Waiter<T>> {
        self.0.as_mut()?.front_mut()
    }

    pub(super) fn pop(&mut self) -> Option<Waiter<T>> {
        self.0.as_mut()?.pop_front()
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        if let Some(waiters) = &mut self.0 {
            waiters.retain(|waiter| keep(&waiter.token));
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Waiter<T>> {
        self.0.iter().flat_map(|waiters| waiters.iter())
    }

    /// Whether the first waiter has set out to gather its cost from several shards.
    pub(super) fn is_gathering(&self) -> bool {
        self.iter().next().is_some_and(|first| first.search.gathers > 0)
    }

    /// What the purse of each account lacks for the first waiter.
    pub(super) fn shortfall(&self, ledger: &Ledger, now: Nanos) -> Vec<Weight> {
        let mut wants = vec![Weight::ZERO; ledger.accounts().len()];
        let Some(first) = self.iter().next() else { return wants };
        for (rule, cost) in first.ask.rules() {
            if let Some(index) = ledger.find(rule, now) {
                wants[index] = (rule.weight(cost) - ledger.accounts()[index].in_purse(first.began)).max(Weight::ZERO);
            }
        }
        wants
    }

    /// Admits the waiters that the purse covers, in order, and refuses those that a reply has shown no room for. While
    /// the bucket is `shedding`, the rest are told so.
    pub(super) fn serve(
        &mut self,
        state: &mut State,
        may_refuse: bool,
        shedding: Option<Nanos>,
        cx: &Context,
        answers: &mut Vec<(T, Answer)>,
    ) {
        let mut ahead = Vec::new();
        for mut waiter in self.0.take().into_iter().flat_map(|waiters| *waiters) {
            // The bounds matter only when the clock has been corrected since the request began.
            waiter.began = waiter.began.clamp(cx.now - cx.deadline, cx.now);
            let needs = state.needs(&waiter.ask, cx);
            let shards = state.ledger.shards();
            let has_heard = shards.round() > waiter.search.joined;
            let is_fresh = (has_heard || shards.is_fresh(cx.now)) && may_refuse && !state.is_raise_due();
            // Those ahead may yet be refused, so they count against a waiter only once it has had a reply of its own.
            let place = Place::Behind(if has_heard { &ahead } else { &[] });
            let answer = match admission::judge(state, &needs, place, waiter.began, is_fresh, cx.now) {
                Verdict::Covered if self.is_empty() => admission::admit(state, &needs, waiter.began, cx),
                Verdict::NoRoom if is_fresh => Some(admission::refuse(state, &waiter.ask, &needs, place, cx)),
                _ => shedding.map(Answer::Shed),
            };

            if answer.is_none() {
                ahead.resize(state.ledger.accounts().len(), Weight::ZERO);
                needs.iter().for_each(|need| ahead[need.account] += need.weight);
            }
            drop(needs);
            match answer {
                Some(answer) => answers.push((waiter.token, answer)),
                None => self.push(waiter),
            }
        }
    }

    /// What the purses lack for the first waiter, and for as many after it as `shard` has room for. Also gives the time
    /// when the last of those began, which is at most `first_try`.
    pub(super) fn batch(
        &self,
        state: &mut State,
        shard: Shard,
        first_try: Nanos,
        cx: &Context,
    ) -> (Vec<Weight>, Nanos) {
        let (mut asked, mut wants, mut start) = (Vec::new(), Vec::new(), Nanos::MIN);
        // Requests may give one limit different amounts, and each must stay within its own.
        let mut tightest: Vec<(usize, &Rule)> = Vec::new();
        for waiter in self.iter().take_while(|waiter| waiter.began <= first_try) {
            let (needs, taken_so_far) = (state.needs(&waiter.ask, cx), tightest.len());
            asked.resize(state.ledger.accounts().len(), Weight::ZERO);
            for need in &needs {
                asked[need.account] += need.weight;
                if !tightest
                    .iter()
                    .any(|&(account, least)| account == need.account && least.capacity() <= need.rule.capacity())
                {
                    tightest.push((need.account, need.rule));
                }
            }
            hold_to(&mut state.ledger, &tightest);

            let began = start.max(waiter.began);
            let lacking =
                asked.iter().zip(state.ledger.accounts()).map(|(asked, account)| *asked - account.in_purse(began));
            let lacking: Vec<_> = lacking.map(|weight| weight.max(Weight::ZERO)).collect();
            let fits = fits_one_write(&lacking) && state.ledger.has_room(shard, &lacking, cx.now);
            if !fits && !wants.is_empty() {
                hold_to(&mut state.ledger, &tightest[..taken_so_far]);
                break;
            }
            (wants, start) = (lacking, began);
        }
        wants.resize(state.ledger.accounts().len(), Weight::ZERO);
        (wants, start)
    }
}

/// An account's last entry is its least.
fn hold_to(ledger: &mut Ledger, rules: &[(usize, &Rule)]) {
    for &(account, rule) in rules {
        ledger.hold_to(account, rule);
    }
}

pub(super) fn fits_one_write(wants: &[Weight]) -> bool {
    wants.iter().filter(|want| want.is_positive()).count() <= MOST_LIMITS
}
