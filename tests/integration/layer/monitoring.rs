//! The dashboard and the alert rules in `monitoring`.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use metrics::set_default_local_recorder;
use serde_json::{Value, json};
use tower_dynamo_limit::Limit;

use super::harness::{Fleet, tenant};
use super::metrics::Ledger;

const ALERTS: &str = include_str!("../../../monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../monitoring/grafana-dashboard.json");

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_series_and_label_that_they_name_is_emitted() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let node = Fleet::new([Limit::per_hour("rph", 1)]).await.builder().metrics().build().unwrap();
    drop(node.acquire(tenant()).await.unwrap());
    let emitted = ledger.names();

    let texts = [queries(), vec![ALERTS.into()]].concat();
    let mentions: Vec<_> = texts.iter().flat_map(|text| text.split("dynamo_limit_").skip(1)).collect();
    assert!(mentions.len() > 30);
    for mention in mentions {
        let (name, rest) = mention.split_at(mention.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap());
        // An exporter adds these to a histogram's name.
        let name = name.replace("_seconds_sum", "_seconds").replace("_seconds_count", "_seconds");
        let series = || emitted.iter().map(|series| Vec::from_iter(series.split(' '))).filter(|words| words[0] == name);
        assert!(series().next().is_some(), "{name}");
        let selector = rest.strip_prefix('{').map_or("", |rest| rest.split_once('}').unwrap().0);
        for matcher in selector.split_terminator(", ").filter(|matcher| !matcher.starts_with("job=")) {
            let (label, values) = matcher.split_once('"').unwrap();
            for value in values.trim_end_matches('"').split('|') {
                let pair = format!("{}={value}", label.trim_end_matches(['=', '~', '!']));
                assert!(series().any(|words| words.contains(&pair.as_str())), "{name} {pair}");
            }
        }
    }
}

#[test]
fn promtool_accepts_the_queries_and_each_alert_fires_for_its_fault() {
    if Command::new("promtool").arg("--version").output().is_err() {
        assert!(std::env::var_os("REQUIRE_PROGRAMS").is_none(), "promtool is not installed");
        // Not `eprintln`, which a passing test would keep to itself.
        writeln!(io::stderr(), "skipped: checking `monitoring` needs promtool, from Debian's `prometheus`").unwrap();
        return;
    }
    let variables = [("$__rate_interval", "5m"), ("$job", ".*"), ("$write_price", "1"), ("$read_price", "1")];
    let rule = |(index, query): (usize, String)| {
        let query = variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
        json!({"record": format!("panel_{index}"), "expr": query})
    };
    let rules =
        json!({"groups": [{"name": "panels", "rules": Value::from_iter(queries().into_iter().enumerate().map(rule))}]});
    let panels = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&panels, rules.to_string()).unwrap();

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("monitoring");
    for (verb, file) in
        [("check", panels.path()), ("check", Path::new("alerts.yml")), ("test", Path::new("alerts.test.yml"))]
    {
        let output = Command::new("promtool").args([verb, "rules"]).arg(file).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
    let tests = std::fs::read_to_string(folder.join("alerts.test.yml")).unwrap();
    assert_eq!(ALERTS.matches("- alert:").count(), tests.matches("alertname:").count());
}
