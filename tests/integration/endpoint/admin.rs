//! The admin API's calls: transactions, queries and scans.

use tower_dynamo_limit::RejectionKind::{Disabled, Limited};
use tower_dynamo_limit::admin::{Access, EntityFields, Scope};
use tower_dynamo_limit::{Charge, ErrorKind, Limit};

use super::{node, on_new_table, refusal, remaining, split, thousand_tokens, tokens};

#[tokio::test]
async fn stored_limits_and_access_are_written_enforced_and_audited() {
    on_new_table(thousand_tokens(), async |builder| {
        let (admin, charge) = (node(&builder).admin(), tokens(1));
        let scope = Scope::entity_resource(charge.entity().unwrap(), "api");
        admin.set_limits(Scope::system(), [Limit::monthly_quota("a-quota", 70)]).await.unwrap();
        admin.set_limits(scope.clone(), [Limit::monthly_quota("a-quota", 5)]).await.unwrap();
        assert_eq!(remaining(&builder).await, [1_000, 5]);
        assert_eq!(admin.policies().await.unwrap().len(), 2);

        admin.delete_limits(scope.clone(), ["a-quota"]).await.unwrap();
        assert_eq!(remaining(&builder).await, [1_000, 70]);
        admin.set_access(scope.clone(), Access::Disabled).await.unwrap();
        assert_eq!(refusal(&node(&builder), charge).await, Some(Disabled));
        assert_eq!(admin.audit(scope, ..).await.unwrap().len(), 3);
    })
    .await;
}

#[tokio::test]
async fn entities_are_created_cascade_move_and_go() {
    on_new_table(thousand_tokens(), async |builder| {
        let admin = node(&builder).admin();
        for organisation in ["acme", "other"] {
            admin.create_entity(organisation, EntityFields::new().metadata("plan", "pro")).await.unwrap();
        }
        admin.create_entity("key", EntityFields::new().parent("acme").cascade(true)).await.unwrap();
        let again = admin.create_entity("key", EntityFields::new()).await;
        assert_eq!(again.unwrap_err().kind(), ErrorKind::AlreadyExists);
        admin.update_entity("key", EntityFields::new().name("First key")).await.unwrap();

        admin.set_limits(Scope::entity("acme"), [Limit::monthly_quota("plan", 1)]).await.unwrap();
        assert_eq!(refusal(&node(&builder), Charge::new("key", "api")).await, None);
        assert_eq!(refusal(&node(&builder), Charge::new("key", "api")).await, Some(Limited));
        assert_eq!(admin.resources("key").await.unwrap(), ["api"]);

        admin.move_entity("key", Some("other")).await.unwrap();
        assert_eq!(refusal(&node(&builder), Charge::new("key", "api")).await, None);
        assert_eq!((admin.children("acme").await.unwrap().len(), admin.children("other").await.unwrap().len()), (0, 1));
        admin.delete_entity("key").await.unwrap();
        assert_eq!(admin.entities().await.unwrap().len(), 2);
    })
    .await;
}

#[tokio::test]
async fn resets_and_top_ups_count_once_on_any_number_of_shards() {
    for shards in [1, 4] {
        on_new_table(thousand_tokens(), async |builder| {
            let (admin, charge) = (node(&builder).admin(), tokens(900));
            let entity = charge.entity().unwrap();
            assert_eq!(refusal(&node(&builder), charge.clone()).await, None);
            split(&builder, shards).await;
            for is_first in [true, false] {
                assert_eq!(admin.top_up(entity, "api", "a-quota", 50, "ticket-1").await.unwrap(), is_first);
                assert_eq!(remaining(&builder).await, [100, 150]);
            }
            assert!(admin.reset(entity, "api", None, "ticket-2").await.unwrap());
            assert_eq!(remaining(&builder).await, [1_000, 1_050]);
        })
        .await;
    }
}
