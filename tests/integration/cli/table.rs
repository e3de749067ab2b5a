//! `table create`, `check` and `template`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{Charge, Limit, RateLimiter};

use super::harness::{Shell, column, squeezed};
use crate::support::{Capacity, Table, run_paused};

fn names(list: &Value) -> BTreeSet<String> {
    list.as_array().unwrap().iter().map(|name| name.as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_table_fails_its_check_until_it_is_created() {
    let shell = Shell::new().await;
    let before = shell.run("table check --table fresh").await;
    assert!(before.code == 1 && before.out.contains("FAILED: table \"fresh\" does not exist"), "{before:?}");
    for _ in 0..2 {
        assert_eq!(shell.json("table create --table fresh").await, json!({"table": "fresh"}));
    }
    assert_eq!(column(&shell.json("table check --table fresh").await, "/ok"), json!([true; 8].to_vec()));
}

#[tokio::test]
async fn the_check_names_what_is_denied_and_to_whom_it_matters() {
    let shell = Shell::new().await;
    shell.wire.lock().failing.push(("Scan", 400, "AccessDeniedException"));
    let ran = shell.run("table check").await;
    let failed: Vec<_> = squeezed(&ran.out).into_iter().filter(|line| line.contains("FAILED")).collect();
    assert!(ran.code == 1 && failed.len() == 1 && failed[0].starts_with("dynamodb:Scan operator"), "{ran:?}");
    shell.ok("table check --app").await;
    shell.wire.lock().failing.push(("PutItem", 400, "AccessDeniedException"));
    assert_eq!(shell.run("table check --app").await.code, 1);
}

#[tokio::test]
async fn each_template_has_the_table_and_both_policies_and_makes_no_call() {
    let shell = Shell::new().await;
    let formats = [
        ("cloudformation", "PointInTimeRecoverySpecification:\n        PointInTimeRecoveryEnabled: true"),
        ("terraform", "point_in_time_recovery {\n    enabled = true"),
    ];
    for (format, recovery) in formats {
        let text = shell.ok(["table", "template", "--table", "my.limits", "--format", format]).await;
        assert!(text.contains("\"my.limits\"") && text.contains("PAY_PER_REQUEST") && !text.contains(['@', '*']));
        assert!(text.contains(recovery), "{text}");
        assert_eq!(["dynamodb:UpdateItem", "dynamodb:Scan"].map(|action| text.matches(action).count()), [2, 1]);
    }
    shell.run(["table", "template", "--table", "a\"\nb: ${c}"]).await.fails(2, "--table");
    assert!(shell.wire.lock().calls.is_empty());
}

#[tokio::test]
async fn the_policies_allow_exactly_what_is_called() {
    let shell = Shell::new().await;
    let template = shell.json("table template").await;
    let app = tokio::task::spawn_blocking(calls_of_a_busy_app).await.unwrap();
    assert_eq!(names(&template["app_actions"]), app);
    assert_eq!(names(&column(&shell.json("table check --app").await, "/name")), app);

    shell.ok("table check").await;
    let checked = shell.wire.lock().calls.iter().map(|call| format!("dynamodb:{}", call.operation)).collect();
    assert_eq!(names(&template["operator_actions"]), checked);
}

/// A node that reads config, claims, refunds, reshards, records usage and gives a status.
fn calls_of_a_busy_app() -> BTreeSet<String> {
    run_paused(async {
        let table = Table::new(1, Capacity::default());
        let builder = || RateLimiter::builder(table.link().client(), "limits");
        let operator = builder().random_seed(1).build().unwrap();
        operator.create_table().await.unwrap();
        operator.admin().set_limits(Scope::system(), [Limit::per_second("rps", 10_000)]).await.unwrap();

        table.start_log();
        let node = builder().random_seed(2).serverless(true).partition_wcu(20).record_usage(Duration::from_secs(60));
        let (node, charge) = (node.build().unwrap(), Charge::new("acme", "api"));
        for _ in 0..100 {
            node.acquire(charge.clone()).await.unwrap().commit().await.unwrap();
        }
        node.acquire(charge.clone().cost("rps", 500)).await.unwrap().compensate().await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert!(node.status(charge).await.unwrap()[0].shards() > 1);
        node.shutdown().await.unwrap();
        table.take_log().iter().map(|logged| format!("dynamodb:{}", logged.call.name)).collect()
    })
}
