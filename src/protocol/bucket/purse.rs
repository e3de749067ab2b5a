//! The slices of one limit that a node has claimed and not yet spent.

use crate::ledger::Shard;
use crate::ledger::time::Nanos;
use crate::ledger::{Level, Lineage, Weight, shrink};

/// Past this many slices, a refund joins one that is already there.
const MOST_SLICES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slice {
    pub(super) start: Level,
    pub(super) end: Level,
    pub(super) shard: Shard,
    /// That of its limit when it was claimed.
    pub(super) lineage: Lineage,
    /// When it leaves the purse.
    pub(super) due: Nanos,
    /// Whether it was prefetched, and no request has been refused or refunded for it.
    pub(super) spare: bool,
}

impl Slice {
    /// The length that may serve an acquire that began at `from`. The rest of it has already refilled.
    pub(super) fn length_from(&self, from: Level) -> Level {
        (self.end - self.start.max(from)).max(0)
    }

    pub(super) fn weight(&self) -> Weight {
        self.shard.weight(self.end - self.start)
    }

    /// The units that it holds from the point `from` on, after its burst has gone from `old` to `new`.
    pub(super) fn shrunk(self, old: u64, new: u64, from: Level) -> Self {
        if old >= new {
            return self;
        }
        let start = self.start.max(from);
        Self { start, end: start + shrink(self.length_from(from), old, new), ..self }
    }
}

/// Spent from the front.
#[derive(Debug, Default)]
pub(super) struct Purse(Vec<Slice>);

impl Purse {
    pub(super) fn weight_from(&self, from: Level) -> Weight {
        self.0.iter().map(|slice| slice.shard.weight(slice.length_from(from))).sum()
    }

    /// Takes up to `weight`, hands each piece to `taken`, and returns what is still wanted.
    pub(super) fn take(&mut self, mut weight: Weight, from: Level, mut taken: impl FnMut(Slice)) -> Weight {
        while let Some(slice) = self.0.first_mut().filter(|_| weight > 0) {
            let start = slice.start.max(from);
            let end = slice.end.min(start + slice.shard.length(weight));
            if start < end {
                let piece = Slice { start, end, ..*slice };
                weight -= piece.weight();
                taken(piece);
            }
            slice.start = end;
            if end == slice.end {
                self.0.remove(0);
            }
        }
        weight.max(0)
    }

    pub(super) fn add(&mut self, slice: Slice) {
        // Most buckets are quiet, and hold one slice for a moment.
        self.0.reserve_exact(1);
        self.0.push(slice);
    }

    /// Puts back a slice that was taken, to be spent first.
    pub(super) fn put_back(&mut self, slice: Slice) {
        let is_crowded = self.0.len() >= MOST_SLICES;
        let same_shard = self.0.iter_mut().filter(|own| own.shard == slice.shard);
        let near = same_shard.filter(|own| is_crowded || own.start == slice.end);
        match near.min_by_key(|own| own.start.abs_diff(slice.end)) {
            // Ending at the earlier end makes nothing valid for longer than it was.
            Some(own) => {
                let length = (own.end - own.start) + (slice.end - slice.start);
                let end = if own.start == slice.end { own.end } else { own.end.min(slice.end) };
                *own = Slice { start: end - length, end, due: own.due.min(slice.due), spare: false, ..*own };
            }
            None => self.0.insert(0, slice),
        }
    }

    pub(super) fn shrink(&mut self, old: u64, new: u64, from: Level) {
        self.0.iter_mut().for_each(|slice| *slice = slice.shrunk(old, new, from));
    }

    pub(super) fn slices(&self) -> &[Slice] {
        &self.0
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&Slice) -> bool) {
        self.0.retain(keep);
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
    }
}
