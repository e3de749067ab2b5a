//! Runs calls on the embedded engine, and keeps a copy of each item for what the engine does not model: its size
//! when a condition fails, its recent past for stale reads, and its expiry.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dynoxide::{Database, DynoxideError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, ItemKey, Operation, Outcome};

/// How far behind a replica can be.
pub(super) const LONGEST_LAG: Duration = Duration::from_secs(1);

pub(super) struct Reply {
    pub(super) outcome: Outcome,
    pub(super) status: u16,
    pub(super) body: String,
}

struct Version {
    since: Duration,
    /// `None` once deleted.
    item: Option<Value>,
    bytes: usize,
}

pub(super) struct Engine {
    database: Database,
    table_name: String,
    ttl_attribute: Option<String>,
    /// Oldest first, and never empty.
    versions: BTreeMap<ItemKey, VecDeque<Version>>,
}

impl Engine {
    pub(super) fn new() -> Self {
        let database = Database::memory().unwrap();
        Self { database, table_name: String::new(), ttl_attribute: None, versions: BTreeMap::new() }
    }

    /// Runs `call`. A success is left as JSON, for the caller to edit.
    pub(super) fn run(&mut self, call: &Call, now: Duration) -> Result<Value, Reply> {
        let output = self.execute(&call.name, &call.request)?;
        match call.operation {
            // The reply holds the new item, which saves a second call on the most frequent write.
            Operation::UpdateItem if call.request["ReturnValues"] == "ALL_NEW" => {
                call.keys.iter().for_each(|key| self.record(key, output.get("Attributes").cloned(), now));
            }
            Operation::Control if call.name == "CreateTable" => {
                self.table_name = call.request["TableName"].as_str().unwrap_or_default().to_owned();
            }
            Operation::Control if call.name == "UpdateTimeToLive" => {
                self.ttl_attribute = call.request["TimeToLiveSpecification"]["AttributeName"].as_str().map(Into::into);
            }
            operation if operation.is_write() => call.keys.iter().for_each(|key| self.reread(key, now)),
            _ => {}
        }
        Ok(output)
    }

    pub(super) fn bytes(&self, key: &ItemKey) -> usize {
        self.versions.get(key).and_then(VecDeque::back).map_or(0, |version| version.bytes)
    }

    /// The item as it was at `time`, which is at most [`LONGEST_LAG`] ago.
    pub(super) fn item_at(&self, key: &ItemKey, time: Duration) -> Option<&Value> {
        self.versions.get(key)?.iter().rfind(|version| version.since <= time)?.item.as_ref()
    }

    pub(super) fn items(&self) -> impl Iterator<Item = (&ItemKey, &Value)> {
        self.versions.iter().filter_map(|(key, versions)| Some((key, versions.back()?.item.as_ref()?)))
    }

    pub(super) fn has_expired(&self, key: &ItemKey, now: Duration) -> bool {
        let expiry = || self.item_at(key, now)?.get(self.ttl_attribute.as_ref()?)?["N"].as_str()?.parse::<u64>().ok();
        expiry().is_some_and(|expiry| expiry < now.as_secs())
    }

    pub(super) fn put(&mut self, item: Value, now: Duration) {
        let key = ItemKey::of(&item).expect("an item has a key");
        assert!(self.execute("PutItem", &json!({"TableName": self.table_name, "Item": item})).is_ok());
        self.record(&key, Some(item), now);
    }

    pub(super) fn delete(&mut self, key: &ItemKey, now: Duration) {
        assert!(self.execute("DeleteItem", &self.request_for(key)).is_ok());
        self.record(key, None, now);
    }

    /// Drops the copies. The engine keeps its items, outside Rust's allocator.
    pub(super) fn forget_copies(&mut self) {
        self.versions.clear();
    }

    fn reread(&mut self, key: &ItemKey, now: Duration) {
        let output = self.execute("GetItem", &self.request_for(key)).ok();
        self.record(key, output.and_then(|mut output| output.get_mut("Item").map(Value::take)), now);
    }

    fn request_for(&self, key: &ItemKey) -> Value {
        json!({"TableName": self.table_name, "Key": {"pk": {"S": key.pk}, "sk": {"S": key.sk}}})
    }

    fn record(&mut self, key: &ItemKey, item: Option<Value>, now: Duration) {
        let versions = self.versions.entry(key.clone()).or_insert_with(|| VecDeque::with_capacity(1));
        versions.push_back(Version { since: now, bytes: item.as_ref().map_or(0, item_bytes), item });
        while versions.get(1).is_some_and(|next| next.since + LONGEST_LAG <= now) {
            versions.pop_front();
        }
    }

    fn execute(&self, name: &str, request: &Value) -> Result<Value, Reply> {
        macro_rules! dispatch {
            ($($name:literal => $method:ident),* $(,)?) => {
                match name {
                    $($name => Deserialize::deserialize(request)
                        .map_err(|error| DynoxideError::ValidationException(error.to_string()))
                        .and_then(|input| self.database.$method(input))
                        .map(|output| json!(output)),)*
                    _ => panic!("the simulated table does not serve {name}"),
                }
            };
        }
        let result = dispatch! {
            "UpdateItem" => update_item, "BatchGetItem" => batch_get_item, "GetItem" => get_item,
            "PutItem" => put_item, "DeleteItem" => delete_item, "BatchWriteItem" => batch_write_item,
            "TransactWriteItems" => transact_write_items, "Query" => query, "Scan" => scan,
            "CreateTable" => create_table, "DescribeTable" => describe_table, "DeleteTable" => delete_table,
            "UpdateTimeToLive" => update_time_to_live, "DescribeTimeToLive" => describe_time_to_live,
        };
        result.map_err(|error| {
            let outcome = match error {
                DynoxideError::ConditionalCheckFailedException(..)
                | DynoxideError::TransactionCanceledException(..) => Outcome::ConditionFailed,
                _ => Outcome::Invalid,
            };
            Reply { outcome, status: error.status_code(), body: error.to_json() }
        })
    }
}

/// The size that the service bills for an item in wire form, attribute names included.
pub(super) fn item_bytes(item: &Value) -> usize {
    item.as_object().into_iter().flatten().map(|(name, value)| name.len() + value_bytes(value)).sum()
}

fn value_bytes(value: &Value) -> usize {
    let Some((kind, inner)) = value.as_object().and_then(|typed| typed.iter().next()) else { return 0 };
    let scalar = |text: &str| if kind.starts_with('N') { text.len().div_ceil(2) + 1 } else { text.len() };
    match inner {
        Value::String(text) => scalar(text),
        Value::Object(map) => 3 + map.len() + item_bytes(inner),
        Value::Array(list) if kind == "L" => 3 + list.len() + list.iter().map(value_bytes).sum::<usize>(),
        Value::Array(set) => set.iter().filter_map(Value::as_str).map(scalar).sum(),
        _ => 1,
    }
}
