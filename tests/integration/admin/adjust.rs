//! Quotas, resets and top-ups.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::admin::Scope;
use tower_dynamo_limit::{ErrorKind, Limit};

use super::fleet::{Fleet, admitted, charge, settle};
use crate::support::{Clock, Fault, Operation, ms, run_paused, secs};

#[test]
fn a_debit_refunded_after_midnight_gives_the_new_day_nothing() {
    run_paused(async {
        let fleet = Fleet::starting_at(Clock::MIDDAY + secs(12 * 3600 - 1)).await;
        let node = fleet.node([Limit::daily_quota("daily", 10)]);
        let lease = node.acquire(charge("key").cost("daily", 6)).await.unwrap();
        sleep(secs(2)).await;
        assert_eq!(admitted(&node, charge("key"), 3).await, 3);
        lease.compensate().await.unwrap();
        settle().await;
        assert_eq!(admitted(&node, charge("key"), 20).await, 7);
    });
}

#[test]
fn a_raised_quota_keeps_what_is_used() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::monthly_quota("plan", 1_000_000)]);
        assert_eq!(admitted(&node, charge("key").cost("plan", 900_000), 2).await, 1);
        node.admin().set_limits(Scope::entity("key"), [Limit::monthly_quota("plan", 2_000_000)]).await.unwrap();
        assert_eq!(fleet.remaining("key").await, [1_100_000]);
        assert_eq!(admitted(&node, charge("key").cost("plan", 100_000), 15).await, 11);
    });
}

#[test]
fn a_top_up_counts_once_however_it_is_retried() {
    let faults = [Fault::FailAfter, Fault::LoseReply, Fault::Late(ms(6000)), Fault::Disconnect, Fault::Hang];
    for (fault, operation) in faults.iter().flat_map(|fault| {
        [Operation::TransactWriteItems, Operation::PutItem].map(|operation| (fault.clone(), operation))
    }) {
        run_paused(async {
            let fleet = Fleet::new().await;
            let node = fleet.node([Limit::monthly_quota("plan", 10)]);
            assert_eq!(admitted(&node, charge("key"), 12).await, 10);
            fleet.table.fail_once(fault, move |call| call.operation == operation);
            assert!(fleet.admin.top_up("key", "api", "plan", 25, "order-1").await.unwrap());
            assert!(!fleet.admin.top_up("key", "api", "plan", 25, "order-1").await.unwrap());
            sleep(secs(10)).await;
            assert_eq!(admitted(&node, charge("key"), 40).await, 25);
            assert_eq!(fleet.admin.audit(Scope::entity("key"), ..).await.unwrap().len(), 1);
        });
    }
}

#[test]
fn top_ups_made_at_once_each_count_once() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.admin.set_limits(Scope::system(), [Limit::monthly_quota("plan", 10)]).await.unwrap();
        let ids = ["a", "b", "c", "a", "b", "c"];
        let done = join_all(ids.map(|id| fleet.admin.top_up("key", "api", "plan", 100, id))).await;
        assert_eq!(done.into_iter().filter(|done| *done.as_ref().unwrap()).count(), 3);
        assert_eq!(fleet.remaining("key").await, [310]);
    });
}

#[test]
fn a_node_finishes_the_top_up_of_an_operator_who_died() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::monthly_quota("plan", 10)]);
        assert_eq!(admitted(&node, charge("key"), 12).await, 10);
        fleet.table.fail_once(Fault::KillAfter, |call| call.operation == Operation::TransactWriteItems);
        assert!(fleet.admin.top_up("key", "api", "plan", 5, "order-1").await.is_err());

        assert_eq!(admitted(&node, charge("key"), 12).await, 5);
        assert!(!node.admin().top_up("key", "api", "plan", 5, "order-1").await.unwrap());
        assert_eq!(admitted(&node, charge("key"), 1).await, 0);
    });
}

#[test]
fn a_top_up_of_a_rate_stops_at_its_burst() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::per_day("rate", 10)]);
        assert_eq!(admitted(&node, charge("key"), 12).await, 10);
        node.admin().top_up("key", "api", "rate", 4, "first").await.unwrap();
        assert_eq!(fleet.remaining("key").await, [4]);
        node.admin().top_up("key", "api", "rate", u64::MAX, "second").await.unwrap();
        settle().await;
        assert_eq!(admitted(&node, charge("key"), 20).await, 10);
    });
}

#[test]
fn a_reset_refills_the_limit_it_names_or_all_of_them_shadows_included() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let limits = [Limit::per_day("a", 10), Limit::daily_quota("b", 10), Limit::daily_quota("trial", 8).shadow()];
        let node = fleet.node(limits);
        let mut lease = node.acquire(charge("key").cost("b", 6).cost("trial", 6)).await.unwrap();
        lease.set_cost("a", 50);
        lease.commit().await.unwrap();
        assert_eq!(fleet.remaining("key").await, [0, 4, 2]);

        fleet.admin.reset("key", "api", Some("a"), "first").await.unwrap();
        assert_eq!(fleet.remaining("key").await, [10, 4, 2]);
        fleet.admin.reset("key", "api", None, "second").await.unwrap();
        assert_eq!(fleet.remaining("key").await, [10, 10, 8]);

        settle().await;
        assert_eq!(admitted(&node, charge("key"), 12).await, 10);
        assert!(!fleet.admin.reset("key", "api", None, "second").await.unwrap());
        assert_eq!(fleet.remaining("key").await, [0, 0, 0]);
    });
}

#[test]
fn a_mistaken_reset_or_top_up_writes_nothing() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        let limits = [Limit::daily_quota("daily", 10), Limit::daily_quota("none", 0)];
        admin.set_limits(Scope::system(), limits).await.unwrap();
        admin.top_up("key", "api", "daily", 5, "used").await.unwrap();
        let items = table.items();
        let mistakes = [
            (admin.top_up("key", "api", "daily", 6, "used").await, ErrorKind::Conflict),
            (admin.reset("key", "api", None, "used").await, ErrorKind::Conflict),
            (admin.top_up("key", "api", "typo", 5, "new").await, ErrorKind::NotFound),
            (admin.reset("key", "api", Some("not a name"), "new").await, ErrorKind::NotFound),
            (admin.top_up("key", "api", "daily", 0, "new").await, ErrorKind::Invalid),
            (admin.top_up("key", "api", "none", 5, "new").await, ErrorKind::Invalid),
            (admin.reset("key", "api", None, "").await, ErrorKind::Invalid),
        ];
        for (index, (result, kind)) in mistakes.into_iter().enumerate() {
            assert_eq!(result.unwrap_err().kind(), kind, "mistake {index}");
        }
        assert_eq!(table.items(), items);
    });
}
