//! `limits plan`, `apply` and `export`.

use serde_json::json;

use super::harness::{Shell, column, squeezed};

const PLANS: &str = include_str!("plans.toml");

#[tokio::test]
async fn apply_does_what_plan_showed_and_deletes_only_what_the_file_declared() {
    let shell = Shell::new().await;
    shell.ok("limits set -e acme by-hand=1/s rpm=7/min").await;
    shell.file("plans.toml", PLANS);
    let (writes, planned) = (shell.writes(), shell.json("limits plan plans.toml").await);
    assert_eq!(shell.run("limits plan plans.toml --exit-code").await.code, 7);
    assert_eq!(shell.writes(), writes);
    assert_eq!(shell.json("limits apply plans.toml --yes").await, planned);

    let writes = shell.writes();
    assert!(shell.ok("limits apply plans.toml").await.starts_with("No changes"));
    shell.ok("limits plan plans.toml --exit-code").await;
    assert_eq!(shell.writes(), writes);

    let by_hand = shell.run("limits set --system rpm=1/min").await;
    assert!(by_hand.err.contains("\"plans\" declares rpm"), "{by_hand:?}");
    let smaller = "name = 'plans'\n[system.limits]\nrpm = '200/min'\nrps = '9/s'";
    assert_eq!(
        squeezed(&shell.run_with("limits apply - --yes", smaller).await.ok())[..12],
        [
            "For the system:",
            "~ rpm 1/minute -> 200/minute",
            "+ rps 9/second",
            "For resource \"gpt-4.1\":",
            "- tpm 10,000/minute burst 20,000 unit tokens",
            "For resource \"legacy\":",
            "- (access) disabled",
            "For entity \"acme\":",
            "- plan 1,500,000/month unit tokens",
            "- rpm 5,000/minute",
            "For entity \"acme\" on resource \"gpt-4.1\":",
            "- tpm unlimited",
        ]
    );
    assert_eq!(column(&shell.json("limits list").await, "/limits/0/name"), json!(["rpm", "by-hand"]));
}

#[tokio::test]
async fn line_ends_a_byte_order_mark_and_letter_case_make_no_difference() {
    let shell = Shell::new().await;
    let plan = async |text: &str| {
        shell.file("plans.toml", text);
        shell.json("limits plan plans.toml").await
    };
    let clean = plan(PLANS).await;
    assert_eq!(clean[3]["after"]["limits"][0]["text"], "plan=1500000/month unit tokens");
    let shouted = PLANS.replace("/min", "/MIN").replace("/month", "/Month").replace("disabled", "Disabled");
    let all = format!("\u{feff}{}", shouted.replace('\n', "\r\n"));
    for variant in [&PLANS.replace('\n', "\r\n"), &format!("\u{feff}{PLANS}"), &shouted, &all, PLANS.trim_end()] {
        assert_eq!(plan(variant).await, clean, "{variant:?}");
    }
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_line_and_field_and_no_call_is_made() {
    let shell = Shell::new().await;
    let crowded: String = (0..33).map(|index| format!("limits.l{index} = '1/s'\n")).collect();
    for (tail, fault) in [
        ("limits.rpm = '1/fortnight'", "19: entities.bad.limits.rpm: \"rpm=1/fortnight\" is not a limit"),
        ("limits.rpm = 100", "19: entities.bad.limits.rpm: expected a string such as \"100/min\", found integer"),
        ("limits.rpm = '1/s burst 0'", "19: entities.bad.limits.rpm: limit \"rpm\" is invalid: its burst is zero"),
        ("limits.'a b' = '1/s'", "19: entities.bad.limits.\"a b\": limit \"a b\" is invalid: its name"),
        ("limits = ['1/s']", "19: entities.bad.limits: expected a table, found array"),
        ("rpm = '1/s'", "19: entities.bad.rpm: unknown field"),
        ("access = 'banned'", "19: entities.bad.access: \"banned\" is not"),
        (
            "[resources.gpt-3.5]",
            "19: resources.gpt-3.5: unknown field: expected `limits` or `access` (a name with a dot",
        ),
        ("[entity.x]", "19: entity: unknown field"),
        ("limits.rpm = '1/s'\nlimits.rpm = '2/s'", "20: `limits.rpm = '2/s'`: duplicate key"),
        ("limits.rpm = 100/min", "19: `limits.rpm = 100/min`: "),
        ("limits.rpm = \"1/s", "19: `limits.rpm = \"1/s`: "),
        (&crowded, "19: entities.bad.limits: for entity \"bad\", limit"),
    ] {
        let text = format!("{PLANS}[entities.bad]\n{tail}");
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            shell.file("bad.toml", text);
            shell.run("limits apply bad.toml --yes").await.fails(2, &format!("error: bad.toml:{fault}"));
        }
    }
    for (content, fault) in [
        (&b""[..], "1: name: it is missing"),
        (b"name = ''", "1: name: a manifest's name"),
        (b"name = 'a'\n# caf\xe9", "2: save the file as UTF-8"),
        (b"\xff\xfen\0a\0", "1: save the file as UTF-8"),
    ] {
        shell.file("bad.toml", content);
        shell.run("limits apply bad.toml --yes").await.fails(2, &format!("error: bad.toml:{fault}"));
    }
    assert!(shell.wire.lock().calls.is_empty());
}

#[tokio::test]
async fn every_fault_is_reported_in_the_order_of_the_file() {
    let ran = Shell::new()
        .await
        .run_with("limits plan -", "name = 'a'\n[system.limits]\nz = '1'\nok = '1/s'\na = '/s'")
        .await;
    let places: Vec<_> = ran.err.lines().map(|line| line.split(": ").skip(1).take(2).collect::<Vec<_>>()).collect();
    assert_eq!(places, [["standard input:3", "system.limits.z"], ["standard input:5", "system.limits.a"]]);
}

#[tokio::test]
async fn an_export_applied_elsewhere_stores_the_same() {
    let shell = Shell::new().await;
    shell.run_with("limits apply - --yes", PLANS).await.ok();
    for id in ["", "a.b", "\"q\" \\ ]\n[system]", "\u{1b}[2J\u{9b}\u{202e}\u{e0001}", "東京", &"long".repeat(100)] {
        shell.ok(["limits", "set", "-e", id, "-r", id, "a.b/c=3 per 1500ms burst 9 shadow"]).await;
    }
    let exported = shell.ok("limits export").await;
    assert!(exported.starts_with("name = \"plans\"\n"), "{exported}");
    shell.run_with("--namespace copy limits apply - --yes", &exported).await.ok();
    shell.run_with("limits apply - --yes", &exported).await.ok();
    let stored = shell.json("limits list").await;
    assert_eq!(stored.as_array().unwrap().len(), 11);
    assert_eq!(shell.json("--namespace copy limits list").await, stored);
}

#[tokio::test]
async fn two_files_keep_to_what_each_manages() {
    let shell = Shell::new().await;
    shell.run_with("limits apply - --yes", PLANS).await.ok();
    let clash = shell.run_with("limits apply - --yes", "name = 'abuse'\nsystem.limits.rpm = '1/min'").await;
    clash.fails(4, "manifest \"plans\" manages limit \"rpm\"");

    let abuse = "name = \"abuse\"\n\n[entities.acme]\naccess = \"disabled\"\n";
    shell.run_with("limits apply - --yes", abuse).await.ok();
    shell.run("limits export").await.fails(2, "choose with --name");
    let exported = shell.run("limits export --name abuse").await;
    assert!(exported.err.contains("\"plans\" manages is left out"), "{exported:?}");
    assert_eq!(exported.ok(), abuse);
}
