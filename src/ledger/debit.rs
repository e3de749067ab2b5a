//! The conditional write that gives one node a stretch of one timeline.
//!
//! Invariant: whatever the level is when the write arrives, it either fails, or takes a stretch of at least `length`
//! that ends at the new level. That stretch starts at or above the old level, and ends at or below the ceiling. So
//! nothing that a node believes or guesses about the item has to be true.

use super::time::Nanos;
use super::timeline::Timeline;
use super::units::{Length, Level};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Debit {
    length: Length,
    /// The least at which its `length` should start, and what an absent level stands for.
    floor: Level,
    /// The most at which it may start, which is its length below the ceiling.
    highest: Level,
    form: Form,
}

/// A rate's slice should start at the level or the floor, whichever is higher. DynamoDB has no `max`, so the write
/// says which it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// If the level is absent or at most `floor`, it becomes `floor + length`. Made only with `floor <= highest`.
    Idle,
    /// The same, and the item records the old level. What an idle claim skips, down to this point, is in the slice too.
    Sweep(Level),
    /// If the level, or `floor` where it is absent, is from `floor` to `highest`, it gains `length`.
    Busy,
    /// If the level, or `floor` where it is absent, is at most `highest`, it gains `length`.
    Quota,
}

/// How a node expects to find a rate. A wrong guess costs a second write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Guess {
    /// Nobody has claimed beyond the floor. The slice is to start this much later than it must.
    Idle(Nanos),
    Busy,
}

impl Debit {
    /// `floor` must not be below the seed of a shard whose level may be absent.
    pub(super) fn new(timeline: &Timeline, length: Length, floor: Level, ceiling: Level, is_idle: bool) -> Self {
        let highest = ceiling - length;
        let form = if !timeline.is_rate() {
            Form::Quota
        } else if is_idle && floor <= highest {
            Form::Idle
        } else {
            Form::Busy
        };
        Self { length, floor, highest, form }
    }

    /// Makes an idle debit take what it would skip from `lowest` on, which must not be below the seed either.
    pub(super) fn sweeping_from(self, lowest: Level) -> Self {
        let has_gap = self.form == Form::Idle && lowest < self.floor;
        Self { form: if has_gap { Form::Sweep(lowest) } else { self.form }, ..self }
    }

    /// Where the slice starts, given the new level, and for a sweep the old one.
    pub(super) fn start(self, end: Level, swept_from: Option<Level>) -> Level {
        match (self.form, swept_from) {
            (Form::Sweep(lowest), Some(old)) => old.clamp(lowest, self.floor),
            _ => end - self.length,
        }
    }

    pub(crate) fn is_sweep(self) -> bool {
        matches!(self.form, Form::Sweep(_))
    }

    pub(crate) fn form(self) -> Form {
        self.form
    }

    pub(crate) fn length(self) -> Length {
        self.length
    }

    pub(crate) fn floor(self) -> Level {
        self.floor
    }

    pub(crate) fn highest(self) -> Level {
        self.highest
    }

    /// What the table makes of `level`, or `None` if the condition fails.
    #[cfg(test)]
    pub(super) fn apply(self, level: Option<Level>) -> Option<Level> {
        let start = match self.form {
            Form::Idle | Form::Sweep(_) => (level <= Some(self.floor)).then_some(self.floor),
            Form::Busy => level.or(Some(self.floor)).filter(|level| (self.floor..=self.highest).contains(level)),
            Form::Quota => level.or(Some(self.floor)).filter(|level| *level <= self.highest),
        };
        start.map(|start| start + self.length)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_slice_lies_between_the_old_level_and_the_ceiling(
        timeline in "[rd]:a:1", level: Option<i8>, length in 1..100_i128, floor: i8, ceiling: i8, is_idle: bool,
        lowest: i8,
    ) {
        let at = |level: i8| Level::new(level.into());
        let debit = Debit::new(&Timeline::parse(&timeline).unwrap(), Length::new(length), at(floor), at(ceiling), is_idle);
        let debit = debit.sweeping_from(at(lowest));
        if let Some(end) = debit.apply(level.map(at)) {
            let old = at(level.unwrap_or(floor.min(lowest)));
            assert!((old..=end - debit.length).contains(&debit.start(end, Some(old))) && end <= at(ceiling));
        }
    }
}
