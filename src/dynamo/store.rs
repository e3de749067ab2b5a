//! One namespace of one table, and the plain calls on it.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::error::ConditionalCheckFailedException;
use aws_sdk_dynamodb::types::{KeysAndAttributes, ReturnValue, ReturnValuesOnConditionCheckFailure};
use tokio::time::{Instant, timeout_at};

use super::credentials::{Credentials, Owner};
use super::expression::Expression;
use super::failure::{attempt, watch};
use super::{Clock, Key, Keys, Record};
use crate::model::Observer;
use crate::model::{Class, Failure};

/// The most keys that one read takes.
pub(crate) const MOST_KEYS: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub(super) client: Client,
    pub(crate) table: String,
    pub(crate) keys: Keys,
    pub(crate) clock: Clock,
    credentials: Arc<Owner>,
}

pub(crate) async fn client_from_env() -> Client {
    Client::new(&aws_config::load_defaults(BehaviorVersion::latest()).await)
}

impl Store {
    pub(crate) fn new(client: &Client, table: String, keys: Keys, observer: Observer) -> Self {
        let clock = Clock::new(client.config().time_source().unwrap_or_default(), observer);
        // The SDK would send a credit again after a timeout, and back off for longer than any deadline.
        let config = client.config().to_builder().retry_config(RetryConfig::disabled());
        let credentials = Credentials::default();
        let config = config.identity_cache(credentials.clone()).time_source(clock.clone()).interceptor(clock.clone());
        Self {
            client: Client::from_conf(config.build()),
            table,
            keys,
            clock,
            credentials: Arc::new(Owner(credentials)),
        }
    }

    /// Runs one of this store's calls until `until`. Gives its result unless it was sent and is still unanswered, and
    /// how long ago it was sent. Time spent waiting for credentials says nothing about the table.
    pub(crate) async fn send<T>(
        &self,
        until: Instant,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> (Option<Result<T, Failure>>, Duration) {
        let (result, sent_at) = watch(timeout_at(until, call)).await;
        let result = match (result, sent_at) {
            (Ok(result), Some(sent_at)) => Some(self.credentials.0.review(result, sent_at)),
            (Ok(result), None) => Some(result),
            (Err(_), Some(_)) => None,
            // Never an outage: a node that has no credentials must not fail open.
            (Err(_), None) => Some(Err(self
                .credentials_fault()
                .unwrap_or_else(|| self.failure(Class::Busy, "still waiting for credentials")))),
        };
        (result, sent_at.map_or(Duration::ZERO, |sent_at| sent_at.elapsed()))
    }

    /// Why calls cannot be sent, if the last fetch of credentials has failed and there are none.
    pub(crate) fn credentials_fault(&self) -> Option<Failure> {
        Some(self.failure(Class::Misconfigured, format_args!("no credentials: {}", self.credentials.0.fault()?)))
    }

    /// Reads up to [`MOST_KEYS`] distinct items, in order. `None` is one that the table left unprocessed.
    pub(crate) async fn read(&self, keys: &[Key], consistent: bool) -> Result<Vec<Option<Record>>, Failure> {
        let wanted = KeysAndAttributes::builder().set_keys(Some(keys.iter().map(Key::attributes).collect()));
        let wanted =
            wanted.consistent_read(consistent).build().map_err(|error| Failure::misconfigured(error.to_string()))?;
        let call = self.client.batch_get_item().request_items(&self.table, wanted).send();
        let Ok(output) = attempt(&self.table, call, |_| None::<Infallible>).await?;
        // Without this a reply that lists nothing would read as "every bucket is full".
        if output.responses.is_none() && output.unprocessed_keys.is_none() {
            return Err(self.empty_reply());
        }

        let mut records = vec![Some(Record::default()); keys.len()];
        let position = |key: Option<Key>| keys.iter().position(|wanted| Some(wanted) == key.as_ref());
        for record in output.responses.into_iter().flat_map(|tables| tables.into_values()).flatten().map(Record) {
            let index = position(record.key()).ok_or_else(|| self.empty_reply())?;
            self.clock.keep_up_with(record.latest_time());
            records[index] = Some(record);
        }
        let unprocessed =
            output.unprocessed_keys.iter().flat_map(|tables| tables.values()).flat_map(|left| left.keys());
        unprocessed.filter_map(|key| position(Key::of(key))).for_each(|index| records[index] = None);
        Ok(records)
    }

    /// Gives the item after the write, or else the item that failed its condition.
    pub(super) async fn update(&self, key: &Key, write: Expression) -> Result<Result<Record, Record>, Failure> {
        let call = self.client.update_item().table_name(&self.table).set_key(Some(key.attributes()));
        let call = call.update_expression(write.update()).set_condition_expression(write.condition());
        let (names, values) = write.into_placeholders();
        let call = call
            .set_expression_attribute_names(names)
            .set_expression_attribute_values(values)
            .return_values(ReturnValue::AllNew)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let result = attempt(&self.table, call.send(), |error| match error {
            UpdateItemError::ConditionalCheckFailedException(failed) => Some(found(failed)),
            _ => None,
        });
        Ok(match result.await? {
            Ok(output) => Ok(output.attributes.map(Record).filter(Record::exists).ok_or_else(|| self.empty_reply())?),
            Err(found) => Err(found),
        })
    }

    /// Fails inside with the item that failed the condition.
    pub(super) async fn put(&self, record: Record, condition: Expression) -> Result<Result<(), Record>, Failure> {
        let call = self.client.put_item().table_name(&self.table).set_item(Some(record.0));
        let call = call.set_condition_expression(condition.condition());
        let (names, values) = condition.into_placeholders();
        let call = call
            .set_expression_attribute_names(names)
            .set_expression_attribute_values(values)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let result = attempt(&self.table, call.send(), |error| match error {
            PutItemError::ConditionalCheckFailedException(failed) => Some(found(failed)),
            _ => None,
        });
        Ok(result.await?.map(drop))
    }

    pub(super) fn empty_reply(&self) -> Failure {
        self.failure(Class::Outage, "a reply did not hold what was asked for").unclear()
    }

    pub(crate) fn failure(&self, class: Class, cause: impl Display) -> Failure {
        Failure::new(class, format!("table {:?}: {cause}", self.table))
    }
}

fn found(failed: &ConditionalCheckFailedException) -> Record {
    Record(failed.item.clone().unwrap_or_default())
}
