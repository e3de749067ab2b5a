//! Sharing a table with a later release, which stores things that this one does not know.

use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Access, Action, EntityFields, Manifest, Scope, UsageQuery};
use tower_dynamo_limit::{Charge, ErrorKind, Limit};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Table, secs};

fn item(table: &Table, pk: &str, sk: &str) -> Option<Value> {
    table.items().into_iter().find(|(key, _)| key.pk == pk && key.sk == sk).map(|(_, item)| item)
}

/// Sets an attribute behind the operator's back, and makes the item if there is none.
fn set(table: &Table, pk: &str, sk: &str, name: &str, value: Value) {
    let mut item = item(table, pk, sk).unwrap_or(json!({"pk": {"S": pk}, "sk": {"S": sk}, "v": {"N": "1"}}));
    item[name] = value;
    table.put(item);
}

fn note() -> Value {
    json!({"M": {"since": {"N": "7"}, "tags": {"L": [{"S": "a"}, {"BOOL": true}]}}})
}

fn plan(amount: u64) -> [Limit; 1] {
    [Limit::monthly_quota("plan", amount)]
}

#[tokio::test(start_paused = true)]
async fn unknown_attributes_of_a_policy_outlast_every_change_and_all_of_its_limits() {
    let levels = [
        (Scope::system(), "default#s", "system"),
        (Scope::resource("api"), "default#r#api", "resource"),
        (Scope::entity("acme"), "default#e#acme", "entity"),
        (Scope::entity_resource("acme", "api"), "default#e#acme", "resource#api"),
    ];
    for (scope, pk, sk) in levels {
        let fleet = Fleet::new().await;
        let Fleet { admin, table } = &fleet;
        set(table, pk, sk, "note", note());
        admin.set_limits(scope.clone(), plan(2)).await.unwrap();
        assert_eq!(admitted(&fleet.node([]), charge("acme"), 3).await, 2);
        admin.set_access(scope.clone(), Access::Disabled).await.unwrap();
        let manifest = Manifest::new("plans").limits(scope.clone(), [Limit::per_hour("rph", 1)]);
        admin.apply(&manifest.access(scope.clone(), Access::Exempt)).await.unwrap();
        admin.apply(&Manifest::new("plans")).await.unwrap();
        admin.delete_limits(scope.clone(), ["plan"]).await.unwrap();

        let mut left = item(table, pk, sk).expect("the item stays");
        left.as_object_mut().unwrap().remove("rev");
        assert_eq!(left, json!({"pk": {"S": pk}, "sk": {"S": sk}, "v": {"N": "1"}, "note": note()}));
        assert_eq!(admin.policies().await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_attributes_of_an_entity_stay_until_it_is_deleted() {
    let fleet = Fleet::new().await;
    let Fleet { admin, table } = &fleet;
    let keys = [("default#e#acme", "entity"), ("default#e#acme", "resource#api"), ("default#e#org", "entity")];
    keys.iter().for_each(|(pk, sk)| set(table, pk, sk, "note", note()));
    let notes = || keys.map(|(pk, sk)| item(table, pk, sk).map(|item| item["note"].clone()));

    fleet.chain(&["org", "acme"]).await;
    admin.update_entity("acme", EntityFields::new().name("Acme").metadata("plan", "pro")).await.unwrap();
    admin.update_entity("acme", EntityFields::new().name("").remove_metadata("plan")).await.unwrap();
    admin.move_entity("acme", None).await.unwrap();
    let acme = admin.entity("acme").await.unwrap();
    assert_eq!((acme.name(), acme.parent(), acme.metadata().len()), (None, None, 0));
    assert_eq!(notes(), [Some(note()), Some(note()), Some(note())]);

    admin.delete_entity("acme").await.unwrap();
    assert_eq!(notes(), [None, None, Some(note())]);
    let audit = admin.audit(Scope::entity("acme"), ..).await.unwrap();
    let losses = audit.iter().filter(|record| record.before().get("unknown").is_some_and(|names| names == "note"));
    assert_eq!(losses.map(|record| record.action()).collect::<Vec<_>>(), [Action::DeleteLimits, Action::DeleteEntity]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_action_is_listed_if_it_can_be_read_and_always_keeps_its_operation_id() {
    let fleet = Fleet::new().await;
    let Fleet { admin, table } = &fleet;
    admin.set_limits(Scope::entity("acme"), plan(50)).await.unwrap();
    admin.top_up("acme", "api", "plan", 10, "order-1").await.unwrap();
    let rewrite = |name, value| set(table, "default#a#e#acme", "op#api#order-1", name, value);
    let actions = async |scope| {
        let audit = admin.audit(scope, ..).await.unwrap();
        audit.iter().map(|record| format!("{} {}", record.action(), record.action_name())).collect::<Vec<_>>()
    };
    let repeat = || admin.top_up("acme", "api", "plan", 10, "order-1");

    rewrite("action", json!({"S": "credit"}));
    assert_eq!(actions(Scope::system()).await, ["set-limits set-limits", "other credit"]);
    assert!(!repeat().await.unwrap());
    rewrite("request", json!({"S": "credit wallet 10"}));
    assert_eq!(repeat().await.unwrap_err().kind(), ErrorKind::Conflict);
    for (name, value) in [("after", note()), ("v", json!({"N": "2"}))] {
        rewrite(name, value);
        for scope in [Scope::system(), Scope::entity("acme")] {
            assert_eq!(actions(scope).await, ["set-limits set-limits"]);
        }
        assert_eq!(repeat().await.unwrap_err().kind(), ErrorKind::Misconfigured);
    }
    assert_eq!(fleet.remaining("acme").await, [60]);
}

/// `acme` has a limit, and has spent one unit of it on each of two resources.
async fn used_fleet() -> Fleet {
    let fleet = Fleet::new().await;
    fleet.chain(&["acme"]).await;
    fleet.admin.set_limits(Scope::entity("acme"), plan(50)).await.unwrap();
    let node = fleet.builder().record_usage(secs(86_400)).build().unwrap();
    for resource in ["api", "chat"] {
        assert_eq!(admitted(&node, Charge::new("acme", resource), 1).await, 1);
    }
    node.shutdown().await.unwrap();
    fleet
}

#[tokio::test(start_paused = true)]
async fn a_newer_item_fails_only_the_listings_that_would_be_wrong_without_it() {
    let Fleet { admin, table } = used_fleet().await;
    let newer = |pk: &str, sk: &str| set(&table, pk, sk, "v", json!({"N": "2"}));
    newer("default#r#chat", "resource");
    newer("default#e#acme", "resource#chat");
    newer("default#b#acme#chat", "bucket");
    newer("default#u#acme#0", "001894708800#chat");

    assert_eq!(admin.entities().await.unwrap()[0].id(), "acme");
    assert_eq!(admin.capacity("api").await.unwrap().totals()[0].remaining(), 49);
    for scope in [Scope::resource("api"), Scope::entity_resource("acme", "api")] {
        assert_eq!(admin.usage(UsageQuery::new(scope)).await.unwrap()[0].requests(), 1);
    }

    newer("default#e#other", "entity");
    let errors = [
        admin.entities().await.unwrap_err(),
        admin.capacity("chat").await.unwrap_err(),
        admin.usage(UsageQuery::new(Scope::entity("acme"))).await.unwrap_err(),
        admin.plan(&Manifest::new("plans")).await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("upgrade")), "{errors:?}");
}

#[tokio::test(start_paused = true)]
async fn items_of_unknown_kinds_are_neither_read_nor_changed() {
    let fleet = used_fleet().await;
    let Fleet { admin, table } = &fleet;
    let keys = [
        // Those that `docs/table-format.md` reserves.
        ("default#s", "terms"),
        ("default#r#api", "terms"),
        ("default#e#acme", "terms"),
        ("default#e#acme", "terms#api"),
        ("default#t#pro", "tier"),
        ("default#t#pro", "tier#api"),
        ("default#p#acme", "bucket"),
        ("default#q#acme#api", "bucket"),
        ("default#c#acme#api#0", "permits"),
        // New shapes of known keys.
        ("default#b#acme#api#more", "bucket"),
        ("default#u#acme#0", "001894708800#api#more"),
    ];
    for (pk, sk) in keys {
        set(table, pk, sk, "l:plan", json!({"S": "1 fortnight 1 plan pooled"}));
    }
    let items = || keys.map(|(pk, sk)| item(table, pk, sk));
    let before = items();

    assert_eq!(admitted(&fleet.node([]), charge("acme"), 50).await, 49);
    assert_eq!(admin.policies().await.unwrap().len(), 1);
    assert_eq!(admin.resources("acme").await.unwrap(), ["api", "chat"]);
    assert_eq!(admin.capacity("chat").await.unwrap().totals()[0].remaining(), 49);
    assert_eq!(admin.usage(UsageQuery::new(Scope::system())).await.unwrap().len(), 2);
    admin.reset("acme", "api", None, "ticket-1").await.unwrap();
    admin.delete_entity("acme").await.unwrap();
    assert_eq!(items(), before);
}
