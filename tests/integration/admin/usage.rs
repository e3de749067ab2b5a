//! Counting, flushing and reading usage.

use std::convert::Infallible;
use std::time::UNIX_EPOCH;

use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_dynamo_limit::admin::{Scope, UsageQuery};
use tower_dynamo_limit::{Charge, Limit, RateLimitLayer, RateLimiterBuilder};

use super::fleet::{Fleet, admitted, charge};
use crate::support::{Call, Clock, Fault, ServiceError, ms, run_paused, secs};

const DAY: u64 = 86_400;

fn recording(fleet: &Fleet, daily: u64) -> RateLimiterBuilder {
    fleet.builder().default_limits([Limit::daily_quota("daily", daily)]).record_usage(secs(30 * DAY))
}

fn is_usage_write(call: &Call) -> bool {
    call.is_write() && call.touches("#u#")
}

/// The entity, requests and refusals of each entry.
async fn counts(fleet: &Fleet, scope: Scope) -> Vec<(String, u64, u64)> {
    let usage = fleet.admin.usage(UsageQuery::new(scope)).await.unwrap();
    usage.iter().map(|usage| (usage.entity().into(), usage.requests(), usage.refusals())).collect()
}

#[test]
fn usage_has_committed_units_requests_and_refusals() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let (node, chat) = (recording(&fleet, 3).build().unwrap(), || charge("key").cost("tokens", 100));
        node.acquire(chat()).await.unwrap().compensate().await.unwrap();
        let mut lease = node.acquire(chat()).await.unwrap();
        lease.set_cost("tokens", 7);
        lease.set_cost("images", 2);
        lease.commit().await.unwrap();
        assert_eq!(admitted(&node, chat(), 6).await, 2);
        drop(node.acquire(Charge::exempt()).await.unwrap());
        node.shutdown().await.unwrap();

        let [usage] = &fleet.admin.usage(UsageQuery::new(Scope::system())).await.unwrap()[..] else { panic!() };
        assert_eq!((usage.entity(), usage.resource(), usage.start()), ("key", "api", UNIX_EPOCH + Clock::MIDDAY));
        assert_eq!((usage.requests(), usage.refusals()), (4, 4));
        let units: Vec<_> = usage.units().iter().map(|(unit, amount)| (unit.as_str(), *amount)).collect();
        assert_eq!(units, [("daily", 3), ("images", 2), ("tokens", 207)]);
    });
}

#[test]
fn nothing_is_recorded_unless_asked_for() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.node([Limit::daily_quota("daily", 3)]);
        assert_eq!(admitted(&node, charge("key"), 5).await, 3);
        node.shutdown().await.unwrap();
        assert_eq!(fleet.table.items().len(), 1);
    });
}

#[test]
fn a_node_writes_each_bucket_once_an_interval_and_when_it_is_dropped() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = recording(&fleet, 1000).build().unwrap();
        fleet.table.start_log();
        assert_eq!(admitted(&node, charge("key"), 200).await, 200);
        assert_eq!(counts(&fleet, Scope::system()).await, []);
        sleep(secs(300)).await;
        assert_eq!(counts(&fleet, Scope::system()).await, [("key".into(), 200, 0)]);
        assert_eq!(fleet.table.take_log().iter().filter(|logged| is_usage_write(&logged.call)).count(), 1);

        assert_eq!(admitted(&node, charge("key"), 1).await, 1);
        drop(node);
        sleep(secs(2)).await;
        assert_eq!(counts(&fleet, Scope::system()).await, [("key".into(), 201, 0)]);
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    });
}

#[test]
fn an_ancestor_has_its_descendants_usage_and_a_resource_counts_it_once() {
    run_paused(async {
        let fleet = Fleet::new().await;
        fleet.chain(&["org", "team", "key"]).await;
        let node = recording(&fleet, 3).build().unwrap();
        assert_eq!(admitted(&node, charge("key"), 5).await + admitted(&node, charge("org"), 1).await, 4);
        assert_eq!(admitted(&node, Charge::new("key", "other"), 1).await, 1);
        node.shutdown().await.unwrap();
        assert_eq!(counts(&fleet, Scope::entity_resource("org", "api")).await, [("org".into(), 4, 2)]);
        assert_eq!(counts(&fleet, Scope::resource("api")).await, [("key".into(), 3, 2), ("org".into(), 1, 0)]);
    });
}

#[test]
fn usage_is_read_by_hour_or_day_over_a_range_until_its_retention_ends() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = recording(&fleet, 1000).build().unwrap();
        for requests in 1..=4 {
            assert_eq!(admitted(&node, charge("key"), requests).await, requests);
            sleep(secs(5 * 3600)).await;
        }
        let hour = |hours: u64| UNIX_EPOCH + Clock::MIDDAY + secs(hours * 3600);
        for scope in [Scope::entity("key"), Scope::resource("api")] {
            let requests = async |edit: &dyn Fn(UsageQuery) -> UsageQuery| {
                let usage = fleet.admin.usage(edit(UsageQuery::new(scope.clone()))).await.unwrap();
                usage.iter().map(|usage| (usage.start(), usage.requests())).collect::<Vec<_>>()
            };
            assert_eq!(
                requests(&|all| all.since(hour(5) + secs(9)).until(hour(15))).await,
                [(hour(5), 2), (hour(10), 3)]
            );
            assert_eq!(requests(&|all| all.daily()).await, [(hour(0) - secs(DAY / 2), 6), (hour(12), 4)]);
            assert_eq!(requests(&|all| all.since(hour(9)).until(hour(1))).await, []);
        }
        sleep(secs(30 * DAY - 12 * 3600)).await;
        assert_eq!(counts(&fleet, Scope::entity("key")).await, [("key".into(), 3, 0), ("key".into(), 4, 0)]);
        fleet.table.delete_expired();
        assert_eq!(fleet.table.items().len(), 2);
    });
}

#[test]
fn a_write_is_sent_again_only_if_it_surely_was_not_applied() {
    let fates = [
        (Fault::FailAfter, 6),
        (Fault::LoseReply, 6),
        (Fault::Late(secs(5)), 6),
        (Fault::Refuse(ServiceError::HotPartition), 6),
        (Fault::Hang, 1),
    ];
    for (fault, expected) in fates {
        run_paused(async {
            let fleet = Fleet::new().await;
            let node = recording(&fleet, 1000).build().unwrap();
            fleet.table.fail_once(fault, is_usage_write);
            for requests in [5, 1] {
                assert_eq!(admitted(&node, charge("key"), requests).await, requests);
                sleep(secs(100)).await;
            }
            assert_eq!(counts(&fleet, Scope::system()).await, [("key".into(), expected, 0)]);
        });
    }
}

#[test]
fn counts_outlast_a_long_throttle() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = recording(&fleet, 1000).build().unwrap();
        fleet.table.script(|call| is_usage_write(call).then_some(Fault::Refuse(ServiceError::TableProvisioned)));
        assert_eq!(admitted(&node, charge("key"), 5).await, 5);
        sleep(secs(200)).await;
        assert!(node.shutdown().await.is_err());
        fleet.table.clear_scripts();
        node.shutdown().await.unwrap();
        assert_eq!(counts(&fleet, Scope::system()).await, [("key".into(), 5, 0)]);
    });
}

#[test]
fn more_keys_than_a_node_holds_are_flushed_early() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = fleet.builder().record_usage(secs(DAY)).max_buckets(16).build().unwrap();
        for key in 0..1100 {
            assert_eq!(admitted(&node, charge(&key.to_string()), 1).await, 1);
        }
        node.shutdown().await.unwrap();
        assert_eq!(counts(&fleet, Scope::system()).await.len(), 1100);
    });
}

#[test]
fn one_tenant_on_many_nodes_is_spread_over_many_partitions() {
    run_paused(async {
        let fleet = Fleet::new().await;
        for _ in 0..64 {
            let node = recording(&fleet, 1000).serverless(true).build().unwrap();
            node.acquire(charge("key")).await.unwrap().commit().await.unwrap();
        }
        assert_eq!(counts(&fleet, Scope::entity("key")).await, [("key".into(), 64, 0)]);
        let bill = fleet.table.bill();
        assert!(bill.write_units_by_key.iter().all(|(key, units)| !key.contains("#u#") || *units <= 8));
    });
}

#[test]
fn a_serverless_response_ends_after_its_usage_is_written_and_a_flood_costs_a_write_a_second() {
    run_paused(async {
        let fleet = Fleet::new().await;
        let node = recording(&fleet, 1).serverless(true).build().unwrap();
        let handler = service_fn(async |_: Request<String>| Ok::<_, Infallible>(Response::new(String::from("ok"))));
        let service = RateLimitLayer::new(node, |_| Some(charge("key"))).layer(handler);
        let send = async || {
            let response = service.clone().oneshot(Request::new(String::new())).await.unwrap();
            response.into_body().collect().await.unwrap();
        };
        fleet.table.start_log();
        let writes = || fleet.table.take_log().iter().filter(|logged| is_usage_write(&logged.call)).count();
        send().await;
        assert_eq!(writes(), 1);
        for _ in 0..300 {
            send().await;
            sleep(ms(10)).await;
        }
        assert!((2..=3).contains(&writes()));
        sleep(secs(1)).await;
        send().await;
        assert_eq!(writes(), 1);
        assert_eq!(counts(&fleet, Scope::system()).await, [("key".into(), 1, 301)]);
    });
}
