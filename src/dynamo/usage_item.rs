//! The items that hold an hour's usage.

use super::expression::Expression;
use super::keys::join;
use super::record::{SK, TTL, number, parse_number};
use super::{Key, Keys, Record, Store};
use crate::model::Failure;
use crate::model::{Counts, Id, UsageKey};

/// An entity's usage is spread over this many partitions, and each node writes to one of them.
pub(crate) const USAGE_PARTS: u64 = 32;
/// The start of the year 10,000, which no hour in the table is after.
pub(crate) const LAST_HOUR: u64 = 253_402_300_800;
pub(super) const USAGE: &str = "u";
pub(super) const CASCADED: &str = "cascaded";
const REQUESTS: &str = "requests";
const REFUSALS: &str = "refusals";
const UNIT: &str = "u:";

impl Keys {
    fn usage(&self, key: &UsageKey, part: u64) -> Key {
        let start = hour(key.start);
        let sk = join([start.as_str(), key.resource.as_str()].into_iter().chain(key.is_cascaded.then_some(CASCADED)));
        Key { pk: self.usage_partition(&key.entity, part), sk }
    }

    pub(super) fn usage_partition(&self, entity: &Id, part: u64) -> String {
        self.partition(&[USAGE, entity.as_str(), &part.to_string()])
    }
}

/// Padded, so that hours sort as text.
pub(super) fn hour(start: u64) -> String {
    format!("{start:012}")
}

impl Store {
    /// Must never be sent again after an unclear result.
    pub(crate) async fn add_usage(
        &self,
        key: &UsageKey,
        part: u64,
        counts: &Counts,
        expiry: u64,
    ) -> Result<(), Failure> {
        let mut write = Expression::upsert();
        write.set(TTL, number(expiry));
        write.add(REQUESTS, counts.requests);
        write.add(REFUSALS, counts.refusals);
        counts.units.iter().for_each(|(unit, amount)| write.add(&format!("{UNIT}{unit}"), amount));
        match self.update(&self.keys.usage(key, part), write).await? {
            Ok(_) => Ok(()),
            Err(found) => Err(found.fault("is not of this release's format, so usage cannot be added to it")),
        }
    }
}

impl Record {
    /// The counts and their TTL, given the parts of the item's keys.
    pub(super) fn usage(
        &self,
        entity: &str,
        start: &str,
        resource: &str,
        is_cascaded: bool,
    ) -> Result<(UsageKey, Counts, u64), Failure> {
        self.check_format()?;
        let start = start.parse().ok().filter(|start| *start <= LAST_HOUR).ok_or_else(|| self.corrupt(SK))?;
        let count = |name: &str| {
            let sum = self.get(name, parse_number::<u128>)?.unwrap_or(0);
            Ok::<_, Failure>(u64::try_from(sum).unwrap_or(u64::MAX))
        };
        let mut counts = Counts { requests: count(REQUESTS)?, refusals: count(REFUSALS)?, units: Vec::new() };
        for (name, unit) in self.0.keys().filter_map(|name| Some((name, name.strip_prefix(UNIT)?))) {
            counts.units.push((unit.into(), count(name)?));
        }
        counts.units.sort();
        let key = UsageKey { start, entity: Id::stored(entity), resource: Id::stored(resource), is_cascaded };
        Ok((key, counts, self.number(TTL)?.unwrap_or(u64::MAX)))
    }
}
