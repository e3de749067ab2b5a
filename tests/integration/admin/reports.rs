//! Status, capacity, the audit trail, listings and the table's check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use serde_json::json;
use tokio::time::sleep;
use tower_dynamo_limit::admin::{Access, Action, EntityFields, Scope};
use tower_dynamo_limit::{Charge, ErrorKind, Limit, LimitSource};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Fault, Operation, ServiceError, run_paused, secs};

#[test]
fn status_shows_the_limits_that_are_set_only_in_code_and_merges_them_as_a_request_does() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::per_day("default", 10), Limit::daily_quota("replaced", 10)]);
        assert_eq!(admitted(&node, charge("key").limits([Limit::daily_quota("own", 3)]), 5).await, 3);
        let stored = [Limit::daily_quota("own", 50), Limit::daily_quota("replaced", 50)];
        fleet.admin.set_limits(Scope::system(), stored).await.unwrap();

        let standing = fleet.admin.status("key", "api").await.unwrap();
        let found =
            standing.statuses().iter().map(|status| (status.limit().name(), status.source(), status.remaining()));
        let expected = [
            ("default", LimitSource::Default, 7),
            ("replaced", LimitSource::System, 47),
            ("own", LimitSource::Charge, 0),
        ];
        assert_eq!(found.collect::<Vec<_>>(), expected);
        assert_eq!(standing.statuses()[2].wait().unwrap().as_secs() / 60, 12 * 60 - 1);
    });
}

#[test]
fn an_entitys_resources_are_those_with_a_bucket_or_stored_limits() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::per_day("rate", 10)]);
        for (entity, resource) in [("key", "chat"), ("key", "a#b"), ("key#2", "other"), ("key2", "other")] {
            assert_eq!(admitted(&node, Charge::new(entity, resource), 1).await, 1);
        }
        fleet.admin.set_access(Scope::entity_resource("key", "embed"), Access::Disabled).await.unwrap();
        assert_eq!(fleet.admin.resources("key").await.unwrap(), ["a#b", "chat", "embed"]);
    });
}

#[test]
fn capacity_counts_a_cascaded_unit_once() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "key"]).await;
        fleet.admin.set_limits(Scope::entity("org"), [Limit::daily_quota("daily", 100)]).await.unwrap();
        let node = fleet.node([Limit::daily_quota("daily", 10), Limit::per_day("rate", 20)]);
        for (charge, requests) in [(charge("key"), 4), (charge("lone"), 3), (Charge::new("key", "other"), 1)] {
            assert_eq!(admitted(&node, charge, requests).await, requests);
        }
        let capacity = node.admin().capacity("api").await.unwrap();
        let rows =
            capacity.statuses().iter().map(|status| (status.entity(), status.limit().name(), status.remaining()));
        let expected = [
            ("key", "daily", 6),
            ("key", "rate", 16),
            ("lone", "daily", 7),
            ("lone", "rate", 17),
            ("org", "daily", 96),
        ];
        assert_eq!(rows.collect::<Vec<_>>(), expected);
        let totals = capacity.totals();
        let totals = totals.iter().map(|total| (total.name(), total.entities(), total.capacity(), total.used()));
        assert_eq!(totals.collect::<Vec<_>>(), [("daily", 2, 110, 7), ("rate", 2, 40, 7)]);
        assert!(capacity.parents_only().statuses().iter().map(|status| status.entity()).eq(["lone", "lone", "org"]));
    });
}

#[test]
fn each_change_is_audited_with_who_when_before_and_after() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let (admin, key) = (&fleet.admin, || Scope::entity("key"));
        fleet.chain(&["org", "key"]).await;
        admin.set_limits(key(), [Limit::daily_quota("daily", 5), Limit::per_second("rps", 1)]).await.unwrap();
        sleep(secs(60)).await;
        let minute_on = UNIX_EPOCH + fleet.table.clock().now();
        admin.clone().actor("grace").set_limits(key(), [Limit::daily_quota("daily", 6)]).await.unwrap();
        admin.set_limits(key(), [Limit::daily_quota("daily", 6)]).await.unwrap();
        admin.top_up("key", "api", "daily", 10, "order-1").await.unwrap();
        admin.move_entity("key", None).await.unwrap();
        admin.delete_entity("key").await.unwrap();

        let records = admin.audit(key(), ..).await.unwrap();
        use Action::*;
        let actions = [CreateEntity, SetLimits, SetLimits, TopUp, MoveEntity, DeleteEntity];
        assert_eq!(records.iter().map(|record| record.action()).collect::<Vec<_>>(), actions);
        let field = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        assert_eq!((records[2].actor(), records[3].actor()), ("grace", "ada"));
        assert_eq!(records[2].before(), &field("limit.daily", "daily=5/day"));
        assert_eq!(records[2].after(), &field("limit.daily", "daily=6/day"));
        assert_eq!(records[3].after(), &field("remaining.daily", "16"));
        assert_eq!(records[3].operation_id(), Some("order-1"));
        assert_eq!((records[4].before(), records[4].after().len()), (&field("parent", "org"), 0));

        assert_eq!(admin.audit(key(), minute_on..).await.unwrap(), records[2..]);
        assert_eq!(admin.audit(Scope::resource("api"), ..).await.unwrap(), records[3..4]);
        assert_eq!(admin.audit(Scope::system(), ..).await.unwrap().len(), 7);
    });
}

#[test]
fn changes_to_different_tenants_share_no_partition_but_the_notes() {
    run_paused(async {
        let fleet = Fleet::new().await;
        for id in ["tenant-a", "tenant-b"] {
            fleet.table.take_bill();
            fleet.chain(&[id]).await;
            fleet.admin.set_limits(Scope::entity(id), [Limit::daily_quota("daily", 5)]).await.unwrap();
            fleet.admin.top_up(id, "api", "daily", 1, "order").await.unwrap();
            assert!(fleet.table.bill().write_units_by_key.keys().all(|key| key.contains(id) || key.contains("#n#")));
        }
    });
}

#[test]
fn listings_follow_every_page() {
    run_paused(async {
        let fleet = Fleet::new().await;
        // A page ends at 1 MB, so some of these pages hold nothing that is wanted.
        let filler = json!({"S": "x".repeat(300_000)});
        for index in 0..12 {
            fleet.table.put(json!({"pk": {"S": format!("other#{index}")}, "sk": {"S": "x"}, "filler": filler}));
        }
        let notes = |index: u32| EntityFields::new().metadata("notes", index.to_string().repeat(2500));
        fleet.admin.create_entity("org", notes(0)).await.unwrap();
        for index in 100..210 {
            fleet.admin.create_entity(index.to_string(), EntityFields::new().parent("org")).await.unwrap();
            fleet.admin.update_entity("org", notes(index)).await.unwrap();
        }
        let pages = Arc::new(AtomicU64::new(0));
        let admin = fleet.admin.clone().on_progress({
            let pages = pages.clone();
            move |_| _ = pages.fetch_add(1, Relaxed)
        });
        assert_eq!(admin.entities().await.unwrap().len(), 111);
        assert!(pages.swap(0, Relaxed) > 3);
        assert_eq!(admin.audit(Scope::entity("org"), ..).await.unwrap().len(), 111);
        assert!(pages.swap(0, Relaxed) > 1);
        assert_eq!(admin.children("org").await.unwrap().len(), 110);
    });
}

#[test]
fn an_operators_failing_calls_do_not_open_the_apps_breaker() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::daily_quota("daily", 10)]);
        fleet.table.script(|call| (call.operation == Operation::Scan).then_some(Fault::Refuse(ServiceError::Internal)));
        assert_eq!(node.admin().entities().await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(admitted(&node, charge("key"), 1).await, 1);
    });
}

#[test]
fn the_check_names_what_is_denied_and_writes_nothing() {
    run_paused(async {
        let fleet = Fleet::new().await;
        assert!(fleet.admin.check_table().await.iter().all(|check| check.error().is_none()));
        fleet.table.script(|call| (call.name == "PutItem").then_some(Fault::Refuse(ServiceError::AccessDenied)));
        let checks = fleet.admin.check_table().await;
        let failed: Vec<_> = checks.iter().filter(|check| check.error().is_some()).collect();
        assert_eq!((failed.len(), failed[0].name(), failed[0].is_for_app()), (1, "dynamodb:PutItem", true));
        assert_eq!(fleet.table.items(), []);
    });
}
