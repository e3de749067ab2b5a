//! Under which bursts a rate's timeline was claimed, so that a raise can keep the units that were used.
//!
//! A unit takes `window / burst` of the timeline, so a level alone says only what *share* of a bucket is used. Each claim
//! therefore also notes where its slice ends, under the name of its burst. Whatever lies beyond the marks of all larger
//! bursts was claimed under this burst or a smaller one.
//!
//! Invariant: a stretch is shortened only from the largest burst that can have claimed it, to a larger one. So every unit
//! keeps at least the length that the largest burst in use gives it, and nodes that disagree cannot make units.

use std::cmp::Reverse;

use super::time::{Nanos, attos};
use super::{Attr, Level};

/// The end of the last slice of one rate that was claimed under `burst`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) attr: Attr,
    pub(crate) burst: u64,
    pub(crate) end: Level,
}

impl Mark {
    /// Whether its burst has claimed within the last window, and so may still be in force somewhere.
    pub(crate) fn is_recent(&self, now: Nanos) -> bool {
        self.end + attos(self.attr.window()) > attos(now)
    }
}

/// The marks of a shard, each burst of each rate once, with the largest burst first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(Box<[Mark]>);

impl Marks {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mark> {
        self.0.iter()
    }

    pub(crate) fn of<'a>(&'a self, attr: &'a Attr) -> impl Iterator<Item = &'a Mark> {
        self.iter().filter(move |mark| mark.attr == *attr)
    }

    /// The marks of both. A shard starts from its seed, so the seed's marks bear on it beside its own.
    pub(crate) fn and(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    /// Whether `burst` is in use already. A smaller one beside it is then no sign of a raise.
    pub(crate) fn has_recent(&self, attr: &Attr, burst: u64, now: Nanos) -> bool {
        self.of(attr).any(|mark| mark.burst == burst && mark.is_recent(now))
    }

    /// How far the timeline, from `now` to `level`, may have been claimed under `burst` or a larger one.
    pub(crate) fn extent(&self, attr: &Attr, burst: u64, level: Level, now: Nanos) -> Level {
        let ends = self.of(attr).filter(|mark| mark.burst >= burst).map(|mark| mark.end.min(level));
        ends.fold(attos(now), Level::max)
    }

    /// What `level` becomes when each unit that a smaller burst claimed takes the length that `burst` gives it.
    ///
    /// What lies beyond every mark is of an unknown burst, and keeps its length.
    pub(crate) fn raise(&self, attr: &Attr, burst: u64, level: Level, now: Nanos) -> Level {
        let (mut start, mut saved) = (attos(now), 0);
        for mark in self.of(attr) {
            let end = mark.end.min(level).max(start);
            let length = end - start;
            // One more, since `shrink` rounds down and a debit must not.
            saved += (length - shrink(length, mark.burst, burst) - 1).max(0);
            start = end;
        }
        level - saved
    }
}

impl FromIterator<Mark> for Marks {
    /// Of two marks for one burst, the later end is kept.
    fn from_iter<I: IntoIterator<Item = Mark>>(marks: I) -> Self {
        let mut marks: Vec<_> = marks.into_iter().collect();
        marks.sort_by(|a, b| (&a.attr, Reverse((a.burst, a.end))).cmp(&(&b.attr, Reverse((b.burst, b.end)))));
        marks.dedup_by(|a, b| (&a.attr, a.burst) == (&b.attr, b.burst));
        Self(marks.into())
    }
}

/// The length that the units in `length` take once their burst has gone `from` one `to` a larger, rounded down. Under
/// any other burst it stays as it is.
pub(crate) fn shrink(length: Level, from: u64, to: u64) -> Level {
    if from >= to || length <= 0 {
        return length;
    }
    // In two parts, since the whole product can overflow.
    let (length, from, to) = (length.unsigned_abs(), u128::from(from), u128::from(to));
    (length / to * from + length % to * from / to).cast_signed()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::arbitrary::seeded;

    /// Every burst below divides it.
    const WINDOW: Level = 720_720_000;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_order_of_claims_and_raises_makes_a_unit_shorter_than_the_largest_burst_does(
            steps in vec((1..=16_u64, 0..20_i128, any::<bool>()), 1..40),
        ) {
            let attr = Attr::parse("r:a:1").unwrap();
            let (mut marks, mut level, mut units, mut largest) = (Marks::default(), 0, 0, 1);
            for (burst, cost, raises) in steps {
                if raises {
                    level = marks.raise(&attr, burst, level, 0);
                }
                level += cost * WINDOW / Level::from(burst);
                marks = marks.and(&Marks::from_iter([Mark { attr: attr.clone(), burst, end: level }]));
                (units, largest) = (units + cost, largest.max(burst));
                prop_assert!(level >= units * WINDOW / Level::from(largest));
            }
        }

        #[test]
        fn a_raise_keeps_exactly_the_units_that_were_used(old in 1..=16_u64, new in 1..=16_u64, units in 1..1_000_i128) {
            let (attr, level) = (Attr::parse("r:a:1").unwrap(), units * WINDOW / Level::from(old));
            let marks = Marks::from_iter([Mark { attr: attr.clone(), burst: old, end: level }]);
            let expected = units * WINDOW / Level::from(old.max(new));
            prop_assert!((expected..=expected + 1).contains(&marks.raise(&attr, new, level, 0)));
        }

        #[test]
        fn shrinking_never_overflows_or_grows(length in 0..10_i128.pow(36), from in any::<u64>(), to in any::<u64>()) {
            prop_assert!((0..=length).contains(&shrink(length, from, to)));
        }
    }
}
