//! Settling a lease: refunds, debt, and giving back what a purse did not spend.

use super::admit::{Answer, Ask, Balances, Receipt};
use super::attr::{Attr, Level, Weight};
use super::image::{MOST_SHIFT, Shard};
use super::purse::Slice;
use super::state::{Bucket, TopUp};
use super::step::{Context, Credit, Purpose, Step};
use super::time::{Nanos, attos, within};
use super::track::Track;
use crate::model::MOST_LIMITS;

/// Debt stops adding up at this far ahead, which keeps every sum far inside `i128` and DynamoDB's 38 digits.
const DEEPEST_DEBT: Level = 10_i128.pow(30);

impl<T> Bucket<T> {
    /// Moves a request from the costs that it was admitted for to `finals`.
    pub(crate) fn settle(&mut self, ask: &Ask, receipt: &Receipt, finals: &[u64], cx: &Context) {
        let hold = self.hold(cx);
        let due = if self.is_hot(cx) { cx.now + hold } else { cx.now };
        for (number, ((rule, cost), last)) in ask.rules().zip(finals).enumerate() {
            if *last > cost {
                let index = self.index(rule, cx.now);
                let debt = rule.weight(last - cost);
                self.tracks[index].demand.record(0.0, debt, hold, cx.now);
                self.owe(index, debt, due, cx);
                continue;
            }
            // The end of what it took is the part that stays valid longest.
            let mut refund = rule.weight(cost - last);
            for piece in receipt.pieces.iter().rev().filter(|piece| piece.rule == number) {
                let Slice { start, end, shard, .. } = piece.slice;
                let start = start.max(end - (refund.max(0) >> (MOST_SHIFT - shard.shift)));
                let slice = Slice { start, end, shard, due, spare: false };
                refund -= slice.weight();
                if piece.span == rule.span(cx.now) && start < end {
                    let index = self.index(rule, cx.now);
                    self.tracks[index].purse.put_back(slice);
                    self.owe(index, 0, due, cx);
                }
            }
        }
    }

    /// Adds to a track's debt, and pays what it can from the purse.
    fn owe(&mut self, index: usize, debt: Weight, due: Nanos, cx: &Context) {
        let had_debt = self.tracks.iter().any(|track| track.owed > 0);
        self.debt_due = if had_debt { self.debt_due.min(due) } else { due };
        let track = &mut self.tracks[index];
        let owed = (track.owed + debt).min(DEEPEST_DEBT << MOST_SHIFT);
        track.owed = track.purse.take(owed, track.valid_from(cx.now), drop);
        self.watch_purse(index, cx);
    }

    /// Whether a debt or a refund should be written now.
    pub(crate) fn has_settlement_due(&self, cx: &Context) -> bool {
        self.tracks.iter().any(|track| track.paying > 0) || self.next_due().is_some_and(|due| self.is_due(due, cx))
    }

    pub(super) fn next_due(&self) -> Option<Nanos> {
        let debts = self.tracks.iter().filter(|track| track.owed > 0).map(|_| self.debt_due);
        self.tracks.iter().flat_map(|track| track.purse.slices()).map(|slice| slice.due).chain(debts).min()
    }

    /// Nothing is put off for longer than two reaches, so a later time was set before the clock went back.
    fn is_due(&self, due: Nanos, cx: &Context) -> bool {
        !cx.is_lasting || !within(cx.now + 1, 2 * self.reach(cx), due)
    }

    /// Drops the slices that are due and cannot go back, or are not worth a write. Waiters may still need any of them.
    pub(super) fn drop_worthless_slices(&mut self, cx: &Context) {
        if !self.queue.is_empty() {
            return;
        }
        let soon = cx.now + self.reach(cx);
        for index in 0..self.tracks.len() {
            let mut purse = std::mem::take(&mut self.tracks[index].purse);
            purse.retain(|slice| {
                let from = self.tracks[index].valid_from(if slice.spare { soon } else { cx.now });
                !self.is_due(slice.due, cx) || (slice.length_from(from) > 0 && self.can_take_back(slice.shard))
            });
            self.tracks[index].purse = purse;
        }
    }

    /// A reshard has folded the old shards into a seed, and may have been a reset, so they take nothing back.
    fn can_take_back(&self, shard: Shard) -> bool {
        shard == self.map.layout.shard(shard.index)
    }

    /// Gives back the slices of one shard that are due. They leave the purse now, so that none can be used twice.
    pub(super) fn credit_step(&mut self, cx: &Context) -> Option<Step> {
        self.drop_worthless_slices(cx);
        let mut all = self.tracks.iter().flat_map(|track| track.purse.slices());
        let shard = all.find(|slice| self.is_due(slice.due, cx))?.shard;
        let (mut lengths, mut slices) = (Vec::new(), Vec::new());
        for index in 0..self.tracks.len() {
            let mut purse = std::mem::take(&mut self.tracks[index].purse);
            let (track, mut length) = (&self.tracks[index], 0);
            purse.retain(|slice| {
                let goes = slice.shard == shard && self.is_due(slice.due, cx) && lengths.len() < MOST_LIMITS;
                if goes {
                    length += slice.length_from(track.valid_from(cx.now));
                    slices.push((track.attr.clone(), *slice));
                }
                !goes
            });
            lengths.extend((length > 0).then(|| (track.attr.clone(), length)));
            self.tracks[index].purse = purse;
        }
        Some(Step::Credit(Credit { shard, lengths, slices, writes: 1 + std::mem::take(&mut self.failed_writes) }))
    }

    /// Takes back the slices of a credit that certainly was not applied.
    pub(crate) fn handle_unsent_credit(&mut self, credit: Credit) {
        for (attr, slice) in credit.slices {
            self.track_mut(&attr).into_iter().for_each(|track| track.purse.put_back(slice));
        }
    }

    /// Writes the debt, before any claim, over as many shards as it fills a quarter of.
    pub(super) fn debt_step(&mut self, cx: &Context) -> Option<Step> {
        let is_wanted = !self.queue.is_empty() || self.top_up == TopUp::Wanted || self.is_due(self.debt_due, cx);
        if !is_wanted || self.tracks.iter().all(|track| track.owed == 0) {
            return None;
        }
        let (count, any) = (self.map.layout.count(), self.map.layout.shard(0));
        let filled = |track: &Track| any.length(track.owed) / (track.capacity / 4).max(1) + 1;
        let spread = self.tracks.iter().map(filled).max().unwrap_or(1).min(count.into());
        let mut wants = vec![0; self.tracks.len()];
        let owing = self.tracks.iter_mut().zip(&mut wants).filter(|(track, _)| track.owed > 0);
        for (track, want) in owing.take(MOST_LIMITS) {
            let is_deepest = track.estimate > Some(attos(cx.now) + DEEPEST_DEBT);
            *want = if is_deepest { 0 } else { std::mem::take(&mut track.owed) };
            track.owed = 0;
        }
        // The last failed write showed a shard's level, so a debt that one shard takes goes there.
        let is_retry = self.failed_writes > 0 || self.backoff.is_failing();
        let first = if is_retry { self.map.latest } else { self.rng.u16(..count) };
        let start =
            *self.first_try.insert(self.first_try.filter(|at| within(*at, cx.deadline, cx.now)).unwrap_or(cx.now));
        let mut claims = Vec::new();
        for (number, remaining) in (1..=spread).rev().enumerate() {
            let shard = self.map.layout.shard((first + number as u16) % count);
            let part: Vec<_> =
                wants.iter().map(|want| shard.weight(shard.length((*want + remaining - 1) / remaining))).collect();
            for ((track, want), part) in self.tracks.iter_mut().zip(&mut wants).zip(&part) {
                (*want, track.paying) = ((*want - part).max(0), track.paying + part);
            }
            if part.iter().any(|weight| *weight > 0) {
                let is_just_seen = is_retry && self.map.seen_since(shard.index, self.claimed_round);
                claims.push(self.claim(shard, &part, start, Purpose::Debt, is_just_seen, cx));
            }
        }
        (!claims.is_empty()).then_some(Step::Claim(claims))
    }

    /// Ends the write of a debt. What was not certainly applied is owed again.
    pub(super) fn end_payment(&mut self, attr: &Attr, weight: Weight, applied: bool) {
        if let Some(track) = self.track_mut(attr) {
            track.paying = (track.paying - weight).max(0);
            track.owed += if applied { 0 } else { weight };
        }
    }

    /// Enforces one node's share of each limit while the table is out of reach, starting from what was last known.
    pub(crate) fn answer_alone(&mut self, ask: &Ask, nodes: u32, cx: &Context) -> Answer {
        let (indices, now) = (self.indices(&ask.plan, cx.now), cx.now);
        let (mut balances, mut levels) = (Balances::new(), Vec::new());
        for (rule, cost, index) in ask.needs(&indices) {
            let track = &self.tracks[index];
            let level = track.strain.as_ref().and_then(|strain| strain.fallback).max(track.estimate);
            // A request that fits the burst must fit an untouched share of it.
            let length = rule.length(cost).saturating_mul(nodes.into()).min(track.capacity);
            let room = track.room(level, now);
            let mut balance = rule.balance((if length > room { room } else { room - length }) << MOST_SHIFT, 0, now);
            if length > room {
                balance.wait_nanos = rule.time_to_gain((length - room) << MOST_SHIFT, now).max(1).unsigned_abs();
            }
            balance.units /= Level::from(nodes.max(1));
            balances.push(balance);
            levels.push(track.attr.top(level, now) + length);
        }
        if balances.iter().any(|balance| balance.is_violated()) {
            return Answer::Refused(balances);
        }
        indices.iter().zip(levels).for_each(|(index, level)| self.tracks[*index].strain().fallback = Some(level));
        Answer::Admitted(Receipt { balances, ..Receipt::default() })
    }

    /// Settles a request that [`answer_alone`](Self::answer_alone) admitted.
    pub(crate) fn settle_alone(&mut self, ask: &Ask, finals: &[u64], nodes: u32, cx: &Context) {
        for ((rule, cost), last) in ask.rules().zip(finals) {
            let index = self.index(rule, cx.now);
            let track = &mut self.tracks[index];
            let length = |cost| rule.length(cost).saturating_mul(nodes.into()).min(DEEPEST_DEBT);
            let change = length(*last) - length(cost);
            if let Some(level) = track.strain.as_ref().and_then(|strain| strain.fallback) {
                let level = track.attr.top(Some(level), cx.now) + change.max(-track.capacity);
                track.strain().fallback = Some(level.clamp(0, DEEPEST_DEBT));
            }
        }
    }
}
