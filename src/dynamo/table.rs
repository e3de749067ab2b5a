//! Creating the table, and checking its shape.

use std::convert::Infallible;

use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_dynamodb::operation::update_time_to_live::UpdateTimeToLiveError;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableDescription, TableStatus,
    TimeToLiveSpecification, TimeToLiveStatus,
};

use super::Store;
use super::failure::attempt;
use super::record::{PK, SK, TTL};
use crate::model::{Class, Failure};

const KEY_SCHEMA: [(&str, KeyType); 2] = [(PK, KeyType::Hash), (SK, KeyType::Range)];

/// Where a step of the set-up left the table.
#[derive(Debug)]
pub(crate) enum SetUp {
    Ready,
    NotActive,
    /// A second change of TTL within an hour is invalid. The loser of a race is told so, and finds TTL on when it next
    /// looks. For a table whose TTL was lately turned off, the refusal lasts.
    TtlRefused(Failure),
}

impl Store {
    /// Does the next thing that the table lacks, if there is one. Any number of nodes may do so at once, since
    /// each step looks first and losing a race is no error.
    pub(crate) async fn advance_set_up(&self) -> Result<SetUp, Failure> {
        let Some(table) = self.describe().await? else { return self.create().await.map(|()| SetUp::NotActive) };
        self.check_keys(&table)?;
        if !matches!(table.table_status, Some(TableStatus::Active | TableStatus::Updating)) {
            return Ok(SetUp::NotActive);
        }
        if self.has_ttl().await? { Ok(SetUp::Ready) } else { self.turn_ttl_on().await }
    }

    pub(super) async fn describe(&self) -> Result<Option<TableDescription>, Failure> {
        let call = self.client.describe_table().table_name(&self.table).send();
        let result = attempt(&self.table, call, |error| error.is_resource_not_found_exception().then_some(()));
        Ok(result.await?.ok().and_then(|output| output.table))
    }

    pub(super) fn check_keys(&self, table: &TableDescription) -> Result<(), Failure> {
        let has_key = |(name, role): &(&str, KeyType)| {
            let is_text = |attribute: &AttributeDefinition| {
                attribute.attribute_name == *name && attribute.attribute_type == ScalarAttributeType::S
            };
            table.key_schema().iter().any(|key| key.attribute_name == *name && key.key_type == *role)
                && table.attribute_definitions().iter().any(is_text)
        };
        if KEY_SCHEMA.iter().all(has_key) {
            return Ok(());
        }
        Err(self.wrong_shape("it needs the string partition key `pk` and the string sort key `sk`"))
    }

    pub(super) async fn has_ttl(&self) -> Result<bool, Failure> {
        let call = self.client.describe_time_to_live().table_name(&self.table).send();
        let Ok(output) = attempt(&self.table, call, |_| None::<Infallible>).await?;
        let Some(ttl) = output.time_to_live_description else { return Ok(false) };
        let is_on = matches!(ttl.time_to_live_status, Some(TimeToLiveStatus::Enabled | TimeToLiveStatus::Enabling));
        if is_on && ttl.attribute_name.is_some_and(|name| name != TTL) {
            return Err(self.wrong_shape("its time to live must be on the attribute `ttl`"));
        }
        Ok(is_on)
    }

    async fn create(&self) -> Result<(), Failure> {
        let mut call = self.client.create_table().table_name(&self.table).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in KEY_SCHEMA {
            let attribute = AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
            let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
            call = call
                .attribute_definitions(attribute.build().map_err(unbuilt)?)
                .key_schema(key.build().map_err(unbuilt)?);
        }
        attempt(&self.table, call.send(), |error| error.is_resource_in_use_exception().then_some(())).await.map(drop)
    }

    async fn turn_ttl_on(&self) -> Result<SetUp, Failure> {
        let ttl = TimeToLiveSpecification::builder().attribute_name(TTL).enabled(true).build().map_err(unbuilt)?;
        let call = self.client.update_time_to_live().table_name(&self.table).time_to_live_specification(ttl).send();
        let invalid = |error: &UpdateTimeToLiveError| {
            (error.code() == Some("ValidationException")).then(|| error.message().unwrap_or_default().to_owned())
        };
        let Err(reason) = attempt(&self.table, call, invalid).await? else { return Ok(SetUp::Ready) };
        let message = format!("table {:?}: its TTL cannot be turned on now: {reason:?}", self.table);
        Ok(SetUp::TtlRefused(Failure::new(Class::Busy, message)))
    }

    fn wrong_shape(&self, reason: &str) -> Failure {
        Failure::misconfigured(format!("table {:?} has the wrong shape: {reason}", self.table))
    }
}

fn unbuilt(error: BuildError) -> Failure {
    Failure::misconfigured(error.to_string())
}
