//! Warnings of what was probably mistyped, for an operator and in a node's log.

use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, Manifest, Scope};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Log, secs};

fn limit(text: &str) -> Limit {
    text.parse().unwrap()
}

async fn warnings(fleet: &Fleet, scope: Scope, text: &str) -> String {
    let manifest = match text {
        "disabled" => Manifest::new("a").access(scope, Access::Disabled),
        _ => Manifest::new("a").limits(scope, [limit(text)]),
    };
    fleet.admin.review(&manifest).await.unwrap().iter().map(ToString::to_string).collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_or_a_unit_that_is_nearly_a_known_one_gets_a_warning_and_no_other_does() {
    let fleet = Fleet::new().await;
    fleet.admin.set_limits(Scope::tier("pro"), []).await.unwrap();
    let node =
        fleet.builder().default_limits([limit("rpm=9/min"), limit("ipm=9/min unit images")]).record_usage(secs(9999));
    let node = node.build().unwrap();
    for id in ["abuser", "key-1"] {
        assert_eq!(admitted(&node, charge(id).cost("tokens", 500), 1).await, 1);
    }
    node.shutdown().await.unwrap();

    let abuser = || Scope::entity("abuser");
    for (scope, text, meaning) in [
        (abuser(), "tpm=1k/min unit Tokens", "`unit tokens`"),
        (abuser(), "tpm=1k/min unit token", "`unit tokens`"),
        (abuser(), "tpm=1k/min", "`unit tokens`"),
        (abuser(), "ipm=1k/min unit imgs", "`unit images`"),
        (abuser(), "RPM=5k/min", "\"rpm\""),
        (Scope::entity("abusr"), "disabled", "\"abuser\""),
        (Scope::entity("nobody"), "disabled", "is not registered"),
        (Scope::entity("acme "), "rpm=1/min", "\"acme\""),
        (Scope::resource("API"), "rpm=1/min", "\"api\""),
        (Scope::tier("Pro"), "rpm=1/min", "\"pro\""),
    ] {
        let said = warnings(&fleet, scope, text).await;
        assert!(said.contains(meaning), "{text}: {said:?}");
    }
    for (scope, text) in [
        (abuser(), "disabled"),
        (abuser(), "tpm=1k/min unit tokens"),
        (abuser(), "ipm=1k/min"),
        (abuser(), "daily=1k/day unit requests"),
        (Scope::entity("key-2"), "rps=1/s"),
        (Scope::resource("search"), "rpm=1/min"),
    ] {
        assert_eq!(warnings(&fleet, scope, text).await, "", "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_table_still_shows_a_usual_unit_to_be_mistyped_and_a_wider_scope_lends_one() {
    let fleet = Fleet::new().await;
    for text in ["tpm=1k/min unit Tokens", "tpm=1k/min unit token", "tpm=1k/min"] {
        assert!(warnings(&fleet, Scope::entity("acme"), text).await.contains("`unit tokens`"), "{text}");
    }
    fleet.admin.set_limits(Scope::system(), [limit("tpm=1/min unit tokens")]).await.unwrap();
    assert_eq!(warnings(&fleet, Scope::entity("acme"), "tpm=1k/min").await, "");
}

#[tokio::test(start_paused = true)]
async fn a_node_logs_a_limit_that_misses_the_unit_of_its_charges() {
    for (text, is_true_cost, lines) in [
        ("tpm=1k/min unit Tokens", false, 1),
        ("tpm=1k/min unit token", true, 1),
        ("tpm=1k/min", false, 1),
        ("tpm=1M/min unit tokens", false, 0),
        ("rpm=1k/min", true, 0),
    ] {
        let fleet = Fleet::new().await;
        fleet.admin.set_limits(Scope::system(), [limit(text)]).await.unwrap();
        let (node, (log, _guard)) = (fleet.node([]), Log::capture());
        for _ in 0..5 {
            let charge = if is_true_cost { charge("acme") } else { charge("acme").cost("tokens", 50_000) };
            let mut lease = node.acquire(charge).await.unwrap();
            is_true_cost.then(|| lease.set_cost("tokens", 50_000));
        }
        let is_it = |line: &&String| line.contains("WARN") && line.contains("charge_unit=\"tokens\"");
        assert_eq!(log.own_lines().iter().filter(is_it).count(), lines, "{text}");
    }
}
