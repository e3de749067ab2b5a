//! An item as the table returned it, and checked access to its attributes.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use aws_sdk_dynamodb::types::AttributeValue;

use super::Key;
use crate::model::Failure;

pub(super) const PK: &str = "pk";
pub(super) const SK: &str = "sk";
pub(super) const TTL: &str = "ttl";
pub(super) const VERSION: &str = "v";
/// The format that this release reads and writes.
pub(super) const FORMAT: u32 = 1;

pub(super) type Attributes = HashMap<String, AttributeValue>;

/// The default is an item that does not exist.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record(pub(super) Attributes);

impl Record {
    /// An empty item of this format.
    pub(super) fn new(key: &Key) -> Self {
        let mut record = Self(key.attributes());
        record.set(VERSION, number(FORMAT));
        record
    }

    pub(super) fn set(&mut self, name: impl Into<String>, value: AttributeValue) {
        self.0.insert(name.into(), value);
    }

    pub(crate) fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn key(&self) -> Option<Key> {
        Key::of(&self.0)
    }

    /// Fails unless the item is absent or of this format.
    pub(super) fn check_format(&self) -> Result<(), Failure> {
        match self.number::<u32>(VERSION)? {
            Some(FORMAT) => Ok(()),
            None if !self.exists() => Ok(()),
            Some(newer) if newer > FORMAT => Err(self.fault(format!(
                "has format version {newer}, and this release reads version {FORMAT}: upgrade tower-dynamo-limit"
            ))),
            _ => Err(self.corrupt(VERSION)),
        }
    }

    /// The attribute `name` as `read` sees it. One that is there and unreadable is an error, never a default.
    pub(super) fn get<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a AttributeValue) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        self.0.get(name).map(|value| read(value).ok_or_else(|| self.corrupt(name))).transpose()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.get(name, parse_number)
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, Failure> {
        self.get(name, as_text)
    }

    pub(super) fn corrupt(&self, attribute: &str) -> Failure {
        self.fault(format!("is corrupt: its attribute {attribute:?} is missing or unreadable"))
    }

    pub(super) fn fault(&self, what: impl Display) -> Failure {
        let Key { pk, sk } = self.key().unwrap_or(Key { pk: String::new(), sk: String::new() });
        Failure::misconfigured(format!("the item with pk {pk:?} and sk {sk:?} {what}"))
    }
}

impl Key {
    pub(super) fn attributes(&self) -> Attributes {
        HashMap::from([(PK.into(), text(&self.pk)), (SK.into(), text(&self.sk))])
    }

    pub(super) fn of(attributes: &Attributes) -> Option<Self> {
        let part = |name| attributes.get(name).and_then(as_text).map(String::from);
        Some(Self { pk: part(PK)?, sk: part(SK)? })
    }
}

pub(super) fn number(number: impl Display) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub(super) fn text(text: impl Into<String>) -> AttributeValue {
    AttributeValue::S(text.into())
}

pub(super) fn parse_number<T: FromStr>(value: &AttributeValue) -> Option<T> {
    value.as_n().ok()?.parse().ok()
}

pub(super) fn as_text(value: &AttributeValue) -> Option<&str> {
    value.as_s().ok().map(String::as_str)
}
