//! Limits on concurrency.

use serde_json::json;
use tower_dynamo_limit::Charge;

use super::harness::Shell;

#[tokio::test]
async fn status_shows_the_permits_in_use_and_their_nodes() {
    let shell = Shell::new().await;
    shell.ok(["limits", "set", "-e", "acme", "streams=1 concurrent"]).await;
    let _lease = shell.node([]).acquire(Charge::new("acme", "chat")).await.unwrap();

    let status = &shell.json("status acme").await[0];
    let streams = &status["limits"][0];
    assert_eq!([&status["resource"], &streams["limit"]["kind"]], ["chat", "concurrent"]);
    assert_eq!([&streams["remaining"], &streams["holders"][0]["permits"]], [&json!(0), &json!(1)]);
    let text = shell.ok("status acme").await;
    assert!(
        text.contains("has no free permit") && text.contains(&format!("1 on {}", streams["holders"][0]["node"])),
        "{text}"
    );
    shell.run("top-up acme -l streams -u 1").await.fails(2, "come back by themselves");
}
