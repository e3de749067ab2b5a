//! Settling a lease, and giving back what a purse did not spend.

use super::admit::Receipt;
use super::purse::Slice;
use super::state::Bucket;
use super::step::{Context, Credit, Refund, Step};
use super::track::Track;
use crate::ledger::Plan;
use crate::ledger::Shard;
use crate::ledger::Written;
use crate::ledger::time::{Nanos, expiry_seconds, within};
use crate::ledger::{Level, shrink};
use crate::model::MOST_LIMITS;

impl<T> Bucket<T> {
    /// Moves a request from the costs that it was charged to `finals`. What is given back leaves the receipt.
    pub(crate) fn settle(&mut self, plan: &Plan, receipt: &mut Receipt, charged: &[u64], finals: &[u64], cx: &Context) {
        let hold = self.hold(cx);
        let due = if self.is_hot(cx) { cx.now + hold } else { cx.now };
        for (number, ((rule, &cost), &last)) in plan.rules.iter().zip(charged).zip(finals).enumerate() {
            if last == cost {
                continue;
            }
            let index = self.index_at(rule, receipt.admitted_at, cx.now);
            let track = &mut self.tracks[index];
            let (old, new) = track.scale.change_for(rule, receipt.admitted_at);
            let debt = shrink(rule.weight(last.saturating_sub(cost)), old, new);
            track.demand.record(0.0, debt, hold, cx.now);

            // The end of what it took is the part that stays valid longest.
            let mut refund = rule.weight(cost.saturating_sub(last));
            for piece in receipt.pieces.iter_mut().rev().filter(|piece| piece.rule == number) {
                let Slice { start, end, shard, .. } = piece.slice;
                let start = start.max(end - shard.length_within(refund));
                let slice = Slice { start, due, spare: false, ..piece.slice };
                (refund, piece.slice.end) = (refund - slice.weight(), start);
                if start < end {
                    track.purse.put_back(slice.shrunk(old, new, track.valid_from(cx.now)));
                }
            }
            self.owe(index, debt, due, cx);
        }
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
    pub(super) fn is_due(&self, due: Nanos, cx: &Context) -> bool {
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
            let track = &self.tracks[index];
            // A reset has forgiven the slices of another origin already.
            let origin = self.map.layout.carried(&track.attr).lineage.origin;
            purse.retain(|slice| {
                let from = track.valid_from(if slice.spare { soon } else { cx.now });
                !self.is_due(slice.due, cx) || (slice.length_from(from) > 0 && slice.lineage.origin == origin)
            });
            self.tracks[index].purse = purse;
        }
    }

    /// Gives back the slices of one shard that are due. They leave the purse now, so that none can be used twice.
    pub(super) fn credit_step(&mut self, cx: &Context) -> Option<Step> {
        self.drop_worthless_slices(cx);
        let mut all = self.tracks.iter().flat_map(|track| track.purse.slices());
        let origin = all.find(|slice| self.is_due(slice.due, cx))?.shard;
        // A reshard has spread the old shards' levels over all the new ones, so any of those can take a slice back.
        let layout = &self.map.layout;
        let shard = if origin.epoch == layout.epoch { origin } else { layout.shard(self.rng.u16(..layout.count())) };

        let (mut refunds, mut slices) = (Vec::new(), Vec::new());
        for index in 0..self.tracks.len() {
            let mut purse = std::mem::take(&mut self.tracks[index].purse);
            let (track, mut length) = (&self.tracks[index], 0);
            let carried = self.map.layout.carried(&track.attr);
            purse.retain(|slice| {
                let goes = slice.shard == origin && self.is_due(slice.due, cx) && refunds.len() < MOST_LIMITS;
                if goes {
                    let is_raised = slice.lineage != carried.lineage;
                    let burst = if is_raised { carried.raised_to } else { track.scale.burst };
                    length += shrink(slice.length_from(track.valid_from(cx.now)), track.scale.burst, burst);
                    slices.push((track.attr.clone(), *slice, track.scale.burst));
                }
                !goes
            });
            refunds.extend(self.refund(track, length, origin, shard));
            self.tracks[index].purse = purse;
        }
        let needed_until = refunds.iter().filter_map(|refund| Some(refund.attr.matters_until(refund.seed?))).max();
        let expiry = needed_until.filter(|_| shard.index > 0).map(expiry_seconds);
        (!refunds.is_empty()).then(|| {
            let writes = 1 + std::mem::take(&mut self.failed_writes);
            Step::Credit(Credit { shard, refunds, expiry, slices, writes })
        })
    }

    /// What `length` that was claimed on `origin` takes off `shard`, if anything.
    fn refund(&self, track: &Track, length: Level, origin: Shard, shard: Shard) -> Option<Refund> {
        let length = shard.length_within(origin.weight(length));
        let seed = self.map.layout.seeds.get(&track.attr).filter(|_| origin != shard);
        (length > 0).then(|| Refund { attr: track.attr.clone(), length, seed })
    }

    pub(crate) fn handle_credit(&mut self, credit: Credit, Written { applied, image }: Written, cx: &Context) {
        let shard = credit.shard;
        if !applied && image.has_closed(shard) {
            self.handle_unsent_credit(credit);
        }
        self.handle_image(shard, image, cx);
    }

    /// Takes back the slices of a credit that certainly was not applied.
    pub(crate) fn handle_unsent_credit(&mut self, credit: Credit) {
        for (attr, slice, burst) in credit.slices {
            let Some(track) = self.track_mut(&attr) else { continue };
            track.purse.put_back(slice.shrunk(burst, track.scale.burst, Level::MIN));
        }
    }
}
