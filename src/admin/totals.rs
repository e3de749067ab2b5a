//! One entity's usage over a time, as a row of a report.

use std::collections::BTreeMap;

use crate::model::{Counts, Entity, Id};

/// What an entity used over the time of a report, with all that cascaded up to it.
///
/// A request that charged it on two resources counts twice, unless the report is for one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageTotal {
    pub(super) entity: Id,
    name: Option<String>,
    pub(super) parent: Option<Id>,
    requests: u64,
    refusals: u64,
    units: BTreeMap<String, u64>,
    pub(super) trend: Vec<u64>,
}

/// The sums that become a [`UsageTotal`].
#[derive(Debug, Default)]
pub(super) struct Sums {
    pub(super) counts: Counts,
    trend: Vec<u64>,
}

impl Sums {
    /// Adds `counts`, and `figure` to the trend at `step` of `steps`.
    pub(super) fn add(&mut self, counts: Counts, figure: u64, step: u64, steps: u64) {
        self.counts.add(&counts.figures());
        self.trend.resize(steps as usize, 0);
        if let Some(sum) = self.trend.get_mut(step as usize) {
            *sum = sum.saturating_add(figure);
        }
    }

    pub(super) fn of(self, entity: Id, registered: Option<Entity>) -> UsageTotal {
        let (Counts { requests, refusals, units, .. }, trend) = (self.counts, self.trend);
        let (name, parent) = registered.map(|entity| (entity.name, entity.parent)).unwrap_or_default();
        let units = units.into_iter().map(|(unit, amount)| (unit.into(), amount)).collect();
        UsageTotal { entity, name, parent, requests, refusals, units, trend }
    }
}

impl UsageTotal {
    /// Who used it.
    pub fn entity(&self) -> &str {
        self.entity.as_str()
    }

    /// The entity's name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The entity that it is below now.
    pub fn parent(&self) -> Option<&str> {
        self.parent.as_ref().map(Id::as_str)
    }

    /// The requests that were admitted.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// The requests that a limit or a disabled scope refused.
    pub fn refusals(&self) -> u64 {
        self.refusals
    }

    /// What was committed, by unit.
    pub fn units(&self) -> &BTreeMap<String, u64> {
        &self.units
    }

    /// Use over time, in equal steps from the report's start. It is empty if there was none.
    pub fn trend(&self) -> &[u64] {
        &self.trend
    }
}
