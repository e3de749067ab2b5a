//! Answering a request from the purse, or refusing it on what the node knows.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::purse::Slice;
use super::state::{Bucket, Waiter};
use super::step::Context;
use super::track::{Pause, Track};
use crate::ledger::MOST_SHIFT;
use crate::ledger::Weight;
use crate::ledger::time::{MILLI, Nanos, SECOND, within};
use crate::ledger::{Costs, Plan, Rule};
use crate::model::Balance;

/// This many refusals in a row are a flood. Fewer are a client that overshot, and is owed an exact answer.
const FLOOD: u8 = 4;

/// One request's demand on one bucket.
#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub(crate) plan: Arc<Plan>,
    pub(crate) costs: Costs,
    /// Whether it will wait as long as it is told to, so that refusing it is no sign of a flood.
    pub(crate) is_patient: bool,
}

impl Ask {
    pub(crate) fn rules(&self) -> impl Iterator<Item = (&Rule, u64)> {
        self.plan.rules.iter().zip(self.costs.iter().copied())
    }

    /// Whether some wait would be enough.
    pub(crate) fn can_fit(&self) -> bool {
        self.rules().all(|(rule, cost)| rule.can_fit(cost))
    }

    fn may_fit(&self) -> bool {
        self.rules().all(|(rule, cost)| rule.may_fit(cost))
    }

    /// Each rule with its cost and the index of its track.
    pub(super) fn needs<'a>(&'a self, indices: &'a [usize]) -> impl Iterator<Item = (&'a Rule, u64, usize)> {
        self.rules().zip(indices).map(|((rule, cost), index)| (rule, cost, *index))
    }
}

/// One for each rule of the plan.
pub(crate) type Balances = SmallVec<[Balance; 1]>;

/// What a request took, so that it can be given back.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    pub(super) pieces: SmallVec<[Piece; 1]>,
    pub(crate) balances: Balances,
    /// It decides which period of a quota pays, however late the true cost comes.
    pub(super) admitted_at: Nanos,
}

impl Receipt {
    /// Moves out what can be given back, and keeps the figures.
    pub(crate) fn hand_over(&mut self) -> Self {
        Self { pieces: std::mem::take(&mut self.pieces), balances: Balances::new(), admitted_at: self.admitted_at }
    }
}

#[derive(Debug)]
pub(super) struct Piece {
    pub(super) rule: usize,
    pub(super) slice: Slice,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Admitted(Receipt),
    Refused(Balances),
    /// The table throttles this bucket, which stays away from it for this long.
    Shed(Nanos),
}

/// How a request would fare, by what the node knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// The purse covers it.
    Covered,
    /// It needs a claim, which is likely to succeed.
    Likely,
    Doubtful,
    /// It can be refused with no call.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Covered,
    NeedsTable,
    NoRoom,
}

/// Who stands before a request.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// It has just come, and a pause applies to it.
    Arriving,
    /// It is queued behind this weight on each track.
    Behind(&'a [Weight]),
}

impl Place<'_> {
    fn ahead(self, index: usize) -> Weight {
        if let Self::Behind(ahead) = self { ahead.get(index).copied().unwrap_or(0) } else { 0 }
    }
}

impl<T> Bucket<T> {
    /// Looks at a request and takes nothing.
    pub(crate) fn outlook(&mut self, ask: &Ask, cx: &Context) -> Outlook {
        let indices = self.arrive(&ask.plan, cx.now);
        self.outlook_on(ask, &indices, cx)
    }

    fn outlook_on(&self, ask: &Ask, indices: &[usize], cx: &Context) -> Outlook {
        let is_fresh = self.map.is_fresh(cx.now) && !self.awaits_edit();
        if !ask.may_fit() {
            return Outlook::Refused;
        }
        let is_roomy = |(rule, cost, index): (&Rule, u64, usize)| {
            let track = &self.tracks[index];
            // With others in the queue the room may be gone by its turn.
            let wanted = rule.weight(cost).saturating_mul(self.queue.len() as Weight + 1);
            let left = (track.estimated_room(cx.now) + track.held(cx.now)).saturating_sub(wanted);
            left >= if self.queue.is_empty() { 0 } else { (track.capacity << MOST_SHIFT) / 2 }
        };
        match self.judge(ask, indices, cx.now, Place::Arriving, is_fresh, cx.now) {
            Verdict::Covered if self.queue.is_empty() => Outlook::Covered,
            Verdict::NoRoom if is_fresh => Outlook::Refused,
            _ if self.refusals == 0 && ask.needs(indices).all(is_roomy) => Outlook::Likely,
            _ => Outlook::Doubtful,
        }
    }

    /// Answers a request if that needs no call.
    pub(crate) fn answer(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        self.cap_tracks(cx);
        let indices = self.arrive(&ask.plan, cx.now);
        match self.outlook_on(ask, &indices, cx) {
            Outlook::Covered => {
                self.record_demand(ask, &indices, cx);
                Some(Answer::Admitted(self.take(ask, &indices, cx.now, cx)))
            }
            Outlook::Refused => {
                if ask.can_fit() {
                    self.record_demand(ask, &indices, cx);
                }
                Some(Answer::Refused(self.refuse(ask, &indices, Place::Arriving, cx)))
            }
            Outlook::Likely | Outlook::Doubtful => self.backoff.shedding(cx.now).map(Answer::Shed),
        }
    }

    /// Queues a request that [`answer`](Self::answer) has just left open.
    pub(crate) fn join(&mut self, token: T, ask: Ask, began: Nanos, cx: &Context) {
        let indices = self.indices(&ask.plan, cx.now);
        // One that no full bucket holds is most likely refused, and must not hold back or size anything for others.
        if ask.can_fit() {
            self.record_demand(&ask, &indices, cx);
            for (rule, cost, index) in ask.needs(&indices) {
                self.tracks[index].strain.iter_mut().for_each(|strain| strain.pause.room -= rule.weight(cost));
            }
        }
        self.queue.push_back(Waiter { token, ask, began, round: self.map.round, misses: 0, losses: 0, gathers: 0 });
    }

    /// The figures of each rule, for a request that another bucket has refused.
    pub(crate) fn balances(&mut self, ask: &Ask, cx: &Context) -> Balances {
        let indices = self.indices(&ask.plan, cx.now);
        let room = |track: &Track| track.estimated_room(cx.now) + track.held(cx.now);
        let shift = self.map.layout.shift;
        ask.needs(&indices).map(|(rule, _, index)| rule.balance(room(&self.tracks[index]), shift, cx.now)).collect()
    }

    /// Admits the waiters that the purse covers, in order, and refuses those that a reply has shown no room for.
    pub(super) fn serve(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) {
        let (mut kept, mut ahead) = (VecDeque::new(), Vec::new());
        for mut waiter in std::mem::take(&mut self.queue) {
            // The bounds matter only when the clock has been corrected since the request began.
            waiter.began = waiter.began.clamp(cx.now - cx.deadline, cx.now);
            let (ask, indices) = (&waiter.ask, self.indices(&waiter.ask.plan, cx.now));
            let has_heard = self.map.round > waiter.round;
            let is_fresh = (has_heard || self.map.is_fresh(cx.now)) && !self.awaits_edit();
            // Those ahead may yet be refused, so they count against a waiter only once it has had a reply of its own.
            let behind = Place::Behind(if has_heard { &ahead } else { &[] });
            // A pause that began while it waited holds it back too, or each waiter would go on to try other shards.
            let is_overtaken =
                |index: &usize| self.tracks[*index].pause(cx.now).is_some_and(|pause| pause.round > waiter.round);
            let is_paused = self.map.layout.shift > 0 && cx.is_lasting && waiter.gathers == 0;
            let place = if is_paused && indices.iter().any(is_overtaken) { Place::Arriving } else { behind };
            let answer = match self.judge(ask, &indices, waiter.began, place, is_fresh, cx.now) {
                Verdict::Covered if kept.is_empty() => {
                    Some(Answer::Admitted(self.take(ask, &indices, waiter.began, cx)))
                }
                Verdict::NoRoom if is_fresh => Some(Answer::Refused(self.refuse(ask, &indices, place, cx))),
                _ => self.backoff.shedding(cx.now).map(Answer::Shed),
            };
            if let Some(answer) = answer {
                answers.push((waiter.token, answer));
                continue;
            }
            ahead.resize(self.tracks.len(), 0);
            ask.needs(&indices).for_each(|(rule, cost, index)| ahead[index] += rule.weight(cost));
            kept.push_back(waiter);
        }
        self.queue = kept;
    }

    /// Whether a reset, a top-up or a raise is due or under way, so that the levels seen are no ground to refuse. A node
    /// that refused on them would never finish the reshard of an operator who died.
    fn awaits_edit(&self) -> bool {
        let seal = self.sealed.as_ref().and_then(|sealed| sealed.image.seal.as_ref());
        self.is_raise_due || seal.is_some_and(|seal| seal.edit.is_some() || !seal.amounts.is_empty())
    }

    fn judge(&self, ask: &Ask, indices: &[usize], began: Nanos, place: Place, is_fresh: bool, now: Nanos) -> Verdict {
        let verdicts = ask.needs(indices).map(|(rule, cost, index)| {
            let track = &self.tracks[index];
            let needed = rule.weight(cost) + if cost == 0 { 0 } else { place.ahead(index) };
            let short = needed - track.held(began);
            // A quota can be overdrawn by a cut as well as by debt, and what is in the purse must then go to fill the hole.
            let minds_overdraft = if cost == 0 { short >= 0 } else { short <= 0 && !track.attr.is_rate() };
            if minds_overdraft && track.estimated_room(now) < short {
                // One shard's debt is no proof that the whole bucket owes.
                let is_certain = self.map.lacks(track, short, now) || self.map.is_surveyed();
                return if is_certain { Verdict::NoRoom } else { Verdict::NeedsTable };
            }
            match cost {
                0 if short < 0 || is_fresh => Verdict::Covered,
                0 => Verdict::NeedsTable,
                _ if short <= 0 => Verdict::Covered,
                _ if matches!(place, Place::Arriving) && track.pause(now).is_some_and(|pause| pause.room < short) => {
                    Verdict::NoRoom
                }
                _ if self.map.lacks(track, short, now) => Verdict::NoRoom,
                // Only debt is in its way, and the table has room for that. Debts may come faster than they are written.
                _ if is_fresh && track.in_purse(began) >= needed && self.map.total_room(track, now) >= short => {
                    Verdict::Covered
                }
                _ => Verdict::NeedsTable,
            }
        });
        verdicts.max().unwrap_or(Verdict::Covered)
    }

    fn record_demand(&mut self, ask: &Ask, indices: &[usize], cx: &Context) {
        let hold = self.hold(cx);
        for (rule, cost, index) in ask.needs(indices) {
            self.tracks[index].demand.record(1.0, rule.weight(cost), hold, cx.now);
        }
    }

    fn take(&mut self, ask: &Ask, indices: &[usize], began: Nanos, cx: &Context) -> Receipt {
        let mut receipt = Receipt { admitted_at: cx.now, ..Receipt::default() };
        for (number, (rule, cost, index)) in ask.needs(indices).enumerate() {
            let track = &mut self.tracks[index];
            let from = track.valid_from(began);
            track.purse.take(rule.weight(cost), from, |slice| receipt.pieces.push(Piece { rule: number, slice }));
            let room = track.estimated_room(cx.now) + track.held(cx.now);
            receipt.balances.push(rule.balance(room, self.map.layout.shift, cx.now));
            self.watch_purse(index, cx);
        }
        receipt
    }

    /// Refuses a request that the whole bucket has no room for, or that a pause holds back.
    pub(super) fn refuse(&mut self, ask: &Ask, indices: &[usize], place: Place, cx: &Context) -> Balances {
        let (now, shift) = (cx.now, self.map.layout.shift);
        let can_fit = ask.can_fit();
        self.check_descriptions(ask);
        let is_flood = can_fit && self.count_refusal(ask, now);
        let mut balances = Balances::new();
        for (rule, cost, index) in ask.needs(indices) {
            let track = &self.tracks[index];
            let held = track.held(now) - if cost == 0 { 0 } else { place.ahead(index) };
            let short = rule.weight(cost) - held;
            let in_table = if cost == 0 { track.estimated_room(now) } else { self.map.total_room(track, now) };
            let is_covered = if cost == 0 { short < 0 } else { short <= 0 && track.attr.is_rate() };
            let room = held + if is_covered { in_table.max(0) } else { in_table };
            let mut balance = rule.balance_for(cost, room, shift, now);
            if balance.is_violated() && can_fit && shift > 0 {
                self.wait_for_one_shard(&mut balance, rule, track, short, now);
            }
            match track.pause(now) {
                Some(pause) if cost > 0 && short > pause.room.max(0) && matches!(place, Place::Arriving) => {
                    let left = (pause.since + pause.length - now).unsigned_abs();
                    let frozen = rule.balance(held + pause.room.max(0), shift, now);
                    balance = Balance {
                        wait_nanos: balance.wait_nanos.max(left),
                        units: balance.units.min(frozen.units),
                        ..balance
                    };
                }
                None if is_flood && balance.is_violated() => self.pause(index, in_table - place.ahead(index), cx),
                _ => {}
            }
            balances.push(balance);
        }
        balances
    }

    /// A saturated node does not gather what one shard will soon hold, so its wait is that shard's.
    fn wait_for_one_shard(&self, balance: &mut Balance, rule: &Rule, track: &Track, short: Weight, now: Nanos) {
        let wait = self.time_until_one_shard_fits(track, short, now).unsigned_abs();
        if rule.refill_time(1) > 0 && wait <= balance.wait_nanos.saturating_add(SECOND.unsigned_abs()) {
            balance.wait_nanos = balance.wait_nanos.max(wait);
        }
    }

    /// Refuses the first waiter because the shards that it tried had no room, though others may have some.
    pub(super) fn refuse_first(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) {
        let Some(Waiter { token, ask, .. }) = self.queue.pop_front() else { return };
        let (indices, shard) = (self.indices(&ask.plan, cx.now), self.map.layout.shard(self.map.latest));
        let is_flood = self.count_refusal(&ask, cx.now);
        self.check_descriptions(&ask);
        let mut balances = Balances::new();
        for (rule, cost, index) in ask.needs(&indices) {
            let track = &self.tracks[index];
            let (held, on_shard) = (track.held(cx.now), shard.weight(self.map.room(shard.index, track, cx.now)));
            let mut balance = rule.balance(track.estimated_room(cx.now) + held, shard.shift, cx.now);
            let short = rule.weight(cost) - held - on_shard;
            if cost > 0 && short > 0 {
                let wait = rule.time_to_gain(short << shard.shift, cx.now).clamp(MILLI, SECOND);
                (balance.wait_nanos, balance.units) = (wait.unsigned_abs(), balance.units.min(i128::from(cost) - 1));
                if is_flood {
                    self.pause(index, on_shard, cx);
                }
            }
            balances.push(balance);
        }
        if !balances.iter().any(Balance::is_violated) {
            balances.iter_mut().min_by_key(|balance| balance.units).into_iter().for_each(|tightest| {
                tightest.wait_nanos = MILLI.unsigned_abs();
            });
        }
        answers.push((token, Answer::Refused(balances)));
    }

    /// Counts a refusal, and says whether it is part of a flood.
    fn count_refusal(&mut self, ask: &Ask, now: Nanos) -> bool {
        let is_run = !ask.is_patient && within(self.refused_at, SECOND, now);
        (self.refusals, self.refused_at) = (if is_run { self.refusals.saturating_add(1) } else { 1 }, now);
        self.is_flooded(now)
    }

    pub(super) fn is_flooded(&self, now: Nanos) -> bool {
        self.refusals >= FLOOD && within(self.refused_at, SECOND, now)
    }

    pub(super) fn has_refused(&self, span: Nanos, now: Nanos) -> bool {
        self.refusals > 0 && within(self.refused_at, span, now)
    }

    /// Starts a pause, if a reply has come since the last one. The jitter keeps nodes from claiming in step.
    pub(super) fn pause(&mut self, index: usize, room: Weight, cx: &Context) {
        let (hold, round) = (self.hold(cx), self.map.round);
        let track = &mut self.tracks[index];
        let longest = track.window().min(SECOND);
        let pause = &mut track.strain().pause;
        if pause.round < round {
            let usual = hold << pause.streak;
            let length = (usual + usual / 3).min(longest);
            let streak = pause.streak + u8::from(length < longest);
            *pause = Pause { since: cx.now, length: self.rng.i64(length / 2..=length), room, streak, round };
        }
    }
}
