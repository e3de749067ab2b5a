//! What a limit takes with it from one epoch to the next, besides its level.

use super::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Carried {
    /// The epoch since which no reset has forgiven the level. A slice of the same lineage is still counted in it, so it
    /// can be given back however many reshards came between.
    pub(crate) lineage: u64,
    /// The units that top-ups have taken off a quota's level.
    pub(crate) topped_up: Level,
    /// The largest burst that a rate was raised to, or zero. A slice of an earlier epoch is worth no more than under it.
    pub(crate) raised_to: u64,
}

impl Carried {
    /// For a level that starts in `epoch`.
    pub(crate) fn new(epoch: u64) -> Self {
        Self { lineage: epoch, topped_up: 0, raised_to: 0 }
    }

    /// The bought units that a quota of `amount` still has at `level`. The plan's own units are spent first.
    pub(crate) fn unspent_top_ups(&self, amount: Level, level: Level) -> Level {
        // Only a top-up takes a level below zero, which tells of those that were made with no record.
        (amount - level).min(self.topped_up).max(-level).max(0)
    }
}
