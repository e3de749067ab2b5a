//! Ids and metadata stay text, wherever they are shown.

use serde_json::json;
use tower_dynamo_limit::Charge;
use unicode_width::UnicodeWidthStr;

use super::harness::{Shell, column, send, slow};

const UNRULY: &str = "a\u{1b}[2J\r\nb\t\u{7}\u{7f}\u{9b}\u{202e}\u{2028}";
const ESCAPED: &str = r"a\u{1b}[2J\r\nb\t\u{7}\u{7f}\u{9b}\u{202e}\u{2028}";

#[track_caller]
fn assert_inert(text: &str) {
    let is_active =
        |character: char| character != '\n' && (character.is_control() || "\u{202e}\u{2028}".contains(character));
    assert!(!text.contains(is_active) && !text.contains("\nb"), "{text:?}");
}

#[tokio::test]
async fn control_characters_are_escaped_in_every_output_and_survive_in_json() {
    let shell = Shell::new().await;
    let metadata = format!("{UNRULY}={UNRULY}");
    shell.ok(["entity", "create", UNRULY, "--name", UNRULY, "--metadata", &metadata, "--actor", UNRULY]).await;
    shell.ok(["limits", "set", "-e", UNRULY, "-r", UNRULY, "rpm=5/hour"]).await;
    send(&shell.node([]), Charge::new(UNRULY, UNRULY).cost(UNRULY, 3), 1).await;

    for command in [
        "entity get ?",
        "entity list",
        "entity delete ?",
        "entity create ?",
        "limits list",
        "limits set -e ? rpm=?",
        "limits plan ?",
        "limits ?",
        "status --?",
        "status ?",
        "reset ?",
        "top-up ? -l rpm -u 1 --operation-id ?",
        "balance add ? credits 1",
        "balance get ?",
        "tier get ?",
        "entity update ? --time-zone ?",
        "capacity -r ?",
        "usage",
        "usage --csv",
        "audit",
    ] {
        let words: Vec<_> = command.split(' ').map(|word| word.replace('?', UNRULY)).collect();
        let ran = shell.run(words.clone()).await;
        let shown = ran.out + &ran.err;
        assert!(shown.contains(ESCAPED), "{command}: {shown}");
        assert_inert(&shown);
        let ran = shell.run([words, vec!["--json".into()]].concat()).await;
        assert_inert(&(ran.out + &ran.err));
    }
    assert_inert(&shell.ok("limits export").await);
    let entity = shell.json(["entity", "get", UNRULY]).await;
    assert_eq!((&entity["id"], &entity["metadata"]), (&json!(UNRULY), &json!({UNRULY: UNRULY})));
}

#[tokio::test]
async fn no_csv_cell_is_a_formula() {
    let shell = Shell::new().await;
    let (node, ids) = (shell.node([slow("calls", 5)]), ["\t=1", " =1", "+1", "-1", "=SUM(1,\"2\")", "@A1", "a=1"]);
    for id in ids {
        send(&node, Charge::new(id, id).cost(id, 1), 1).await;
    }
    let text = shell.ok("usage --csv --daily").await;
    let rows: Vec<_> =
        csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).records().flatten().collect();
    let entities: Vec<_> = rows[1..].iter().map(|row| &row[1]).collect();
    assert_eq!(entities, [r"\t=1", "' =1", "'+1", "'-1", "'=SUM(1,\"2\")", "'@A1", "a=1"]);
    assert!(rows.iter().flatten().all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])), "{text}");
    assert_eq!(column(&shell.json("usage --daily").await, "/entity"), json!(ids));
}

#[tokio::test]
async fn columns_line_up_under_wide_accented_and_escaped_ids() {
    let shell = Shell::new().await;
    for id in ["東京", "cafe\u{301}", "tab\t", "=1"] {
        shell.ok(["entity", "create", id, "--name", "N"]).await;
    }
    let text = shell.ok("entity list").await;
    assert!(["東京", "cafe\u{301}", r"tab\t", "=1"].iter().all(|id| text.contains(id)), "{text}");
    assert!(text.lines().all(|line| line.split_once('N').unwrap().0.width() == 7), "{text}");
}
