//! One shard's item, as a reply showed it. These are plain records, which `dynamo` reads and writes.

use super::marks::Marks;
use super::proof::Proof;
use super::shard::{Layout, Shard};
use super::time::Nanos;
use super::timeline::{ByTimeline, Levels, Timeline};
use super::units::{Length, Level};
use crate::model::{Limit, LimitSource};

/// The default is an item that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Image {
    /// Meaningful on shard 0 only.
    pub(crate) layout: Layout,
    pub(crate) levels: Levels,
    pub(crate) marks: Marks,
    /// The levels that the sweeps of a claim found, in the order of its parts. They tell only in the reply to that
    /// claim.
    pub(crate) swept_from: Vec<Level>,
    pub(crate) seal: Option<Seal>,
    pub(crate) heat: Heat,
    /// The time of the last claim by its node's clock, or zero.
    pub(crate) claimed_at: Nanos,
    /// Those of recent payments, in order of slot.
    pub(crate) proofs: Vec<Proof>,
    /// The TTL in Unix seconds, and zero for none.
    pub(crate) expiry: u64,
    /// The limits that were set in code when it was last claimed, so that an operator can see them.
    pub(crate) described: Vec<(Limit, LimitSource)>,
}

impl Image {
    /// Whether this, the item of `shard`, shows that the shard's epoch is ending or over.
    pub(super) fn has_closed(&self, shard: Shard) -> bool {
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

/// Closes a shard to claims, and says what follows, so that any node can finish the reshard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seal {
    pub(crate) next_epoch: u64,
    pub(crate) next_shift: u8,
    pub(crate) at: Nanos,
    pub(crate) edit: Option<Edit>,
    /// The burst of each rate that is to be raised, and the amount of each quota that is to be reset. Whoever finishes
    /// the reshard may not know the limits.
    pub(crate) amounts: ByTimeline<u64>,
}

/// An operator's change to the levels that the next epoch starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Refills the limit of this name, or all of them.
    Reset(Option<String>),
    /// Lowers a level by this length, which is below zero for what is taken back from a balance.
    TopUp(Timeline, Length),
}

/// The write counter of one item. It holds its own start, so that one image gives a rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Heat {
    /// Every write so far, with those whose condition failed.
    pub(crate) writes: u64,
    /// What `writes` was at `counted_since`.
    pub(crate) writes_before: u64,
    pub(crate) counted_since: Nanos,
    /// The last time that the shard was too busy to merge.
    pub(crate) hot_at: Nanos,
}

/// Starts a new count of writes, from one that the writer saw.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checkpoint {
    pub(crate) seen: Heat,
    pub(crate) seen_at: Nanos,
    pub(crate) is_hot: bool,
}
