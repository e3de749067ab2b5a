//! Planning and applying declared limits.

use tower_dynamo_limit::admin::{Access, EntityFields, Manifest, Scope};
use tower_dynamo_limit::{ErrorKind, Limit};

use super::fleet::Fleet;
use crate::support::{Fault, Operation, ServiceError, ms, run_paused};

fn rpm(amount: u64) -> Limit {
    Limit::per_minute("rpm", amount)
}

#[test]
fn applying_does_what_the_plan_showed_and_then_nothing() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        let manifest =
            Manifest::new("plans").limits(Scope::system(), [rpm(1)]).access(Scope::entity("probe"), Access::Exempt);
        let planned = admin.plan(&manifest).await.unwrap();
        assert_eq!((planned.len(), table.items().len()), (2, 0));
        assert_eq!(admin.apply(&manifest).await.unwrap(), planned);
        assert_eq!(&admin.policy(Scope::system()).await.unwrap(), planned[0].after());

        table.take_bill();
        assert_eq!(admin.apply(&manifest).await.unwrap(), []);
        assert_eq!(table.bill().writes(), 0);
    });
}

#[test]
fn a_manifest_deletes_only_what_it_manages() {
    run_paused(async {
        let Fleet { admin, .. } = Fleet::new().await;
        let (acme, by_hand, others) =
            (|| Scope::entity("acme"), Limit::per_hour("extra", 9), Limit::per_day("trial", 3));
        let full = Manifest::new("plans").limits(acme(), [rpm(5)]).access(Scope::resource("old"), Access::Disabled);
        admin.apply(&full).await.unwrap();
        admin.apply(&Manifest::new("trials").limits(acme(), [others.clone()])).await.unwrap();
        admin.set_limits(acme(), [by_hand.clone()]).await.unwrap();
        admin.set_access(acme(), Access::Disabled).await.unwrap();
        assert_eq!(admin.plan(&full).await.unwrap(), []);

        admin.apply(&Manifest::new("plans")).await.unwrap();
        let [left] = &admin.policies().await.unwrap()[..] else { panic!("only acme has a policy") };
        assert_eq!((left.limits(), left.access()), (&[by_hand, others][..], Access::Disabled));
    });
}

#[test]
fn a_managed_limit_that_was_changed_by_hand_is_put_back() {
    run_paused(async {
        let Fleet { admin, .. } = Fleet::new().await;
        let manifest = Manifest::new("plans").limits(Scope::system(), [rpm(5)]);
        admin.apply(&manifest).await.unwrap();
        admin.set_limits(Scope::system(), [rpm(50)]).await.unwrap();
        let applied = admin.apply(&manifest).await.unwrap();
        assert_eq!((applied[0].before().limits(), applied[0].after().limits()), (&[rpm(50)][..], &[rpm(5)][..]));
    });
}

#[test]
fn a_fault_anywhere_in_a_manifest_stops_all_of_it() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        admin.apply(&Manifest::new("trials").limits(Scope::entity("z"), [rpm(1)])).await.unwrap();
        let (items, good) = (table.items(), |name| Manifest::new(name).limits(Scope::system(), [rpm(5)]));
        let faults = [
            (good(""), ErrorKind::Invalid),
            (good("plans").limits(Scope::entity("y"), [rpm(1).burst(0)]), ErrorKind::Invalid),
            (good("plans").limits(Scope::entity("y"), [rpm(1), rpm(2)]), ErrorKind::Invalid),
            (good("plans").limits(Scope::entity("z"), [rpm(2)]), ErrorKind::Conflict),
        ];
        for (manifest, kind) in faults {
            assert_eq!(admin.apply(&manifest).await.unwrap_err().kind(), kind);
        }
        assert_eq!(table.items(), items);
    });
}

#[test]
fn an_apply_that_was_cut_short_is_finished_by_the_next() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        let declare = |manifest: Manifest, key| manifest.limits(Scope::entity(format!("key-{key:02}")), [rpm(5)]);
        let manifest = (0..20).fold(Manifest::new("plans"), declare);
        let denied = Fault::Refuse(ServiceError::AccessDenied);
        table.fail_once(denied, |call| call.operation == Operation::TransactWriteItems && call.touches("key-10"));
        assert_eq!(admin.apply(&manifest).await.unwrap_err().kind(), ErrorKind::Misconfigured);
        assert!((1..20).contains(&admin.apply(&manifest).await.unwrap().len()));
        assert_eq!(admin.audit(Scope::system(), ..).await.unwrap().len(), 20);
    });
}

#[test]
fn what_was_changed_by_hand_outlasts_its_line() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let (admin, key) = (&fleet.admin, || Scope::entity("key"));
        fleet.chain(&["key"]).await;
        let manifest = Manifest::new("plans").access(key(), Access::Exempt).billing_day("key", 5);
        admin.apply(&manifest.limits(key(), [rpm(5), Limit::per_hour("untouched", 1)])).await.unwrap();
        admin.set_access(key(), Access::Disabled).await.unwrap();
        admin.set_limits(key(), [rpm(1)]).await.unwrap();
        admin.update_entity("key", EntityFields::new().billing_day(9)).await.unwrap();

        admin.apply(&Manifest::new("plans")).await.unwrap();
        let left = admin.policy(key()).await.unwrap();
        assert_eq!((left.access(), left.limits(), left.billing_day()), (Access::Disabled, &[rpm(1)][..], Some(9)));
    });
}

#[test]
fn of_two_applies_at_once_one_wins_whole_or_one_is_told() {
    run_paused(async {
        let mut told = 0;
        for delay in (0..200).step_by(25) {
            let fleet = Fleet::new().await;
            let manifest = |keys: std::ops::Range<u64>, amount| {
                keys.fold(Manifest::new("plans"), |all, key| {
                    all.limits(Scope::entity(format!("{key:02}")), [rpm(amount)])
                })
            };
            let (manifests, other) = ([manifest(0..24, 1), manifest(12..36, 2)], fleet.node([]).admin());
            let later = async {
                tokio::time::sleep(ms(delay)).await;
                other.apply(&manifests[1]).await
            };
            let results = <[_; 2]>::from(tokio::join!(fleet.admin.apply(&manifests[0]), later));
            match results.into_iter().find_map(Result::err) {
                Some(error) => {
                    assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
                    told += 1;
                }
                None => assert_eq!(other.plan(&manifests[1]).await.unwrap(), []),
            }
        }
        assert!(told > 0);
    });
}
