//! Times and maps of text as attributes.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::types::AttributeValue;

use super::Record;
use super::record::{as_text, parse_number, text};
use crate::model::Failure;

impl Record {
    pub(super) fn set_some(&mut self, name: &str, value: Option<AttributeValue>) {
        self.0.extend(value.map(|value| (name.into(), value)));
    }

    /// An absent map is an empty one.
    pub(super) fn text_map(&self, name: &str) -> Result<BTreeMap<String, String>, Failure> {
        let entry = |(key, value): (&String, _)| Some((key.clone(), as_text(value)?.into()));
        Ok(self.get(name, |map| map.as_m().ok()?.iter().map(entry).collect())?.unwrap_or_default())
    }

    /// A time that is stored as a count of `unit` since the Unix epoch.
    pub(super) fn moment(&self, name: &str, unit: fn(u64) -> Duration) -> Result<Option<SystemTime>, Failure> {
        self.get(name, |value| UNIX_EPOCH.checked_add(unit(parse_number(value)?)))
    }
}

/// `None` for an empty map, which is not stored.
pub(super) fn text_map(map: &BTreeMap<String, String>) -> Option<AttributeValue> {
    (!map.is_empty()).then(|| AttributeValue::M(map.iter().map(|(key, value)| (key.clone(), text(value))).collect()))
}

pub(super) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
