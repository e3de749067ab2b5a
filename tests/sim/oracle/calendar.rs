//! The periods of a quota.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Account, Conditions, Span};

/// Numbers periods by the ends that lie before them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Calendar {
    /// In order. With none, one period lasts for ever.
    pub(crate) ends: Vec<Duration>,
}

impl Calendar {
    pub(crate) fn period_of(&self, time: Duration) -> usize {
        self.ends.partition_point(|end| *end <= time)
    }

    /// Those in which some node's clock could place a moment of `span`.
    pub(crate) fn periods_of(&self, span: Span, conditions: Conditions) -> RangeInclusive<usize> {
        self.period_of(span.began.saturating_sub(conditions.skew))..=self.period_of(span.ended + conditions.skew)
    }

    /// Those that any use may have been counted in.
    pub(crate) fn periods_of_uses(&self, account: &Account, conditions: Conditions) -> BTreeSet<usize> {
        account.uses.iter().flat_map(|used| self.periods_of(used.acquire, conditions)).collect()
    }
}
