//! `entity import` and `entity export`.

use serde_json::json;
use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::EntityFields;

use super::harness::{Shell, column, finish, squeezed};

const CLEAN: &str =
    "id,parent,name,tier,billing_day,metadata.crm\nci,acme,Zoë's key,,,\nacme,,\"Acme, Inc.\",pro,15,47\n";
const EXPORTED: &str = "id,parent,name,tier,cascade,time_zone,billing_day,billing_month,metadata.crm\n\
    acme,,\"Acme, Inc.\",pro,true,,15,,47\nci,acme,Zoë's key,,true,,,,\n";

async fn shell() -> Shell {
    let shell = Shell::new().await;
    shell.ok("tier set pro rpm=5/min").await;
    shell
}

#[tokio::test]
async fn a_file_as_a_spreadsheet_saves_it_reads_as_the_clean_one() {
    let shell = shell().await;
    shell.run_with("entity import - --yes", CLEAN).await.ok();
    assert_eq!(shell.ok("entity export").await, EXPORTED);

    let separated = |separator| CLEAN.replace(',', separator).replace(&format!("{separator} "), ", ");
    let texts = [
        format!("sep=;\r\n{}", separated(";").replace('\n', "\r\n")),
        format!("\u{feff}Customers, by id\nid,of this export\n\n{}", CLEAN.replace('\n', ",\n,,,,,,\n")),
        CLEAN.replace('\n', "\r"),
        "Parent | Entity ID | NAME|Tier|Billing day|METADATA.CRM\nacme | ci | \"Zoë's key\"\n|acme|Acme, Inc.|pro|15.0|47".into(),
        shell.ok("entity export --bom").await,
    ];
    let utf16 = format!("\u{feff}{}", separated("\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        shell.file("saved.csv", &bytes);
        let plan = shell.json("entity import saved.csv --dry-run").await;
        assert_eq!(
            (&plan["unchanged"], &plan["changes"]),
            (&json!(2), &json!([])),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[tokio::test]
async fn every_fault_is_reported_with_its_line_and_nothing_is_written() {
    let shell = shell().await;
    let rows = [
        ("a,nobody,,,", "parent \"nobody\" is neither"),
        ("b,,gold,,", "tier \"gold\" does not exist"),
        ("c,,,maybe,", "cascade: \"maybe\" is not true or false"),
        ("d,,,,32", "day 32 is not from 1 to 31"),
        ("a,,,,", "is in an earlier row too"),
        (",c,,,", "has no id"),
        ("e,,,,1,Inc.", "cell 6 is under no heading"),
        ("1.23457E+11,,,,", "a spreadsheet has rounded"),
        ("Saved on Monday", "looks like a note"),
        ("Total,,,,", "looks like a total"),
        ("f,\"a\nb,,,,", "never closed"),
    ];
    let lines: String = rows.iter().map(|(row, _)| format!("{row}\r\n\r\n")).collect();
    shell.file("bad.csv", format!("id,parent,tier,cascade,billing_day\r\nchild,c\r\n{lines}"));
    let (writes, ran) = (shell.writes(), shell.run("entity import bad.csv --yes").await);
    assert_eq!((ran.code, ran.err.lines().count()), (2, rows.len()), "{ran:?}");
    for (index, (line, (_, fault))) in ran.err.lines().zip(rows).enumerate() {
        assert!(line.starts_with(&format!("error: bad.csv:{}: ", 3 + 2 * index)) && line.contains(fault), "{line}");
    }
    for (bytes, fault) in [
        (&b""[..], "1: no header"),
        (b"id,name\na,\nb,Zo\xeb\n", "3: save the file as CSV in UTF-8"),
        (b"id,email\na,b\n", "1: column \"email\" is none of an entity's fields"),
        (b"id,name,Name\n", "1: column \"Name\" is the second"),
    ] {
        shell.file("bad.csv", bytes);
        shell.run("entity import bad.csv --yes").await.fails(2, &format!("bad.csv:{fault}"));
    }
    assert_eq!(shell.writes(), writes);
}

#[tokio::test]
async fn a_key_that_has_strayed_into_another_column_is_neither_stored_nor_printed() {
    let shell = shell().await;
    let writes = shell.writes();
    for (file, fault) in [
        ("name,api_key,metadata.note\nAcme, Inc,sk-SECRET", "needs quotes"),
        ("name,api_key,tier\nAcme,Inc,sk-SECRET", "tier (not shown) does not exist"),
        ("name,api_key,billing_day\nAcme,Inc,sk-SECRET", "is not a whole number"),
        ("api_key,parent\nsk-SECRET,\nk2,sk-SECRET", "parent: it is one of the file's API keys"),
        ("api_key,name\nsk-SECRET,sk-SECRET", "name: it is one of the file's API keys"),
    ] {
        let ran = shell.run_with("entity import - --yes", file).await;
        assert!(ran.code == 2 && ran.err.contains(fault) && !ran.err.contains("SECRET"), "{ran:?}");
    }
    assert_eq!(shell.writes(), writes);
}

#[tokio::test]
async fn a_row_that_is_cut_short_clears_nothing_and_a_note_is_no_row() {
    let shell = shell().await;
    shell.run_with("entity import - --yes", CLEAN).await.ok();
    for (file, fault) in [
        ("id,name,parent\nci,Zoë's key", "2: the row ends before its parent"),
        ("id,name\nweb,\n,\nSaved on Monday,\n", "4: it looks like a note"),
        ("id\r\nweb\r\n\r\nSaved on Monday\r\n", "4: it looks like a note"),
    ] {
        shell.run_with("entity import - --yes", file).await.fails(2, fault);
    }
    assert_eq!(shell.ok("entity export").await, EXPORTED);
}

#[tokio::test]
async fn a_preview_shows_each_change_and_a_missing_column_changes_nothing() {
    let shell = shell().await;
    shell.run_with("entity import - --yes", CLEAN).await.ok();
    shell.file("next.csv", "id,tier,email\nacme,,a@b\nci,,\nweb,pro,\n");
    let writes = shell.writes();
    assert_eq!(
        squeezed(&shell.ok("entity import next.csv --ignore-column Email --dry-run").await),
        ["~ acme - tier: pro", "+ web", "3 rows: 1 new, 1 changed, 1 unchanged. Nothing was written."]
    );
    shell.run("entity import next.csv --ignore-column email").await.fails(6, "Import them?");
    assert_eq!(shell.writes(), writes);
    shell.run_with("entity import next.csv --ignore-column email", "y\n").await.ok();
    let entities = shell.json("entity list").await;
    assert_eq!((column(&entities, "/tier"), &entities[0]["name"]), (json!([null, null, "pro"]), &json!("Acme, Inc.")));
}

#[tokio::test]
async fn a_change_that_a_file_of_limits_will_undo_gets_a_warning() {
    let shell = shell().await;
    shell.run_with("limits apply - --yes", "name = 'plans'\nentities.acme.tier = 'pro'").await.ok();
    assert_eq!(shell.run_with("entity import - --yes", CLEAN).await.err, "");
    let ran = shell.run_with("entity import - --yes", "id,tier\nacme,").await;
    assert!(ran.code == 0 && ran.err.contains("\"plans\" declares"), "{ran:?}");
}

#[tokio::test]
async fn any_text_survives_a_round_trip_and_none_is_a_formula_or_a_number() {
    let shell = Shell::new().await;
    let long = "long".repeat(50);
    let texts = [
        "=1+1",
        "-100200300",
        "@a",
        "007",
        "12345678901234",
        "1e5",
        "2030-01-31",
        "1-Mar",
        "TRUE",
        "Total",
        "#N/A",
        "'",
        "'=1",
        "'\"a\"",
        " a ",
        "\t=1",
        "a\r\nb\u{1b}\u{202e}",
        "a\\n",
        "\"",
        "a,\"b\";c",
        "東京",
        "",
        &long,
    ];
    for text in texts {
        let fields = EntityFields::new().name(text).metadata(format!("k{text}"), text);
        shell.admin().create_entity(text, fields).await.unwrap();
        shell
            .admin()
            .create_entity(format!("child of {text}."), EntityFields::new().parent(text).cascade(false))
            .await
            .unwrap();
    }
    let exported = shell.ok("entity export").await;
    assert!(!exported.contains(|c: char| c != '\n' && c.is_control()), "{exported:?}");
    for row in csv::Reader::from_reader(exported.as_bytes()).records() {
        let is_text = |cell: &str| !cell.starts_with(['=', '+', '-', '@', ' ']) && cell.parse::<f64>().is_err();
        assert!(row.as_ref().unwrap().iter().all(is_text), "{row:?}");
    }
    let again = finish(shell.command("entity import - --yes").arg("--json"), &exported).await.ok();
    assert!(again.contains(&format!("\"unchanged\": {}", 2 * texts.len())), "{again}");
    shell.run_with("--namespace copy entity import - --yes", &exported).await.ok();
    assert_eq!(shell.ok("--namespace copy entity export").await, exported);
}

#[tokio::test]
async fn an_api_key_is_hashed_and_goes_nowhere() {
    let shell = Shell::new().await;
    let mut shown = String::new();
    for (text, code) in [
        ("id,API key,parent\nacme,,\n,s3cret,acme\n", 0),
        ("id,api_key\nother,s3cret\n,s3cret,x\n,s3cret\n,s3cret\n,\"s3cret\n\u{1b}\"", 2),
        ("s3cret,acme\n", 2),
    ] {
        let ran = shell.run_with("entity import - --yes", text).await;
        assert_eq!(ran.code, code, "{ran:?}");
        shown += &(ran.out + &ran.err);
    }
    assert_eq!(shell.json("entity children acme").await[0]["id"], Charge::for_api_key("s3cret", "").entity().unwrap());
    assert!(!shown.contains("s3cret") && shell.wire.lock().calls.iter().all(|call| !call.body.contains("s3cret")));
}
