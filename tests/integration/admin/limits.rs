//! Stored limits and access, as requests meet them.

use tokio::time::sleep;
use tower_dynamo_limit::admin::{Access, Scope};
use tower_dynamo_limit::{ErrorKind, Limit, LimitSource, RejectionKind};

use super::fleet::{Fleet, admitted, charge, refusal, settle};
use crate::support::{Fault, Operation, ms, run_paused, secs};

#[test]
fn the_most_specific_level_wins_by_name() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let limits =
            |names: &[&str], amount| names.iter().map(|name| Limit::per_hour(name, amount)).collect::<Vec<_>>();
        let names = ["a", "b", "c", "d", "e", "f"];
        fleet.admin.set_limits(Scope::system(), limits(&names[1..], 2)).await.unwrap();
        fleet.admin.set_limits(Scope::resource("api"), limits(&names[2..], 3)).await.unwrap();
        fleet.admin.set_limits(Scope::entity("key"), limits(&names[4..], 5)).await.unwrap();
        fleet.admin.set_limits(Scope::entity_resource("key", "api"), limits(&names[5..], 6)).await.unwrap();

        let lease = fleet.node(limits(&names, 1)).acquire(charge("key").limits(limits(&names[3..], 4))).await.unwrap();
        let found: Vec<_> = lease.statuses().iter().map(|status| (status.limit().amount(), status.source())).collect();
        use LimitSource::*;
        assert_eq!(found, [(1, Default), (2, System), (3, Resource), (4, Charge), (5, Entity), (6, EntityResource)]);
    });
}

#[test]
fn a_stored_limit_with_no_unit_counts_what_the_one_it_replaces_counts() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "key"]).await;
        fleet.admin.set_limits(Scope::entity("key"), [Limit::per_hour("tph", 2000)]).await.unwrap();
        fleet.admin.set_limits(Scope::entity("org"), [Limit::per_hour("tph", 3000)]).await.unwrap();
        let node = fleet.node([Limit::per_hour("tph", 1000).unit("tokens")]);
        assert_eq!(admitted(&node, charge("key").cost("tokens", 500), 10).await, 4);
        assert_eq!(fleet.remaining("key").await, [0, 1000]);
    });
}

#[test]
fn setting_one_limit_keeps_the_others_and_deleting_it_uncovers_the_next_level() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::daily_quota("daily", 2)]);
        let (admin, scope) = (node.admin(), || Scope::entity("key"));
        admin.set_limits(scope(), [Limit::per_hour("hourly", 8)]).await.unwrap();
        admin.set_limits(scope(), [Limit::unlimited("daily")]).await.unwrap();
        assert_eq!(admitted(&node, charge("key"), 5).await, 5);

        let missing = admin.delete_limits(scope(), ["daily", "weekly"]).await.unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::NotFound);
        admin.delete_limits(scope(), ["daily"]).await.unwrap();
        assert_eq!(admin.policy(scope()).await.unwrap().limits(), [Limit::per_hour("hourly", 8)]);
        assert_eq!(admitted(&node, charge("key"), 5).await, 2);
    });
}

#[test]
fn invalid_limits_are_not_stored() {
    run_paused(async {
        let Fleet { admin, table } = Fleet::new().await;
        let many = |range: std::ops::Range<u32>| range.map(|index| Limit::per_second(format!("l{index}"), 1)).collect();
        admin.set_limits(Scope::system(), many(0..30)).await.unwrap();
        let items = table.items();
        let twice = vec![Limit::per_second("a", 1), Limit::per_minute("a", 1)];
        for limits in [vec![Limit::per_second("no spaces", 1)], twice, many(30..33)] {
            assert_eq!(admin.set_limits(Scope::system(), limits).await.unwrap_err().kind(), ErrorKind::Invalid);
        }
        assert_eq!(table.items(), items);
    });
}

#[test]
fn a_change_applies_to_its_own_limiter_at_once_and_to_others_within_the_cache_time() {
    for scope in [Scope::system(), Scope::resource("api"), Scope::entity("key"), Scope::entity_resource("key", "api")] {
        run_paused(async {
            let fleet = Fleet::new().await;
            let [own, other] = [(); 2].map(|()| fleet.node([Limit::daily_quota("daily", 2)]));
            assert_eq!(admitted(&own, charge("key"), 3).await + admitted(&other, charge("key"), 3).await, 2);

            own.admin().set_limits(scope, [Limit::daily_quota("daily", 4)]).await.unwrap();
            assert_eq!(admitted(&own, charge("key"), 1).await, 1);
            sleep(secs(60)).await;
            assert_eq!(admitted(&other, charge("key"), 3).await, 1);
        });
    }
}

#[test]
fn a_read_that_began_before_a_change_does_not_bring_the_old_limits_back() {
    for scope in [Scope::system(), Scope::entity("key")] {
        run_paused(async {
            let fleet = Fleet::new().await;
            let node = fleet.node([Limit::daily_quota("daily", 100)]);
            fleet.table.fail_once(Fault::SlowReply(ms(300)), |call| call.operation == Operation::BatchGetItem);
            let disable = async {
                sleep(ms(20)).await;
                node.admin().set_access(scope, Access::Disabled).await.unwrap();
            };
            drop(tokio::join!(node.acquire(charge("key")), disable));
            assert_eq!(refusal(&node, charge("key")).await, RejectionKind::Disabled);
        });
    }
}

#[test]
fn a_limit_lowered_and_raised_under_traffic_gives_only_the_added_room() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let nodes = [(); 2].map(|()| fleet.builder().config_cache_time(secs(5)).build().unwrap());
        let flood = async |seconds: u64| {
            let (until, mut total) = (tokio::time::Instant::now() + secs(seconds), 0);
            while tokio::time::Instant::now() < until {
                total += admitted(&nodes[0], charge("key"), 2).await + admitted(&nodes[1], charge("key"), 2).await;
                sleep(ms(100)).await;
            }
            total
        };
        let set = async |amount| fleet.admin.set_limits(Scope::entity("key"), [Limit::per_minute("rpm", amount)]).await;
        set(100).await.unwrap();
        assert!((145..=150).contains(&flood(30).await));

        set(10).await.unwrap();
        assert!(flood(5).await <= 10, "at most the old rate while the change spreads");
        let lowered = flood(60).await;
        assert!((9..=11).contains(&lowered), "{lowered}");

        set(100).await.unwrap();
        // Ten units are used, so the raise adds ninety. Five seconds refill eight more at the new rate.
        let added = flood(5).await;
        assert!((90..=99).contains(&added), "{added}");
        let raised = flood(60).await;
        assert!((99..=101).contains(&raised), "{raised}");
    });
}

#[test]
fn a_disabled_scope_refuses_and_an_exempt_one_charges_nothing() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::daily_quota("daily", 1)]);
        let admin = node.admin();
        admin.set_access(Scope::entity("key"), Access::Exempt).await.unwrap();
        assert_eq!(admitted(&node, charge("key"), 5).await, 5);
        assert_eq!(admin.status("key", "api").await.unwrap().access(), Access::Exempt);

        admin.set_access(Scope::resource("api"), Access::Disabled).await.unwrap();
        assert_eq!(refusal(&node, charge("key")).await, RejectionKind::Disabled);
        let standing = admin.status("key", "api").await.unwrap();
        assert_eq!((standing.access(), standing.access_scope()), (Access::Disabled, Some(&Scope::resource("api"))));

        admin.set_access(Scope::resource("api"), Access::Limited).await.unwrap();
        admin.set_access(Scope::entity("key"), Access::Limited).await.unwrap();
        settle().await;
        assert_eq!(admitted(&node, charge("key"), 5).await, 1);
        assert_eq!(admin.policies().await.unwrap(), []);
    });
}

#[test]
fn namespaces_do_not_see_each_other() {
    run_paused(async {
        let fleet = Fleet::new().await;
        for namespace in ["default#s", "default#e", "defaul", "staging"] {
            let other = fleet.builder().namespace(namespace).build().unwrap().admin();
            other.set_access(Scope::system(), Access::Disabled).await.unwrap();
            other.set_access(Scope::entity("key"), Access::Disabled).await.unwrap();
            assert_eq!(other.policies().await.unwrap().len(), 2);
        }
        assert_eq!(fleet.admin.policies().await.unwrap(), []);
        assert_eq!(fleet.admin.audit(Scope::system(), ..).await.unwrap(), []);
        assert_eq!(admitted(&fleet.node([]), charge("key"), 1).await, 1);
    });
}
