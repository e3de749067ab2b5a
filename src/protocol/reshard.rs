//! Moving a bucket to a new epoch: seal shard 0, seal the others, then write the next epoch on shard 0.
//!
//! Each step can be repeated, by any node, so a node that dies half way strands nothing.

use crate::ledger::time::{Nanos, seal_expiry};
use crate::ledger::{Image, Layout, Seal, Shard, Snapshot};

#[derive(Debug)]
pub(crate) struct Reshard {
    seal: Seal,
    layout: Layout,
    /// Whether another node began it, and seems stuck.
    is_rescue: bool,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Seal shard 0 if it is still of this epoch. The reply goes to [`Reshard::handle_images`].
    SealFirst(u64),
    /// The reply goes there too.
    Read(Vec<Shard>),
    /// Carry these out side by side, and give them to [`Reshard::handle_sealed`].
    SealAll(Vec<Sealing>),
    /// Write this over the sealed shard 0, which ends the reshard.
    Open(Image),
    /// Another node is resharding or has done so, and this is shard 0.
    Yield(Image),
}

/// One shard on its way to being sealed.
#[derive(Debug)]
pub(crate) struct Sealing {
    pub(crate) shard: Shard,
    /// The latest that is known. A reply to a write replaces it.
    pub(crate) image: Image,
    /// Old shards must stay sealed for longer than any node trusts their layout.
    least_expiry: u64,
}

impl Sealing {
    /// The expiry of the next seal to write, or `None` once the shard needs none.
    pub(crate) fn next_write(&self) -> Option<u64> {
        let is_needed = self.shard.index > 0 && (self.image.seal.is_none() || self.image.expiry < self.least_expiry);
        is_needed.then_some(self.image.expiry.max(self.least_expiry))
    }
}

impl Reshard {
    pub(crate) fn start(epoch: u64, seal: Seal) -> (Self, Step) {
        (Self { seal, layout: Layout::default(), is_rescue: false }, Step::SealFirst(epoch))
    }

    /// Takes over the reshard that left `seal` on `layout`. It reads before it writes, since several nodes may take
    /// over at once.
    pub(crate) fn rescue(layout: Layout, seal: Seal) -> (Self, Step) {
        let read = Step::Read(layout.shards().collect());
        (Self { seal, layout, is_rescue: true }, read)
    }

    pub(crate) fn seal(&self) -> &Seal {
        &self.seal
    }

    pub(crate) fn old_shards(&self) -> u16 {
        self.layout.count()
    }

    /// Takes in shard 0, and as many of the others as are known.
    pub(crate) fn handle_images(&mut self, mut images: Vec<Image>, now: Nanos) -> Step {
        let first = images.first().cloned().unwrap_or_default();
        // The seal is compared, since an attempt whose reply was lost may be the one that wrote it.
        if first.seal.as_ref() != Some(&self.seal) || (self.is_rescue && first.layout != self.layout) {
            return Step::Yield(first);
        }
        self.layout = first.layout;
        images.resize(self.layout.count().into(), Image::default());
        let (shards, least_expiry) = (self.layout.shards().zip(images), seal_expiry(now));
        Step::SealAll(shards.map(|(shard, image)| Sealing { shard, image, least_expiry }).collect())
    }

    /// A sealed shard never changes, so every node that gets this far starts the next epoch from the same levels.
    pub(crate) fn handle_sealed(&self, sealed: Vec<Sealing>, now: Nanos) -> Step {
        let images = sealed.into_iter().map(|sealing| sealing.image).collect();
        Step::Open(Snapshot { layout: self.layout.clone(), images }.successor(&self.seal, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(next_epoch: u64) -> Seal {
        Seal { next_epoch, next_shift: 2, at: 0, edit: None, amounts: Default::default() }
    }

    fn sealed(next_epoch: u64, expiry: u64) -> Image {
        let layout = Layout { epoch: 1, shift: 1, ..Layout::default() };
        Image { layout, seal: Some(seal(next_epoch)), expiry, ..Image::default() }
    }

    #[test]
    fn the_next_epoch_opens_once_every_other_shard_is_sealed_for_long_enough() {
        let (mut reshard, _) = Reshard::start(1, seal(2));
        let Step::SealAll(mut shards) = reshard.handle_images(vec![sealed(2, 0)], 0) else { panic!() };
        assert_eq!(Vec::from_iter(shards.iter().map(Sealing::next_write)), [None, Some(seal_expiry(0))]);
        for (expiry, is_done) in [(1, false), (seal_expiry(0), true)] {
            shards[1].image = sealed(2, expiry);
            assert_eq!(shards[1].next_write().is_none(), is_done);
        }
        let Step::Open(next) = reshard.handle_sealed(shards, 0) else { panic!() };
        assert_eq!((next.layout.epoch, next.layout.count(), next.seal), (2, 4, None));
    }

    #[test]
    fn it_yields_to_another_seal() {
        for (mut reshard, _) in [Reshard::start(1, seal(2)), Reshard::rescue(sealed(2, 0).layout, seal(2))] {
            assert!(matches!(reshard.handle_images(vec![sealed(3, 0)], 0), Step::Yield(_)));
        }
    }
}
