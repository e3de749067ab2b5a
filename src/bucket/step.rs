//! What a bucket is told about the world, and what it asks to have done.

use super::attr::{Attr, Level};
use super::heat::Checkpoint;
use super::image::{Image, Layout, Shard};
use super::purse::Slice;
use super::time::Nanos;
use crate::model::{Limit, LimitSource};

/// The moment at which a bucket is asked, and the node's settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    pub(crate) now: Nanos,
    pub(crate) round_trip: Nanos,
    pub(crate) deadline: Nanos,
    pub(crate) partition_wcu: f64,
    pub(crate) most_shift: u8,
    /// Whether the node will still be running later, and so may prefetch and put off writes.
    pub(crate) is_lasting: bool,
    /// Whether the clock has been compared with the table's since it last jumped.
    pub(crate) is_clock_checked: bool,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// There is nothing to do until the next request.
    Rest,
    /// There is nothing to do for this long, unless a request comes.
    Sleep(Nanos),
    Read {
        shards: Vec<Shard>,
        consistent: bool,
    },
    /// Each is on a shard of its own, so they can go at once.
    Claim(Vec<Claim>),
    Credit(Credit),
    /// Move from this layout to this shift.
    Reshard(Layout, u8),
    /// Finish the reshard that another node began on this shard 0.
    Finish(Box<Image>),
}

/// One conditional write, which raises the level of each part or of none.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) shard: Shard,
    pub(crate) parts: Vec<Part>,
    pub(crate) now: Nanos,
    /// The epoch to give an unsharded item that has none.
    pub(crate) new_epoch: u64,
    /// This write, and the node's failed ones since its last.
    pub(crate) writes: u32,
    pub(crate) checkpoint: Option<Checkpoint>,
    /// The TTL to set, which must not lower the item's.
    pub(crate) expiry: Option<u64>,
    /// Levels to remove, if they are still no higher than this.
    pub(crate) spent: Vec<(Attr, Level)>,
    /// The names of limits whose descriptions go with them.
    pub(crate) forgotten: Vec<String>,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Waiters,
    Prefetch,
    Debt,
}

#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) attr: Attr,
    pub(crate) form: Form,
    pub(crate) length: Level,
    pub(crate) floor: Level,
    /// `floor + length` is never above it.
    pub(crate) ceiling: Level,
    /// The limit, if it is set in code.
    pub(crate) describe: Option<(Limit, LimitSource)>,
}

/// DynamoDB has no `max`, so a claim on a rate says which side of the floor it expects the level to be on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The level is absent or at most `floor`, and becomes `floor + length`.
    Idle,
    /// The level is at least `floor`, and gains `length` if that keeps it within `ceiling`.
    Busy,
    /// The level, or `floor` if it is absent, gains `length` if that keeps it within `ceiling`.
    Quota,
}

/// One write that gives slices back. It must never be applied twice.
#[derive(Debug)]
pub(crate) struct Credit {
    pub(crate) shard: Shard,
    /// The length to take off each level.
    pub(crate) lengths: Vec<(Attr, Level)>,
    pub(crate) writes: u32,
    pub(super) slices: Vec<(Attr, Slice)>,
}

/// The table's answer to a conditional write.
#[derive(Debug)]
pub(crate) struct Written {
    pub(crate) applied: bool,
    /// The item after the write, or the item that failed its condition.
    pub(crate) image: Image,
}
