//! One shard's item, as a reply showed it.

use super::attr::{Attr, Level, Levels, Weight};
use super::heat::Heat;
use super::time::Nanos;
use crate::model::{Limit, LimitSource};

/// A bucket has `2^shift` shards, and so at most 1,024.
pub(crate) const MOST_SHIFT: u8 = 10;

/// One shard of one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shard {
    pub(crate) epoch: u64,
    pub(crate) index: u16,
    pub(crate) shift: u8,
}

impl Shard {
    /// What `length` of this shard is worth.
    pub(super) fn weight(self, length: Level) -> Weight {
        length << (MOST_SHIFT - self.shift)
    }

    /// The length of this shard that covers `weight`.
    pub(super) fn length(self, weight: Weight) -> Level {
        -(-weight >> (MOST_SHIFT - self.shift))
    }
}

/// How a bucket is spread over shards. Shard 0 holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Random, since TTL can delete shard 0 and with it any counter. Zero while there is no item.
    pub(crate) epoch: u64,
    pub(crate) shift: u8,
    /// When the last reshard made it.
    pub(crate) since: Nanos,
    /// The levels of a shard that has not yet written its own. An unsharded bucket has none.
    pub(crate) seeds: Levels,
}

impl Layout {
    pub(crate) fn count(&self) -> u16 {
        1 << self.shift
    }

    pub(crate) fn shard(&self, index: u16) -> Shard {
        Shard { epoch: self.epoch, index, shift: self.shift }
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.count()).map(|index| self.shard(index))
    }
}

/// Closes a shard to claims, and says what follows, so that any node can finish the reshard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seal {
    pub(crate) next_epoch: u64,
    pub(crate) next_shift: u8,
    pub(crate) at: Nanos,
    pub(crate) edit: Option<Edit>,
}

/// An operator's change to the levels that the next epoch starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Refills the limit of this name, or all of them.
    Reset(Option<String>),
    /// Lowers a level by this length.
    TopUp(Attr, Level),
}

/// The default is an item that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Image {
    /// Meaningful on shard 0 only.
    pub(crate) layout: Layout,
    pub(crate) levels: Levels,
    pub(crate) seal: Option<Seal>,
    pub(crate) heat: Heat,
    /// In seconds, and zero for none.
    pub(crate) expiry: u64,
    /// The limits that were set in code when it was last claimed, so that an operator can see them.
    pub(crate) described: Vec<(Limit, LimitSource)>,
}
