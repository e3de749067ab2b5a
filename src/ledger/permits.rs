//! Why a limit on concurrency is never passed.
//!
//! Its permits are divided among a few items, the *parts*. Each has a total, and a *holding* for each node that has
//! any.
//!
//! 1. **The total is the sum of the holdings.** A write changes both at once, and only if each holding that it touches
//!    is as the writer saw it. So a write that is sent twice, or arrives late, is applied at most once.
//! 2. **A write that takes permits keeps the total within the part's capacity.** The capacities add up to the limit.
//! 3. **A node admits only within what it is [sure](Stake::spare) of**: the least that its holding can be, whichever of
//!    its unanswered writes arrive, and only until shortly before that expires.
//! 4. **Others remove a holding only once it has expired.**
//!
//! A lease that becomes a token gets a holding of its own, whatever the total, while its node still has its permit. The
//! node then admits nothing more on that part until it has seen the new total.
//!
//! A lease that runs on after its node has stopped being sure is the one allowance. The node writes such leases back as
//! soon as it can, whatever the total, so they hold back new ones again.

use compact_str::CompactString;

use super::time::{DAY, Nanos, SECOND};
use crate::model::{Limit, LimitSource};

/// How long a holding lasts with no write. A dead node's permits are back after this.
pub(crate) const TERM: Nanos = 40 * SECOND;
/// A node gives its holding up this long before others may remove it, which is more than their clocks can differ.
const MARGIN: Nanos = 5 * SECOND;
/// A token's holding lasts this long at most, and the item must outlive it.
pub(crate) const LONGEST_TOKEN_LIFE: Nanos = 7 * DAY;
/// So many permits go to one part before the next. As many holdings take about a kilobyte.
const BLOCK: u64 = 32;
/// One read covers them all. Further blocks go round again.
const MOST_PARTS: u64 = 64;
/// An expression has room for only so many, and the next write removes the rest.
const MOST_REMOVALS: usize = 16;

pub(crate) fn part_count(amount: u64) -> u16 {
    amount.div_ceil(BLOCK).clamp(1, MOST_PARTS) as u16
}

/// It never falls as the amount grows, so nodes that disagree about the amount are held to the largest.
pub(crate) fn part_capacity(amount: u64, part: u16) -> u64 {
    let round = BLOCK * MOST_PARTS;
    amount / round * BLOCK + (amount % round).saturating_sub(BLOCK * u64::from(part)).min(BLOCK)
}

/// One node's permits on one part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub(crate) holder: u32,
    pub(crate) count: u32,
    /// In Unix seconds.
    pub(crate) expiry: u32,
    /// It differs in each of the holder's writes, so that a holding never has an earlier value again.
    pub(crate) serial: u32,
    /// The node's name, for operators.
    pub(crate) node: CompactString,
}

impl Holding {
    /// That of a lease token which is good until `expires_at`.
    pub(crate) fn of_token(holder: u32, expires_at: Nanos) -> Self {
        let expiry = ((expires_at + MARGIN) / SECOND + 1).try_into().unwrap_or(u32::MAX);
        Self { holder, count: 1, expiry, serial: 0, node: "lease tokens".into() }
    }
    pub(crate) fn ends_at(&self) -> Nanos {
        Nanos::from(self.expiry) * SECOND
    }
}

/// One limit's attributes on one part, as a reply showed them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PartImage {
    pub(crate) total: u64,
    pub(crate) holdings: Vec<Holding>,
}

impl PartImage {
    pub(crate) fn live(&self, now: Nanos) -> impl Iterator<Item = &Holding> {
        self.holdings.iter().filter(move |holding| holding.ends_at() > now)
    }

    /// The total, once what has expired is removed.
    pub(crate) fn taken(&self, now: Nanos) -> u64 {
        let expired = self.holdings.iter().filter(|holding| holding.ends_at() <= now);
        self.total.saturating_sub(expired.map(|holding| u64::from(holding.count)).sum())
    }
}

/// One conditional write to one part.
#[derive(Debug)]
pub(crate) struct PermitWrite {
    pub(crate) part: u16,
    pub(crate) holder: u32,
    /// The writer's holding must be this, or absent.
    pub(crate) from: Option<Holding>,
    /// `None` removes it.
    pub(crate) to: Option<Holding>,
    /// Expired holdings, which must still be as they were.
    pub(crate) removed: Vec<Holding>,
    /// The most that the total may be afterwards, if the write takes permits.
    pub(crate) capacity: Option<u64>,
    /// The limit that it is made under, which the item describes to operators.
    pub(crate) limit: (Limit, LimitSource),
    pub(crate) now: Nanos,
}

impl PermitWrite {
    /// What it adds to the total.
    pub(crate) fn change(&self) -> i128 {
        let count = |holding: &Holding| i128::from(holding.count);
        self.to.iter().map(count).sum::<i128>() - self.from.iter().chain(&self.removed).map(count).sum::<i128>()
    }
}

/// What one node has on one part.
#[derive(Debug, Default)]
pub(crate) struct Stake {
    /// Its open leases.
    in_use: u32,
    sure: u32,
    /// How often open leases have lost their permits.
    losses: u32,
    /// The node's holding, and the rest of the part, as last seen.
    own: Option<Holding>,
    image: PartImage,
    /// The amount that the node went by when it asked for that image.
    seen_under: u64,
    /// The least count that an unanswered write may still give the holding, and when that would expire.
    doubt: Option<(u32, Nanos)>,
    /// Until then a copy of an earlier write may arrive. An absent holding could let one in, so an empty one stays.
    fenced_until: Nanos,
    serial: u32,
}

impl Stake {
    pub(crate) fn in_use(&self) -> u32 {
        self.in_use
    }

    pub(crate) fn losses(&self) -> u32 {
        self.losses
    }

    pub(crate) fn image(&self) -> &PartImage {
        &self.image
    }

    /// The permits that the node is sure of and does not use.
    pub(crate) fn spare(&self) -> u32 {
        self.sure.saturating_sub(self.in_use)
    }

    /// When the node stops being sure of its holding, if it is now.
    pub(crate) fn sure_until(&self) -> Option<Nanos> {
        self.own.as_ref().filter(|_| self.sure > 0).map(|own| own.ends_at() - MARGIN)
    }

    /// Whether the table may differ from what the node is sure of, or lacks some of its leases.
    pub(crate) fn is_unsettled(&self, now: Nanos) -> bool {
        let stored = self.own.as_ref().filter(|own| own.ends_at() > now).map_or(0, |own| own.count);
        self.in_use > self.sure || stored > self.sure || self.doubt.is_some_and(|(_, until)| until > now)
    }

    /// Gives up a holding that is about to expire. It must be called before anything is admitted.
    pub(crate) fn handle_time(&mut self, now: Nanos) {
        if self.sure_until().is_some_and(|until| until <= now) {
            self.be_sure_of(0);
        }
    }

    /// Whether a lease may be admitted under a limit of `amount`, on the part of this number. After a cut that takes a
    /// new image, since others may have more open than the new amount allows.
    pub(crate) fn can_admit(&self, part: u16, amount: u64, now: Nanos) -> bool {
        self.spare() > 0 && amount >= self.seen_under && self.image.taken(now) <= part_capacity(amount, part)
    }

    /// How many more leases the part had room for when it was last seen, with the node's spare permits.
    pub(crate) fn room(&self, part: u16, amount: u64, now: Nanos) -> u64 {
        let stored = self.own.as_ref().filter(|own| own.ends_at() > now).map_or(0, |own| own.count);
        let taken = self.image.taken(now).saturating_sub(stored.into()) + u64::from(self.in_use);
        part_capacity(amount, part).saturating_sub(taken)
    }

    pub(crate) fn open_lease(&mut self) {
        self.in_use += 1;
    }

    pub(crate) fn end_lease(&mut self) {
        self.in_use -= 1;
    }

    /// Fills in `write`, to make the holding cover the open leases and `extra` more for a new term. From now on the
    /// node is sure of no more than that.
    pub(crate) fn start_write(&mut self, write: &mut PermitWrite, extra: u32, node: &str) {
        let (count, now) = (self.in_use.saturating_add(extra), write.now);
        let expiry = ((now + TERM) / SECOND).try_into().unwrap_or(u32::MAX);
        if let Some((_, until)) = self.doubt {
            self.fenced_until = until;
        }
        self.serial = self.serial.wrapping_add(1);
        let holding = Holding { holder: write.holder, count, expiry, serial: self.serial, node: node.into() };

        let expired = self.image.holdings.iter().filter(|other| other.holder != write.holder && other.ends_at() <= now);
        write.removed = expired.take(MOST_REMOVALS).cloned().collect();
        write.from.clone_from(&self.own);
        self.doubt = Some((self.doubt.map_or(count, |(least, _)| least.min(count)), holding.ends_at()));
        write.to = (count > 0 || self.fenced_until > now).then_some(holding);
        write.capacity = (extra > self.spare()).then(|| part_capacity(write.limit.0.amount(), write.part));
        self.sure = self.sure.min(count);
    }

    /// Takes in that the last write certainly was not applied. An earlier one still may be.
    pub(crate) fn handle_unapplied(&mut self, now: Nanos) {
        if self.fenced_until <= now {
            self.doubt = None;
        }
    }

    /// Takes in the part as a write or a consistent read has found it, which was asked for under `amount`.
    pub(crate) fn handle_image(&mut self, holder: Option<u32>, image: PartImage, amount: u64, now: Nanos) {
        let own = image.holdings.iter().find(|holding| Some(holding.holder) == holder).cloned();
        // Every unanswered write requires the holding that it had before.
        if own != self.own {
            self.doubt = None;
        }
        let count = own.as_ref().filter(|own| own.ends_at() - MARGIN > now).map_or(0, |own| own.count);
        self.be_sure_of(self.doubt.map_or(count, |(least, _)| least.min(count)));
        (self.own, self.image, self.seen_under) = (own, image, amount);
    }

    fn be_sure_of(&mut self, count: u32) {
        if count < self.sure.min(self.in_use) {
            self.losses += 1;
        }
        self.sure = count;
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]
    #[test]
    fn the_parts_add_up_to_the_amount_and_none_shrinks_as_it_grows(amount in crate::model::arbitrary::amount(), rise in 0..5_000_u64) {
        let parts = 0..MOST_PARTS as u16;
        assert_eq!((0..part_count(amount)).map(|part| part_capacity(amount, part)).sum::<u64>(), amount);
        assert!(parts.into_iter().all(|part| part_capacity(amount, part) <= part_capacity(amount.saturating_add(rise), part)));
    }
}
