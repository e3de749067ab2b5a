//! What the log and the event hook are told.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, Event, FailureMode, Limit, RateLimiter, RateLimiterBuilder};
use tracing::Instrument;

use super::harness::{Fleet, Log, tenant};
use crate::support::{Fault, ServiceError, secs};

/// A limiter, and a function that gives its events since the last call.
fn observed(builder: RateLimiterBuilder) -> (RateLimiter, impl Fn() -> Vec<String>) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let source = |from_memory: &bool| if *from_memory { "memory" } else { "table" };
    let builder = builder.on_event(move |event| {
        heard.lock().push(match event {
            Event::Admitted { degraded: true, .. } => "degraded".to_owned(),
            Event::Admitted { charge, from_memory, .. } => {
                format!("admitted {} from {}", charge.entity().unwrap_or("nobody"), source(from_memory))
            }
            Event::Refused { rejection, from_memory, .. } => {
                format!("{:?} from {}", rejection.kind(), source(from_memory))
            }
            Event::TableCall { operation, outcome, write_units, .. } => {
                format!("{operation} {outcome:?} {write_units}")
            }
            other => format!("{other:?}"),
        });
    });
    (builder.build().unwrap(), move || std::mem::take(&mut *events.lock()))
}

/// The lines that have all of `parts`.
fn lines_with(log: &Log, parts: &[&str]) -> usize {
    log.text().lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_each_decision_once_after_its_calls() {
    let (node, events) = observed(Fleet::new([Limit::per_minute("rpm", 1)]).await.builder());
    drop(node.acquire(tenant()).await.unwrap());
    assert!(events().ends_with(&["UpdateItem Succeeded 1".into(), "admitted tenant from table".into()]));
    node.acquire(tenant()).await.unwrap_err();
    drop(node.acquire(Charge::exempt()).await.unwrap());
    assert_eq!(events(), ["Limited from memory", "admitted nobody from memory"]);

    drop(node.acquire(tenant().max_wait(secs(100))).await.unwrap());
    drop(node.acquire(tenant().cost("rpm", 0).max_wait(secs(100))).await.unwrap());
    let decisions: Vec<_> = events().into_iter().filter(|event| event.contains(" from ")).collect();
    assert_eq!(decisions, ["admitted tenant from table", "admitted tenant from memory"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_reported_once_as_it_starts_and_once_as_it_ends() {
    let fleet = Fleet::new([Limit::per_hour("rph", 100)]).await;
    let (node, events) = observed(fleet.builder().failure_mode(FailureMode::Open));
    let (log, _guard) = Log::capture();
    fleet.table.script(|_| Some(Fault::Disconnect));
    for second in 0..12 {
        if second == 10 {
            fleet.table.clear_scripts();
        }
        sleep(secs(1)).await;
        drop(node.acquire(tenant()).await.unwrap());
    }
    let events = events();
    let count = |start| events.iter().filter(|event| event.starts_with(start)).count();
    assert_eq!(["BreakerOpened", "degraded", "BreakerClosed", "admitted"].map(count), [1, 10, 1, 2]);
    assert_eq!(lines_with(&log, &["WARN", "tower_dynamo_limit", "breaker is open"]), 1);
    assert_eq!(lines_with(&log, &["INFO", "tower_dynamo_limit", "breaker is closed"]), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_logged_in_the_span_of_its_acquire_and_of_the_caller() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let (log, _guard) = Log::capture();
    fleet.table.fail_once(Fault::Refuse(ServiceError::Internal), |_| true);
    drop(fleet.node().acquire(tenant()).instrument(tracing::info_span!("request")).await.unwrap());
    let span = r#"request:acquire{entity="tenant" resource="api"}"#;
    assert_eq!(lines_with(&log, &["DEBUG", span, "a call to the table failed"]), 1, "{}", log.text());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_one_debug_line_whatever_its_entity_holds() {
    let node = Fleet::new([Limit::per_hour("rph", 1)]).await.node();
    let (log, _guard) = Log::capture();
    for _ in 0..2 {
        drop(node.acquire(Charge::new("two\nlines", "api")).await);
    }
    assert_eq!(lines_with(&log, &["DEBUG", r#"entity="two\nlines""#, "rate limit exceeded: rph"]), 1, "{}", log.text());
    assert_eq!(["INFO", "WARN", "ERROR"].map(|level| lines_with(&log, &[level, "tower_dynamo_limit"])), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn denied_access_is_an_error_that_names_the_table_and_does_not_flood_the_log() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let (node, (log, _guard)) = (fleet.node(), Log::capture());
    fleet.table.script(|_| Some(Fault::Refuse(ServiceError::AccessDenied)));
    for index in 0..50 {
        node.acquire(Charge::new(index.to_string(), "api")).await.unwrap_err();
    }
    assert_eq!(lines_with(&log, &["ERROR", "AccessDenied", r#""limits""#]), 1, "{}", log.text());
}
