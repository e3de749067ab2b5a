//! The jobs of the operations guide, run as it shows them, and the other forms of its reports.

use serde_json::json;
use tower_dynamo_limit::Charge;

use super::harness::{Shell, column, send};

const GUIDE: &str = include_str!("../../../docs/operations.md");

fn blocks(language: &str) -> Vec<&'static str> {
    GUIDE.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// The words of each line, without the times, figures and charts that differ from run to run.
fn wording(text: &str) -> Vec<Vec<&str>> {
    let is_fixed = |word: &&str| word.is_ascii() && !word.contains(|c: char| c.is_ascii_digit());
    text.lines().map(|line| line.split_whitespace().filter(is_fixed).collect()).collect()
}

/// Sends the guide's traffic, and gives a minute in which `ci` was refused.
async fn traffic(shell: &Shell) -> String {
    for (entity, tokens, requests) in [("web", 200_000, 3), ("ci", 100_000, 6), ("globex", 50_000, 2)] {
        send(&shell.node([]), Charge::new(entity, "chat").cost("tokens", tokens), requests).await;
    }
    shell.json("why ci").await["refusals"][0]["minutes"][0].as_str().unwrap()[11..16].into()
}

#[tokio::test]
async fn each_command_of_the_guide_prints_what_it_shows() {
    let (shell, mut refused_at) = (Shell::new().await, None);
    shell.file("customers.csv", blocks("csv")[0]);
    let console = blocks("console").concat();
    let steps: Vec<_> = console.split("$ dynamo-limit ").skip(1).map(|step| step.split_once('\n').unwrap()).collect();
    assert!(steps.len() >= 10);
    for (command, shown) in steps {
        if command.starts_with("report") && refused_at.is_none() {
            refused_at = Some(traffic(&shell).await);
        }
        let command = command.replace("14:05", refused_at.as_deref().unwrap_or_default());
        let words = |(index, part): (usize, &str)| match index % 2 {
            0 => part.split_whitespace().map(String::from).collect(),
            _ => vec![part.to_owned()],
        };
        let ran = shell.run(command.split('\'').enumerate().flat_map(words).collect::<Vec<_>>()).await;
        let printed = ran.out + &ran.err;
        assert_eq!((ran.code, wording(printed.trim_end())), (0, wording(shown.trim_end())), "{command}\n{printed}");
    }
    assert_eq!(column(&shell.json("entity list").await, "/id"), json!(["globex"]));
}

#[tokio::test]
async fn each_report_is_also_csv_and_json() {
    let shell = Shell::new().await;
    shell.ok(["tier", "set", "pro", "plan=1M tokens/month pooled"]).await;
    shell.run_with("entity import - --yes", blocks("csv")[0]).await.ok();
    let refused_at = traffic(&shell).await;

    let top = shell.json("report top --by tokens -n 2").await;
    assert_eq!(
        (column(&top["entities"], "/entity"), column(&top["entities"], "/units/tokens")),
        (json!(["acme", "web"]), json!([1_000_000, 600_000]))
    );
    let statement = shell.json("report statement acme").await;
    assert_eq!(
        (column(&statement["entities"], "/entity"), column(&statement["entities"], "/requests")),
        (json!(["acme", "ci", "web"]), json!([7, 4, 3]))
    );
    assert_eq!(shell.json("report statement acme --previous").await["end"], statement["start"]);
    let month = shell.json("report statement acme --month 2024-02").await;
    assert_eq!([&month["start"], &month["end"]], ["2024-02-01T00:00:00Z", "2024-03-01T00:00:00Z"]);
    assert_eq!(column(&shell.json("report budgets --over 10%").await, "/used"), json!([1_000_000, 100_000]));
    let why = &shell.json(["why", "ci", "--at", &refused_at]).await;
    assert_eq!(
        (&why["refused"], &why["refusals"][0]["owner"], &why["refusals"][0]["set_at"]["tier"]),
        (&json!(true), &json!("acme"), &json!("pro"))
    );

    for (command, first_row) in [
        ("report top --by refusals --parents-only --csv", ",acme,\"Acme, Inc.\",,7,2,1000000"),
        ("report statement acme --csv", ",acme,\"Acme, Inc.\",,7,2,1000000"),
        ("report budgets --csv", "acme,*,plan,tokens,1000000,1000000,0,"),
    ] {
        let csv = shell.ok(command).await;
        assert!(csv.lines().nth(1).unwrap().contains(first_row), "{csv}");
    }
}
