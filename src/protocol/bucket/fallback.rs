//! Answering with no table: one node's share of each limit, and the costs that nothing could admit.
//!
//! A share is the bucket as the node last knew it, on which each unit counts once for every node of the fleet.

use super::admit::{Answer, Ask, Balances, Piece, Receipt};
use super::debt::DEEPEST_DEBT;
use super::purse::Slice;
use super::state::Bucket;
use super::step::Context;
use crate::ledger::time::{Nanos, SECOND, within};
use crate::ledger::{Level, Lineage};
use crate::ledger::{MOST_SHIFT, Shard};
use crate::ledger::{Plan, Rule};
use crate::model::Balance;

const LAPSE_TIME: Nanos = 3 * SECOND;
/// How long after its last use a share keeps its bucket in the cache.
const KEEPING_TIME: Nanos = 60 * SECOND;

/// The outage in which a node answers alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alone {
    /// The size of the fleet.
    pub(crate) nodes: u32,
    /// How many outages of the whole table have ended before this one.
    pub(crate) outage: u32,
}

/// What a node has counted of one limit in one outage.
#[derive(Clone, Copy, Debug)]
pub(super) struct LocalShare {
    level: Level,
    since: Nanos,
    /// When a request last needed it, and in which outage of the whole table.
    used_at: Nanos,
    outage: u32,
    /// Whether the bucket is more than a one-off key.
    is_established: bool,
}

impl LocalShare {
    /// The table may come and go while this bucket's own item stays down, so an outage is over for the bucket only once
    /// its requests have stopped needing the share too.
    fn has_lapsed(&self, outage: u32, now: Nanos) -> bool {
        self.outage != outage && !within(self.used_at, LAPSE_TIME, now)
    }
}

impl Alone {
    fn length(self, rule: &Rule, cost: u64) -> Level {
        rule.length(cost).saturating_mul(self.nodes.into()).min(DEEPEST_DEBT)
    }
}

impl<T> Bucket<T> {
    /// Refuses a cost above a limit's amount, unless top-ups were last known to cover it.
    pub(crate) fn refuse_oversized(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        let indices = self.indices(&ask.plan, cx.now);
        let mut balances = Balances::new();
        for (rule, cost, index) in ask.needs(&indices) {
            let room = self.tracks[index].estimated_room(cx.now) + self.tracks[index].held(cx.now);
            balances.push(rule.balance_for(cost, room, self.map.layout.shift, cx.now));
        }
        balances.iter().any(|balance| balance.wait_nanos == Balance::NEVER).then_some(Answer::Refused(balances))
    }

    /// Enforces one node's share of each limit while the table is out of reach.
    pub(crate) fn answer_alone(&mut self, ask: &Ask, alone: Alone, cx: &Context) -> Answer {
        let (indices, now) = (self.indices(&ask.plan, cx.now), cx.now);
        let mut receipt = Receipt { admitted_at: now, ..Receipt::default() };
        let mut shares = Vec::new();
        for (number, (rule, cost, index)) in ask.needs(&indices).enumerate() {
            let track = &self.tracks[index];
            let share = track.strain.as_ref().and_then(|strain| strain.local_share);
            let share = share.filter(|share| !share.has_lapsed(alone.outage, now));
            let start = track.attr.top(share.map(|share| share.level).max(track.estimate), now);
            let (length, room) = (alone.length(rule, cost), track.ceiling(now) - start);
            let short = if length <= track.capacity {
                length - room
            } else {
                // No share ever holds it, though the bucket does. It may overdraw one that has any room.
                (1 - room).max(rule.length(cost) - track.room(track.estimate, now))
            };

            let mut balance = rule.balance((if short > 0 { room } else { room - length }) << MOST_SHIFT, 0, now);
            balance.units /= Level::from(alone.nodes.max(1));
            if short > 0 {
                balance.wait_nanos = rule.time_to_gain(short << MOST_SHIFT, now).max(1).unsigned_abs();
            }
            receipt.balances.push(balance);
            let end = start + length;
            let slice =
                Slice { start, end, shard: Shard::default(), lineage: Lineage::default(), due: now, spare: false };
            receipt.pieces.push(Piece { rule: number, slice });
            let (since, is_established) =
                (share.map_or(now, |share| share.since), share.is_some() || self.map.round > 0);
            shares.push((LocalShare { level: start, since, used_at: now, outage: alone.outage, is_established }, end));
        }
        let is_admitted = !receipt.balances.iter().any(Balance::is_violated);
        for (index, (share, end)) in indices.into_iter().zip(shares) {
            self.tracks[index].strain().local_share =
                Some(if is_admitted { LocalShare { level: end, ..share } } else { share });
        }
        if is_admitted { Answer::Admitted(receipt) } else { Answer::Refused(receipt.balances) }
    }

    /// Whether forgetting the bucket would give a tenant a second share in one outage.
    pub(crate) fn has_share_in_use(&self, now: Nanos) -> bool {
        let mut shares = self.tracks.iter().filter_map(|track| track.strain.as_ref()?.local_share);
        shares.any(|share| share.is_established && within(share.used_at, KEEPING_TIME, now))
    }

    /// Settles a request that [`answer_alone`](Self::answer_alone) admitted. A refund never exceeds what is left of its
    /// debit, and a later outage's share knows nothing of either.
    pub(crate) fn settle_alone(
        &mut self,
        plan: &Plan,
        receipt: &mut Receipt,
        charged: &[u64],
        finals: &[u64],
        alone: Alone,
        cx: &Context,
    ) {
        for Piece { rule, slice } in &mut receipt.pieces {
            let (rule, cost, last) = (&plan.rules[*rule], charged[*rule], finals[*rule]);
            let Some(index) = self.find(rule, rule.span(receipt.admitted_at)) else { continue };
            let track = &mut self.tracks[index];
            let unrefilled = slice.length_from(track.valid_from(cx.now));
            let change = (alone.length(rule, last) - alone.length(rule, cost)).max(-unrefilled);
            slice.end += change;
            let share = track.strain.as_mut().and_then(|strain| strain.local_share.as_mut());
            if let Some(share) = share.filter(|share| share.since <= receipt.admitted_at) {
                share.level = (track.attr.top(Some(share.level), cx.now) + change).min(DEEPEST_DEBT);
            }
        }
    }

    /// Forgets the shares, since the table has answered a claim.
    pub(super) fn end_outage(&mut self) {
        self.tracks.iter_mut().flat_map(|track| &mut track.strain).for_each(|strain| strain.local_share = None);
    }
}
