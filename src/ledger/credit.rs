//! The write that gives unspent slices back to the table.
//!
//! Invariant: a slice leaves its purse before the credit is sent, and returns only if the credit surely was not
//! applied. What has refilled by then is left out.

use std::ops::Range;

use fastrand::Rng;

use super::account::Account;
use super::image::Written;
use super::node::Ledger;
use super::purse::Slice;
use super::shard::Shard;
use super::time::Nanos;
use super::timeline::Timeline;
use super::units::{Length, Level};
use crate::model::MOST_LIMITS;

/// It must never be applied twice, so it is never sent again after an unclear result.
#[derive(Debug)]
pub(crate) struct Credit {
    pub(crate) shard: Shard,
    pub(crate) refunds: Vec<CreditPart>,
    /// The TTL for a shard that this may be the first write to.
    pub(crate) expiry: Option<u64>,
    /// What to add to the item's count of writes.
    pub(crate) writes: u32,
    /// What left the purses for it, each with the burst that it was counted under.
    slices: Vec<(Timeline, Slice, u64)>,
}

/// The length to take off one level.
#[derive(Debug)]
pub(crate) struct CreditPart {
    pub(crate) timeline: Timeline,
    pub(crate) length: Length,
    /// What the level is if it is absent. With none, it must be there.
    pub(crate) seed: Option<Level>,
}

impl Credit {
    /// Throws away the slices that cannot go back, those that lapse, and the prefetched ones that will have refilled by
    /// `soon`. Those whose due time is `not_due` stay.
    pub(crate) fn discard_worthless(ledger: &mut Ledger, not_due: &Range<Nanos>, soon: Nanos, now: Nanos) {
        for index in 0..ledger.accounts().len() {
            let timeline = &ledger.accounts()[index].timeline().clone();
            let (from_now, from_soon) = (timeline.refill().valid_from(now), timeline.refill().valid_from(soon));
            let origin = ledger.shards().layout().carried(timeline).lineage.origin;
            ledger.accounts_mut()[index].purse().remove(|slice| {
                let has_refilled =
                    !slice.length_from(if slice.is_prefetched { from_soon } else { from_now }).is_positive();
                let is_forgiven = slice.lineage.origin != origin;
                !not_due.contains(&slice.due) && (has_refilled || is_forgiven || slice.lapses(timeline))
            });
        }
    }

    /// Takes the slices of one shard that are due out of their purses. `None` if they are worth nothing.
    pub(crate) fn withdraw(ledger: &mut Ledger, not_due: &Range<Nanos>, rng: &mut Rng, now: Nanos) -> Option<Self> {
        let is_due = |slice: &Slice| !not_due.contains(&slice.due);
        let claimed_on = ledger.accounts().iter().flat_map(Account::slices).find(|slice| is_due(slice))?.shard;
        // A reshard has spread the old shards' levels over all the new ones, so any of those can take a slice back.
        let layout = ledger.shards().layout().clone();
        let shard = if claimed_on.epoch == layout.epoch { claimed_on } else { layout.shard(rng.u16(..layout.count())) };

        let mut credit = Self { shard, refunds: Vec::new(), expiry: None, writes: 1, slices: Vec::new() };
        for account in ledger.accounts_mut() {
            if credit.refunds.len() == MOST_LIMITS {
                break;
            }
            let (timeline, burst) = (account.timeline().clone(), account.burst());
            let (carried, mut length) = (layout.carried(&timeline), Length::ZERO);
            for slice in account.purse().remove(|slice| slice.shard == claimed_on && is_due(slice)) {
                // A reset has forgiven the slices of another origin, and a raise has shortened those from before it.
                if slice.lineage.origin == carried.lineage.origin {
                    let counted_under = if slice.lineage == carried.lineage { burst } else { carried.raised_to };
                    length += slice.length_from(timeline.refill().valid_from(now)).shrunk(burst, counted_under);
                    credit.slices.push((timeline.clone(), slice, burst));
                }
            }
            let length = shard.length_within(claimed_on.weight(length));
            if length.is_positive() {
                let seed = layout.seed(&timeline).filter(|_| claimed_on != shard);
                credit.refunds.push(CreditPart { timeline, length, seed });
            }
        }
        if shard.index > 0 {
            credit.expiry = credit.refunds.iter().filter_map(|refund| Some(refund.timeline.expiry(refund.seed?))).max();
        }
        (!credit.refunds.is_empty()).then_some(credit)
    }

    /// A credit that met a reshard is tried again in the next epoch. After any other failed condition, the level that
    /// held its slices is gone.
    pub(crate) fn handle_reply(self, ledger: &mut Ledger, written: &Written) {
        if !written.applied && written.image.has_closed(self.shard) {
            self.cancel(ledger);
        }
    }

    /// Puts back the slices of a credit that certainly was not applied.
    pub(crate) fn cancel(self, ledger: &mut Ledger) {
        for (timeline, slice, burst) in self.slices {
            let Some(index) = ledger.position(&timeline) else { continue };
            let account = &mut ledger.accounts_mut()[index];
            let slice = slice.shrunk(burst, account.burst(), Level::MIN);
            account.purse().put_back(slice);
        }
    }
}
