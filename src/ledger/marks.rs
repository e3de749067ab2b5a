//! Under which bursts a rate's timeline was claimed, so that a raise can keep the units that were used.
//!
//! A unit takes `window / burst` of the timeline, so a level alone says only what *share* of a bucket is used. Each
//! claim therefore also notes where its slice ends, under the name of its burst. Whatever lies beyond the marks of all
//! larger bursts was claimed under this burst or a smaller one.
//!
//! Invariant: a stretch is shortened only from the largest burst that can have claimed it, to a larger one. So every
//! unit keeps at least the length that the largest burst in use gives it, and nodes that disagree cannot make units.

use std::cmp::Reverse;

use super::time::Nanos;
use super::timeline::Timeline;
use super::units::{Length, Level};

/// Callers can make up amounts without end, and each mark takes room on the item.
const MOST_LARGER_MARKS: usize = 3;

/// The end of the last slice of one rate that was claimed under `burst`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) timeline: Timeline,
    pub(crate) burst: u64,
    pub(crate) end: Level,
}

impl Mark {
    /// Whether its burst has claimed within the last window, and so may still be in force somewhere.
    pub(super) fn is_recent(&self, now: Nanos) -> bool {
        self.end + Length::of_time(self.timeline.window()) > Level::at(now)
    }

    pub(super) fn ending(&self, end: Level) -> Self {
        Self { end, ..self.clone() }
    }
}

/// What a claim does about one rate's marks.
#[derive(Debug)]
pub(crate) struct Marking {
    /// The burst whose mark moves to the end of the slice.
    pub(crate) burst: u64,
    /// A smaller burst's mark that must not have passed this end. The new mark would hide what it has claimed since.
    pub(crate) unmoved: Option<Mark>,
    /// The larger bursts whose marks a refund has left beyond the level. They move back to the start of the slice.
    pub(crate) overhanging: Vec<u64>,
}

/// The marks of a shard, each burst of each rate once, with the largest burst first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(Box<[Mark]>);

impl Marks {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mark> {
        self.0.iter()
    }

    pub(crate) fn of<'a>(&'a self, timeline: &'a Timeline) -> impl Iterator<Item = &'a Mark> {
        self.iter().filter(move |mark| mark.timeline == *timeline)
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    /// Whether `burst` is in use already. A smaller one beside it is then no sign of a raise.
    pub(crate) fn has_recent(&self, timeline: &Timeline, burst: u64, now: Nanos) -> bool {
        self.of(timeline).any(|mark| mark.burst == burst && mark.is_recent(now))
    }

    /// How far the timeline, from `now` to `level`, may have been claimed under `burst` or a larger one.
    pub(super) fn extent(&self, timeline: &Timeline, burst: u64, level: Level, now: Nanos) -> Level {
        let ends = self.of(timeline).filter(|mark| mark.burst >= burst).map(|mark| mark.end.min(level));
        ends.fold(Level::at(now), Level::max)
    }

    /// What `level` becomes when each unit that a smaller burst claimed takes the length that `burst` gives it.
    ///
    /// What lies beyond every mark is of an unknown burst, and keeps its length.
    pub(crate) fn raise(&self, timeline: &Timeline, burst: u64, level: Level, now: Nanos) -> Level {
        let (mut start, mut saved) = (Level::at(now), Length::ZERO);
        for mark in self.of(timeline) {
            let end = mark.end.min(level).max(start);
            // One more, since shrinking rounds down and what is used must not.
            let kept = (end - start).shrunk(mark.burst, burst) + Length::new(1);
            saved += (end - start - kept).max(Length::ZERO);
            start = end;
        }
        level - saved
    }

    /// How a claim under `own` burst marks a slice that is expected at `start`. If it is `guarded_from` a floor, it
    /// fails rather than hide what a smaller burst has claimed above that.
    pub(super) fn marking(
        &self,
        timeline: &Timeline,
        own: u64,
        start: Level,
        guarded_from: Option<Level>,
        now: Nanos,
    ) -> Marking {
        // Passing for a larger burst is always safe, since it only keeps the slice from being shortened.
        let mut larger = self.of(timeline).filter(|mark| mark.burst > own && mark.is_recent(now));
        let burst = larger.nth(MOST_LARGER_MARKS - 1).map_or(own, |mark| mark.burst);
        let unmoved = self.latest_below(timeline, own).zip(guarded_from);
        let overhanging = self.of(timeline).filter(|mark| mark.burst > burst && mark.end > start);
        Marking {
            burst,
            unmoved: unmoved.map(|(mark, floor)| mark.ending(mark.end.max(floor))),
            overhanging: overhanging.take(MOST_LARGER_MARKS).map(|mark| mark.burst).collect(),
        }
    }

    /// Whether a claim with `marking` on the same timeline may remove `mark`: it is long past, or the new mark covers
    /// it. One smaller burst stays, so that later claims know to watch it.
    pub(super) fn is_stale(&self, mark: &Mark, marking: Option<&Marking>, now: Nanos) -> bool {
        let is_past = !mark.is_recent(now) && mark.timeline.is_stale(mark.end, now);
        let Some(Marking { burst, overhanging, .. }) = marking else { return is_past };
        let is_moved = mark.burst == *burst || overhanging.contains(&mark.burst);
        let is_covered = mark.burst < *burst && self.latest_below(&mark.timeline, *burst) != Some(mark);
        !is_moved && (is_past || is_covered)
    }

    fn latest_below<'a>(&'a self, timeline: &'a Timeline, burst: u64) -> Option<&'a Mark> {
        self.of(timeline).filter(|mark| mark.burst < burst).max_by_key(|mark| mark.end)
    }
}

impl FromIterator<Mark> for Marks {
    /// Of two marks for one burst, the later end is kept.
    fn from_iter<I: IntoIterator<Item = Mark>>(marks: I) -> Self {
        let mut marks: Vec<_> = marks.into_iter().collect();
        marks.sort_by_key(|mark| (mark.timeline.clone(), Reverse((mark.burst, mark.end))));
        marks.dedup_by(|a, b| (&a.timeline, a.burst) == (&b.timeline, b.burst));
        Self(marks.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length of `units` under `burst`, in a window that every burst up to 16 divides.
    fn length(units: i128, burst: u64) -> Length {
        Length::new(units * 720_720_000 / i128::from(burst))
    }

    proptest::proptest! {
        #![proptest_config(crate::model::arbitrary::seeded())]

        #[test]
        fn no_order_of_claims_and_raises_makes_a_unit_shorter_than_the_largest_burst_does(
            steps in proptest::collection::vec((1..=16_u64, 0..20_i128, proptest::bool::ANY), 1..40),
        ) {
            let timeline = Timeline::parse("r:a:1").unwrap();
            let (mut marks, mut level, mut units, mut largest) = (Marks::default(), Level::ZERO, 0, 1);
            for (burst, cost, raises) in steps {
                level = if raises { marks.raise(&timeline, burst, level, 0) } else { level } + length(cost, burst);
                marks = marks.and(&Marks::from_iter([Mark { timeline: timeline.clone(), burst, end: level }]));
                (units, largest) = (units + cost, largest.max(burst));
                assert!(level - Level::ZERO >= length(units, largest));
            }
        }

        #[test]
        fn a_raise_keeps_exactly_the_units_that_were_used(old in 1..=16_u64, new in 1..=16_u64, units in 1..1_000_i128) {
            let (timeline, level) = (Timeline::parse("r:a:1").unwrap(), Level::ZERO + length(units, old));
            let marks = Marks::from_iter([Mark { timeline: timeline.clone(), burst: old, end: level }]);
            let excess = marks.raise(&timeline, new, level, 0) - length(units, old.max(new));
            assert!((0..=1).contains(&excess.get()));
        }
    }
}
