//! `tier`, and an entity's tier and calendar.

use serde_json::json;
use tower_dynamo_limit::Charge;

use super::harness::{Shell, column, send, squeezed};

#[tokio::test]
async fn a_tier_is_made_overridden_read_and_emptied() {
    let shell = Shell::new().await;
    assert_eq!(shell.ok("tier list").await, "There is no tier.\n");
    let made = squeezed(&shell.ok("tier set pro rpm=500/min").await);
    assert_eq!(made[..2], ["For tier \"pro\", which is new:", "+ rpm 500/minute"]);
    assert!(shell.ok("tier set pro rpm=500/min").await.starts_with("Nothing changed"));
    shell.ok("tier set pro -r gpt-4 rpm=50/min").await;
    assert_eq!(shell.json("tier set free rpm=5/min").await["before"], json!(null));
    shell.ok("tier unset free rpm --yes").await;
    assert_eq!(
        squeezed(&shell.ok("tier list").await),
        [
            "TIER RESOURCE LIMIT RULE MANIFEST",
            "free (all) (none) - -",
            "pro (all) rpm 500/minute -",
            "pro gpt-4 rpm 50/minute -"
        ]
    );
    let pro = shell.json("tier get pro").await;
    assert_eq!((column(&pro, "/tier"), column(&pro, "/resource")), (json!(["pro", "pro"]), json!([null, "gpt-4"])));
    assert_eq!(shell.json("limits list --tier pro").await, pro);
    assert_eq!(shell.json("limits get --tier pro -r gpt-4").await, pro[1]);
    assert_eq!(squeezed(&shell.ok("limits list -r gpt-4").await)[1..], ["(tier pro) gpt-4 rpm 50/minute -"]);

    let trail = squeezed(&shell.ok("audit --tier pro -r gpt-4").await);
    assert!(trail.len() == 2 && trail[1].ends_with("set-limits (tier pro) gpt-4 + limit.rpm: 50/minute"), "{trail:?}");
    assert_eq!(column(&shell.json("audit --tier free").await, "/action"), json!(["set-limits", "delete-limits"]));
    assert_eq!(column(&shell.json("audit").await, "/tier"), json!(["pro", "pro", "free", "free"]));
}

#[tokio::test]
async fn an_entity_follows_its_tier_and_shows_it_everywhere() {
    let shell = Shell::new().await;
    shell.ok("tier set free calls=2/1000h").await;
    shell.ok("tier set pro calls=5/1000h").await;
    shell.ok("entity create acme --tier free --time-zone Europe/Paris --billing-day 15 --billing-month 3").await;
    assert_eq!(send(&shell.node([]), Charge::new("acme", "api"), 9).await, 2);
    shell.ok("entity update acme --tier pro").await;
    assert_eq!(send(&shell.node([]), Charge::new("acme", "api"), 9).await, 3);
    assert_eq!(shell.json("tier members pro").await, json!(["acme"]));
    assert_eq!(shell.ok("tier members free").await, "No entity is on tier \"free\".\n");

    for (command, pointer) in
        [("entity get acme", ""), ("entity list", "/0"), ("status acme", "/0"), ("limits get -e acme", "")]
    {
        let shown = shell.json(command).await;
        let terms =
            ["tier", "time_zone", "billing_day", "billing_month"].map(|name| &shown.pointer(pointer).unwrap()[name]);
        assert_eq!(json!(terms), json!(["pro", "Europe/Paris", 15, 3]), "{command}");
    }
    let calendar = "time zone Europe/Paris, billing day 15, billing month 3";
    let status = squeezed(&shell.ok("status acme").await);
    assert!(status[1] == format!("It has tier \"pro\", {calendar}.") && status[4].ends_with(" tier"), "{status:?}");
    assert!(squeezed(&shell.ok("entity list").await)[1].ends_with(&format!("pro {calendar}")));
    assert_eq!(
        squeezed(&shell.ok("entity get acme").await)[5..],
        ["tier pro", "time_zone Europe/Paris", "billing_day 15", "billing_month 3"]
    );
    assert_eq!(squeezed(&shell.ok("limits get -e acme").await)[1], "acme (all) (tier) pro -");
    assert!(shell.ok("audit -e acme").await.contains("~ tier: free -> pro"));

    assert_eq!(shell.json("entity update acme --no-tier").await["tier"], json!(null));
    assert_eq!(shell.json("tier members pro").await, json!([]));
}

#[tokio::test]
async fn a_disabled_tier_is_named_as_the_reason() {
    let shell = Shell::new().await;
    shell.ok("tier set free rpm=5/min").await;
    shell.ok("entity create acme --tier free").await;
    shell.ok("access disable --tier free --yes").await;
    assert!(shell.ok("status acme").await.contains(r#"is refused (403): tier "free" is disabled."#));
    assert_eq!(shell.json("status acme").await[0]["access_set_at"]["tier"], "free");
}

#[tokio::test]
async fn deleting_a_tier_asks_first_and_needs_it_to_have_no_members() {
    let shell = Shell::new().await;
    shell.ok("tier set pro rpm=500/min").await;
    shell.ok("tier set pro -r gpt-4 rpm=50/min").await;
    shell.ok("entity create acme --tier pro").await;
    shell.run("tier delete pro --yes").await.fails(4, "acme");
    shell.ok("entity update acme --no-tier").await;

    let writes = shell.writes();
    shell.run("tier delete pro").await.fails(6, "Requests whose charge names it will get 500");
    shell.run("tier unset pro rpm").await.fails(6, "Delete rpm from tier \"pro\"?");
    assert_eq!(shell.writes(), writes);
    shell.run_with("tier delete pro", "y\n").await.ok();
    assert_eq!(shell.json("limits list").await, json!([]));
}

#[tokio::test]
async fn a_bad_tier_or_calendar_is_named_and_writes_nothing() {
    let shell = Shell::new().await;
    shell.ok("tier set pro rpm=500/min").await;
    shell.ok("entity create acme").await;
    let writes = shell.writes();
    for (command, code, cause) in [
        ("entity create globex --tier gold", 3, "\"gold\""),
        ("entity update acme --tier gold", 3, "\"gold\""),
        ("entity update acme --tier pro --time-zone Mars/Olympus", 2, "Mars/Olympus"),
        ("entity create globex --billing-day 32", 2, "day 32 is not from 1 to 31"),
        ("entity update acme --billing-day 0", 2, "day 0"),
        ("entity update acme --billing-month 13", 2, "month 13"),
        ("entity update acme --tier pro --no-tier", 2, "cannot be used with"),
        ("limits set --tier pro -e acme rpm=1/min", 2, "cannot be used with"),
        ("tier set gold -r gpt-4 rpm=1/min", 3, "\"gold\""),
        ("tier set pro", 2, "LIMIT"),
        ("tier get gold", 3, "\"gold\""),
        ("tier members gold", 3, "\"gold\""),
        ("tier unset gold rpm --yes", 3, "\"gold\""),
        ("tier unset pro tpm --yes", 3, "\"tpm\""),
        ("tier delete gold --yes", 3, "\"gold\""),
        ("access disable --tier gold --yes", 3, "\"gold\""),
    ] {
        shell.run(command).await.fails(code, cause);
    }
    shell.run(["tier", "set", "pro", "plan=1/day zone Mars/Olympus"]).await.fails(2, "Mars/Olympus");
    assert_eq!(shell.writes(), writes);
}
