//! The write that debits several limits of one shard at once, and the slices that its reply brings.

use super::account::Account;
use super::debit::{Debit, Guess};
use super::image::{Checkpoint, Image, Written};
use super::marks::{Mark, Marking};
use super::node::Ledger;
use super::proof::{Precondition, Proof};
use super::purse::Slice;
use super::shard::Shard;
use super::time::{DAY, Nanos};
use super::timeline::Timeline;
use super::units::{Length, Level, Weight};
use crate::model::{Limit, LimitSource};

/// An expression has room for only so many, and the next claim removes the rest.
const MOST_REMOVALS: usize = 4;

/// One conditional write, which applies every part or none. It fails on a sealed shard. A sharded claim also fails in
/// another epoch, and an unsharded one if the bucket has been split.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) shard: Shard,
    pub(crate) purpose: Purpose,
    pub(crate) parts: Vec<Part>,
    pub(crate) now: Nanos,
    /// How long its slices may stay in the purse.
    pub(crate) kept_for: Nanos,
    /// The TTL to set, which must not lower the item's.
    pub(crate) expiry: Option<u64>,
    /// Levels to remove, if they are still no higher than this.
    pub(crate) stale_levels: Vec<(Timeline, Level)>,
    /// Marks to remove, on the same condition.
    pub(crate) stale_marks: Vec<Mark>,
    /// The names of the limits whose descriptions are to be removed. Those are the item's copies of limits that are set
    /// in code, for operators to read.
    pub(crate) undescribed: Vec<String>,
    /// Whether the item may have descriptions of the kind that version 0.1.0 cannot read. Only then does the write name
    /// them.
    pub(crate) has_terms_described: bool,
    /// Only for a debt.
    pub(crate) proof: Option<(Proof, Precondition)>,
    /// The epoch to give an unsharded item that has none.
    pub(crate) new_epoch: u64,
    /// What to add to the item's count: this write, and the node's failed ones since its last.
    pub(crate) writes: u32,
    pub(crate) checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// For requests that wait, and no more.
    Waiters,
    /// For requests to come as well.
    Prefetch,
    /// For what has been used already. It may take the level past the limit's ceiling, and so brings no slice.
    Debt,
    /// Only to correct the item's descriptions.
    Describe,
}

#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) timeline: Timeline,
    pub(crate) debit: Debit,
    /// Only for a rate.
    pub(crate) marking: Option<Marking>,
    /// The limit that it is made under, which the item describes to operators.
    pub(crate) limit: (Limit, LimitSource),
}

/// What a node would like of one account. No weight, start, gap or guess can break the limit.
pub(crate) struct Order<'a> {
    pub(crate) account: &'a Account,
    pub(crate) weight: Weight,
    /// The slice is of no use before this time.
    pub(crate) start: Nanos,
    /// How much to take on top, of what lies unclaimed before `start`.
    pub(crate) gap: Weight,
    pub(crate) guess: Guess,
    /// Whether to fail rather than hide what a smaller burst has claimed, which a raise would give back.
    pub(crate) guards_raise: bool,
}

impl Claim {
    /// With no proof, kept for no time, and counted as one write.
    pub(crate) fn new(ledger: &Ledger, shard: Shard, purpose: Purpose, orders: &[Order<'_>], now: Nanos) -> Self {
        let parts: Vec<_> = orders.iter().map(|order| Part::new(ledger, shard, purpose, order, now)).collect();
        let seen = ledger.shards().sighting(shard.index);
        let expiries = parts.iter().map(|part| part.timeline.expiry(part.debit.highest() + part.debit.length()));
        let expiry = expiries.fold(seen.map_or(0, |seen| seen.expiry).max(2 * 86_400), u64::max);
        let mut claim = Self {
            shard,
            purpose,
            parts,
            now,
            kept_for: 0,
            // Shard 0 of a sharded bucket holds the layout, which must outlive the other shards.
            expiry: (shard.index > 0 || shard.shift == 0).then_some(expiry),
            stale_levels: Vec::new(),
            stale_marks: Vec::new(),
            undescribed: Vec::new(),
            has_terms_described: ledger.shards().has_terms_described(),
            proof: None,
            new_epoch: 0,
            writes: 1,
            checkpoint: None,
        };
        claim.remove_what_is_stale(ledger);
        claim
    }

    /// Keeps the item small, by removing what has long held nothing back.
    fn remove_what_is_stale(&mut self, ledger: &Ledger) {
        let Some(seen) = ledger.shards().sighting(self.shard.index) else { return };
        let mut names_in_use: Vec<_> = ledger.accounts().iter().map(|account| account.timeline().name()).collect();
        for (timeline, level) in seen.levels.iter() {
            if !timeline.is_stale(level, self.now) || ledger.position(timeline).is_some() {
                names_in_use.push(timeline.name());
            } else if self.stale_levels.len() < MOST_REMOVALS {
                self.stale_levels.push((timeline.clone(), level));
            }
        }
        let names = self.stale_levels.iter().map(|(timeline, _)| timeline.name());
        self.undescribed = names.filter(|name| !names_in_use.contains(name)).map(String::from).collect();
        self.undescribed.sort();
        self.undescribed.dedup();

        let marking = |mark: &Mark| self.part(&mark.timeline).and_then(|part| part.marking.as_ref());
        let stale = seen.marks.iter().filter(|mark| seen.marks.is_stale(mark, marking(mark), self.now));
        self.stale_marks = stale.take(MOST_REMOVALS).cloned().collect();
    }

    pub(crate) fn part(&self, timeline: &Timeline) -> Option<&Part> {
        self.parts.iter().find(|part| part.timeline == *timeline)
    }

    /// The level that the sweep of `timeline` found, by the `image` that it left.
    pub(crate) fn swept_from(&self, timeline: &Timeline, image: &Image) -> Option<Level> {
        let mut sweeps = self.parts.iter().filter(|part| part.debit.is_sweep());
        image.swept_from.get(sweeps.position(|part| part.timeline == *timeline)?).copied()
    }

    /// Puts the slices that the table has granted into their purses. It is called once for each reply.
    pub(crate) fn deposit(&self, ledger: &mut Ledger, Written { applied, image }: &Written, now: Nanos) {
        if !applied || self.purpose == Purpose::Debt {
            return;
        }
        // An unsharded claim lands in whichever epoch the item has.
        let shard = if self.shard.shift == 0 { image.layout.shard(0) } else { self.shard };
        for Part { timeline, debit, marking, .. } in &self.parts {
            let (Some(end), Some(index)) = (image.levels.get(timeline), ledger.position(timeline)) else { continue };
            let layout = if shard.index == 0 { &image.layout } else { ledger.shards().layout() };
            let (lineage, is_prefetched) = (layout.carried(timeline).lineage, self.purpose == Purpose::Prefetch);
            let start = debit.start(end, self.swept_from(timeline, image));
            let slice = Slice { start, end, shard, lineage, due: now + self.kept_for, is_prefetched };
            // The limit may have been raised while the claim was on its way.
            let account = &mut ledger.accounts_mut()[index];
            let claimed_under = marking.as_ref().map_or(u64::MAX, |marking| marking.burst);
            let slice = slice.shrunk(claimed_under, account.burst(), Level::MIN);
            account.purse().add(slice);
        }
    }
}

impl Part {
    fn new(ledger: &Ledger, shard: Shard, purpose: Purpose, order: &Order<'_>, now: Nanos) -> Self {
        let (shards, account, timeline) = (ledger.shards(), order.account, order.account.timeline());
        let (length, stored) = (shard.length(order.weight.max(Weight::ZERO)), shards.stored(shard.index, timeline));
        // An absent level stands for the seed. A rate's stored one may be lower, after a refund from an earlier epoch.
        let seed = shards.layout().seed(timeline).filter(|_| stored.is_none() || !timeline.is_rate());
        let mut floor = timeline.refill().next_start(seed, order.start);
        let mut ceiling = timeline.refill().ceiling(account.capacity(), now);

        let is_idle = order.guess != Guess::Busy && stored <= Some(floor);
        if let Guess::Idle(padding @ 1..) = order.guess
            && is_idle
            && timeline.is_rate()
        {
            floor = floor.max(Level::at(order.start.saturating_add(padding)).min(ceiling - length));
        }
        let expected_start = shards.level(shard.index, timeline).map_or(floor, |level| level.max(floor));
        if purpose == Purpose::Debt {
            // The slack only keeps the level inside the TTL that the write sets.
            ceiling = expected_start + length + account.capacity().max(Length::of_time(DAY));
        }

        let lowest = timeline.refill().next_start(seed, now).max(floor - shard.length_within(order.gap)).min(floor);
        let marking = timeline.is_rate().then(|| {
            let guarded_from = order.guards_raise.then_some(lowest);
            shards.marks(shard.index).marking(timeline, account.burst(), expected_start, guarded_from, now)
        });
        let (limit, source) = account.limit();
        let debit = Debit::new(timeline, length, floor, ceiling, is_idle).sweeping_from(lowest);
        Self { timeline: timeline.clone(), debit, marking, limit: (limit.clone(), source) }
    }
}
