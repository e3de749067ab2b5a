//! Removing a customer.

use tower_dynamo_limit::admin::{Admin, EntityFields, Removal, Scope};
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Call, Fault, Operation, ServiceError, secs};

/// `acme` with a team and a key, and `acme-2`, each with every kind of item.
async fn customers() -> Fleet {
    let fleet = Fleet::new().await;
    let limits = ["rpm=9/min", "next=1/min shadow", "plan=9/month pooled", "chat=9/5h session", "streams=2 concurrent"];
    fleet.admin.set_limits(Scope::tier("pro"), limits.map(|limit| limit.parse().unwrap())).await.unwrap();
    fleet.chain(&["acme", "team", "key"]).await;
    fleet.chain(&["acme-2"]).await;
    let node = fleet.builder().record_usage(secs(86_400)).build().unwrap();
    for id in ["acme", "key", "acme-2"] {
        fleet.admin.update_entity(id, EntityFields::new().tier("pro")).await.unwrap();
        fleet.admin.set_limits(Scope::entity_resource(id, "api"), [Limit::per_hour("rph", 5)]).await.unwrap();
        fleet.admin.add_to_balance(id, "credits", 5, "order").await.unwrap();
        assert_eq!(admitted(&node, charge(id), 1).await, 1);
    }
    node.shutdown().await.unwrap();
    fleet
}

/// The kinds of item whose keys name `id`.
fn kinds(fleet: &Fleet, id: &str) -> Vec<String> {
    let own = fleet
        .table
        .items()
        .into_iter()
        .filter(|(key, _)| key.pk.split('#').chain(key.sk.split('#')).any(|part| part == id));
    let mut kinds: Vec<_> = own.map(|(key, _)| key.pk.split('#').nth(1).unwrap().to_owned()).collect();
    kinds.dedup();
    kinds
}

async fn remove(admin: &Admin, removal: &Removal) -> Result<(), Error> {
    admin.remove(&admin.plan_removal(removal.clone()).await?).await
}

#[tokio::test(start_paused = true)]
async fn a_purge_leaves_only_the_audit_trail_and_can_be_resumed() {
    let fleet = customers().await;
    let (everything, removal) = (kinds(&fleet, "acme-2"), Removal::new("acme").recursive().purge());
    assert_eq!(everything, ["a", "b", "c", "e", "h", "k", "p", "u", "w", "x"]);
    let (items, plan) = (fleet.table.items(), fleet.admin.plan_removal(removal.clone()).await.unwrap());
    assert_eq!(
        (Vec::from_iter(plan.entities()), plan.balance_items(), fleet.table.items()),
        (vec!["acme", "team", "key"], 2, items)
    );

    for (operation, key) in [(Operation::DeleteItem, "#u#key"), (Operation::TransactWriteItems, "#a#e#team")] {
        let denied = Fault::Refuse(ServiceError::AccessDenied);
        fleet.table.fail_once(denied, move |call: &Call| call.operation == operation && call.touches(key));
        assert_eq!(remove(&fleet.admin, &removal).await.unwrap_err().kind(), ErrorKind::Misconfigured);
    }
    remove(&fleet.admin, &removal).await.unwrap();
    assert_eq!(["acme", "team", "key"].map(|id| kinds(&fleet, id)), [["a"]; 3]);
    assert_eq!(kinds(&fleet, "acme-2"), everything);
    assert_eq!(remove(&fleet.admin, &removal).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn each_option_takes_only_its_own_part() {
    let fleet = customers().await;
    assert_eq!(remove(&fleet.admin, &Removal::new("acme").purge()).await.unwrap_err().kind(), ErrorKind::Conflict);
    remove(&fleet.admin, &Removal::new("team").recursive()).await.unwrap();
    assert_eq!(kinds(&fleet, "key"), ["a", "b", "c", "h", "k", "p", "u", "w"]);
    assert!(fleet.admin.children("acme").await.unwrap().is_empty());

    remove(&fleet.admin, &Removal::new("key").purge()).await.unwrap();
    assert_eq!(kinds(&fleet, "key"), ["a"]);
}
