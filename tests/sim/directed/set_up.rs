//! `create_table`.

use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TimeToLiveSpecification,
    TimeToLiveStatus,
};
use futures_util::future::join_all;
use tower_dynamo_limit::{ErrorKind, Limit, RateLimiter};

use crate::rig::{TABLE, admitted, tenant, timed};
use crate::support::{Capacity, Fault, Outcome, ServiceError, Table, secs};

const CREATING: &str = r#"{"Table": {"TableStatus": "CREATING",
    "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
    "AttributeDefinitions": [{"AttributeName": "pk", "AttributeType": "S"}, {"AttributeName": "sk", "AttributeType": "S"}]}}"#;

fn no_table() -> Table {
    Table::new(1, Capacity::default())
}

fn node(table: &Table) -> RateLimiter {
    RateLimiter::builder(table.link().client(), TABLE).default_limits([Limit::per_hour("requests", 2)]).build().unwrap()
}

async fn create_by_hand(table: &Table, keys: &[(&str, ScalarAttributeType)], ttl: Option<&str>) {
    let client = table.link().client();
    let mut create = client.create_table().table_name(TABLE).billing_mode(BillingMode::PayPerRequest);
    for ((name, kind), role) in keys.iter().zip([KeyType::Hash, KeyType::Range]) {
        let attribute = AttributeDefinition::builder().attribute_name(*name).attribute_type(kind.clone());
        let key = KeySchemaElement::builder().attribute_name(*name).key_type(role);
        create = create.attribute_definitions(attribute.build().unwrap()).key_schema(key.build().unwrap());
    }
    create.send().await.unwrap();
    if let Some(name) = ttl {
        let ttl = TimeToLiveSpecification::builder().attribute_name(name).enabled(true).build().unwrap();
        client.update_time_to_live().table_name(TABLE).time_to_live_specification(ttl).send().await.unwrap();
    }
}

async fn assert_ready(table: &Table) {
    let described = table.link().client().describe_time_to_live().table_name(TABLE).send().await.unwrap();
    let ttl = described.time_to_live_description.unwrap();
    assert_eq!((ttl.attribute_name(), ttl.time_to_live_status()), (Some("ttl"), Some(&TimeToLiveStatus::Enabled)));
    assert_eq!(admitted(&node(table), tenant(), 3).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_second_call_changes_nothing() {
    let table = no_table();
    node(&table).create_table().await.unwrap();
    assert_ready(&table).await;
    let items = table.items();
    table.start_log();
    node(&table).create_table().await.unwrap();
    assert!(table.take_log().iter().all(|logged| logged.call.name.starts_with("Describe")));
    assert_eq!(table.items(), items);
}

#[tokio::test(start_paused = true)]
async fn many_nodes_may_race() {
    let table = no_table();
    table.start_log();
    let fleet: Vec<_> = (0..20).map(|_| node(&table)).collect();
    join_all(fleet.iter().map(RateLimiter::create_table)).await.into_iter().for_each(Result::unwrap);
    let log = table.take_log();
    assert!(log.iter().any(|logged| logged.call.name == "CreateTable" && logged.outcome != Outcome::Applied));
    assert_ready(&table).await;
}

#[tokio::test(start_paused = true)]
async fn fifty_nodes_all_start_when_the_ttl_may_be_described_ten_times_a_second() {
    const RATE_EXCEEDED: &str = r#"{"__type": "com.amazonaws.dynamodb.v20120810#LimitExceededException"}"#;
    for throttle in [Fault::Refuse(ServiceError::Throttled), Fault::Reply(400, RATE_EXCEEDED)] {
        let (table, mut served) = (no_table(), Vec::new());
        table.script(move |call| {
            if call.name != "DescribeTimeToLive" {
                return None;
            }
            served.retain(|at| *at + secs(1) > call.sent);
            if served.len() == 10 {
                return Some(throttle.clone());
            }
            served.push(call.sent);
            None
        });
        let seeded = |seed| RateLimiter::builder(table.link().client(), TABLE).random_seed(seed).build().unwrap();
        let fleet: Vec<_> = (0..50).map(seeded).collect();
        // First they race to make the table, and then they find it made.
        for _ in 0..2 {
            let (results, time) = timed(join_all(fleet.iter().map(RateLimiter::create_table))).await;
            results.into_iter().for_each(Result::unwrap);
            // Fifty turns at ten a second take four seconds, which shows that the throttle was in force.
            assert!((secs(4)..secs(12)).contains(&time), "{time:?}");
        }
        table.clear_scripts();
        assert_ready(&table).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_made_by_hand_gets_its_ttl() {
    let table = no_table();
    create_by_hand(&table, &[("pk", ScalarAttributeType::S), ("sk", ScalarAttributeType::S)], None).await;
    node(&table).create_table().await.unwrap();
    assert_ready(&table).await;
}

#[tokio::test(start_paused = true)]
async fn a_table_of_another_shape_is_reported() {
    use ScalarAttributeType::{N, S};
    let shapes = [
        (vec![("id", S)], None, "`pk`"),
        (vec![("pk", S)], None, "`sk`"),
        (vec![("pk", S), ("sk", N)], None, "string sort key"),
        (vec![("sk", S), ("pk", S)], None, "partition key `pk`"),
        (vec![("pk", S), ("sk", S)], Some("expires"), "`ttl`"),
    ];
    for (keys, ttl, reason) in shapes {
        let table = no_table();
        create_by_hand(&table, &keys, ttl).await;
        let error = node(&table).create_table().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Misconfigured && error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_until_the_table_is_active() {
    let table = no_table();
    let (clock, mut is_created) = (table.clock(), false);
    let active_at = clock.now() + secs(40);
    table.script(move |call| {
        let is_creating = is_created && clock.now() < active_at;
        is_created |= call.name == "CreateTable";
        assert!(!is_creating || call.name == "DescribeTable", "{} came too early", call.name);
        is_creating.then_some(Fault::Reply(200, CREATING))
    });
    let (result, time) = timed(node(&table).create_table()).await;
    result.unwrap();
    assert!((secs(40)..secs(43)).contains(&time), "{time:?}");
    assert_ready(&table).await;
}

#[tokio::test(start_paused = true)]
async fn it_survives_one_fault_at_any_step() {
    let faults = [Fault::FailAfter, Fault::LoseReply, Fault::Disconnect, Fault::Refuse(ServiceError::Throttled)];
    for step in ["DescribeTable", "CreateTable", "DescribeTimeToLive", "UpdateTimeToLive"] {
        for fault in faults.clone() {
            let table = no_table();
            table.fail_once(fault, move |call| call.name == step);
            node(&table).create_table().await.unwrap();
            assert_ready(&table).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_with_the_cause() {
    const TTL_LOCKED: &str = r#"{"__type": "com.amazon.coral.validate#ValidationException",
        "message": "Time to live has been modified multiple times within a fixed interval"}"#;
    let cases = [
        ("CreateTable", Fault::Refuse(ServiceError::AccessDenied), "IAM", secs(1)),
        ("DescribeTable", Fault::Disconnect, "connection reset", secs(5)),
        ("DescribeTable", Fault::Reply(200, CREATING), "five minutes", secs(303)),
        ("DescribeTimeToLive", Fault::Refuse(ServiceError::Throttled), "ThrottlingException", secs(303)),
        ("UpdateTimeToLive", Fault::Reply(400, TTL_LOCKED), "modified multiple times", secs(5)),
    ];
    for (step, fault, cause, longest) in cases {
        let table = no_table();
        table.script(move |call| (call.name == step).then(|| fault.clone()));
        let (result, time) = timed(node(&table).create_table()).await;
        let error = result.unwrap_err();
        assert!(error.to_string().contains(cause) && time <= longest, "{error} after {time:?}");
    }
}
