//! Commands as people type them: each does what was plainly meant, or says that it will not.

use serde_json::json;
use tower_dynamo_limit::{Charge, Limit};

use super::harness::{Shell, column, send, slow};

#[tokio::test]
async fn what_is_probably_mistyped_gets_a_warning_that_names_the_meaning() {
    let shell = Shell::new().await;
    send(&shell.node([slow("rpm", 9)]), Charge::new("abuser", "api").cost("tokens", 500), 1).await;
    shell.file("plans.toml", "name = 'a'\n[entities.'acme ']\nlimits.calls = '5000/1M'\n");
    for (command, warning) in [
        (&["limits", "set", "abuser", "tpm=1k/min unit Tokens"][..], "Did you mean `unit tokens`?"),
        (&["tier", "set", "pro", "tpm=1k/min"], "Did you mean `unit tokens`?"),
        (&["limits", "set", "abuser", "RPM=5k/min"], "nothing to do with \"rpm\""),
        (&["access", "disable", "-e", "abusr", "--yes"], "nothing to do with \"abuser\""),
        (&["limits", "set", "abuser", "5000/1M"], "For a month, write `month`"),
        (&["limits", "set", "abuser", "512B/s"], "For bytes, write `bytes`"),
        (&["limits", "set", "rpm", "5/s"], "is taken as an entity"),
        (&["limits", "plan", "plans.toml"], "so it is not \"acme\""),
        (&["limits", "plan", "plans.toml"], "plans.toml:3: "),
    ] {
        let ran = shell.run(Vec::from_iter(command.iter().map(|word| word.to_string()))).await;
        assert!(ran.code == 0 && ran.err.starts_with("warning: ") && ran.err.contains(warning), "{command:?}: {ran:?}");
    }
    assert_eq!(shell.run(["limits", "set", "abuser", "rpm=5/s", "2B tokens/month"]).await.err, "");
    let asked = shell.run("access exempt abuzer").await.err;
    assert!(asked.starts_with("warning: ") && asked.lines().nth(1).unwrap().contains("[y/N]"), "{asked}");
    shell.run("access disable abuser --for 1M").await.fails(2, "write 1m for minutes");
}

#[tokio::test]
async fn in_a_large_table_an_entity_is_looked_up_by_its_keys() {
    let shell = Shell::new().await;
    for id in ["a", "b", "c", "d", "e", "f"] {
        send(
            &shell.app().serverless(true).default_limits([slow("rpm", 9)]).build().unwrap(),
            Charge::new(id, "api"),
            1,
        )
        .await;
    }
    shell.wire.lock().page_size = Some(1);
    for id in ["a", "c", "f"] {
        assert_eq!(shell.run(["access", "exempt", id, "-r", "api", "--yes"]).await.err, "");
    }
    assert!(shell.run("access disable nobody --yes").await.err.contains("in the part of the table that was read"));
}

#[tokio::test]
async fn a_table_that_cannot_be_scanned_holds_up_no_block() {
    let shell = Shell::new().await;
    shell.wire.lock().failing.push(("Scan", 400, "ThrottlingException"));
    let ran = shell.run("access disable abuser --yes").await;
    assert!(ran.err.contains("were not checked") && ran.out.contains("+  (access)  disabled"), "{ran:?}");
}

#[tokio::test]
async fn an_entity_needs_no_option_and_may_be_a_negative_number() {
    let shell = Shell::new().await;
    for id in ["acme", "-100200300"] {
        for command in [
            "entity create ?",
            "entity create child? --parent ?",
            "limits set ? rpm=5/s rps=1/s",
            "limits set ? -r api rph=1/h",
            "limits delete ? rps --yes",
            "access disable ? --yes",
            "balance add ? credits 5",
            "usage ?",
            "why ?",
        ] {
            shell.ok(&*command.replace('?', id)).await;
        }
        let stored = shell.json(["limits", "get", "--entity", id]).await;
        assert_eq!((&stored["access"], column(&stored["limits"], "/name")), (&json!("disabled"), json!(["rpm"])));
        assert_eq!(column(&shell.json(["limits", "list", id]).await, "/resource"), json!([null, "api"]));
        assert_eq!(shell.json(["audit", id]).await, shell.json(["audit", "-e", id]).await);
    }
    shell.run("limits set rpm=1/fortnight tpm=5/min").await.fails(2, "name an entity");
    shell.run("access disable acme --system --yes").await.fails(2, "cannot be used with --system");
    shell.run("access disable --yes").await.fails(2, "name an entity");
}

#[tokio::test]
async fn status_finds_the_limit_of_an_organisation_whose_key_has_none() {
    let shell = Shell::new().await;
    for command in ["entity create acme", "entity create --api-key k --parent acme", "limits set acme rpm=2/1000h"] {
        shell.ok(command).await;
    }
    assert_eq!(send(&shell.node([]), Charge::for_api_key("k", "api"), 3).await, 2);
    let status = shell.ok("status --api-key k").await;
    assert!(status.contains("on resource \"api\" is refused (429): limit \"rpm\" of \"acme\""), "{status}");
}

#[tokio::test]
async fn a_new_customer_whose_limits_are_in_code_can_be_topped_up() {
    let shell = Shell::new().await;
    let node = || shell.node([Limit::yearly_quota("plan", 2)]);
    shell.run("top-up first -r api -l plan -u 1").await.fails(3, "--limit plan=1M/month");
    shell.ok("top-up first -r api -l plan=2/year -u 1").await;
    assert_eq!(send(&node(), Charge::new("first", "api"), 5).await, 3);

    for changed in [true, false] {
        assert_eq!(shell.json("top-up second -l plan -u 2 --operation-id welcome").await["changed"], changed);
    }
    assert_eq!(send(&node(), Charge::new("second", "api"), 5).await, 4);
}
