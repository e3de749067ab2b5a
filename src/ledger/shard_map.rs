//! What a node has seen of a bucket's shards.
//!
//! Levels only rise, but for refunds, raises, resets and top-ups. So an image gives an upper bound on the room: a node
//! may refuse on it for a moment, and never gets a unit from it.

use thin_vec::ThinVec;

use super::account::Account;
use super::image::{Heat, Image};
use super::marks::Marks;
use super::proof::Proof;
use super::shard::{Layout, Shard};
use super::time::{Nanos, SECOND, within};
use super::timeline::{Levels, Timeline};
use super::units::{Length, Level, Weight};

/// How long a node may refuse on an image. The guarantees let another node's refund go unseen for this long.
const IMAGE_LIFE: Nanos = SECOND;
/// How long a sharded layout is used with no reply to confirm it. A seal lives for at least a day, so no node can write
/// to a shard whose seal TTL has deleted.
const LAYOUT_LIFE: Nanos = 300 * SECOND;

/// Invariant: every sighting is of the current layout's epoch.
#[derive(Debug, Default)]
pub(crate) struct ShardMap {
    layout: Layout,
    /// One for each shard, or none before the first reply.
    sightings: Box<[Sighting]>,
    round: u64,
    split_round: u64,
    heard_at: Nanos,
    latest: u16,
    is_layout_confirmed: bool,
    /// Whether there is reason to think that units have come back since the last image.
    is_outdated: bool,
    has_terms_described: bool,
}

/// What is kept of a shard's last image.
#[derive(Debug, Default)]
pub(crate) struct Sighting {
    /// Zero if the shard has not been seen in this epoch.
    pub(crate) round: u64,
    pub(crate) at: Nanos,
    pub(crate) heat: Heat,
    pub(super) levels: Levels,
    pub(super) marks: Marks,
    pub(super) proofs: ThinVec<Proof>,
    pub(super) expiry: u64,
}

impl ShardMap {
    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of images seen. It orders replies and requests even when the clock stands still.
    pub(crate) fn round(&self) -> u64 {
        self.round
    }

    /// The round that brought the layout if that has several shards, and otherwise zero.
    pub(crate) fn split_round(&self) -> u64 {
        self.split_round
    }

    pub(crate) fn heard_at(&self) -> Nanos {
        self.heard_at
    }

    /// The shard last heard from.
    pub(crate) fn latest(&self) -> Shard {
        self.layout.shard(self.latest)
    }

    /// Whether an image of `shard` would be of the current epoch. Shard 0 decides which that is.
    pub(crate) fn is_current(&self, shard: Shard) -> bool {
        shard.index == 0 || shard == self.layout.shard(shard.index)
    }

    pub(super) fn handle_image(&mut self, shard: Shard, image: &Image, now: Nanos) {
        if !self.is_current(shard) {
            return;
        }
        (self.round, self.heard_at, self.latest, self.is_outdated) = (self.round + 1, now, shard.index, false);
        if shard.index == 0 {
            let (old, new) = (&self.layout, &image.layout);
            if self.sightings.is_empty() || (new.epoch, new.shift) != (old.epoch, old.shift) {
                self.sightings = new.shards().map(|_| Sighting::default()).collect();
                self.split_round = if new.shift > 0 { self.round } else { 0 };
            }
            self.layout.clone_from(new);
            self.is_layout_confirmed = true;
        }
        self.is_layout_confirmed &= image.seal.is_none();
        self.has_terms_described = image.described.iter().any(|(limit, source)| !source.is_plain(limit));
        self.sightings[usize::from(shard.index)] = Sighting {
            round: self.round,
            at: now,
            heat: image.heat,
            levels: image.levels.clone(),
            marks: image.marks.clone(),
            proofs: image.proofs.as_slice().into(),
            expiry: image.expiry,
        };
    }

    pub(super) fn doubt_layout(&mut self) {
        self.is_layout_confirmed = false;
    }

    pub(super) fn doubt_levels(&mut self) {
        self.is_outdated = true;
    }

    /// Whether a write may go by this layout. A write to an unsharded bucket checks the layout itself.
    pub(crate) fn is_layout_trusted(&self, now: Nanos) -> bool {
        self.is_layout_confirmed && (self.layout.shift == 0 || within(self.heard_at, LAYOUT_LIFE, now))
    }

    /// Whether there is an image, of any age, that no operator is known to have outdated.
    pub(super) fn is_known(&self) -> bool {
        self.round > 0 && !self.is_outdated
    }

    /// Whether the last image describes a limit in the words that version 0.1.0 lacks.
    pub(super) fn has_terms_described(&self) -> bool {
        self.has_terms_described
    }

    /// Whether the last image is recent enough to refuse on.
    pub(crate) fn is_fresh(&self, now: Nanos) -> bool {
        self.is_known() && within(self.heard_at, IMAGE_LIFE, now)
    }

    /// Whether the estimate rests on a recent image of every shard.
    pub(super) fn is_surveyed(&self) -> bool {
        (0..self.sightings.len() as u16).all(|index| self.is_recent(index))
    }

    fn is_recent(&self, index: u16) -> bool {
        self.sighting(index).is_some_and(|seen| within(seen.at, IMAGE_LIFE, self.heard_at))
    }

    pub(crate) fn sighting(&self, index: u16) -> Option<&Sighting> {
        self.sightings.get(usize::from(index)).filter(|seen| seen.round > 0)
    }

    pub(crate) fn is_seen_since(&self, index: u16, round: u64) -> bool {
        self.sighting(index).is_some_and(|seen| seen.round > round)
    }

    /// The level that the shard's item was last seen to hold.
    pub(crate) fn stored(&self, index: u16, timeline: &Timeline) -> Option<Level> {
        self.sighting(index)?.levels.get(timeline)
    }

    /// The same, or else its seed.
    pub(crate) fn level(&self, index: u16, timeline: &Timeline) -> Option<Level> {
        self.stored(index, timeline).or_else(|| self.layout.seed(timeline))
    }

    pub(crate) fn marks(&self, index: u16) -> Marks {
        self.layout.marks(self.sighting(index).map_or(&Marks::default(), |seen| &seen.marks))
    }

    /// What a shard had left when it was last seen, or else by its seed.
    pub(crate) fn room(&self, shard: Shard, account: &Account, now: Nanos) -> Length {
        account.room(self.level(shard.index, account.timeline()), now)
    }

    /// What all shards together have left. It is an upper bound if it is [proven](Self::is_room_proven).
    pub(crate) fn total_room(&self, account: &Account, now: Nanos) -> Weight {
        self.layout.shards().map(|shard| shard.weight(self.room(shard, account, now))).sum()
    }

    /// Whether no shard's room is only its seed's, since a refund from an earlier epoch can take a shard below that.
    pub(crate) fn is_room_proven(&self, account: &Account, now: Nanos) -> bool {
        let timeline = account.timeline();
        let seed_holds_back = self.layout.seed(timeline) > Some(timeline.refill().valid_from(now));
        !seed_holds_back || self.sightings.iter().all(|seen| seen.round > 0)
    }

    /// Whether all shards together are known to have less than `weight` left.
    pub(super) fn lacks(&self, account: &Account, weight: Weight, now: Nanos) -> bool {
        self.is_room_proven(account, now) && self.total_room(account, now) < weight
    }

    /// How long until `shard` has room for `weight`, if it ever will.
    pub(crate) fn time_until_fits(&self, shard: Shard, account: &Account, weight: Weight, now: Nanos) -> Nanos {
        let short = shard.length(weight) - self.room(shard, account, now);
        let will_refill = account.refill().is_rate() && shard.length(weight) <= account.capacity();
        if will_refill || !short.is_positive() { short.time() } else { Nanos::MAX }
    }

    /// The likely level of the whole bucket. Claims are spread evenly, so a shard that has not been seen lately is
    /// taken to be like the latest one was, before this node added `own` to it.
    pub(super) fn estimate(&self, timeline: &Timeline, own: Length) -> Option<Level> {
        let latest = self.level(self.latest, timeline);
        if self.layout.shift == 0 {
            return latest;
        }
        let typical = timeline.refill().next_start(latest.map(|level| level - own), self.heard_at);
        let mut sum = 0;
        for index in 0..self.layout.count() {
            let level = timeline.refill().next_start(self.level(index, timeline), self.heard_at);
            sum += if self.is_recent(index) { level } else { level.max(typical) }.get();
        }
        Some(Level::new(sum >> self.layout.shift))
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn only_images_of_the_epoch_that_shard_0_last_showed_are_kept(replies in proptest::collection::vec((1..4_u64, 0..4_u16), 0..20)) {
        let (mut map, timeline) = (ShardMap::default(), Timeline::parse("d:a:1").unwrap());
        for (epoch, index) in replies {
            let (layout, levels) = (Layout { epoch, shift: 2, ..Layout::default() }, [(timeline.clone(), Level::new(epoch.into()))]);
            map.handle_image(layout.shard(index), &Image { layout, levels: levels.into_iter().collect(), ..Image::default() }, 0);
            assert!((0..4).filter_map(|index| map.stored(index, &timeline)).all(|level| level.get() == map.layout.epoch.into()));
        }
    }
}
