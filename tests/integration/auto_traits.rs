//! Traits that users rely on and that a private field can take away unseen. The compiler makes these checks.

use std::fmt::Debug;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::SystemTime;

use axum::Router;
use http_body_util::Full;
use tower_dynamo_limit::admin::{
    Access, Action, Admin, AuditRecord, Capacity, CapacityTotal, Difference, Entity, EntityFields, Explanation,
    ImportPlan, Manifest, Progress, Refusals, Removal, RemovalPlan, Roster, RowChange, RowFault, Scope, Standing,
    Statement, StoredPolicy, TableCheck, TopQuery, Usage, UsageQuery, UsageTotal, Warning,
};
use tower_dynamo_limit::extract::{ClientIp, Proxies};
use tower_dynamo_limit::{
    CallOutcome, Charge, Error, ErrorKind, Event, Extraction, FailureMode, HeaderStyle, Lease, LeaseHandle, Limit,
    LimitSource, LimitStatus, Outcome, Period, RateLimit, RateLimitLayer, RateLimiter, RateLimiterBuilder, Rejection,
    RejectionKind, ResponseBody, ResponseFuture,
};

fn movable<T: Debug + Send + Unpin>() {}
fn shareable<T: Debug + Send + Sync + Unpin>() {}
fn handle<T: Clone + Debug + Send + Sync + Unpin>() {}
fn value<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
fn kind<T: Copy + Debug + Eq + Hash + Send + Sync>() {}
fn error<T: std::error::Error + Send + Sync + 'static>() {}

macro_rules! each_is {
    ($check:ident: $($type:ty),+) => {
        $($check::<$type>();)+
    };
}

macro_rules! each_is_send {
    ($($future:expr),+ $(,)?) => {
        $(let _: &(dyn Future<Output = _> + Send) = &$future;)+
    };
}

const _: fn() = || {
    each_is!(movable: Extraction, ResponseFuture<Router, axum::body::Body>, ResponseBody<axum::body::Body>);
    each_is!(shareable: Lease, ResponseBody<Full<bytes::Bytes>>);
    each_is!(handle: RateLimiter, RateLimiterBuilder, RateLimitLayer, RateLimit<Router>, LeaseHandle, Admin, ClientIp);
    each_is!(handle: Event<'_>, Outcome<'_>);
    each_is!(value: Charge, Limit, LimitStatus, Rejection, Error, Proxies);
    each_is!(value: AuditRecord, Capacity, CapacityTotal, Difference, Entity, EntityFields, Manifest, Progress);
    each_is!(value: Scope, Standing, StoredPolicy, TableCheck, Usage, UsageQuery);
    each_is!(value: Explanation, ImportPlan, Refusals, Removal, RemovalPlan, Roster, RowChange, RowFault);
    each_is!(value: Statement, TopQuery, UsageTotal, Warning);
    each_is!(kind: Access, Action, CallOutcome, ErrorKind, FailureMode, HeaderStyle, LimitSource, Period);
    each_is!(kind: RejectionKind);
    each_is!(error: Error, Rejection);
};

#[cfg(feature = "blocking")]
const _: fn() = || {
    each_is!(handle: tower_dynamo_limit::blocking::RateLimiter);
    each_is!(shareable: tower_dynamo_limit::blocking::Lease);
};

const _: fn(&RateLimiter, Lease, Lease) = |limiter, first, second| {
    each_is_send!(
        RateLimiter::from_env("table"),
        limiter.acquire(Charge::exempt()),
        limiter.status(Charge::exempt()),
        limiter.create_table(),
        limiter.shutdown(),
        first.commit(),
        second.compensate(),
    );
};

const _: fn(&Admin, &Manifest, &str) = |admin, manifest, id| {
    each_is_send!(
        admin.create_entity(id, EntityFields::new()),
        admin.entity(id),
        admin.update_entity(id, EntityFields::new()),
        admin.move_entity(id, Some(id)),
        admin.delete_entity(id),
        admin.children(id),
        admin.entities(),
        admin.set_limits(Scope::system(), [Limit::unlimited(id)]),
        admin.delete_limits(Scope::system(), [id]),
        admin.set_access(Scope::system(), Access::Exempt),
        admin.policy(Scope::system()),
        admin.policies(),
        admin.plan(manifest),
        admin.apply(manifest),
        admin.status(id, id),
        admin.resources(id),
        admin.capacity(id),
        admin.reset(id, id, Some(id), id),
        admin.top_up(id, id, id, 1, id),
        admin.usage(UsageQuery::new(Scope::system())),
        admin.audit(Scope::system(), ..),
        admin.check_table(),
    );
};

const _: fn(&Admin, &Manifest, &ImportPlan, &RemovalPlan, SystemTime) = |admin, manifest, import, removal, now| {
    each_is_send!(
        admin.review(manifest),
        admin.plan_import(Roster::new()),
        admin.import(import),
        admin.plan_removal(Removal::new("id")),
        admin.remove(removal),
        admin.top(TopQuery::new(now..now)),
        admin.budgets_over(80),
        admin.billing_period("id", now),
        admin.statement(Scope::system(), now..now),
        admin.explain(Scope::system(), now),
        admin.resources_in_cascade("id"),
        async { admin.entity_pages().next().await },
    );
};
