//! Calls that show whether the table can be used, and change nothing.

use std::convert::Infallible;

use aws_sdk_dynamodb::types::TableStatus;

use super::expression::Expression;
use super::failure::attempt;
use super::record::{PK, VERSION, number};
use super::{Key, Listing, Record, Store};
use crate::model::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Schema,
    Ttl,
    BatchGetItem,
    UpdateItem,
    PutItem,
    DeleteItem,
    Query,
    Scan,
}

impl Store {
    /// A write is permitted if it gets as far as failing its condition. A random `place` spreads a fleet's probes over
    /// the table's partitions.
    pub(crate) async fn probe(&self, probe: Probe, place: u64) -> Result<(), Failure> {
        let key = Key { pk: self.keys.partition(&["probe", &place.to_string()]), sk: "probe".into() };
        let mut never = Expression::existing();
        never.require_absent(PK);
        let fault = |what| Failure::misconfigured(format!("table {:?} {what}", self.table));
        match probe {
            Probe::Schema => {
                let table = self.describe().await?.ok_or_else(|| fault("does not exist"))?;
                self.check_keys(&table)?;
                let is_active = matches!(table.table_status, Some(TableStatus::Active | TableStatus::Updating));
                is_active.then_some(()).ok_or_else(|| fault("is not active"))
            }
            Probe::Ttl => self.has_ttl().await?.then_some(()).ok_or_else(|| fault("has its time to live off")),
            Probe::BatchGetItem => self.read(&[key], true).await.map(drop),
            Probe::UpdateItem => {
                never.set(VERSION, number(0));
                self.update(&key, never).await.map(drop)
            }
            Probe::PutItem => self.put(Record::new(&key), never).await.map(drop),
            Probe::DeleteItem => {
                let call = self.client.delete_item().table_name(&self.table).set_key(Some(key.attributes()));
                let call = call.set_condition_expression(never.condition());
                let (names, values) = never.into_placeholders();
                let call = call.set_expression_attribute_names(names).set_expression_attribute_values(values).send();
                let result =
                    attempt(&self.table, call, |error| error.is_conditional_check_failed_exception().then_some(()));
                result.await.map(drop)
            }
            Probe::Query => self.page(&Listing::Query(key.pk, None), None).await.map(drop),
            Probe::Scan => {
                let call = self.client.scan().table_name(&self.table).limit(1).send();
                attempt(&self.table, call, |_| None::<Infallible>).await.map(drop)
            }
        }
    }
}
