//! The simulated table bills, throttles and fails as it claims to. No limiter takes part.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, KeysAndAttributes, Put, ReturnValue,
    ScalarAttributeType, TimeToLiveSpecification, TransactWriteItem,
};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::support::{Call, Capacity, Clock, Fault, Faults, Link, Table, ms, secs};

async fn open(capacity: Capacity) -> (Table, Link, Client) {
    let table = Table::new(1, capacity);
    let link = table.link();
    link.set_faults(Faults::latency_ms(0..=0));
    let client = Client::from_conf(link.client().config().to_builder().retry_config(RetryConfig::disabled()).build());
    let mut create = client.create_table().table_name("plain").billing_mode(BillingMode::PayPerRequest);
    for (name, kind) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
        let text = AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
        let key = KeySchemaElement::builder().attribute_name(name).key_type(kind);
        create = create.attribute_definitions(text.build().unwrap()).key_schema(key.build().unwrap());
    }
    create.send().await.unwrap();
    (table, link, client)
}

/// Adds one to the item's counter if that is absent or under `cap`.
async fn add(client: &Client, pk: &str, cap: u32) -> Result<(), UpdateItemError> {
    let update = (client.update_item().table_name("plain").key("pk", S(pk.into())).key("sk", S("-".into())))
        .update_expression("ADD n :one")
        .condition_expression("attribute_not_exists(n) OR n < :cap")
        .expression_attribute_values(":one", N("1".into()))
        .expression_attribute_values(":cap", N(cap.to_string()))
        .return_values(ReturnValue::AllNew);
    update.send().await.map(drop).map_err(|error| error.into_service_error())
}

async fn count(client: &Client, pk: &str, consistent: bool) -> u32 {
    let get = client.get_item().table_name("plain").key("pk", S(pk.into())).key("sk", S("-".into()));
    let item = get.consistent_read(consistent).send().await.unwrap().item;
    item.map_or(0, |item| item["n"].as_n().unwrap().parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_failed_condition_is_billed_by_the_size_of_the_item() {
    let (table, _, client) = open(Capacity::default()).await;
    table.put(json!({"pk": {"S": "a"}, "sk": {"S": "-"}, "n": {"N": "5"}, "pad": {"S": "x".repeat(2_100)}}));
    assert!(add(&client, "a", 5).await.unwrap_err().is_conditional_check_failed_exception());
    count(&client, "a", false).await;
    let bill = table.bill();
    assert_eq!((bill.write_units, bill.failed_conditions, bill.read_units), (3, 1, 0.5));
}

#[tokio::test(start_paused = true)]
async fn keys_on_one_partition_share_its_throughput() {
    let (_, _, client) = open(Capacity { partition_wcu: 10, partitions: Some(1), table_wcu: None }).await;
    assert_eq!(join_all((0..15).map(|_| add(&client, "a", 99))).await.iter().flatten().count(), 10);
    let Err(UpdateItemError::ProvisionedThroughputExceededException(error)) = add(&client, "b", 99).await else {
        panic!("the neighbour was not throttled");
    };
    assert_eq!(error.throttling_reasons()[0].reason(), Some("TableWriteKeyRangeThroughputExceeded"));
    sleep(ms(100)).await;
    add(&client, "b", 99).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_whole_table_throttles_with_its_own_reason() {
    let (_, _, client) = open(Capacity { table_wcu: Some(1), ..Capacity::default() }).await;
    add(&client, "a", 99).await.unwrap();
    let Err(UpdateItemError::ThrottlingException(error)) = add(&client, "b", 99).await else {
        panic!("the table was not throttled");
    };
    assert_eq!(error.throttling_reasons()[0].reason(), Some("TableWriteMaxOnDemandThroughputExceeded"));
}

#[tokio::test(start_paused = true)]
async fn unclear_writes_land() {
    let (table, _, client) = open(Capacity::default()).await;
    for fault in [Fault::FailAfter, Fault::LoseReply, Fault::Hang, Fault::Late(secs(5))] {
        table.fail_once(fault, Call::is_write);
        assert!(!matches!(timeout(secs(1), add(&client, "a", 99)).await, Ok(Ok(()))));
    }
    assert_eq!(count(&client, "a", true).await, 2);
    sleep(secs(5)).await;
    assert_eq!(count(&client, "a", true).await, 3);
}

#[tokio::test(start_paused = true)]
async fn only_eventually_consistent_reads_go_stale() {
    let (_, link, client) = open(Capacity::default()).await;
    add(&client, "a", 99).await.unwrap();
    sleep(secs(2)).await;
    add(&client, "a", 99).await.unwrap();
    link.set_faults(Faults { stale: 1.0, ..Faults::latency_ms(0..=0) });
    assert_eq!((count(&client, "a", false).await, count(&client, "a", true).await), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_batch_returns_each_key_as_an_item_or_as_unprocessed() {
    let (table, _, client) = open(Capacity::default()).await;
    let mut batch = KeysAndAttributes::builder();
    for pk in (0..20).map(|pk| pk.to_string()) {
        add(&client, &pk, 99).await.unwrap();
        batch = batch.keys([("pk".into(), S(pk)), ("sk".into(), S("-".into()))].into());
    }
    table.fail_once(Fault::Unprocessed, |_| true);
    let output = client.batch_get_item().request_items("plain", batch.build().unwrap()).send().await.unwrap();
    let unprocessed = output.unprocessed_keys.unwrap()["plain"].keys.len();
    assert!(unprocessed > 0);
    assert_eq!(output.responses.unwrap()["plain"].len() + unprocessed, 20);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_costs_double_and_conflicts_with_plain_writes() {
    let (table, _, client) = open(Capacity::default()).await;
    let put = Put::builder().table_name("plain").item("pk", S("a".into())).item("sk", S("-".into()));
    let action = TransactWriteItem::builder().put(put.build().unwrap()).build();
    client.transact_write_items().transact_items(action).send().await.unwrap();
    assert_eq!(table.bill().write_units, 2);
    assert_eq!(add(&client, "a", 99).await.unwrap_err().code(), Some("TransactionConflictException"));
    sleep(ms(10)).await;
    add(&client, "a", 99).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn ttl_deletes_only_after_expiry_and_only_when_told() {
    let (table, _, client) = open(Capacity::default()).await;
    let ttl = TimeToLiveSpecification::builder().attribute_name("ttl").enabled(true).build().unwrap();
    client.update_time_to_live().table_name("plain").time_to_live_specification(ttl).send().await.unwrap();
    let expiry = (Clock::MIDDAY.as_secs() + 10).to_string();
    table.put(json!({"pk": {"S": "a"}, "sk": {"S": "-"}, "n": {"N": "5"}, "ttl": {"N": expiry}}));
    assert_eq!(table.delete_expired(), 0);
    sleep(secs(11)).await;
    assert_eq!(count(&client, "a", true).await, 5);
    table.set_ttl_deletion(1.0);
    assert_eq!(count(&client, "a", true).await, 0);
}
