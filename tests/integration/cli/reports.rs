//! `status`, `capacity`, `usage` and `audit`, and that listings reach their last page.

use serde_json::{Value, json};
use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::{EntityFields, Scope};

use super::harness::{Shell, column, send, slow, squeezed};

/// Two keys of 10 calls each under an organisation of 12, which they have used up.
async fn spent() -> Shell {
    let shell = Shell::new().await;
    let admin = shell.admin();
    admin.create_entity("acme", EntityFields::new()).await.unwrap();
    admin.set_limits(Scope::entity("acme"), [slow("calls", 12)]).await.unwrap();
    let node = shell.node([slow("calls", 10)]);
    for (key, requests, admitted) in [("ci", 8, 8), ("web", 7, 4)] {
        admin.create_entity(key, EntityFields::new().parent("acme")).await.unwrap();
        assert_eq!(send(&node, Charge::new(key, "api").cost("tokens", 250), requests).await, admitted);
    }
    shell
}

fn sum(rows: &Value, pointer: &str) -> u64 {
    column(rows, pointer).as_array().unwrap().iter().map(|figure| figure.as_u64().unwrap()).sum()
}

#[tokio::test]
async fn status_names_the_limit_that_refuses_and_where_each_was_set() {
    let shell = spent().await;
    let lines = squeezed(&shell.ok("status ci").await);
    assert!(
        lines[0].starts_with(r#"Entity "ci" on resource "api" is refused (429): limit "calls" of "acme" has no room"#)
    );
    assert!(
        lines[3].starts_with("ci calls 10 per 1000h ████████░░ 80% 2 - ") && lines[3].ends_with("1 code (default)")
    );
    assert!(
        lines[4].starts_with("acme calls 12 per 1000h ██████████ 100% 0 3d 11h ") && lines[4].ends_with("1 entity")
    );

    let status = &shell.json("status --entity ci --resource api").await[0];
    assert_eq!(
        (&status["refused"], column(&status["limits"], "/source")),
        (&json!(true), json!(["default", "entity"]))
    );
}

#[tokio::test]
async fn status_explains_access_shadows_zero_limits_and_strangers() {
    let shell = spent().await;
    let verdict =
        async |command| shell.ok(command).await.lines().next().unwrap().split_once("\" is ").unwrap().1.to_owned();
    shell.ok(["limits", "set", "-e", "new", "trial=0/min shadow"]).await;
    assert!(verdict("status new").await.starts_with("admitted"));
    shell.ok("limits set -e new trial=0/min").await;
    assert_eq!(verdict("status new").await, r#"refused (429): limit "trial" of "new" is zero."#);
    shell.ok("access exempt -r api --yes").await;
    assert_eq!(verdict("status ci").await, r#"admitted and not charged: resource "api" is exempt."#);
    shell.ok("access disable -e acme --yes").await;
    assert_eq!(verdict("status ci").await, r#"refused (403): entity "acme" is disabled."#);

    let stranger = shell.run("status nobody").await;
    assert!(stranger.err.contains("has no bucket") && stranger.out.contains("has no known limit"), "{stranger:?}");
}

#[tokio::test]
async fn capacity_lists_the_fullest_first_and_counts_a_cascade_once() {
    let shell = spent().await;
    let capacity = shell.json("capacity -r api").await;
    assert_eq!(column(&capacity["limits"], "/entity"), json!(["acme", "ci", "web"]));
    assert_eq!(
        capacity["totals"],
        json!([{"name": "calls", "entities": 1, "capacity": 12, "used": 12, "remaining": 0}])
    );
    let parents = squeezed(&shell.ok("capacity -r api --parents-only").await);
    assert_eq!((&*parents[1], parents.len()), ("calls 1 ██████████ 100% 0 12", 5));
}

#[tokio::test]
async fn usage_is_a_table_with_a_chart_or_csv_or_json() {
    let shell = spent().await;
    for command in ["usage -e acme", "usage -r api --daily", "usage --since 2020-01-01T00:00:00+01:00"] {
        let rows = shell.json(command).await;
        assert_eq!(["/requests", "/refusals"].map(|figure| sum(&rows, figure)), [12, 3], "{command}");
    }
    assert_eq!(shell.json("usage --until 2020-01-01").await, json!([]));

    for (command, columns) in [("usage", 24..=24), ("usage --daily", 30..=30), ("usage --since 99999999d", 59..=60)] {
        let lines = squeezed(&shell.ok(command).await);
        let tokens = lines.iter().find(|line| line.starts_with("units.tokens 3,000 ")).unwrap();
        let chart = tokens.rsplit(' ').next().unwrap();
        assert!(columns.contains(&chart.chars().count()) && chart.starts_with('·') && chart.contains('█'), "{tokens}");
    }

    let csv = shell.ok("usage -e ci --csv").await;
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows[0], ["start", "entity", "resource", "requests", "refusals", "units.calls", "units.tokens"]);
    assert_eq!(rows[1..].iter().map(|row| row[6].parse::<u64>().unwrap()).sum::<u64>(), 2000);
}

#[tokio::test]
async fn the_audit_trail_has_who_when_before_and_after() {
    let shell = Shell::new().await;
    shell.ok("limits set -e acme rpm=1/min").await;
    shell.ok("limits set -e acme rpm=2/min --actor grace").await;
    shell.ok("limits set --system rpm=3/min").await;
    let lines = squeezed(&shell.ok("audit -e acme --since 1h").await);
    let changes: Vec<_> = lines[1..].iter().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(
        changes,
        ["ada set-limits acme - + limit.rpm: 1/minute", "grace set-limits acme - ~ limit.rpm: 1/minute -> 2/minute"]
    );
    assert_eq!(
        column(&shell.json("audit").await, "/after/limit.rpm"),
        json!(["rpm=1/minute", "rpm=2/minute", "rpm=3/minute"])
    );
    assert_eq!(shell.json("audit --until 1h").await, json!([]));
}

#[tokio::test]
async fn every_listing_is_the_same_in_pages_of_one_item() {
    let shell = spent().await;
    let node = shell.node([slow("calls", 10)]);
    shell.ok("limits set -e acme -r search calls=9/hour").await;
    send(&node, Charge::new("ci", "search"), 1).await;
    for (command, list, pointer) in [
        ("entity list", "", ""),
        ("entity children acme", "", ""),
        ("limits list", "", ""),
        ("audit", "", ""),
        ("audit -e acme", "", ""),
        ("usage", "", ""),
        ("usage -e ci", "", ""),
        ("status ci", "", "/resource"),
        ("capacity -r api", "/limits", "/entity"),
    ] {
        let mut results = Vec::new();
        for page_size in [None, Some(1)] {
            shell.wire.lock().page_size = page_size;
            results.push(column(shell.json(command).await.pointer(list).unwrap(), pointer));
        }
        assert!(results[0].as_array().unwrap().len() > 1, "{command}");
        assert_eq!(results[0], results[1], "{command}");
    }
}
