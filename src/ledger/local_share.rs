//! Answering with no table: one node's share of each limit.
//!
//! A share is the bucket as the node last knew it, on which each unit counts once for every node of the fleet.

use super::node::{Ledger, Need};
use super::purse::Slice;
use super::receipt::{Alone, Balances, Receipt};
use super::rule::{Plan, Rule};
use super::time::{Nanos, SECOND, within};
use super::timeline::Timeline;
use super::units::{Length, Level};
use crate::model::Balance;

/// The table may come and go while one bucket's item stays down. So an outage is over for a bucket only once its
/// requests have not needed their share for this long.
const LAPSE_TIME: Nanos = 3 * SECOND;

impl Alone {
    fn length(self, rule: &Rule, cost: u64) -> Length {
        (rule.length(cost) * self.nodes.into()).min(Length::DEEPEST_DEBT)
    }
}

/// Invariant: in one outage a share's level falls only by what a request of that outage has added to it.
#[derive(Debug, Default)]
pub(crate) struct LocalShares(Vec<Share>);

#[derive(Debug)]
struct Share {
    timeline: Timeline,
    level: Level,
    since: Nanos,
    /// When a request last needed it, and in which outage of the whole table.
    used_at: Nanos,
    outage: u32,
    /// Whether the bucket is more than a one-off key.
    is_established: bool,
}

impl LocalShares {
    /// Admits a request if every share has room for it.
    pub(crate) fn draw(
        &mut self,
        ledger: &Ledger,
        needs: &[Need<'_>],
        alone: Alone,
        now: Nanos,
    ) -> Result<Receipt, Balances> {
        self.0.retain(|share| share.outage == alone.outage || within(share.used_at, LAPSE_TIME, now));
        let (mut receipt, mut ends) = (Receipt::empty(now, Some(alone)), Vec::new());
        for (position, need) in needs.iter().enumerate() {
            let (account, share) = (&ledger.accounts()[need.account], self.renew(ledger, need, alone, now));
            let (start, length) = (self.0[share].level, alone.length(need.rule, need.cost));
            let room = account.room(Some(start), now);
            let short = if length <= account.capacity() {
                length - room
            } else {
                // No share ever holds it, though the bucket does. It may overdraw one that has any room.
                (Length::new(1) - room).max(need.rule.length(need.cost) - account.room(account.estimate(), now))
            };

            let mut balance = need.rule.balance(if short.is_positive() { room } else { room - length }.whole(), 0, now);
            balance.units /= i128::from(alone.nodes.max(1));
            if short.is_positive() && !need.rule.waives(need.cost) {
                balance.wait_nanos = need.rule.wait_for(short.whole(), now);
            }
            receipt.balances.push(balance);
            receipt.slices.push((position, Slice { start, end: start + length, ..Slice::default() }));
            ends.push((share, start + length));
        }
        if receipt.balances.iter().any(Balance::is_violated) {
            return Err(receipt.balances);
        }
        for (share, end) in ends {
            self.0[share].level = end;
        }
        Ok(receipt)
    }

    /// Finds or starts the share for `need`, with its level where the next slice starts.
    fn renew(&mut self, ledger: &Ledger, need: &Need<'_>, Alone { outage, .. }: Alone, now: Nanos) -> usize {
        let account = &ledger.accounts()[need.account];
        let timeline = account.timeline().clone();
        let old = self.0.iter().position(|share| share.timeline == timeline);
        // A pool may be reached both with its entity's calendar and, by a resource that could not be read, without it.
        let is_same = |share: &&Share| share.timeline == timeline || share.timeline.runs_beside(&timeline, now);
        let used = self.0.iter().filter(is_same).map(|share| share.level).max();
        let level = timeline.refill().next_start(used.max(account.estimate()), now);
        let since = old.map_or(now, |old| self.0[old].since);
        let is_established = old.is_some() || ledger.shards().round() > 0;
        let share = Share { timeline, level, since, used_at: now, outage, is_established };
        match old {
            Some(old) => self.0[old] = share,
            None => self.0.push(share),
        }
        old.unwrap_or(self.0.len() - 1)
    }

    /// Settles a request that [`draw`](Self::draw) admitted. A refund never exceeds what is left of its debit, and a
    /// later outage's share knows nothing of either.
    pub(crate) fn settle(&mut self, plan: &Plan, receipt: &mut Receipt, [charged, finals]: [&[u64]; 2], now: Nanos) {
        let (Some(alone), admitted_at) = (receipt.alone(), receipt.admitted_at()) else { return };
        for (position, slice) in &mut receipt.slices {
            let rule = &plan.rules[*position];
            let is_its_share = |share: &&mut Share| rule.has_timeline(&share.timeline, admitted_at);
            let Some(share) = self.0.iter_mut().find(is_its_share).filter(|share| share.since <= admitted_at) else {
                continue;
            };
            let unrefilled = slice.length_from(share.timeline.refill().valid_from(now));
            let change = alone.length(rule, finals[*position]) - alone.length(rule, charged[*position]);
            let change = change.max(Length::ZERO - unrefilled);
            slice.end = slice.end + change;
            let level = share.timeline.refill().next_start(Some(share.level), now) + change;
            share.level = level.min(Level::ZERO + Length::DEEPEST_DEBT);
        }
    }

    /// Forgets the shares whose accounts have been closed.
    pub(crate) fn follow(&mut self, ledger: &Ledger) {
        self.0.retain(|share| ledger.position(&share.timeline).is_some());
    }

    /// Whether a tenant that is more than a one-off key has used a share within `span`.
    pub(crate) fn is_in_use(&self, span: Nanos, now: Nanos) -> bool {
        self.0.iter().any(|share| share.is_established && within(share.used_at, span, now))
    }
}
