//! What a node knows of a bucket's shards.
//!
//! Levels only rise, but for refunds and resets. So what a node last saw gives an upper bound on the room: it may
//! refuse on it for a moment, and never admits on it.

use super::track::Track;
use crate::ledger::Heat;
use crate::ledger::time::{Nanos, SECOND, attos, within};
use crate::ledger::{Attr, Level, Levels, Marks, Proof, Weight};
use crate::ledger::{Image, Layout, Shard};

/// How long an image may refuse requests, which is how soon a reset or another node's refund is seen.
pub(super) const IMAGE_LIFE: Nanos = SECOND;
/// How long a sharded layout is used with no reply to confirm it. A seal lives for at least a day, so no node can write
/// to a shard whose seal TTL has deleted.
const LAYOUT_LIFE: Nanos = 300 * SECOND;

#[derive(Debug, Default)]
pub(super) struct ShardMap {
    pub(super) layout: Layout,
    /// One for each shard, or none before the first reply.
    views: Vec<View>,
    /// The number of images seen. It orders replies and requests even when the clock stands still.
    pub(super) round: u64,
    /// The round that brought the layout, if that has several shards.
    pub(super) split_round: u64,
    pub(super) heard_at: Nanos,
    /// The shard last heard from.
    pub(super) latest: u16,
    is_confirmed: bool,
    /// Whether there is reason to think that units have come back since the last image.
    pub(super) is_outdated: bool,
}

#[derive(Debug, Default)]
pub(super) struct View {
    /// Zero if the shard has not been seen in this epoch.
    pub(super) round: u64,
    pub(super) seen_at: Nanos,
    pub(super) levels: Levels,
    pub(super) marks: Marks,
    pub(super) proofs: Box<[Proof]>,
    pub(super) heat: Heat,
    pub(super) expiry: u64,
}

impl ShardMap {
    /// Takes in an image, and says whether it belongs to the current epoch. Shard 0 decides which that is.
    pub(super) fn observe(&mut self, shard: Shard, image: &Image, now: Nanos) -> bool {
        if shard.index == 0 {
            if (image.layout.epoch, image.layout.shift) != (self.layout.epoch, self.layout.shift) {
                self.views = Vec::new();
                self.split_round = if image.layout.shift > 0 { self.round + 1 } else { 0 };
            }
            self.layout.clone_from(&image.layout);
            self.is_confirmed = true;
        } else if shard != self.layout.shard(shard.index) {
            return false;
        }
        if self.views.is_empty() {
            self.views = self.layout.shards().map(|_| View::default()).collect();
            self.views.shrink_to_fit();
        }
        let Some(view) = self.views.get_mut(usize::from(shard.index)) else { return false };
        (self.round, self.heard_at, self.latest) = (self.round + 1, now, shard.index);
        self.is_outdated = false;
        let (levels, marks, proofs) = (image.levels.clone(), image.marks.clone(), image.proofs.as_slice().into());
        *view = View { round: self.round, seen_at: now, levels, marks, proofs, heat: image.heat, expiry: image.expiry };
        self.is_confirmed &= image.seal.is_none();
        true
    }

    /// Makes the next step a read of shard 0.
    pub(super) fn doubt(&mut self) {
        self.is_confirmed = false;
    }

    /// Whether a write may go by this layout. A write to an unsharded bucket checks the layout itself.
    pub(super) fn is_trusted(&self, now: Nanos) -> bool {
        self.is_confirmed && (self.layout.shift == 0 || within(self.heard_at, LAYOUT_LIFE, now))
    }

    pub(super) fn is_fresh(&self, now: Nanos) -> bool {
        self.round > 0 && !self.is_outdated && within(self.heard_at, IMAGE_LIFE, now)
    }

    /// Whether the estimate rests on a recent image of every shard.
    pub(super) fn is_surveyed(&self) -> bool {
        self.views.iter().all(|view| view.round > 0 && within(view.seen_at, IMAGE_LIFE, self.heard_at))
    }

    pub(super) fn view(&self, index: u16) -> Option<&View> {
        self.views.get(usize::from(index)).filter(|view| view.round > 0)
    }

    pub(super) fn seen_since(&self, index: u16, round: u64) -> bool {
        self.view(index).is_some_and(|view| view.round > round)
    }

    /// The level that the shard's item was last seen to hold.
    pub(super) fn stored(&self, index: u16, attr: &Attr) -> Option<Level> {
        self.view(index)?.levels.get(attr)
    }

    pub(super) fn level(&self, index: u16, attr: &Attr) -> Option<Level> {
        self.stored(index, attr).or_else(|| self.layout.seeds.get(attr))
    }

    /// The marks that bear on a shard, as far as it has been seen.
    pub(super) fn marks(&self, index: u16) -> Marks {
        self.layout.marks(self.view(index).map_or(&Marks::default(), |view| &view.marks))
    }

    /// The most length that a shard can have left.
    pub(super) fn room(&self, index: u16, track: &Track, now: Nanos) -> Level {
        track.room(self.level(index, &track.attr), now)
    }

    /// The most that all shards together can have left.
    pub(super) fn total_room(&self, track: &Track, now: Nanos) -> Weight {
        self.layout.shards().map(|shard| shard.weight(self.room(shard.index, track, now))).sum()
    }

    /// Whether all shards together are known to have less than `weight` left. A seed is no proof of that, since a refund
    /// from an earlier epoch can take a shard below it.
    pub(super) fn lacks(&self, track: &Track, weight: Weight, now: Nanos) -> bool {
        if self.total_room(track, now) >= weight {
            return false;
        }
        let seed_holds_back =
            self.layout.seeds.get(&track.attr).is_some_and(|seed| !track.attr.is_rate() || seed > attos(now));
        !seed_holds_back || self.views.iter().all(|view| view.round > 0)
    }

    /// The likely level of the whole bucket. Claims are spread evenly, so a shard not seen lately is taken to be like
    /// the latest one was before this node added `own` to it.
    pub(super) fn estimate(&self, attr: &Attr, own: Level) -> Option<Level> {
        let latest = self.level(self.latest, attr);
        if self.layout.shift == 0 {
            return latest;
        }
        let typical = attr.top(latest.map(|level| level - own), self.heard_at);
        let level = |index| match (self.view(index), attr.top(self.level(index, attr), self.heard_at)) {
            (Some(view), level) if within(view.seen_at, IMAGE_LIFE, self.heard_at) => level,
            (_, level) => level.max(typical),
        };
        Some((0..self.layout.count()).map(level).sum::<Level>() >> self.layout.shift)
    }

    /// The writes a second on the shard last heard from, if it has counted enough of them to tell.
    pub(super) fn write_rate(&self, now: Nanos) -> f64 {
        self.view(self.latest).filter(|view| view.heat.is_telling()).map_or(0.0, |view| view.heat.rate(now))
    }
}
