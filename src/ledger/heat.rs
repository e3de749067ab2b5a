//! How hard a shard is written, and the number of shards that this calls for.

use super::image::Layout;
use crate::ledger::time::{MILLI, Nanos, SECOND, within};
use crate::protocol::bucket::Context;

/// How long writes are counted before the count starts again.
const SAMPLE: Nanos = SECOND;
/// The oldest image that may start a new count.
const OLDEST_MARK: Nanos = 10 * SECOND;
const CALM_BEFORE_MERGE: Nanos = 60 * SECOND;
/// Nodes that disagree about the cap on shards undo each other no faster than this.
const SHORTEST_EPOCH_OVER_CAP: Nanos = 10 * SECOND;
/// One split multiplies the shards by at most 8, since a short sample can mislead.
const LARGEST_JUMP: u8 = 3;

/// The write counter of one item. It holds its own start, so that one image gives a rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Heat {
    /// Every write so far, with those whose condition failed.
    pub(crate) writes: u64,
    /// What `writes` was at `marked_at`.
    pub(crate) mark: u64,
    pub(crate) marked_at: Nanos,
    /// The last time that the shard was too busy to merge.
    pub(crate) hot_at: Nanos,
}

/// Starts a new count from an image that the writer saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) writes: u64,
    pub(crate) at: Nanos,
    pub(crate) hot: bool,
    /// The writes a second of the count that it ends.
    rate: f64,
}

impl Heat {
    fn sample(&self) -> u64 {
        self.writes.saturating_sub(self.mark)
    }

    /// Whether the count is large enough to give a rate.
    pub(crate) fn is_telling(&self) -> bool {
        self.sample() >= 4
    }

    /// Writes a second. A count that another node's clock started in our future says nothing.
    pub(crate) fn rate(&self, now: Nanos) -> f64 {
        match now.saturating_sub(self.marked_at) {
            ..0 => 0.0,
            age => self.sample() as f64 * SECOND as f64 / age.max(50 * MILLI) as f64,
        }
    }

    pub(crate) fn checkpoint(&self, seen_at: Nanos, cx: &Context) -> Option<Checkpoint> {
        let is_due = self.writes > 0 && seen_at.saturating_sub(self.marked_at).saturating_abs() > SAMPLE;
        (is_due && within(seen_at, OLDEST_MARK, cx.now)).then(|| Checkpoint {
            writes: self.writes,
            at: seen_at,
            hot: self.rate(seen_at) > cx.partition_wcu / 8.0,
            rate: self.rate(seen_at),
        })
    }

    /// The shift to move to, if a shard this hot shows that `layout` is the wrong size. `ended` is the checkpoint of
    /// the write that brought this count.
    pub(crate) fn wanted_shift(
        &self,
        ended: Option<Checkpoint>,
        layout: &Layout,
        most_shift: u8,
        cx: &Context,
    ) -> Option<u8> {
        let (rate, shift, wcu) = (self.rate(cx.now), layout.shift, cx.partition_wcu);
        let shift_for =
            |rate: f64, per_shard: f64| (rate * f64::from(layout.count()) / per_shard).max(1.0).log2().ceil() as u8;
        // A count that has only just started holds little but its own write, and overstates a trickle.
        let settled = ended.filter(|_| !self.is_telling()).map_or(rate, |ended| ended.rate);
        let age = |since: Nanos| cx.now.saturating_sub(since);
        let wanted = if shift > most_shift {
            if age(layout.since) > SHORTEST_EPOCH_OVER_CAP { most_shift } else { shift }
        } else if rate > wcu / 2.0 && self.sample() as f64 >= wcu / 4.0 {
            shift_for(rate, wcu / 3.0).clamp(shift + 1, shift + LARGEST_JUMP).min(most_shift)
        } else if settled < wcu / 8.0 && age(self.hot_at.max(layout.since)) > CALM_BEFORE_MERGE {
            shift_for(settled, wcu / 4.0).min(shift)
        } else {
            shift
        };
        (wanted != shift).then_some(wanted)
    }
}
