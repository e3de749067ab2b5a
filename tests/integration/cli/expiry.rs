//! What ends by itself: `--for`, `--until` and penalties.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use tower_dynamo_limit::Charge;

use super::harness::{Shell, column, send, squeezed};

#[tokio::test]
async fn a_raise_for_three_seconds_gives_way_to_the_tier_again() {
    let shell = Shell::new().await;
    shell.ok("tier set pro rpm=500/min").await;
    shell.ok("entity create acme --tier pro").await;
    shell.ok("limits set --entity acme rpm=900/min --for 3s").await;
    // A busy machine may take longer than the raise lasts to show it, and the trail keeps it.
    assert!(shell.ok("audit -e acme").await.contains("Z: 900/minute\n"));

    sleep(Duration::from_secs(4)).await;
    let rpm = &shell.json("status acme").await[0]["limits"][0];
    assert_eq!((&rpm["limit"]["amount"], &rpm["source"]), (&json!(500), &json!("tier")));
    assert_eq!(shell.json("limits get -e acme").await["limits"], json!([]));
}

#[tokio::test]
async fn an_expiring_limit_is_listed_over_the_lasting_one() {
    let shell = Shell::new().await;
    shell.ok("limits set -e acme rpm=100/min").await;
    let raised = shell.ok("limits set -e acme rpm=900/min --until 2090-01-31T19:00:00+01:00").await;
    assert_eq!(squeezed(&raised)[1], "+ rpm 900/minute until 2090-01-31T18:00:00Z");
    assert_eq!(
        squeezed(&shell.ok("limits get -e acme").await)[1..],
        ["acme (all) rpm 100/minute -", "acme (all) rpm 900/minute until 2090-01-31T18:00:00Z -"]
    );
    let stored = shell.json("limits get -e acme").await;
    assert_eq!(column(&stored["limits"], "/until"), json!([null, "2090-01-31T18:00:00Z"]));
    assert_eq!(shell.json("status acme").await[0]["limits"][0]["limit"]["amount"], 900);
    assert!(shell.ok("audit").await.contains("+ limit.rpm until 2090-01-31T18:00:00Z: 900/minute\n"));

    let promotion = shell.json("tier set pro rpm=1/s rph=1/h --until 2090-01-31").await;
    assert_eq!(column(&promotion["after"]["limits"], "/until"), json!(vec!["2090-01-31T00:00:00Z"; 2]));
}

#[tokio::test]
async fn a_temporary_block_says_when_it_ends() {
    let shell = Shell::new().await;
    shell.ok("access exempt -e acme --yes").await;
    let asked = shell.run_with("access disable -e acme --until 2090-01-31", "y\n").await;
    assert!(asked.err.contains("of entity \"acme\" until 2090-01-31T00:00:00Z?"), "{asked:?}");
    assert!(shell.ok("status acme").await.contains(r#"(403): entity "acme" is disabled until 2090-01-31T00:00:00Z."#));
    assert_eq!(shell.json("status acme").await[0]["access_until"], "2090-01-31T00:00:00Z");
    let stored = shell.json("limits get -e acme").await;
    assert_eq!(stored["access"], "exempt");
    assert_eq!(
        stored["temporary_access"],
        json!([{"access": "disabled", "until": "2090-01-31T00:00:00Z", "manifest": null}])
    );

    shell.ok("access restore -e acme").await;
    assert_eq!(shell.json("limits list").await, json!([]));
    shell.ok("access exempt -e acme --for 2h --yes").await;
    assert!(shell.ok("status acme").await.contains("is exempt until 2"));
}

#[tokio::test]
async fn a_penalty_is_the_reason_until_a_reset_lifts_it() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "--system", "logins=2/1000h penalty 2000h"]).await;
    assert_eq!(send(&shell.node([]), Charge::new("alice", "login"), 3).await, 2);
    let why = shell.ok("status alice").await;
    assert!(why.contains(r#"(429): limit "logins" of "alice" was run into, and its penalty has 83d "#), "{why}");
    assert_eq!(shell.json("status alice").await[0]["limits"][0]["penalized"], true);
    assert_eq!(shell.json("reset alice --yes").await["status"]["refused"], false);
}

#[tokio::test]
async fn a_bad_expiry_is_named_and_writes_nothing() {
    let shell = Shell::new().await;
    for (command, cause) in [
        ("limits set -e acme rpm=1/min --until 2020-01-31", "2020-01-31T00:00:00Z is in the past"),
        ("tier set pro rpm=1/min --until 1900-01-31", "in the past"),
        ("access disable -e acme --until 2020-01-31", "in the past"),
        ("limits set -e acme rpm=1/min --until 2h", "write a date"),
        ("limits set -e acme rpm=1/min --for soon", "soon"),
        ("limits set -e acme rpm=1/min --for 0s", "zero"),
        ("limits set -e acme rpm=1/min --for 18446744073709551615s", "--for"),
        ("limits set -e acme rpm=1/min --until 2100-01-31", "2099"),
        ("limits set -e acme rpm=1/min --for 1h --until 2090-01-31", "cannot be used with"),
        ("access restore -e acme --for 1h", "--for"),
    ] {
        shell.run(command).await.fails(2, cause);
    }
    shell.run(["limits", "set", "--system", "1/min until 2020-01-31T00:00:00Z"]).await.fails(2, "past");
    let both = ["limits", "set", "--system", "1/min until 2090-01-31T00:00:00Z", "--for", "1h"];
    shell.run(both).await.fails(2, "an `until` of its own");
    assert_eq!(shell.writes(), 0);
}
