//! Long inputs, long results and long changes.

use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tower_dynamo_limit::admin::{EntityFields, Roster};

use super::harness::{Shell, column};

fn plans(scopes: usize, rule: &str) -> String {
    (0..scopes)
        .fold("name = 'plans'\n".into(), |file, key| file + &format!("entities.key-{key}.limits.rpm = '{rule}'\n"))
}

#[tokio::test]
async fn an_endless_input_is_refused_with_no_call() {
    let shell = Shell::new().await;
    for (command, cap) in
        [("limits plan -", "8 MB"), ("entity import - --yes", "32 MB"), ("status --api-key -", "64 KB")]
    {
        let mut child = shell.command(command).spawn().unwrap();
        let (mut input, endless) = (child.stdin.take().unwrap(), vec![b'a'; 1 << 20]);
        while input.write_all(&endless).await.is_ok() {}
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cap), "{output:?}");
    }
    assert!(shell.wire.lock().calls.is_empty());
}

#[tokio::test]
async fn ten_thousand_faults_each_have_their_line() {
    let ran = Shell::new().await.run_with("limits plan -", &plans(10_000, "1/fortnight")).await;
    assert_eq!((ran.code, ran.err.lines().count()), (2, 10_000));
    assert!(ran.err.lines().last().unwrap().starts_with("error: standard input:10001: entities.key-9999."));
}

#[tokio::test]
async fn a_long_plan_ends_with_a_summary() {
    let shell = Shell::new().await;
    shell.run_with("limits apply - --yes", &plans(12, "1/min")).await.ok();
    let plan = shell.run_with("limits plan -", &(plans(10, "2/min") + "system.limits.rps = '1/s'")).await.ok();
    assert_eq!(plan.lines().nth_back(1), Some("In 13 scopes, settings added: 1, changed: 10, deleted: 2."));
}

#[tokio::test]
async fn a_list_of_many_parts_is_whole_and_ends_quietly_when_its_reader_does() {
    let (shell, mut roster) = (Shell::new().await, Roster::new());
    let ids: Vec<_> = (0..1001).map(|key| format!("{key:04}")).collect();
    ids.iter().for_each(|id| roster.push(id, EntityFields::new()));
    shell.admin().import(&shell.admin().plan_import(roster).await.unwrap()).await.unwrap();
    assert_eq!(column(&shell.json("entity list").await, "/id"), json!(ids));
    assert_eq!(shell.ok("entity list").await.lines().count(), 1002);
    for command in ["entity list", "entity list --json", "entity export"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output =
            shell.command(command).stdout(Stdio::from(writer)).spawn().unwrap().wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_in_an_apply_says_how_far_it_got() {
    let shell = Shell::new().await;
    shell.file("plans.toml", plans(200, "1/min"));
    let child = shell.command("limits apply plans.toml --yes").spawn().unwrap();
    while shell.writes() == 0 {
        tokio::task::yield_now().await;
    }
    // This blocks the table's thread, so the apply cannot get ahead of the signal.
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id().unwrap())]).status().unwrap();
    let output = child.wait_with_output().await.unwrap();
    let (error, stored) = (String::from_utf8(output.stderr).unwrap(), shell.admin().policies().await.unwrap().len());
    assert!(
        output.status.code() == Some(130) && error.contains(&format!("{stored} of 200 scopes are done")),
        "{error}"
    );
}
