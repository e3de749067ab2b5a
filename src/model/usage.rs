//! What entities have used, by the hour.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use compact_str::CompactString;

use super::Id;

/// Callers can make up units without end, and each is an attribute of one item.
const MOST_UNITS: usize = 32;
const LONGEST_UNIT: usize = 64;

/// What is counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UsageKey {
    /// The start of the hour, in seconds since the Unix epoch.
    pub(crate) start: u64,
    pub(crate) entity: Id,
    pub(crate) resource: Id,
    /// Whether it came up a cascade. It is kept apart so that a sum over entities can count each request once.
    pub(crate) is_cascaded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) requests: u64,
    pub(crate) refusals: u64,
    pub(crate) units: Vec<(CompactString, u64)>,
}

impl Counts {
    /// Leaves what is beyond `other`.
    pub(crate) fn take_off(&mut self, other: &Self) {
        self.requests = self.requests.saturating_sub(other.requests);
        self.refusals = self.refusals.saturating_sub(other.refusals);
        self.units.retain_mut(|(unit, amount)| {
            let taken = other.units.iter().find(|(known, _)| known == unit).map_or(0, |(_, taken)| *taken);
            *amount = amount.saturating_sub(taken);
            *amount > 0
        });
    }

    /// Adds `other`, less any unit that has too long a name or is one too many.
    pub(crate) fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.refusals = self.refusals.saturating_add(other.refusals);
        for (unit, amount) in other.units.iter().filter(|(unit, amount)| unit.len() <= LONGEST_UNIT && *amount > 0) {
            let has_room = self.units.len() < MOST_UNITS;
            match self.units.iter_mut().find(|(known, _)| known == unit) {
                Some((_, total)) => *total = total.saturating_add(*amount),
                None if has_room => self.units.push((unit.clone(), *amount)),
                None => {}
            }
        }
    }
}

/// What one entity used of one resource in one UTC hour or day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    key: UsageKey,
    requests: u64,
    refusals: u64,
    units: BTreeMap<String, u64>,
}

impl Usage {
    pub(crate) fn new(key: UsageKey, Counts { requests, refusals, units }: Counts) -> Self {
        Self { key, requests, refusals, units: units.into_iter().map(|(unit, amount)| (unit.into(), amount)).collect() }
    }

    /// The start of the hour or the day in which the requests were admitted or refused.
    pub fn start(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.key.start)
    }

    /// Who used it.
    pub fn entity(&self) -> &str {
        self.key.entity.as_str()
    }

    /// What was used.
    pub fn resource(&self) -> &str {
        self.key.resource.as_str()
    }

    /// The requests that were admitted, whether or not they were refunded.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// The requests that a limit or a disabled scope refused.
    pub fn refusals(&self) -> u64 {
        self.refusals
    }

    /// What was committed, by unit: true costs where they were set, and nothing for what was refunded.
    pub fn units(&self) -> &BTreeMap<String, u64> {
        &self.units
    }
}
