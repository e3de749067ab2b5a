//! How a bucket is spread over items.
//!
//! Every shard has the whole capacity, and on one of N shards a unit is N times as long. So each gives an Nth of the
//! limit, and a level means the same on all.

use super::carried::Carried;
use super::marks::Marks;
use super::time::Nanos;
use super::timeline::{ByTimeline, Levels, Timeline};
use super::units::{Length, Level, MOST_SHIFT, Weight};

/// One of the `2^shift` shards of one epoch. Rounding to its lengths always goes against the tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// Every slice has one, and would be a word longer with its padding.
#[repr(Rust, packed(4))]
pub(crate) struct Shard {
    pub(crate) epoch: u64,
    pub(crate) index: u16,
    pub(crate) shift: u8,
}

impl Shard {
    /// The only shard of an unsharded bucket.
    pub(crate) const WHOLE: Self = Self { epoch: 0, index: 0, shift: 0 };

    pub(crate) fn weight(self, length: Length) -> Weight {
        Weight::new(length.get() << (MOST_SHIFT - self.shift))
    }

    /// The least length that covers `weight`, which is how a claim is rounded.
    pub(crate) fn length(self, weight: Weight) -> Length {
        Length::new(-(-weight.get() >> (MOST_SHIFT - self.shift)))
    }

    /// The most length that `weight` covers, which is how a refund is rounded.
    pub(super) fn length_within(self, weight: Weight) -> Length {
        Length::new(weight.get() >> (MOST_SHIFT - self.shift))
    }
}

/// The shards of one epoch. Shard 0 holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Random, since TTL can delete shard 0 and with it any counter. Zero while there is no item.
    pub(crate) epoch: u64,
    pub(crate) shift: u8,
    /// When the last reshard made it.
    pub(crate) since: Nanos,
    /// Most buckets are never resharded, and have none.
    pub(crate) past: Option<Box<Past>>,
}

/// What earlier epochs have left to a layout.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Past {
    /// The levels of a shard that has not yet written its own. An unsharded bucket has none.
    pub(crate) seeds: Levels,
    pub(crate) carried: ByTimeline<Carried>,
    pub(crate) seed_marks: Marks,
}

impl Past {
    pub(crate) fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

impl Layout {
    pub(crate) fn count(&self) -> u16 {
        1 << self.shift
    }

    /// The index wraps around, since a shard beyond the last would be room that no other node knows of.
    pub(crate) fn shard(&self, index: u16) -> Shard {
        Shard { epoch: self.epoch, index: index % self.count(), shift: self.shift }
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.count()).map(|index| self.shard(index))
    }

    /// The level of a shard that has not yet written its own.
    pub(crate) fn seed(&self, timeline: &Timeline) -> Option<Level> {
        self.seeds()?.get(timeline)
    }

    pub(crate) fn seeds(&self) -> Option<&Levels> {
        self.past.as_ref().map(|past| &past.seeds)
    }

    pub(crate) fn carried(&self, timeline: &Timeline) -> Carried {
        self.past.as_ref().and_then(|past| past.carried.get(timeline)).unwrap_or(Carried::new(self.epoch))
    }

    /// The marks that bear on a shard whose item holds `own`. It started from the seeds, so theirs count too.
    pub(super) fn marks(&self, own: &Marks) -> Marks {
        self.past.as_ref().map_or_else(|| own.clone(), |past| own.and(&past.seed_marks))
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn claims_round_up_and_refunds_down_by_under_a_step(weight in 0..1_i128 << 110, shift in 0..=MOST_SHIFT) {
        let (shard, weight) = (Shard { shift, ..Shard::WHOLE }, Weight::new(weight));
        let (refund, claim) = (shard.length_within(weight), shard.length(weight));
        assert!(shard.weight(refund) <= weight && weight <= shard.weight(claim));
        assert_eq!((claim - refund).get(), i128::from(shard.weight(claim) != weight));
    }
}
