//! A few costs, by unit.

use compact_str::CompactString;
use smallvec::SmallVec;

/// Each unit once, with the last cost that was set for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UnitCosts(SmallVec<[(CompactString, u64); 1]>);

impl UnitCosts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u64)> + Clone {
        self.0.iter().map(|(unit, cost)| (unit.as_str(), *cost))
    }

    #[inline(always)]
    pub(crate) fn get(&self, unit: &str) -> Option<u64> {
        self.iter().find(|(name, _)| *name == unit).map(|(_, cost)| cost)
    }

    pub(crate) fn set(&mut self, unit: &str, cost: u64) {
        match self.0.iter_mut().find(|(name, _)| name == unit) {
            Some(entry) => entry.1 = cost,
            None => self.0.push((unit.into(), cost)),
        }
    }
}
