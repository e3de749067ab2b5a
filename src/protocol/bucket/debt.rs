//! Writing what requests cost beyond their estimates, once, and in turns with the claims of those who wait.

use super::state::{Bucket, TopUp};
use super::step::{Claim, Context, Purpose, Step};
use super::track::Track;
use crate::ledger::time::{Nanos, SECOND, attos, within};
use crate::ledger::{Attr, Level, Precondition, Proof, Weight, shrink};
use crate::ledger::{Image, MOST_SHIFT, Shard};
use crate::model::MOST_LIMITS;

/// Debt stops adding up at this far ahead, which keeps every sum far inside `i128` and DynamoDB's 38 digits.
pub(super) const DEEPEST_DEBT: Level = 10_i128.pow(30);
/// A shard whose proofs are all younger than this is paid to too often for an image to say what a slot holds.
const CROWDED_AGE: Nanos = 60 * SECOND;

/// One node's payments to one bucket.
#[derive(Debug, Default)]
pub(super) struct Payer {
    /// At most one for each shard.
    pending: Vec<Payment>,
    /// The proof of a payment that never was in doubt. Nothing needs it, so its slot is the best to use again.
    spare: Option<Proof>,
}

#[derive(Debug)]
struct Payment {
    shard: Shard,
    debts: Vec<(Attr, Weight)>,
    proof: Proof,
    /// What its slot was last seen to hold.
    replaces: Option<u64>,
    /// Whether its first write takes the slot whatever that holds, to save a failed condition. Later writes never do, or
    /// two payers could erase each other's proofs without end.
    is_forced: bool,
    /// Whether a write of it got no clear answer. It then stays with its shard and its proof until that shard has told.
    is_in_doubt: bool,
}

impl<T> Bucket<T> {
    /// Adds to a track's debt, and pays what it can from the purse.
    pub(super) fn owe(&mut self, index: usize, debt: Weight, due: Nanos, cx: &Context) {
        let had_debt = self.tracks.iter().any(|track| track.owed > 0);
        self.debt_due = if had_debt { self.debt_due.min(due) } else { due };
        let track = &mut self.tracks[index];
        track.owed = (track.owed + debt).min(DEEPEST_DEBT << MOST_SHIFT);
        // A request that gathers its cost from several shards would never have it all.
        if self.queue.front().is_none_or(|first| first.gathers == 0) {
            track.owed = track.purse.take(track.owed, track.valid_from(cx.now), drop);
        }
        self.watch_purse(index, cx);
    }

    /// Writes debt before a claim, but not twice running: new debts may come faster than the table answers.
    pub(super) fn debt_step(&mut self, cx: &Context) -> Option<Step> {
        let is_claim_wanted = !self.queue.is_empty() || self.top_up == TopUp::Wanted;
        if is_claim_wanted && self.has_debt_had_turn {
            return None;
        }
        let is_retry = self.failed_writes > 0 || self.backoff.is_failing();
        if self.pending().is_empty() && (is_claim_wanted || self.is_due(self.debt_due, cx)) {
            self.start_payments(is_retry, cx);
        }
        if self.pending().is_empty() {
            return None;
        }

        let start = self.first_try.filter(|at| within(*at, cx.deadline, cx.now)).unwrap_or(cx.now);
        self.first_try = Some(start);
        let mut claims = Vec::new();
        for number in 0..self.pending().len() {
            let payment = &self.pending()[number];
            let (shard, proof) = (payment.shard, (payment.proof, payment.precondition()));
            let weights: Vec<_> = self.tracks.iter().map(|track| payment.weight(&track.attr)).collect();
            let is_just_seen = is_retry && self.map.seen_since(shard.index, self.claimed_round);
            let claim = self.claim(shard, &weights, start, Purpose::Debt, is_just_seen, cx);
            claims.push(Claim { proof: Some(proof), ..claim });
        }
        Some(Step::Claim(claims))
    }

    fn pending(&self) -> &[Payment] {
        self.payer.as_ref().map_or(&[], |payer| &payer.pending)
    }

    /// Turns what is owed into payments, over as many shards as it fills a quarter of.
    fn start_payments(&mut self, is_retry: bool, cx: &Context) {
        let (count, any) = (self.map.layout.count(), self.map.layout.shard(0));
        let filled = |track: &Track| any.length(track.owed) / (track.capacity / 4).max(1) + 1;
        let spread = self.tracks.iter().map(filled).max().unwrap_or(1).min(count.into());
        let mut debts = Vec::new();
        for track in self.tracks.iter_mut().filter(|track| track.owed > 0).take(MOST_LIMITS) {
            let owed = std::mem::take(&mut track.owed);
            if track.estimate <= Some(attos(cx.now) + DEEPEST_DEBT) {
                debts.push((track.attr.clone(), owed));
            }
        }
        if debts.is_empty() {
            return;
        }

        // The last failed write showed a shard's level, so a debt that one shard takes goes there.
        let first = if is_retry { self.map.latest } else { self.rng.u16(..count) };
        let mut pending = Vec::new();
        for (number, remaining) in (1..=spread).rev().enumerate() {
            let shard = self.map.layout.shard((first + number as u16) % count);
            let mut payment = self.new_payment(shard, cx.now);
            for (attr, left) in debts.iter_mut().filter(|(_, left)| *left > 0) {
                let part = shard.weight(shard.length((*left + remaining - 1) / remaining));
                *left -= part;
                payment.debts.push((attr.clone(), part));
            }
            pending.extend((!payment.debts.is_empty()).then_some(payment));
        }
        self.payer.get_or_insert_default().pending = pending;
        self.count_payments();
    }

    /// Chooses the slot whose proof is least likely to be needed: the node's own, a free one, or one of the oldest.
    fn new_payment(&mut self, shard: Shard, now: Nanos) -> Payment {
        let view = self.map.view(shard.index);
        let mut stored = view.map_or_else(Vec::new, |view| view.proofs.to_vec());
        stored.sort_by_key(|proof| proof.number);
        let own = self.payer.as_ref().and_then(|payer| payer.spare).filter(|spare| stored.contains(spare));
        let free: Vec<_> = (0..Proof::SLOTS).filter(|slot| stored.iter().all(|proof| proof.slot != *slot)).collect();
        let is_crowded =
            free.is_empty() && stored.iter().all(|proof| now.saturating_sub(proof.made_at()) < CROWDED_AGE);
        let oldest = stored.iter().take(stored.len() / 2).map(|proof| proof.slot);
        let slot = own.map(|own| own.slot).or_else(|| self.rng.choice(free)).or_else(|| self.rng.choice(oldest));

        let proof = Proof::new(slot.unwrap_or(0), now, self.rng.u64(..));
        let (replaces, is_forced) = (proof.occupant(&stored), is_crowded || view.is_none());
        Payment { shard, debts: Vec::new(), proof, replaces, is_forced, is_in_doubt: false }
    }

    /// Takes in the answer to a write of the payment on `shard`.
    pub(super) fn payment_answered(&mut self, shard: Shard, applied: bool, image: &Image) {
        let Some(Payer { pending, spare }) = self.payer.as_deref_mut() else { return };
        let Some(payment) = pending.iter_mut().find(|payment| payment.shard == shard) else { return };
        if applied || image.proofs.contains(&payment.proof) {
            *spare = (!payment.is_in_doubt).then_some(payment.proof);
            return self.end_payment(shard, true);
        }
        // While a copy that the network has delayed could still be applied, the payment must keep its proof. A write to
        // an unsharded bucket names no epoch, so that one is open for as long as it has one shard.
        let is_open = if shard.shift == 0 { image.layout.shift == 0 } else { !image.has_closed(shard) };
        let occupant = payment.proof.occupant(&image.proofs);
        if payment.is_in_doubt && is_open && (payment.is_forced || occupant == payment.replaces) {
            payment.replaces = occupant;
        } else {
            self.end_payment(shard, false);
        }
    }

    /// Notes a write of a payment that is not known to be applied.
    pub(super) fn payment_lost(&mut self, shard: Shard, may_be_applied: bool) {
        let mut pending = self.payer.iter_mut().flat_map(|payer| &mut payer.pending);
        let Some(payment) = pending.find(|payment| payment.shard == shard) else { return };
        payment.is_in_doubt |= may_be_applied;
        if !payment.is_in_doubt {
            self.end_payment(shard, false);
        }
    }

    pub(super) fn doubt_payments(&mut self) {
        self.payer.iter_mut().flat_map(|payer| &mut payer.pending).for_each(|payment| payment.is_in_doubt = true);
    }

    /// What was not paid is owed again.
    fn end_payment(&mut self, shard: Shard, is_paid: bool) {
        let Some(payer) = &mut self.payer else { return };
        for payment in payer.pending.extract_if(.., |payment| payment.shard == shard).filter(|_| !is_paid) {
            self.tracks.iter_mut().for_each(|track| track.owed += payment.weight(&track.attr));
        }
        if payer.pending.is_empty() {
            payer.pending = Vec::new();
        }
        self.count_payments();
    }

    /// Keeps the units of a track's debt when its burst goes from `old` to `new`.
    pub(super) fn shrink_debt(&mut self, index: usize, old: u64, new: u64) {
        let track = &mut self.tracks[index];
        track.owed = shrink(track.owed, old, new);
        let debts = self.payer.iter_mut().flat_map(|payer| &mut payer.pending).flat_map(|payment| &mut payment.debts);
        for (_, weight) in debts.filter(|(attr, _)| *attr == track.attr) {
            *weight = shrink(*weight, old, new).max(1);
        }
        self.count_payments();
    }

    /// Requests read the sum on the track, which spares them the payments.
    fn count_payments(&mut self) {
        for index in 0..self.tracks.len() {
            let attr = &self.tracks[index].attr;
            self.tracks[index].paying = self.pending().iter().map(|payment| payment.weight(attr)).sum();
        }
    }
}

impl Payment {
    fn precondition(&self) -> Precondition {
        if self.is_forced && !self.is_in_doubt { Precondition::Unpaid } else { Precondition::Holds(self.replaces) }
    }

    fn weight(&self, attr: &Attr) -> Weight {
        self.debts.iter().find(|(own, _)| own == attr).map_or(0, |(_, weight)| *weight)
    }
}
