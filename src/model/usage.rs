//! What entities have used, by the hour.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use compact_str::CompactString;

use super::{Id, Refused};

/// Callers can make up units without end, and each is an attribute of one item.
const MOST_UNITS: usize = 32;
const LONGEST_UNIT: usize = 64;
/// Each cause takes a few hundred bytes of the item.
const MOST_CAUSES: usize = 8;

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
    /// Of the refusals, as far as they are known.
    pub(crate) causes: Vec<Refused>,
    pub(crate) repeats: Option<Box<Repeats>>,
}

/// The parts of a bucket's counts that another bucket of the same requests has too, so that a sum can leave them out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Repeats {
    pub(crate) on_same_resource: Counts,
    /// Those that only buckets of other resources have.
    pub(crate) on_other_resource: Counts,
}

impl Counts {
    pub(crate) fn is_empty(&self) -> bool {
        self.requests == 0 && self.refusals == 0 && self.units.is_empty()
    }

    /// Without the causes and the repeats.
    pub(crate) fn figures(self) -> Self {
        Self { causes: Vec::new(), repeats: None, ..self }
    }

    pub(crate) fn unit(&self, name: &str) -> Option<u64> {
        self.units.iter().find(|(unit, _)| unit == name).map(|(_, amount)| *amount)
    }

    /// Leaves what is beyond `other`.
    pub(crate) fn take_off(&mut self, other: &Self) {
        self.requests = self.requests.saturating_sub(other.requests);
        self.refusals = self.refusals.saturating_sub(other.refusals);
        self.units.retain_mut(|(unit, amount)| {
            *amount = amount.saturating_sub(other.unit(unit).unwrap_or(0));
            *amount > 0
        });
    }

    /// Adds `other`, less any unit that has too long a name, and any unit or cause that is one too many.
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
        for refused in &other.causes {
            let has_room = self.causes.len() < MOST_CAUSES;
            match self.causes.iter_mut().find(|known| known.cause.is_counted_with(&refused.cause)) {
                Some(known) => {
                    let (count, minutes) = (known.count.saturating_add(refused.count), known.minutes | refused.minutes);
                    *known = Refused { count, minutes, cause: refused.cause.clone() };
                }
                None if has_room => self.causes.push(refused.clone()),
                None => {}
            }
        }
        if let Some(added) = &other.repeats {
            let repeats = self.repeats.get_or_insert_default();
            repeats.on_same_resource.add(&added.on_same_resource);
            repeats.on_other_resource.add(&added.on_other_resource);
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
    pub(crate) fn new(key: UsageKey, Counts { requests, refusals, units, .. }: Counts) -> Self {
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
