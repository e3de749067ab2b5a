//! What an operator does before, during and after a run.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::{FutureExt, TryFutureExt, join_all};
use tokio::time::{Instant, sleep, sleep_until};
use tower_dynamo_limit::admin::{Access, Admin, EntityFields, Scope, UsageQuery};
use tower_dynamo_limit::{Error, ErrorKind, Limit, LimitStatus, Period, RateLimiter, RejectionKind};

use super::calendar::Start;
use super::caller::cap;
use super::history::{Audit, Operation, UsageReport};
use super::permits::{EXPIRY, QUIET};
use super::rule::{FALLBACK, UNITS};
use super::scenario::{Action, Grant, Payment, RESOURCES, Scenario, Tenant, Tiering};
use crate::oracle::Span;
use crate::support::{Clock, ms, secs};

pub(super) async fn set_up(operator: &RateLimiter, scenario: &Scenario) {
    operator.create_table().await.unwrap();
    let admin = operator.admin();
    // A parent comes after its children.
    for (number, tenant) in scenario.tenants.iter().enumerate().rev() {
        make_tiers(&admin, tenant).await;
        if let Some(fields) = registration(scenario, number) {
            admin.create_entity(&tenant.name, fields).await.unwrap();
        }
        if tenant.is_stored {
            store(&admin, tenant, 0, scenario.resources).await.unwrap();
        }
        if let Some(balance) = tenant.balance().filter(|_| tenant.opening_balance > 0) {
            assert!(admin.add_to_balance(&tenant.name, balance, tenant.opening_balance, "opening").await.unwrap());
        }
    }
}

async fn make_tiers(admin: &Admin, tenant: &Tenant) {
    let tiers = match tenant.tiering {
        None => Vec::new(),
        Some(Tiering::Edited) => vec![Vec::new()],
        // These would refuse everything, if the overrides did not win.
        Some(Tiering::Overridden) => {
            vec![tenant.plan(0).iter().map(|rule| Limit::per_hour(rule.name, 0).unit(UNITS[rule.unit])).collect()]
        }
        Some(Tiering::Moved | Tiering::Named) => {
            (0..tenant.plans.len()).map(|plan| tenant.stored_limits(plan)).collect()
        }
    };
    for (plan, limits) in tiers.into_iter().enumerate() {
        admin.set_limits(Scope::tier(tenant.tier(plan)), limits).await.unwrap();
    }
}

/// `None` for a tenant that needs none.
fn registration(scenario: &Scenario, number: usize) -> Option<EntityFields> {
    let (tenant, mut fields) = (&scenario.tenants[number], EntityFields::new());
    let is_on_tier = tenant.tiering.is_some() && tenant.is_stored;
    if let Some(parent) = tenant.parent {
        fields = fields.parent(&scenario.tenants[parent].name);
    }
    if is_on_tier {
        fields = fields.tier(tenant.tier(0));
    }
    let is_move = |action: &Action| matches!(action, Action::MoveCalendar { tenant } if *tenant == number);
    if let Some(calendar) = tenant.calendar {
        let moves_later = scenario.actions.iter().any(|(_, action)| is_move(action));
        fields = with_calendar(fields, if moves_later { Start::UTC } else { calendar });
    }
    (tenant.parent.is_some() || is_parent(scenario, number) || is_on_tier || tenant.calendar.is_some())
        .then_some(fields)
}

fn with_calendar(fields: EntityFields, calendar: Start) -> EntityFields {
    fields.time_zone(calendar.zone).billing_day(calendar.day).billing_month(calendar.month)
}

fn is_parent(scenario: &Scenario, tenant: usize) -> bool {
    scenario.tenants.iter().any(|child| child.parent == Some(tenant))
}

/// Puts one of the tenant's plans in force.
async fn store(admin: &Admin, tenant: &Tenant, plan: usize, resources: usize) -> Result<(), Error> {
    let limits = tenant.stored_limits(plan);
    match tenant.tiering {
        None => admin.set_limits(Scope::entity(&tenant.name), limits).await,
        Some(Tiering::Edited) => admin.set_limits(Scope::tier(tenant.tier(0)), limits).await,
        Some(Tiering::Overridden) => {
            for resource in &RESOURCES[..resources] {
                admin.set_limits(Scope::tier_resource(tenant.tier(0), resource), limits.clone()).await?;
            }
            Ok(())
        }
        Some(Tiering::Moved | Tiering::Named) => {
            admin.update_entity(&tenant.name, EntityFields::new().tier(tenant.tier(plan))).await.map(drop)
        }
    }
}

/// Stores the tenant's second plan.
pub(super) async fn change_plan(admin: Admin, clock: Clock, tenant: Tenant, resources: usize) -> Span {
    let until = tenant.plan(1)[0].options.until;
    insist(clock, || store(&admin, &tenant, 1, resources).map(|result| unless_expired(result, clock, until))).await
}

pub(super) async fn move_calendar(admin: Admin, clock: Clock, tenant: Tenant) -> Span {
    let fields = with_calendar(EntityFields::new(), tenant.calendar.expect("it has one to move to"));
    insist(clock, || admin.update_entity(&tenant.name, fields.clone()).map_ok(drop)).await
}

pub(super) async fn block(admin: Admin, clock: Clock, entity: String, until: Duration) -> Span {
    let block = || admin.set_access_until(Scope::entity(&entity), Access::Disabled, UNIX_EPOCH + until);
    insist(clock, || block().map(|result| unless_expired(result, clock, Some(until)))).await
}

/// A change that was held up until its expiry is refused, and is no longer needed.
fn unless_expired(result: Result<(), Error>, clock: Clock, until: Option<Duration>) -> Result<(), Error> {
    if until.is_some_and(|until| until <= clock.now()) { Ok(()) } else { result }
}

/// Says when it disabled the entity, and when it enabled it again.
pub(super) async fn disable(admin: Admin, clock: Clock, entity: String, time: Duration) -> (Span, Span) {
    let disabled = insist(clock, || admin.set_access(Scope::entity(&entity), Access::Disabled)).await;
    sleep(time).await;
    (disabled, insist(clock, || admin.set_access(Scope::entity(&entity), Access::Limited)).await)
}

/// Tries until a throttled table takes the change.
async fn insist<F: Future<Output = Result<(), Error>>>(clock: Clock, change: impl Fn() -> F) -> Span {
    let began = clock.now();
    while let Err(error) = change().await {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        sleep(ms(200)).await;
    }
    Span { began, ended: clock.now() }
}

/// Asks twice under one operation id, which must give once.
pub(super) async fn give(admin: Admin, clock: Clock, entity: String, grant: Grant, id: usize) -> Operation {
    let (began, id, mut confirmations) = (clock.now(), id.to_string(), 0);
    for _ in 0..2 {
        let result = match grant.units {
            Some(units) => admin.top_up(&entity, RESOURCES[grant.resource], grant.limit, units, &id).await,
            None => admin.reset(&entity, RESOURCES[grant.resource], Some(grant.limit), &id).await,
        };
        confirmations += u8::from(result.is_ok());
    }
    Operation::Gave(grant, Span { began, ended: clock.now() }, confirmations > 0)
}

/// Sends it through each of `senders`. If none confirms it, `operator` sends it again until the table takes it.
pub(super) async fn pay(
    senders: Vec<Admin>,
    operator: Admin,
    clock: Clock,
    tenant: Tenant,
    payment: Payment,
    id: usize,
) -> Operation {
    let (began, id, balance) = (clock.now(), &id.to_string(), tenant.balance().expect("it has one"));
    let (entity, units, is_taken_back) = (&tenant.name, payment.units, payment.is_taken_back);
    let send = |admin: Admin| async move {
        let result = match is_taken_back {
            true => admin.take_from_balance(entity, balance, units, id).await,
            false => admin.add_to_balance(entity, balance, units, id).await,
        };
        result.map_err(|error| assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}")).ok()
    };
    let mut answers = join_all(senders.into_iter().map(send)).await;
    while answers.iter().all(Option::is_none) {
        sleep(ms(200)).await;
        answers.push(send(operator.clone()).await);
    }
    Operation::Paid(payment, Span { began, ended: clock.now() }, answers)
}

/// Reads every tenant's own usage in one scan. Usage with cascades takes many calls, so it is read for one parent.
pub(super) async fn read_usage(admin: Admin, scenario: &Scenario) -> Vec<UsageReport> {
    let mut reports = Vec::new();
    if !scenario.records_usage {
        return reports;
    }
    let all = admin.usage(UsageQuery::new(Scope::system())).await.unwrap();
    for (tenant, Tenant { name, .. }) in scenario.tenants.iter().enumerate() {
        let hours = all.iter().filter(|hour| hour.entity() == name).cloned().collect();
        reports.push(UsageReport { tenant, has_cascades: false, hours });
    }
    let mut tenants = 0..scenario.tenants.len();
    if let Some(tenant) = tenants.clone().rfind(|tenant| is_parent(scenario, *tenant)).or(tenants.nth(1)) {
        let hours = admin.usage(UsageQuery::new(Scope::entity(&scenario.tenants[tenant].name))).await.unwrap();
        reports.push(UsageReport { tenant, has_cascades: true, hours });
    }
    reports
}

/// Reads each limit on concurrency once the spare permits should be back, and again once any others have expired.
pub(super) async fn read_idle_permits(operator: &RateLimiter, scenario: &Scenario) -> Vec<(Duration, LimitStatus)> {
    let (began, mut statuses) = (Instant::now(), Vec::new());
    for rest in [QUIET, EXPIRY] {
        for tenant in (0..scenario.tenants.len()).filter(|tenant| scenario.tenants[*tenant].cap.is_some()) {
            sleep_until(began + rest).await;
            for resource in 0..scenario.resources {
                let read = operator.status(scenario.charge(&[tenant], resource, usize::MAX, [0; 3])).await.unwrap();
                statuses.extend(read.into_iter().filter(|status| cap(status).is_some()).map(|status| (rest, status)));
            }
        }
    }
    statuses
}

/// Reads what each tenant has after a rest, and then asks for all that the first has at once.
pub(super) async fn audit(operator: &RateLimiter, clock: Clock, scenario: &Scenario) -> Vec<Audit> {
    sleep(secs(300)).await;
    let charge = |tenant, resource, costs| scenario.charge(&[tenant], resource, usize::MAX, costs);
    let mut audits = Vec::new();
    for (number, tenant) in scenario.tenants.iter().enumerate() {
        let (mut statuses, mut balances) = (Vec::new(), Vec::new());
        for resource in 0..scenario.resources {
            statuses.extend(operator.status(charge(number, resource, [0; 3])).await.unwrap());
        }
        statuses
            .retain(|status| !status.limit().is_shadow() && cap(status).is_none() && status.limit().name() != FALLBACK);
        if tenant.balance().is_some() {
            balances = operator.admin().balances(&tenant.name).await.unwrap();
        }
        audits.push(Audit { at: clock.now(), statuses, balances, refusal: None });
    }
    // One tenant is enough, and its request would change what its ancestors have.
    let statuses = || audits[0].statuses.iter().filter(|status| status.resource() != RESOURCES[1]);
    let asks_twice = statuses().any(|status| status.limit().fallback_name().is_some());
    let room = |status: &LimitStatus| {
        let fallback = status.limit().fallback_name().and(scenario.tenant_named(status.entity()));
        // A request that falls back asks twice. It gives its first claim back, and the merge that it may bring about
        // rounds each part.
        let rounding =
            |status: &LimitStatus| if asks_twice && status.shards() > 1 { status.shards().into() } else { 0 };
        let credit = fallback.map_or(0, |tenant| {
            (audits[tenant].balance().max(0) as u64).saturating_sub(audits[tenant].balances.iter().map(rounding).sum())
        });
        status.remaining().saturating_sub(rounding(status)) + credit
    };
    let least = |unit| statuses().filter(|status| status.limit().unit_name() == unit).map(room).min().unwrap_or(0);
    if statuses().all(|status| status.debt() == 0) {
        let rest = UNITS.map(least);
        // The request that starts a session asks twice too, so one that costs nothing goes first.
        if statuses().any(|status| matches!(status.limit().period(), Period::Session(_))) {
            drop(operator.acquire(charge(0, 0, [0; 3])).await.unwrap());
        }
        // A reshard between the two asks may cut a rate's refund short.
        let is_resharded_rate = |after: &LimitStatus| {
            let is_resharded = |before: &LimitStatus| {
                (before.entity(), before.limit()) == (after.entity(), after.limit())
                    && before.shards() != after.shards()
            };
            matches!(after.limit().period(), Period::Every(_)) && statuses().any(is_resharded)
        };
        let refusal = operator.acquire(charge(0, 0, rest)).await.err();
        let is_allowed = refusal.as_ref().is_some_and(|refusal| {
            asks_twice && refusal.kind() == RejectionKind::Limited && refusal.violated().all(is_resharded_rate)
        });
        audits[0].refusal = refusal.filter(|_| !is_allowed);
    }
    audits
}
