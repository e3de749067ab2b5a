//! The commands that change one thing, and their confirmations.

use serde_json::json;
use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::Scope;

use super::harness::{Shell, column, send, slow, squeezed};

#[tokio::test]
async fn limits_are_set_read_and_deleted_at_each_level() {
    let shell = Shell::new().await;
    shell.ok("limits set --system rpm=100/min").await;
    shell.ok(["limits", "set", "--resource", "gpt-4", "tpm=10k/Minute unit tokens"]).await;
    shell.ok(["limits", "set", "--entity", "acme", "1M/month", "100 per 5s burst 20"]).await;
    shell.ok("limits set -e acme -r gpt-4 tpm=unlimited").await;
    assert_eq!(
        squeezed(&shell.ok("limits list").await),
        [
            "ENTITY RESOURCE LIMIT RULE MANIFEST",
            "(all) (all) rpm 100/minute -",
            "(all) gpt-4 tpm 10,000/minute unit tokens -",
            "acme (all) monthly 1,000,000/month -",
            "acme (all) per-5s 100 per 5s burst 20 -",
            "acme gpt-4 tpm unlimited -",
        ]
    );
    assert_eq!(column(&shell.json("limits list -r gpt-4").await, "/entity"), json!([null, "acme"]));
    assert_eq!(
        shell.json("limits get -e acme").await["limits"][1],
        json!({
            "name": "per-5s", "kind": "rate", "amount": 100, "capacity": 20, "period_seconds": 5.0, "unit": "per-5s",
            "shadow": false, "text": "per-5s=100 per 5s burst 20", "manifest": null, "pooled": false, "free": false,
            "alerts": [], "time_zone": null, "fallback": null, "penalty_seconds": null, "until": null,
        })
    );

    let raised = shell.ok("limits set -e acme 2M/month").await;
    assert_eq!(squeezed(&raised)[..2], ["For entity \"acme\":", "~ monthly 1,000,000/month -> 2,000,000/month"]);
    assert!(shell.ok("limits set -e acme 2M/month").await.starts_with("Nothing changed"));
    let deleted = shell.json("limits delete -e acme monthly --yes").await;
    assert_eq!(column(&deleted["after"]["limits"], "/name"), json!(["per-5s"]));
}

#[tokio::test]
async fn an_entity_is_created_updated_moved_and_deleted() {
    let shell = Shell::new().await;
    shell.ok("entity create acme").await;
    shell.ok("entity create globex").await;
    let key = shell.json("entity create ci --parent acme --name CI --metadata plan=pro --metadata url=a=b").await;
    assert_eq!((&key["cascade"], &key["metadata"]), (&json!(true), &json!({"plan": "pro", "url": "a=b"})));

    shell.ok("entity update ci --cascade false --remove-metadata url").await;
    shell.ok("entity move ci --parent globex").await;
    let shown = squeezed(&shell.ok("entity get ci").await);
    assert_eq!(shown[..4], ["id ci", "name CI", "parent globex", "cascade false"]);
    assert_eq!(shown[5..], ["metadata.plan pro"]);
    assert_eq!(column(&shell.json("entity children globex").await, "/id"), json!(["ci"]));

    assert_eq!(shell.json("entity move ci --no-parent").await["parent"], json!(null));
    shell.ok("entity delete ci --yes").await;
    assert_eq!(column(&shell.json("entity list").await, "/id"), json!(["acme", "globex"]));
}

#[tokio::test]
async fn an_api_key_names_its_entity_and_goes_nowhere() {
    let shell = Shell::new().await;
    assert_eq!(shell.run_with("entity id --api-key -", " abc\r\n").await.ok(), "key:ungWv48Bz-pBQUDeXa4i\n");
    assert!(shell.wire.lock().calls.is_empty());
    shell.run("status --api-key -").await.fails(2, "the API key is empty");

    let created = shell.ok("entity create --api-key -s3cret").await;
    assert!(created.contains(Charge::for_api_key("-s3cret", "").entity().unwrap()) && !created.contains("s3cret"));
    assert!(shell.wire.lock().calls.iter().all(|call| !call.body.contains("s3cret")));
}

#[tokio::test]
async fn a_top_up_or_a_reset_is_done_once_for_each_operation_id() {
    let shell = Shell::new().await;
    assert_eq!(send(&shell.node([slow("plan", 5000)]), Charge::new("acme", "api").cost("plan", 2000), 2).await, 2);
    for changed in [true, false] {
        let done = shell.json("top-up acme --limit plan --units 1.5k --operation-id order-7").await;
        assert_eq!((&done["changed"], &done["status"]["limits"][0]["remaining"]), (&json!(changed), &json!(2500)));
    }
    shell.run("top-up acme -l plan -u 1 --operation-id order-7").await.fails(4, "already used");
    for remaining in [2501, 2502] {
        assert_eq!(shell.json("top-up acme -l plan -u 1").await["status"]["limits"][0]["remaining"], remaining);
    }
    assert_eq!(shell.json("reset acme --yes").await["status"]["limits"][0]["remaining"], 5000);
}

#[tokio::test]
async fn a_reset_does_not_guess_between_resources() {
    let shell = Shell::new().await;
    let node = shell.node([slow("plan", 5)]);
    send(&node, Charge::new("acme", "api"), 2).await;
    send(&node, Charge::new("acme", "search"), 2).await;
    shell.run("reset acme --yes").await.fails(2, r#"uses ["api", "search"]: choose with --resource"#);
    shell.run("reset acne --yes").await.fails(3, "has no bucket");
    shell.ok("reset acme --resource search --yes").await;
    assert_eq!(column(&shell.json("status acme").await, "/limits/0/remaining"), json!([3, 5]));
}

#[tokio::test]
async fn nothing_destructive_is_done_without_a_yes() {
    let shell = Shell::new().await;
    shell.ok("entity create acme").await;
    shell.ok("limits set -e acme extra=5/hour").await;
    send(&shell.node([slow("plan", 5)]), Charge::new("acme", "api"), 1).await;
    shell.file("limits.toml", "name = 'plans'\nsystem.limits.rpm = '1/min'");
    let commands = [
        "reset acme",
        "limits delete -e acme extra",
        "limits apply limits.toml",
        "access exempt --system",
        "access disable -e acme",
        "entity delete acme",
    ];
    for (command, yes) in commands.into_iter().zip(["y\n", "YES\r\n"].into_iter().cycle()) {
        let writes = shell.writes();
        for answer in ["", "\n", "yesterday\n"] {
            let ran = shell.run_with(command, answer).await;
            ran.fails(6, "--yes");
            assert!(ran.err.contains("? [y/N]"), "{ran:?}");
        }
        assert_eq!(shell.writes(), writes, "{command}");
        shell.run_with(command, yes).await.ok();
        assert!(shell.writes() > writes, "{command}");
    }
}

#[tokio::test]
async fn a_namespace_sees_only_its_own() {
    let shell = Shell::new().await;
    shell.ok("--namespace staging limits set --system rpm=1/min").await;
    assert_eq!(shell.json("limits list").await, json!([]));
    let staging = shell.app().namespace("staging").build().unwrap().admin();
    assert_eq!(staging.policy(Scope::system()).await.unwrap().limits().len(), 1);
}
