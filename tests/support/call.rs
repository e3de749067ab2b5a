//! A call as it appears on the wire, and what became of it.

use std::time::Duration;

use serde_json::Value;

use super::faults::{Fault, ServiceError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    GetItem,
    BatchGetItem,
    Query,
    Scan,
    PutItem,
    UpdateItem,
    DeleteItem,
    BatchWriteItem,
    TransactWriteItems,
    /// Everything else, which is neither billed nor throttled.
    Control,
}

impl Operation {
    fn named(name: &str) -> Self {
        match name {
            "GetItem" => Self::GetItem,
            "BatchGetItem" => Self::BatchGetItem,
            "Query" => Self::Query,
            "Scan" => Self::Scan,
            "PutItem" => Self::PutItem,
            "UpdateItem" => Self::UpdateItem,
            "DeleteItem" => Self::DeleteItem,
            "BatchWriteItem" => Self::BatchWriteItem,
            "TransactWriteItems" => Self::TransactWriteItems,
            _ => Self::Control,
        }
    }

    pub(crate) fn is_read(self) -> bool {
        matches!(self, Self::GetItem | Self::BatchGetItem | Self::Query | Self::Scan)
    }

    pub(crate) fn is_write(self) -> bool {
        !self.is_read() && self != Self::Control
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ItemKey {
    pub(crate) pk: String,
    pub(crate) sk: String,
}

impl ItemKey {
    /// The key of an item, or a key, in wire form.
    pub(crate) fn of(item: &Value) -> Option<Self> {
        let part = |name| Some(item.get(name)?.get("S")?.as_str()?.to_owned());
        Some(Self { pk: part("pk")?, sk: part("sk")? })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// The link that carried it, numbered from 0 in order of creation.
    pub(crate) node: usize,
    /// The API's name for it, such as `UpdateItem`.
    pub(crate) name: String,
    pub(crate) operation: Operation,
    /// The items that it names. A query or a scan names none.
    pub(crate) keys: Vec<ItemKey>,
    pub(crate) request: Value,
    /// The true time at which the node made it.
    pub(crate) sent: Duration,
}

impl Call {
    pub(super) fn parse(node: usize, name: &str, body: &str, sent: Duration) -> Self {
        let request: Value = body.parse().unwrap_or_default();
        let operation = Operation::named(name);
        let key_in = |action: &Value| ItemKey::of(action.get("Key").or_else(|| action.get("Item"))?);
        let key_in_entry = |entry: &Value| key_in(members(entry).next()?);
        let batches = || members(&request["RequestItems"]);
        let keys = match operation {
            Operation::BatchGetItem => {
                batches().flat_map(|batch| list(&batch["Keys"])).filter_map(ItemKey::of).collect()
            }
            Operation::BatchWriteItem => batches().flat_map(list).filter_map(key_in_entry).collect(),
            Operation::TransactWriteItems => list(&request["TransactItems"]).filter_map(key_in_entry).collect(),
            _ => key_in(&request).into_iter().collect(),
        };
        Self { node, name: name.to_owned(), operation, keys, request, sent }
    }

    pub(crate) fn is_write(&self) -> bool {
        self.operation.is_write()
    }

    /// Whether it names an item whose partition key contains `text`.
    pub(crate) fn touches(&self, text: &str) -> bool {
        self.keys.iter().any(|key| key.pk.contains(text))
    }

    /// The update expression, with attribute names and numbers in place of their aliases.
    pub(crate) fn update(&self) -> String {
        let (names, values) = (&self.request["ExpressionAttributeNames"], &self.request["ExpressionAttributeValues"]);
        let expression = self.request["UpdateExpression"].as_str().unwrap_or_default();
        let pieces = expression.split_inclusive([' ', ',', '(', ')', '.']).map(|piece| {
            let word = piece.trim_end_matches([' ', ',', '(', ')', '.']);
            format!("{}{}", names[word].as_str().or(values[word]["N"].as_str()).unwrap_or(word), &piece[word.len()..])
        });
        pieces.collect()
    }
}

/// What the table did with a call. The node may have heard something else, or nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Applied,
    ConditionFailed,
    Refused(ServiceError),
    /// The engine rejected it: a bad expression, or a missing table.
    Invalid,
}

/// A call that reached the table.
#[derive(Clone, Debug)]
pub(crate) struct Logged {
    /// The true time, since the Unix epoch.
    pub(crate) at: Duration,
    pub(crate) call: Call,
    pub(crate) outcome: Outcome,
    pub(crate) fault: Option<Fault>,
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn members(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_object().into_iter().flat_map(|object| object.values())
}
