//! The first terms of a namespace, and what version 0.1.0 finds beside them.

use serde_json::Value;
use tokio::time::sleep;
use tower_dynamo_limit::admin::{Access, EntityFields, Scope};
use tower_dynamo_limit::{Charge, RejectionKind};

use super::shop::{Shop, parsed};
use crate::rig::{admitted, refusal, tenant};
use crate::support::secs;

const EVERY_KIND: [&str; 7] = [
    "a=9/calendar week zone Europe/Paris",
    "b=9/5h session",
    "c=9/month pooled fallback credits alert 80% free",
    "d=9/min penalty 1m",
    "e=9/min until 2031-01-01T00:00Z",
    "f=9/year fallback credits",
    "plain=9/day",
];

#[tokio::test(start_paused = true)]
async fn the_items_that_an_old_node_reads_hold_only_its_words() {
    let shop = Shop::new(
        &EVERY_KIND
            .map(|limit| limit.replace("fallback credits", "fallback credits unit tokens"))
            .each_ref()
            .map(String::as_str),
    )
    .await;
    shop.store(Scope::tier("pro"), &["g=9/min"]).await;
    shop.admin.create_entity("tenant", EntityFields::new().tier("pro").billing_day(9)).await.unwrap();
    shop.admin.set_access_until(Scope::entity("other"), Access::Disabled, shop.now() + secs(60)).await.unwrap();
    shop.buy(5, "order").await;
    let in_code = Charge::new("in-code", "api").tier("pro").limits(parsed(&EVERY_KIND[..5]));
    assert_eq!([admitted(&shop.node(), tenant(), 1).await, admitted(&shop.node(), in_code, 1).await], [1, 1]);
    assert_eq!(shop.admin.status("in-code", "api").await.unwrap().statuses().len(), 7);

    let (mut limits, mut actions) = (Vec::new(), Vec::new());
    for (key, item) in shop
        .table
        .items()
        .into_iter()
        .filter(|(key, _)| ["b", "h", "s", "r", "e", "a"].contains(&key.pk.split('#').nth(1).unwrap()))
    {
        assert!(item.get("access").is_none() && item["v"]["N"] == "1", "{key:?}");
        let text = |value: &Value| value["S"].as_str().unwrap().to_owned();
        limits.extend(
            item.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("l:")).map(|(_, value)| text(value)),
        );
        actions.extend(item.get("action").map(text));
    }
    assert_eq!(limits, ["9 day 9 plain"]);
    actions.sort();
    assert_eq!(actions, ["create-entity", "set-access", "set-limits", "top-up"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_reads_no_terms_until_there_are_some_and_then_within_two_seconds() {
    let shop = Shop::new(&["rpm=100/min"]).await;
    let node = shop.node();
    sleep(secs(10)).await;
    assert_eq!(admitted(&node, tenant(), 1).await, 1);
    shop.table.start_log();
    assert_eq!(admitted(&node, Charge::new("other", "api"), 1).await, 1);
    assert!(shop.table.take_log().iter().all(|logged| !logged.call.touches("#x#")));

    shop.admin.set_access_until(Scope::entity("tenant"), Access::Disabled, shop.now() + secs(60)).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(refusal(&node, tenant()).await, Some(RejectionKind::Disabled));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_an_old_operator_stores_wins_over_its_namesake_in_the_terms() {
    let shop = Shop::new(&["plan=5/month alert 80%"]).await;
    let item = r#"{"pk": {"S": "default#e#tenant"}, "sk": {"S": "entity"}, "v": {"N": "1"}, "l:plan": {"S": "7 month 7 plan"}}"#;
    shop.table.put(item.parse().unwrap());
    assert_eq!((shop.left().await, shop.remaining().await), (vec![7], vec![7]));
    shop.admin.delete_limits(Scope::entity("tenant"), ["plan"]).await.unwrap();
    assert_eq!(shop.admin.policies().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn terms_that_cannot_be_read_refuse_only_their_own_tenant() {
    let shop = Shop::new(&["plan=5/month alert 80%"]).await;
    let faults = [
        r#""limits": {"L": [{"S": "plan=5/fortnight"}]}"#,
        r#""calendar": {"S": "Mars/Olympus - -"}"#,
        r#""moves": {"L": [{"S": "-9223372036854775808 UTC - -"}]}"#,
        r#""temporary_access": {"L": [{"S": "exempt until never"}]}"#,
        r#""tier": {"N": "1"}"#,
    ];
    for fault in faults {
        let item =
            format!(r#"{{"pk": {{"S": "default#x#e#tenant"}}, "sk": {{"S": "terms"}}, "v": {{"N": "1"}}, {fault}}}"#);
        shop.table.put(item.parse().unwrap());
        let node = shop.node();
        assert_eq!(refusal(&node, tenant()).await, Some(RejectionKind::Misconfigured), "{fault}");
        assert_eq!(refusal(&node, Charge::new("other", "api")).await, None);
    }
}
