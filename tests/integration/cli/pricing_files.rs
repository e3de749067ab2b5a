//! Tiers, calendars and expiry in a file.

use serde_json::json;

use super::harness::{Shell, column, squeezed};

const PRICES: &str = include_str!("prices.toml");

#[tokio::test]
async fn every_part_survives_plan_apply_and_export() {
    let shell = Shell::new().await;
    shell.file("prices.toml", PRICES);
    let (planned, shown) = (shell.json("limits plan prices.toml").await, shell.ok("limits plan prices.toml").await);
    for line in [
        "For tier \"bare\", which is new.",
        "+ (tier) pro",
        "+ (billing_day) 31",
        "+ rpm 900/minute until 2090-01-31T18:00:00Z",
        "+ (access) disabled until 2090-01-31T18:00:00Z",
    ] {
        assert!(squeezed(&shown).contains(&line.into()), "{line}: {shown}");
    }
    assert_eq!(shell.writes(), 0);
    assert_eq!(shell.json("limits apply prices.toml --yes").await, planned);
    shell.ok("limits plan prices.toml --exit-code").await;
    assert_eq!(shell.json("tier members pro").await, json!(["acme"]));
    assert_eq!(shell.json("status globex").await[0]["access"], "disabled");
    let acme = shell.json("status acme").await;
    assert!(column(&acme[0]["limits"], "/limit/amount").as_array().unwrap().contains(&json!(900)), "{acme}");

    let exported = shell.ok("limits export").await;
    shell.run_with("limits plan - --exit-code", &exported).await.ok();
    shell.run_with("--namespace copy limits apply - --yes", &exported).await.ok();
    assert_eq!(shell.json("--namespace copy limits list").await, shell.json("limits list").await);
    assert_eq!(shell.ok("--namespace copy limits export").await, exported);
}

#[tokio::test]
async fn what_was_set_by_hand_is_exported_too() {
    let shell = Shell::new().await;
    shell.ok("tier set pro rpm=500/min").await;
    shell.ok("entity create acme --tier pro --billing-day 15").await;
    shell.ok("limits set -e acme rpm=900/min --for 1h").await;
    shell.ok("access disable -e acme --until 2090-01-31T18:00:00.25Z --yes").await;
    let exported = shell.ok("limits export").await;
    assert!(
        exported.contains("[entities.acme]\ntier = \"pro\"\nbilling_day = 15\naccess = \"disabled until "),
        "{exported}"
    );
    shell.run_with("limits apply - --yes", &exported).await.ok();
    assert_eq!(shell.ok("limits export").await, exported);
}

#[tokio::test]
async fn a_dropped_tier_is_deleted_unless_an_entity_is_left_on_it() {
    let shell = Shell::new().await;
    shell.run_with("limits apply - --yes", PRICES).await.ok();
    shell.ok("entity create initech --tier pro").await;
    let writes = shell.writes();
    shell.run_with("limits apply - --yes", "name = 'prices'").await.fails(4, "initech");
    assert_eq!(shell.writes(), writes);

    shell.ok("entity delete initech --yes").await;
    let applied = shell.run_with("limits apply - --yes", "name = 'prices'").await.ok();
    assert!(applied.contains("For tier \"pro\", which is deleted:"), "{applied}");
    assert_eq!(shell.json("limits list").await, json!([]));
}

#[tokio::test]
async fn a_second_file_uses_the_first_ones_tiers_and_exports_none_of_them() {
    let shell = Shell::new().await;
    shell.run_with("limits apply - --yes", PRICES).await.ok();
    let customers = "name = \"customers\"\n\n[entities.initech]\ntier = \"bare\"\n";
    shell.run_with("limits apply - --yes", customers).await.ok();
    assert_eq!(shell.ok("limits export --name customers").await, customers);

    shell.ok("entity create initech").await;
    let by_hand = shell.run("entity update initech --tier pro").await;
    assert!(by_hand.err.contains("\"customers\" declares the tier"), "{by_hand:?}");
}

#[tokio::test]
async fn a_bad_term_is_named_with_its_line_and_nothing_is_written() {
    let shell = Shell::new().await;
    for (tail, code, place, cause) in [
        ("tier = 'gold'", 3, "4: entities.bad.tier", "tier \"gold\" is neither in this file nor in the table"),
        ("time_zone = 'Mars/Olympus'", 2, "4: entities.bad.time_zone", "Mars/Olympus"),
        ("billing_day = 32", 2, "4: entities.bad.billing_day", "day 32"),
        ("billing_day = -1", 2, "4: entities.bad.billing_day", "-1 is out of range"),
        ("billing_day = '15'", 2, "4: entities.bad.billing_day", "expected a whole number, found string"),
        ("billing_month = 13", 2, "4: entities.bad.billing_month", "month 13"),
        ("limits.plan = '1/day zone Mars/Olympus'", 2, "4: entities.bad.limits.plan", "Mars/Olympus"),
        ("limits.rpm = [\n'1/s',\n'2/s until 2020-01-31T18:00:00Z']", 2, "6: entities.bad.limits.rpm", "in the past"),
        ("limits.rpm = ['1/s', '2/s']", 2, "4: entities.bad.limits.rpm", "only one may have none"),
        ("limits.rpm = []", 2, "4: entities.bad.limits.rpm", "the array is empty"),
        ("limits.rpm = [['1/s']]", 2, "4: entities.bad.limits.rpm", "found array"),
        ("access = 'disabled until 2020-01-31'", 2, "4: entities.bad.access", "in the past"),
        ("access = 'disabled until soon'", 2, "4: entities.bad.access", "write a date"),
        ("access = ['disabled', 'exempt']", 2, "4: entities.bad.access", "only one may have none"),
        ("resources.api.tier = 'pro'", 2, "4: entities.bad.resources.api.tier", "unknown field"),
        ("[tiers.pro]\nbilling_day = 1", 2, "5: tiers.pro.billing_day", "unknown field"),
    ] {
        shell.file("bad.toml", format!("name = 'bad'\nsystem.limits.rpm = '1/s'\n[entities.bad]\n{tail}"));
        let ran = shell.run("limits apply bad.toml --yes").await;
        ran.fails(code, &format!("error: bad.toml:{place}: "));
        ran.fails(code, cause);
    }
    assert_eq!(shell.writes(), 0);
}
