//! What a node knows of one limit on concurrency.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::ledger::time::Nanos;
use crate::ledger::{Stake, part_count};
use crate::model::{Limit, LimitSource};
use crate::protocol::bucket::{Ask, Grant};
use crate::strategy::{Crowd, Spares};

/// `T` is whatever the caller needs in order to answer a waiting request.
#[derive(Debug)]
pub(crate) struct Permits<T> {
    /// Names the node's holdings. It is drawn for the first write, since processes may be restored from one snapshot.
    pub(super) holder: Option<u32>,
    /// As the latest request had it.
    pub(super) limit: (Limit, LimitSource),
    /// The parts that the node has seen or used.
    pub(super) parts: BTreeMap<u16, Part>,
    pub(super) queue: VecDeque<Waiter<T>>,
    pub(super) spares: Spares,
    /// The number of steps given out. It orders requests and images even when the clock stands still.
    pub(super) round: u64,
    /// Since when the node has had more spare permits than its allowance.
    pub(super) over_since: Option<Nanos>,
    /// When a request was last refused on fresh images.
    pub(super) full_at: Option<Nanos>,
}

#[derive(Debug, Default)]
pub(super) struct Part {
    pub(super) stake: Stake,
    /// The round of the step that brought its last image, or zero.
    pub(super) seen_in: u64,
    /// The round in which the node last left one of its permits to a token. No image until then shows that.
    pub(super) ceded_in: u64,
    /// Whether the last write to it has failed, which for a throttled partition says nothing of the others.
    pub(super) is_failing: bool,
}

#[derive(Debug)]
pub(super) struct Waiter<T> {
    pub(super) token: T,
    pub(super) ask: Ask,
    /// Only an image of a later round can refuse it.
    pub(super) since: u64,
    pub(super) lost_races: u8,
    /// When it is to look again, once it has been found no room.
    pub(super) second_look: Option<Nanos>,
}

impl<T> Permits<T> {
    pub(crate) fn new(ask: &Ask) -> Self {
        let (parts, queue, spares) = Default::default();
        Self { holder: None, limit: limit_of(ask), parts, queue, spares, round: 0, over_since: None, full_at: None }
    }

    pub(super) fn stakes(&self) -> impl DoubleEndedIterator<Item = (u16, &Stake)> {
        self.parts.iter().map(|(number, part)| (*number, &part.stake))
    }

    pub(super) fn stake(&mut self, part: u16) -> &mut Stake {
        &mut self.parts.entry(part).or_default().stake
    }

    /// The node's open leases.
    pub(crate) fn in_use(&self) -> u64 {
        self.stakes().map(|(_, stake)| u64::from(stake.in_use())).sum()
    }

    pub(crate) fn spare(&self) -> u64 {
        self.stakes().map(|(_, stake)| u64::from(stake.spare())).sum()
    }

    /// What `part` is thought to have room for. One that has not been seen is taken to be empty.
    pub(super) fn room(&self, part: u16, amount: u64, now: Nanos) -> u64 {
        self.parts.get(&part).map_or(&Stake::default(), |part| &part.stake).room(part, amount, now)
    }

    pub(super) fn total_room(&self, amount: u64, now: Nanos) -> u64 {
        (0..part_count(amount)).map(|part| self.room(part, amount, now)).sum()
    }

    pub(super) fn crowd(&self, now: Nanos) -> Crowd {
        let holdings = self.stakes().flat_map(|(_, stake)| stake.image().live(now)).filter(|holding| holding.count > 0);
        let others: BTreeSet<_> =
            holdings.map(|holding| holding.holder).filter(|holder| Some(*holder) != self.holder).collect();
        let (amount, nodes) = (self.limit.0.amount(), others.len() as u64 + 1);
        Crowd { amount, taken: amount - self.total_room(amount, now), nodes }
    }

    /// How long the lease of `grant` keeps its permit unless that is renewed. `None` once it has lost it.
    pub(crate) fn time_left(&mut self, grant: Grant, now: Nanos) -> Option<Nanos> {
        self.handle_time(now);
        let stake = self.stake(grant.part);
        // A lease from a share in an outage has no holding to lose yet.
        (stake.losses() == grant.losses).then(|| stake.sure_until().map_or(Nanos::MAX, |until| until - now))
    }

    /// How often leases have lost their permits.
    pub(crate) fn all_losses(&self) -> u32 {
        self.stakes().map(|(_, stake)| stake.losses()).sum()
    }

    pub(super) fn handle_time(&mut self, now: Nanos) {
        self.parts.values_mut().for_each(|part| part.stake.handle_time(now));
    }
}

/// Such a plan has one rule.
pub(super) fn limit_of(ask: &Ask) -> (Limit, LimitSource) {
    (ask.plan.rules[0].limit.clone(), ask.plan.rules[0].source)
}

pub(super) fn amount_of(ask: &Ask) -> u64 {
    ask.plan.rules[0].limit.amount()
}
