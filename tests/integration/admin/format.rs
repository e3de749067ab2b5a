//! The operator's items in format version 1, which every later release must read.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Access, Action, EntityFields, Manifest, Scope, UsageQuery};
use tower_dynamo_limit::{ErrorKind, Limit};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Clock, run_paused, secs};

fn golden() -> Vec<Value> {
    include_str!("format-1.jsonl").lines().map(|line| line.parse().unwrap()).collect()
}

/// An item with what is random or exact to the nanosecond taken out.
fn steady(mut item: Value) -> String {
    for name in ["rev", "id", "at"] {
        item.get_mut(name).into_iter().for_each(|value| *value = json!(value["N"].is_string()));
    }
    let (pk, sk) = (item["pk"]["S"].as_str().unwrap().to_owned(), item["sk"]["S"].as_str().unwrap().to_owned());
    if pk.contains("#u#") {
        item["pk"] = pk.trim_end_matches(char::is_numeric).into();
    }
    if sk.starts_with("at#") {
        item["sk"] = sk[..13].into();
    }
    item.sort_all_objects();
    item.to_string()
}

#[test]
fn this_release_writes_the_golden_items() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let admin = &fleet.admin;
        fleet.chain(&["org", "team"]).await;
        let fields = EntityFields::new().parent("team").name("CI").metadata("plan", "pro");
        admin.create_entity("key#1", fields).await.unwrap();
        let manifest = Manifest::new("plans")
            .limits(Scope::system(), [Limit::per_minute("tpm", 1000).burst(2000).unit("tokens")])
            .access(Scope::resource("old"), Access::Disabled);
        admin.apply(&manifest).await.unwrap();
        let limits =
            [Limit::monthly_quota("plan", 50), Limit::daily_quota("trial", 5).shadow(), Limit::unlimited("tpm")];
        admin.set_limits(Scope::entity_resource("org", "api"), limits).await.unwrap();
        admin.top_up("org", "api", "plan", 10, "order-1").await.unwrap();
        let node = fleet.builder().record_usage(secs(86_400)).build().unwrap();
        assert_eq!(admitted(&node, charge("team").cost("tokens", 1500), 2).await, 1);
        node.shutdown().await.unwrap();

        let (notes, items): (Vec<_>, _) = fleet.table.items().into_iter().partition(|(key, _)| key.sk == "notes");
        assert_eq!(
            notes.iter().map(|(key, _)| &key.pk).collect::<Vec<_>>(),
            ["default#n#0", "default#n#1", "default#n#2", "default#n#3"]
        );
        // The line and the hash of "org", which had three changes, and the system's line.
        let numbers = ["c0", "s0", "c36"].map(|name| notes[0].1[name]["N"].as_str().unwrap().to_owned());
        assert_eq!(numbers, ["3", "943985472", "1"]);
        let mut items: Vec<_> = items.into_iter().filter(|(key, _)| key.sk != "bucket").map(|(_, item)| item).collect();
        // The causes of refusals come on top of what every release writes.
        let mut causes = Vec::new();
        for (item, id) in items.iter_mut().rev().zip(["3ab3b7fb457bfac5", "5711b119447a276c"]) {
            causes.push(
                ["f", "fn", "fm"].map(|kind| item.as_object_mut().unwrap().remove(&format!("{kind}:{id}")).unwrap()),
            );
        }
        let cause = |whose| {
            let words = ["limited", "tpm=1000/minute burst 2000 unit tokens", "system", whose, "team", "api"];
            [json!({"L": words.map(|word| json!({"S": word}))}), json!({"N": "1"}), json!({"NS": ["0"]})]
        };
        assert_eq!(causes, [cause("cascade"), cause("other")]);
        let written: Vec<_> = items.into_iter().map(steady).collect();
        assert_eq!(written, golden().into_iter().map(steady).collect::<Vec<_>>());
    });
}

#[test]
fn the_golden_items_are_read() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        golden().into_iter().for_each(|item| table.put(item));
        let [key] = &admin.children("team").await.unwrap()[..] else { panic!("the team has one key") };
        assert_eq!((key.id(), key.name(), key.metadata()["plan"].as_str()), ("key#1", Some("CI"), "pro"));
        assert_eq!(key.created_at(), UNIX_EPOCH + Clock::MIDDAY);

        let standing = admin.status("key#1", "api").await.unwrap();
        let limits: Vec<_> = standing.statuses().iter().map(|status| status.limit().to_string()).collect();
        assert_eq!(limits, ["tpm=1000/minute burst 2000 unit tokens", "plan=50/month", "trial=5/day shadow"]);
        assert_eq!(admin.policy(Scope::system()).await.unwrap().managed_by("tpm"), Some("plans"));
        assert_eq!(admin.status("key#1", "old").await.unwrap().access(), Access::Disabled);

        assert!(!admin.top_up("org", "api", "plan", 10, "order-1").await.unwrap());
        let audit = admin.audit(Scope::system(), ..).await.unwrap();
        assert_eq!((audit.len(), audit[0].action(), audit[0].actor()), (7, Action::CreateEntity, "ada"));
        let usage = &admin.usage(UsageQuery::new(Scope::entity("org"))).await.unwrap()[0];
        assert_eq!((usage.requests(), usage.refusals(), usage.units()["tokens"]), (1, 1, 1500));
    });
}

#[test]
fn a_corrupt_or_newer_item_is_an_error_and_is_left_alone() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        for item in golden() {
            let names = item.as_object().unwrap().keys().filter(|name| !["pk", "sk"].contains(&name.as_str()));
            let faults = names.map(|name| (name.as_str(), json!({"NULL": true}))).chain([("v", json!({"N": "2"}))]);
            for (name, value) in faults.filter(|_| !item["sk"]["S"].as_str().unwrap().starts_with("child#")) {
                let mut broken = item.clone();
                broken[name] = value;
                table.put(broken);
                let error = match item["pk"]["S"].as_str().unwrap().split('#').nth(1).unwrap() {
                    "a" => admin.audit(Scope::system(), ..).await.unwrap_err(),
                    "u" => admin.usage(UsageQuery::new(Scope::system())).await.unwrap_err(),
                    _ => admin.policies().await.unwrap_err(),
                };
                assert_eq!(error.kind(), ErrorKind::Misconfigured, "{name} of {item}");
            }
            table.put(item);
        }
        table.put(json!({"pk": {"S": "default#s"}, "sk": {"S": "system"}, "v": {"N": "2"}}));
        let items = table.items();
        let error = admin.set_access(Scope::system(), Access::Exempt).await.unwrap_err();
        assert!(error.to_string().contains("upgrade"), "{error}");
        assert_eq!(table.items(), items);
    });
}
