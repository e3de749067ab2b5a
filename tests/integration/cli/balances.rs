//! What an entity has across its resources: balances and pooled limits.

use serde_json::json;
use tower_dynamo_limit::{Charge, Limit};

use super::harness::{Shell, column, send, slow, squeezed};

async fn verdict(shell: &Shell) -> String {
    shell.ok("status acme").await.lines().next().unwrap().split_once("\" is ").unwrap().1.to_owned()
}

#[tokio::test]
async fn a_purchase_and_its_refund_are_each_done_once() {
    let shell = Shell::new().await;
    assert_eq!(shell.ok("balance get acme").await, "Entity \"acme\" has no balance.\n");
    for changed in [true, false] {
        let done = shell.json("balance add acme credits 1.5k --operation-id order-7").await;
        assert_eq!((&done["changed"], &done["balances"][0]["remaining"]), (&json!(changed), &json!(1500)));
    }
    shell.run("balance add acme credits 1 --operation-id order-7").await.fails(4, "already used");
    shell.run("balance add acme credits 0").await.fails(2, "at least 1 unit");
    for changed in [true, false] {
        assert_eq!(shell.json("balance remove acme credits 2k --operation-id refund-7").await["changed"], changed);
    }
    assert_eq!(squeezed(&shell.ok("balance get acme").await), ["ENTITY BALANCE LEFT", "acme credits -500"]);
    assert_eq!(column(&shell.json("balance get acme").await, "/debt"), json!([500]));
    assert_eq!(column(&shell.json("audit -e acme").await, "/operation_id"), json!(["order-7", "refund-7"]));
}

#[tokio::test]
async fn starting_a_balance_is_pointed_out() {
    let shell = Shell::new().await;
    assert!(shell.run("balance add acme credits 5").await.err.contains("had no balance \"credits\""));
    assert_eq!(shell.run("balance add acme credits 5").await.err, "");
    let typo = shell.run("balance add acme credit 5").await;
    assert!(typo.err.contains(r#"had no balance "credit", so this starts one beside ["credits"]"#), "{typo:?}");
    assert_eq!(squeezed(&typo.ok())[3..], ["acme credit 5", "acme credits 10"]);
}

#[tokio::test]
async fn an_empty_balance_is_the_reason_and_a_top_up_fills_it() {
    let shell = Shell::new().await;
    shell.ok("limits set -e acme credits=balance").await;
    assert_eq!(verdict(&shell).await, r#"refused (429): balance "credits" of "acme" is empty."#);
    shell.ok("top-up acme -l credits -u 3").await;
    assert_eq!(send(&shell.node([]), Charge::new("acme", "api"), 2).await, 2);
    let status = shell.run("status acme").await;
    assert!(status.err.is_empty() && squeezed(&status.out)[3].starts_with("acme credits balance - 1 "), "{status:?}");
    shell.ok("balance remove acme credits 3").await;
    assert_eq!(verdict(&shell).await, r#"refused (429): balance "credits" of "acme" is empty, with a debt of 2."#);
}

#[tokio::test]
async fn a_quota_with_a_fallback_refuses_only_when_both_are_spent() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "-e", "acme", "plan=2/1000h session pooled fallback credits"]).await;
    assert!(verdict(&shell).await.starts_with("admitted"));
    assert_eq!(send(&shell.node([]), Charge::new("acme", "api"), 3).await, 2);
    let why = verdict(&shell).await;
    assert!(
        why.contains(r#""plan" of "acme" has no room"#) && why.ends_with(r#"balance "credits" is empty."#),
        "{why}"
    );

    shell.ok("balance add acme credits 5").await;
    assert!(verdict(&shell).await.starts_with("admitted"));
    let status = &shell.json("status acme").await[0];
    assert_eq!((&status["refused"], column(&status["limits"], "/remaining")), (&json!(false), json!([0, 5])));
}

#[tokio::test]
async fn an_entity_with_only_a_pooled_limit_needs_no_resource() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "-e", "acme", "plan=10/1000h pooled"]).await;
    for resource in ["api", "search"] {
        send(&shell.node([]), Charge::new("acme", resource), 3).await;
    }
    let plan = &shell.json("status acme").await[0]["limits"][0];
    assert_eq!((&plan["remaining"], &plan["resource"]), (&json!(4), &json!("*")));
    assert_eq!(shell.json("top-up acme -l plan -u 2").await["status"]["limits"][0]["remaining"], 6);
    assert_eq!(shell.json("reset acme --yes").await["status"]["limits"][0]["remaining"], 10);
}

#[tokio::test]
async fn a_pool_is_topped_up_once_whichever_resources_the_entity_has_come_to_use() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "-e", "acme", "plan=10/1000h pooled"]).await;
    let top_up = "top-up acme -l plan -u 2 --operation-id ticket-1";
    send(&shell.node([slow("calls", 9)]), Charge::new("acme", "search"), 3).await;
    assert_eq!(shell.json(top_up).await["changed"], true);
    send(&shell.node([slow("calls", 9)]), Charge::new("acme", "api"), 3).await;
    assert_eq!(shell.json(top_up).await["changed"], false);
    shell.run("top-up acme -l calls -u 1").await.fails(2, "choose with --resource");
    shell.run("reset acme --yes").await.fails(2, "choose with --resource");
}

#[tokio::test]
async fn a_balance_that_no_known_limit_spends_is_shown_and_topped_up() {
    let shell = Shell::new().await;
    shell.ok("balance add acme credits 5").await;
    shell.ok("top-up acme -l credits -u 2").await;
    shell.run("top-up acme -l credit -u 2").await.fails(3, "no limit \"credit\"");
    shell.ok("reset acme --yes").await;
    let status = shell.run("status acme").await;
    assert!(
        status.err.is_empty() && status.out.contains("Its balance \"credits\" holds 7, and no limit"),
        "{status:?}"
    );
    assert_eq!(shell.json("status acme").await[0]["balances"][0]["remaining"], 7);
}

#[tokio::test]
async fn a_pool_that_is_set_in_code_or_for_one_resource_is_found() {
    let shell = Shell::new().await;
    send(&shell.node([slow("plan", 10).pooled()]), Charge::new("acme", "api"), 3).await;
    shell.ok("tier set pro rpm=unlimited").await;
    shell.ok(["tier", "set", "pro", "-r", "gpt-4", "plan=10/1000h pooled"]).await;
    shell.ok("entity create globex --tier pro").await;
    send(&shell.node([]), Charge::new("globex", "gpt-4"), 3).await;
    for entity in ["acme", "globex"] {
        assert_eq!(shell.json(["status", entity]).await[0]["limits"][0]["remaining"], 7, "{entity}");
        assert_eq!(shell.json(["reset", entity, "--yes"]).await["status"]["limits"][0]["remaining"], 10, "{entity}");
    }
}

#[tokio::test]
async fn an_empty_balance_that_is_set_in_code_is_the_reason() {
    let shell = Shell::new().await;
    shell.ok("balance add acme credits 2").await;
    assert_eq!(send(&shell.node([Limit::balance("credits")]), Charge::new("acme", "api"), 3).await, 2);
    assert_eq!(verdict(&shell).await, r#"refused (429): balance "credits" of "acme" is empty."#);
}
