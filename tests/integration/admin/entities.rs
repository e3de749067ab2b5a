//! Registering, moving and deleting entities.

use futures_util::future::join_all;
use tower_dynamo_limit::admin::{Entity, EntityFields, Scope};
use tower_dynamo_limit::{ErrorKind, Limit};

use super::fleet::Fleet;
use crate::support::{Fault, Operation, ms, run_paused};

fn ids(entities: &[Entity]) -> Vec<&str> {
    entities.iter().map(Entity::id).collect()
}

#[test]
fn an_entity_reads_back_as_it_was_created_and_updated() {
    run_paused(async {
        let Fleet { admin, .. } = Fleet::new().await;
        admin.create_entity("acme", EntityFields::new()).await.unwrap();
        let fields = EntityFields::new().name("CI").parent("acme").metadata("plan", "pro").metadata("seat", "");
        let created = admin.create_entity("key", fields).await.unwrap();
        assert_eq!(admin.entity("key").await.unwrap(), created);
        assert_eq!((created.name(), created.parent(), created.cascades()), (Some("CI"), Some("acme"), true));

        let fields = EntityFields::new().cascade(false).remove_metadata("plan").metadata("tier", "2");
        admin.update_entity("key", fields).await.unwrap();
        let updated = admin.entity("key").await.unwrap();
        assert_eq!((updated.name(), updated.parent(), updated.cascades()), (Some("CI"), Some("acme"), false));
        assert_eq!(updated.metadata().keys().collect::<Vec<_>>(), ["seat", "tier"]);
        assert_eq!(updated.created_at(), created.created_at());
    });
}

#[test]
fn each_mistake_has_its_own_error_and_writes_nothing() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "team", "user", "key"]).await;
        fleet.chain(&["other", "other-team"]).await;
        let (admin, items, fields) = (&fleet.admin, fleet.table.items(), EntityFields::new);
        let mistakes = [
            (admin.create_entity("org", fields()).await, ErrorKind::AlreadyExists),
            (admin.entity("nobody").await, ErrorKind::NotFound),
            (admin.update_entity("nobody", fields()).await, ErrorKind::NotFound),
            (admin.create_entity("new", fields().parent("nobody")).await, ErrorKind::NotFound),
            (admin.move_entity("org", Some("org")).await, ErrorKind::Cycle),
            (admin.move_entity("org", Some("key")).await, ErrorKind::Cycle),
            (admin.create_entity("fifth", fields().parent("key")).await, ErrorKind::Invalid),
            (admin.move_entity("team", Some("other-team")).await, ErrorKind::Invalid),
            (admin.update_entity("key", fields().name("n".repeat(257))).await, ErrorKind::Invalid),
            (admin.update_entity("key", fields().metadata("", "value")).await, ErrorKind::Invalid),
            (admin.update_entity("key", fields().metadata("notes", "n".repeat(9000))).await, ErrorKind::Invalid),
        ];
        for (index, (result, kind)) in mistakes.into_iter().enumerate() {
            assert_eq!(result.unwrap_err().kind(), kind, "mistake {index}");
        }
        assert_eq!(admin.delete_entity("user").await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(admin.delete_entity("nobody").await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(admin.children("nobody").await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(fleet.table.items(), items);
    });
}

#[test]
fn a_move_takes_the_entity_from_one_list_of_children_to_another() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "team", "user", "key"]).await;
        fleet.chain(&["other"]).await;
        fleet.admin.move_entity("team", Some("other")).await.unwrap();
        assert!(fleet.admin.children("org").await.unwrap().is_empty());
        assert_eq!(ids(&fleet.admin.children("other").await.unwrap()), ["team"]);

        assert_eq!(fleet.admin.move_entity("team", None).await.unwrap().parent(), None);
        fleet.admin.delete_entity("other").await.unwrap();
        assert_eq!(ids(&fleet.admin.entities().await.unwrap()), ["key", "org", "team", "user"]);
    });
}

#[test]
fn registering_keeps_stored_limits_and_deleting_removes_them() {
    run_paused(async {
        let Fleet { admin, .. } = Fleet::new().await;
        admin.set_limits(Scope::entity("key"), [Limit::per_minute("rpm", 5)]).await.unwrap();
        admin.set_limits(Scope::entity_resource("key", "api"), [Limit::per_minute("rpm", 6)]).await.unwrap();
        assert_eq!(admin.entity("key").await.unwrap_err().kind(), ErrorKind::NotFound);
        admin.create_entity("key", EntityFields::new()).await.unwrap();
        assert_eq!(admin.policies().await.unwrap().len(), 2);

        admin.delete_entity("key").await.unwrap();
        assert_eq!(admin.policies().await.unwrap(), []);
        admin.create_entity("key", EntityFields::new()).await.unwrap();
    });
}

/// Each race is run with the second change starting at each moment of the first.
#[test]
fn changes_made_at_once_never_make_a_cycle_a_fifth_level_or_an_orphan() {
    for delay in (0..48).step_by(3).map(ms) {
        run_paused(async {
            let fleet = Fleet::new().await;
            for chain in [&["a", "a-child"][..], &["b", "b-child"], &["c", "c1", "c2"], &["top"], &["lone"]] {
                fleet.chain(chain).await;
            }
            let (admin, later) = (&fleet.admin, || tokio::time::sleep(delay));
            let (first, second) = tokio::join!(admin.move_entity("a", Some("b-child")), async {
                later().await;
                admin.move_entity("b", Some("a-child")).await
            });
            assert_eq!(first.err().xor(second.err()).unwrap().kind(), ErrorKind::Cycle);

            let (first, second) = tokio::join!(admin.move_entity("c", Some("top")), async {
                later().await;
                admin.create_entity("c3", EntityFields::new().parent("c2")).await
            });
            assert_eq!(first.err().xor(second.err()).unwrap().kind(), ErrorKind::Invalid);

            let (first, second) = tokio::join!(admin.delete_entity("lone"), async {
                later().await;
                admin.create_entity("child", EntityFields::new().parent("lone")).await
            });
            assert!(first.is_ok() != second.is_ok(), "{first:?} {second:?}");
        });
    }
}

#[test]
fn many_children_can_be_created_at_once() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "team"]).await;
        let create = |key| fleet.admin.create_entity(format!("key-{key}"), EntityFields::new().parent("team"));
        join_all((0..40).map(create)).await.into_iter().for_each(|created| drop(created.unwrap()));
        assert_eq!(fleet.admin.children("team").await.unwrap().len(), 40);
    });
}

#[test]
fn a_create_whose_reply_is_lost_succeeds_and_is_audited_once() {
    for fault in [Fault::FailAfter, Fault::LoseReply, Fault::Late(ms(6000)), Fault::Disconnect] {
        run_paused(async {
            let fleet = Fleet::new().await;
            fleet.table.fail_once(fault, |call| call.operation == Operation::TransactWriteItems);
            fleet.admin.create_entity("key", EntityFields::new()).await.unwrap();
            tokio::time::sleep(ms(10_000)).await;
            assert_eq!(fleet.admin.audit(Scope::system(), ..).await.unwrap().len(), 1);
        });
    }
}

#[test]
fn any_text_is_an_id_and_a_listed_id_names_its_entity() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let long = "é".repeat(5000);
        let odd = ["", "a#b", "a\\#b", "a\\", "\u{1b}[2J\n", "=1+1", "租户", "\u{10ffff}", &long];
        fleet.chain(&["#"]).await;
        for id in odd {
            fleet.admin.create_entity(id, EntityFields::new().parent("#")).await.unwrap();
        }
        let children = fleet.admin.children("#").await.unwrap();
        assert_eq!(children.len(), odd.len());
        assert!(odd[..8].iter().all(|id| ids(&children).contains(id)));
        for child in &children {
            assert_eq!(&fleet.admin.entity(child.id()).await.unwrap(), child);
        }
        assert_eq!(fleet.admin.entities().await.unwrap().len(), odd.len() + 1);
    });
}
