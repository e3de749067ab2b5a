//! The slices of one limit that a node has claimed and not yet spent.

use smallvec::SmallVec;

use super::carried::Lineage;
use super::shard::Shard;
use super::time::Nanos;
use super::timeline::Timeline;
use super::units::{Length, Level, Weight};

/// Past this many slices, a refund joins one that is already there.
const MOST_SLICES: usize = 32;

/// A length that the table has charged to this node, and where it lies on one shard's timeline. [`Purse::put_back`] may
/// move it earlier, which only makes it refill sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Slice {
    pub(super) start: Level,
    pub(super) end: Level,
    pub(super) shard: Shard,
    /// That of its limit when it was claimed.
    pub(super) lineage: Lineage,
    /// When it should leave the purse, if no request has taken it.
    pub(super) due: Nanos,
    /// Whether it was prefetched, and no request has been refunded for it.
    pub(super) is_prefetched: bool,
}

impl Slice {
    /// Its length from the point `from` on. What lies before that has refilled.
    #[inline]
    pub(super) fn length_from(&self, from: Level) -> Length {
        (self.end - self.start.max(from)).max(Length::ZERO)
    }

    /// Whether it will have refilled before it is due, and so never needs a write to give it back.
    pub(super) fn lapses(&self, timeline: &Timeline) -> bool {
        self.end <= timeline.refill().valid_from(self.due)
    }

    #[inline]
    pub(super) fn weight(&self) -> Weight {
        self.shard.weight(self.end - self.start)
    }

    /// The units that it holds from the point `from` on, after its burst has gone from `old` to `new`.
    pub(super) fn shrunk(self, old: u64, new: u64, from: Level) -> Self {
        if old >= new {
            return self;
        }
        let start = self.start.max(from);
        Self { start, end: start + self.length_from(from).shrunk(old, new), ..self }
    }
}

/// Invariant: each stretch that goes in comes out at most once, and is never good for longer than it was.
#[derive(Debug, Default)]
pub(super) struct Purse(
    /// Most hold one slice. That is inline, which spares a request a cache miss.
    SmallVec<[Slice; 1]>,
);

impl Purse {
    pub(super) fn slices(&self) -> &[Slice] {
        &self.0
    }

    #[inline(always)]
    pub(super) fn weight_from(&self, from: Level) -> Weight {
        let mut weight = Weight::ZERO;
        for slice in &self.0 {
            weight += slice.shard.weight(slice.length_from(from));
        }
        weight
    }

    /// Takes up to `wanted` from the front, hands each piece to `taken`, and returns what is still wanted. What it
    /// passes below `from` is thrown away.
    pub(super) fn take(&mut self, mut wanted: Weight, from: Level, mut taken: impl FnMut(Slice)) -> Weight {
        while wanted.is_positive()
            && let Some(slice) = self.0.first_mut()
        {
            let start = slice.start.max(from);
            let end = slice.end.min(start + slice.shard.length(wanted));
            if start < end {
                let piece = Slice { start, end, ..*slice };
                wanted -= piece.weight();
                taken(piece);
            }
            slice.start = end;
            if end == slice.end {
                self.0.remove(0);
                self.move_inline();
            }
        }
        wanted.max(Weight::ZERO)
    }

    /// What [`take`](Self::take) would hand out, if that is one piece and leaves some of the first slice.
    #[inline(always)]
    pub(super) fn front(&self, wanted: Weight, from: Level) -> Option<Slice> {
        let slice = self.0.first()?;
        let start = slice.start.max(from);
        let end = start + slice.shard.length(wanted);
        (end < slice.end).then_some(Slice { start, end, ..*slice })
    }

    /// Takes the `piece` that [`front`](Self::front) has given.
    #[inline]
    pub(super) fn take_front(&mut self, piece: &Slice) {
        self.0[0].start = piece.end;
    }

    pub(super) fn add(&mut self, slice: Slice) {
        // Few purses grow further, so spare room would only cost memory.
        self.0.reserve_exact(1);
        self.0.push(slice);
    }

    /// Puts back a slice that was taken, to be spent first.
    pub(super) fn put_back(&mut self, slice: Slice) {
        let is_crowded = self.0.len() >= MOST_SLICES;
        let joinable =
            self.0.iter_mut().filter(|own| own.shard == slice.shard && (is_crowded || own.start == slice.end));
        let Some(own) = joinable.min_by_key(|own| (own.start - slice.end).get().abs()) else {
            return self.0.insert(0, slice);
        };
        // Slices that do not touch end at the earlier end, which makes nothing good for longer than it was.
        let end = if own.start == slice.end { own.end } else { own.end.min(slice.end) };
        let length = (own.end - own.start) + (slice.end - slice.start);
        *own = Slice { start: end - length, end, due: own.due.min(slice.due), is_prefetched: false, ..*own };
    }

    /// Gives every slice a new due time.
    pub(super) fn keep_until(&mut self, due: Nanos) {
        self.0.iter_mut().for_each(|slice| slice.due = due);
    }

    pub(super) fn shrink(&mut self, old: u64, new: u64, from: Level) {
        for slice in &mut self.0 {
            *slice = slice.shrunk(old, new, from);
        }
    }

    /// Takes out the slices that are `wanted`.
    pub(super) fn remove(&mut self, mut wanted: impl FnMut(&Slice) -> bool) -> Vec<Slice> {
        let mut removed = Vec::new();
        self.0.retain(|slice| {
            let is_wanted = wanted(slice);
            removed.extend(is_wanted.then_some(*slice));
            !is_wanted
        });
        self.move_inline();
        removed
    }

    /// Frees the heap, if the slices no longer need it.
    fn move_inline(&mut self) {
        if self.0.len() <= self.0.inline_size() {
            self.0.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn slices() -> impl Strategy<Value = Vec<Slice>> {
        let slice = (0..1_000_i128, 1..100_i128, 0..3_u8).prop_map(|(start, length, shift)| {
            let shard = Shard { shift, ..Shard::WHOLE };
            Slice { start: Level::new(start), end: Level::new(start + length), shard, ..Slice::default() }
        });
        proptest::collection::vec(slice, 0..60)
    }

    proptest! {
        #![proptest_config(crate::model::arbitrary::seeded())]

        #[test]
        fn it_gives_what_it_has_and_nothing_expired(slices in slices(), wanted in 0..1_i128 << 21, from in 0..1_000_i128) {
            let (mut purse, wanted, from) = (Purse(slices.into()), Weight::new(wanted), Level::new(from));
            let (before, mut pieces) = (purse.weight_from(from), Vec::new());
            let short = purse.take(wanted, from, |piece| pieces.push(piece));
            assert_eq!(short, (wanted - before).max(Weight::ZERO));
            assert_eq!(pieces.iter().map(Slice::weight).sum::<Weight>() + purse.weight_from(from), before);
            assert!(pieces.iter().all(|piece| piece.start >= from));
        }

        #[test]
        fn refunds_keep_their_weight_and_never_stay_good_for_longer(slices in slices(), from in 0..1_000_i128) {
            let (mut joined, apart) = (Purse::default(), Purse(slices.into()));
            apart.0.iter().for_each(|slice| joined.put_back(*slice));
            assert_eq!(joined.weight_from(Level::MIN), apart.weight_from(Level::MIN));
            assert!(joined.weight_from(Level::new(from)) <= apart.weight_from(Level::new(from)));
        }
    }
}
