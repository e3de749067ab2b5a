//! What a limit takes with it from one epoch to the next, besides its level.

use super::time::{Nanos, SECOND};
use super::units::{Length, Level};
use crate::model::LimitSource;

/// A raise has this long to reach every node and outlast the leases from before it, as `docs/tenants.md` states.
const ROLLOUT_TIME: Nanos = 600 * SECOND;

/// Invariant: only a reset changes the origin, or lowers the lineage's count or the burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Carried {
    pub(crate) lineage: Lineage,
    /// What top-ups have taken off a quota's level, or what a balance held after its last purchase.
    pub(crate) topped_up: Length,
    /// The units that a quota had used when it was last topped up.
    pub(crate) used_at_top_up: u64,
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
    /// For a balance it counts the purchases.
    pub(crate) raises: u32,
}

/// A burst that a rate might be raised to, and what the item says of it.
pub(crate) struct Raise {
    pub(crate) burst: u64,
    pub(crate) source: LimitSource,
    /// Whether the burst has claimed within the last window.
    pub(crate) is_in_use: bool,
    /// Whether the last claim was under a limit that a charge brought.
    pub(crate) follows_a_charge: bool,
}

/// How much of a quota or a balance is used, in units.
pub(crate) struct Spending {
    pub(crate) used: u64,
    pub(crate) total: u64,
    pub(crate) used_at_top_up: u64,
}

impl Carried {
    /// For a level that starts in `epoch`.
    pub(super) fn new(epoch: u64) -> Self {
        Self { lineage: Lineage { origin: epoch as u32, raises: 0 }, ..Self::default() }
    }

    /// Whether what smaller bursts have claimed may be counted in the units of a larger one.
    ///
    /// After a raise, old leases and nodes that have not heard go on claiming under the old burst for a while. But a
    /// smaller burst may also share the bucket for good, and must not be relieved again and again.
    pub(crate) fn allows(&self, raise: &Raise, now: Nanos) -> bool {
        match raise.source {
            _ if !raise.is_in_use => true,
            // It wins over every other scope, so a smaller burst beside it can only be out of date.
            LimitSource::Entity | LimitSource::EntityResource => true,
            // Some charges are meant to be held to less than the rest.
            source if source != LimitSource::Charge && raise.follows_a_charge => false,
            _ => self.raised_to < raise.burst || now < Nanos::from(self.raised_at) * SECOND + ROLLOUT_TIME,
        }
    }

    /// Notes a raise to `burst`. `is_new` is whether that burst has only just appeared.
    pub(super) fn note_raise(&mut self, burst: u64, is_new: bool, now: Nanos) {
        if is_new || burst > self.raised_to {
            self.raised_at = (now / SECOND).try_into().unwrap_or(u32::MAX);
        }
        self.raised_to = self.raised_to.max(burst);
        self.lineage.raises = self.lineage.raises.wrapping_add(1);
    }

    /// Notes that a quota at `level` is about to be given `length` more.
    pub(super) fn note_top_up(&mut self, length: Length, level: Level) {
        self.used_at_top_up = self.spending(0, Some(level)).used;
        self.topped_up = (self.topped_up + length).clamp(Length::ZERO, Length::DEEPEST_DEBT);
    }

    /// Notes a purchase that has left a balance at `level`.
    pub(super) fn note_purchase(&mut self, level: Level) {
        self.topped_up = (Level::ZERO - level).max(Length::ZERO);
        self.lineage.raises = self.lineage.raises.wrapping_add(1);
    }

    /// For a quota of `amount`, or with zero a balance, at `level`.
    pub(crate) fn spending(&self, amount: u64, level: Option<Level>) -> Spending {
        let units = |length: Length| u64::try_from((length + self.topped_up).get().max(0)).unwrap_or(u64::MAX);
        let (used, total) = (units(level.unwrap_or_default() - Level::ZERO), units(Length::new(amount.into())));
        Spending { used, total, used_at_top_up: self.used_at_top_up }
    }

    /// The bought units that a quota of `amount` still has at `level`. Its own units are spent first.
    pub(super) fn unspent_top_ups(&self, amount: u64, level: Level) -> Length {
        let room = Level::new(amount.into()) - level;
        // Only a top-up takes a level below zero, which tells of those that were made with no record.
        room.min(self.topped_up).max(Level::ZERO - level).max(Length::ZERO)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_reset_keeps_the_top_ups_that_use_has_not_reached(amount: u8, bought: u8, used in 0..600_i128) {
        let carried = Carried { topped_up: Length::new(bought.into()), ..Carried::new(1) };
        let kept = carried.unspent_top_ups(amount.into(), Level::new(used - i128::from(bought)));
        assert_eq!(kept.get(), (i128::from(bought) - (used - i128::from(amount)).max(0)).max(0));
    }
}
