//! The items that hold an hour's usage.

use super::causes::add_cause;
use super::expression::Expression;
use super::keys::join;
use super::record::{SK, TTL, number, parse_number};
use super::{Key, Keys, Record, Store};
use crate::model::Failure;
use crate::model::{Counts, Id, Repeats, UsageKey};

/// An entity's usage is spread over this many partitions, and each node writes to one of them.
pub(crate) const USAGE_PARTS: u64 = 32;
/// The start of the year 10,000, which no hour in the table is after.
pub(crate) const LAST_HOUR: u64 = 253_402_300_800;
pub(super) const USAGE: &str = "u";
pub(super) const CASCADED: &str = "cascaded";
const REQUESTS: &str = "requests";
const REFUSALS: &str = "refusals";
const UNIT: &str = "u:";
/// What the names of the [`Repeats`] start with. Version 0.1.0 ignores them.
const SAME_RESOURCE: &str = "same:";
const OTHER_RESOURCE: &str = "other:";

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
        add_counts(&mut write, "", counts);
        if let Some(repeats) = &counts.repeats {
            for (prefix, part) in
                [(SAME_RESOURCE, &repeats.on_same_resource), (OTHER_RESOURCE, &repeats.on_other_resource)]
            {
                if !part.is_empty() {
                    add_counts(&mut write, prefix, part);
                }
            }
        }
        counts.causes.iter().for_each(|refused| add_cause(&mut write, refused));
        match self.update(&self.keys.usage(key, part), write).await? {
            Ok(_) => Ok(()),
            Err(found) => Err(found.fault("is not of this release's format, so usage cannot be added to it")),
        }
    }
}

fn add_counts(write: &mut Expression, prefix: &str, counts: &Counts) {
    write.add(&format!("{prefix}{REQUESTS}"), counts.requests);
    write.add(&format!("{prefix}{REFUSALS}"), counts.refusals);
    counts.units.iter().for_each(|(unit, amount)| write.add(&format!("{prefix}{UNIT}{unit}"), amount));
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
        let repeats =
            Repeats { on_same_resource: self.counts(SAME_RESOURCE)?, on_other_resource: self.counts(OTHER_RESOURCE)? };
        let repeats = (repeats != Repeats::default()).then(|| repeats.into());
        let counts = Counts { causes: self.causes(), repeats, ..self.counts("")? };
        let key = UsageKey { start, entity: Id::stored(entity), resource: Id::stored(resource), is_cascaded };
        Ok((key, counts, self.number(TTL)?.unwrap_or(u64::MAX)))
    }

    fn counts(&self, prefix: &str) -> Result<Counts, Failure> {
        let mut counts = Counts::default();
        for (attribute, name) in self.0.keys().filter_map(|name| Some((name, name.strip_prefix(prefix)?))) {
            let count = || {
                let sum = self.get(attribute, parse_number::<u128>)?.unwrap_or(0);
                Ok::<_, Failure>(u64::try_from(sum).unwrap_or(u64::MAX))
            };
            match (name, name.strip_prefix(UNIT)) {
                (REQUESTS, _) => counts.requests = count()?,
                (REFUSALS, _) => counts.refusals = count()?,
                (_, Some(unit)) => counts.units.push((unit.into(), count()?)),
                _ => {}
            }
        }
        counts.units.sort();
        Ok(counts)
    }
}
