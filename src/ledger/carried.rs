//! What a limit takes with it from one epoch to the next, besides its level.

use super::Level;
use super::time::{Nanos, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Carried {
    pub(crate) lineage: Lineage,
    /// The units that top-ups have taken off a quota's level.
    pub(crate) topped_up: Level,
    /// The largest burst that a rate was raised to, or zero.
    pub(crate) raised_to: u64,
    /// When the last new burst was first raised to, in Unix seconds.
    pub(crate) raised_at: u32,
}

/// What a level has been through. A slice remembers it, and so can be given back however many reshards come between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    /// The low bits of the epoch since which no reset has forgiven the level. A slice of another origin is not in it.
    pub(crate) origin: u32,
    /// The raises since then. One that came after a slice has shortened it, at most to the units of the largest burst.
    pub(crate) raises: u32,
}

impl Carried {
    /// For a level that starts in `epoch`.
    pub(crate) fn new(epoch: u64) -> Self {
        Self { lineage: Lineage { origin: epoch as u32, raises: 0 }, topped_up: 0, raised_to: 0, raised_at: 0 }
    }

    /// Notes a raise to `burst`. `is_new` is whether that burst has only just appeared.
    pub(crate) fn note_raise(&mut self, burst: u64, is_new: bool, now: Nanos) {
        if is_new || burst > self.raised_to {
            self.raised_at = (now / SECOND).try_into().unwrap_or(u32::MAX);
        }
        self.raised_to = self.raised_to.max(burst);
        self.lineage.raises = self.lineage.raises.wrapping_add(1);
    }

    /// The bought units that a quota of `amount` still has at `level`. The plan's own units are spent first.
    pub(crate) fn unspent_top_ups(&self, amount: Level, level: Level) -> Level {
        // Only a top-up takes a level below zero, which tells of those that were made with no record.
        (amount - level).min(self.topped_up).max(-level).max(0)
    }
}
