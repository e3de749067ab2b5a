//! One shard's item, as a reply showed it.

use super::heat::Heat;
use crate::ledger::time::Nanos;
use crate::ledger::{Attr, Carried, Level, Levels, Marks, Proof, Weight};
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
    pub(crate) fn weight(self, length: Level) -> Weight {
        length << (MOST_SHIFT - self.shift)
    }

    /// The length of this shard that covers `weight`.
    pub(crate) fn length(self, weight: Weight) -> Level {
        -(-weight >> (MOST_SHIFT - self.shift))
    }

    /// The most length of this shard that `weight` covers, which is how a refund is rounded.
    pub(crate) fn length_within(self, weight: Weight) -> Level {
        weight >> (MOST_SHIFT - self.shift)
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
    /// Most buckets are never resharded, and have none.
    pub(crate) past: Option<Box<Past>>,
}

/// What earlier epochs have left to a layout, besides its seeds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Past {
    /// In order of attribute.
    pub(crate) carried: Vec<(Attr, Carried)>,
    pub(crate) seed_marks: Marks,
}

impl Past {
    pub(crate) fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

impl Layout {
    pub(crate) fn carried(&self, attr: &Attr) -> Carried {
        let known = self.past.iter().flat_map(|past| &past.carried).find(|(known, _)| known == attr);
        known.map_or(Carried::new(self.epoch), |(_, carried)| *carried)
    }

    /// The marks that bear on a shard of this layout whose item holds `own`.
    pub(crate) fn marks(&self, own: &Marks) -> Marks {
        self.past.as_ref().map_or_else(|| own.clone(), |past| own.and(&past.seed_marks))
    }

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
    /// The burst of each rate that is to be raised, and the amount of each quota that is to be reset. Whoever finishes
    /// the reshard may not know the limits.
    pub(crate) amounts: Levels,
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
    pub(crate) marks: Marks,
    pub(crate) seal: Option<Seal>,
    pub(crate) heat: Heat,
    /// The time of the last claim by its node's clock, or zero.
    pub(crate) claimed_at: Nanos,
    /// Those of recent payments, in order of slot.
    pub(crate) proofs: Vec<Proof>,
    /// In seconds, and zero for none.
    pub(crate) expiry: u64,
    /// The limits that were set in code when it was last claimed, so that an operator can see them.
    pub(crate) described: Vec<(Limit, LimitSource)>,
}

impl Image {
    /// Whether this, the item of `shard`, shows that the shard's epoch is ending or over.
    pub(crate) fn has_closed(&self, shard: Shard) -> bool {
        self.seal.is_some() || (shard.index == 0 && self.layout.epoch != shard.epoch)
    }
}

/// The table's answer to a conditional write.
#[derive(Debug)]
pub(crate) struct Written {
    pub(crate) applied: bool,
    /// The item after the write, or the item that failed its condition.
    pub(crate) image: Image,
}
