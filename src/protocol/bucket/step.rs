//! What a bucket is told about the world, and what it asks to have done.

use super::purse::Slice;
use crate::ledger::Checkpoint;
use crate::ledger::time::Nanos;
use crate::ledger::{Attr, Level, Levels, Mark, Precondition, Proof};
use crate::ledger::{Image, Shard};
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
    /// Move from `epoch` to a new one. See [`Seal`](super::Seal).
    Reshard {
        epoch: u64,
        shift: u8,
        amounts: Levels,
    },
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
    /// Marks to remove, on the same condition.
    pub(crate) spent_marks: Vec<Mark>,
    /// The names of limits whose descriptions go with them.
    pub(crate) forgotten: Vec<String>,
    /// Only for a debt.
    pub(crate) proof: Option<(Proof, Precondition)>,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Waiters,
    Prefetch,
    Debt,
    Describe,
}

#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) attr: Attr,
    pub(crate) form: Form,
    pub(crate) length: Level,
    pub(crate) floor: Level,
    /// For a rate, `floor + length` is never above it.
    pub(crate) ceiling: Level,
    /// Only for a rate.
    pub(crate) marking: Option<Marking>,
    pub(crate) description: Description,
}

/// What a claim does about a rate's [marks](crate::ledger::Marks).
#[derive(Debug)]
pub(crate) struct Marking {
    /// The burst whose mark moves to the end of the slice.
    pub(crate) burst: u64,
    /// A smaller burst's mark that must not have passed this end. The new mark would hide what it has claimed since.
    pub(crate) unmoved: Option<Mark>,
    /// The larger bursts whose marks a refund has left beyond the level. They move back to the start of the slice.
    pub(crate) overhanging: Vec<u64>,
}

/// What a claim does about the item's description of a limit, which tells operators what the app's code sets.
#[derive(Debug)]
pub(crate) enum Description {
    Set(Limit, LimitSource),
    /// A stored limit that a charge's would override is in force, so charges no longer carry one.
    Remove,
    Keep,
}

impl Description {
    pub(super) fn of(limit: &Limit, source: LimitSource) -> Self {
        match source {
            _ if source.is_code() => Self::Set(limit.clone(), source),
            _ if Self::is_removed_by(source) => Self::Remove,
            _ => Self::Keep,
        }
    }

    pub(super) fn is_removed_by(source: LimitSource) -> bool {
        matches!(source, LimitSource::Resource | LimitSource::System)
    }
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
    pub(crate) refunds: Vec<Refund>,
    /// The TTL for a shard that this may be the first write to.
    pub(crate) expiry: Option<u64>,
    pub(crate) writes: u32,
    /// What left the purse for it, each with the burst that it was counted under.
    pub(super) slices: Vec<(Attr, Slice, u64)>,
}

/// The length to take off one level.
#[derive(Debug)]
pub(crate) struct Refund {
    pub(crate) attr: Attr,
    pub(crate) length: Level,
    /// What the level is if it is absent. With none, it must be there.
    pub(crate) seed: Option<Level>,
}
