//! What an operator does before, during and after a run.

use std::time::Duration;

use tokio::time::sleep;
use tower_dynamo_limit::admin::{Access, Admin, EntityFields, Scope, UsageQuery};
use tower_dynamo_limit::{Error, ErrorKind, LimitStatus, RateLimiter};

use super::history::{Audit, Operation, UsageReport};
use super::scenario::{Grant, RESOURCE, Scenario, Tenant, UNITS};
use crate::oracle::Span;
use crate::support::{Clock, ms, secs};

pub(super) async fn set_up(operator: &RateLimiter, scenario: &Scenario) {
    operator.create_table().await.unwrap();
    // A parent comes after its children.
    for (number, tenant) in scenario.tenants.iter().enumerate().rev() {
        if tenant.parent.is_some() || is_parent(scenario, number) {
            let parent = tenant.parent.map(|parent| &scenario.tenants[parent].name);
            let fields = parent.into_iter().fold(EntityFields::new(), EntityFields::parent);
            operator.admin().create_entity(&tenant.name, fields).await.unwrap();
        }
        if tenant.is_stored {
            operator.admin().set_limits(Scope::entity(&tenant.name), tenant.stored_limits(0)).await.unwrap();
        }
    }
}

fn is_parent(scenario: &Scenario, tenant: usize) -> bool {
    scenario.tenants.iter().any(|child| child.parent == Some(tenant))
}

/// Stores the tenant's last plan.
pub(super) async fn change_plan(admin: Admin, clock: Clock, tenant: Tenant) -> Span {
    insist(clock, || admin.set_limits(Scope::entity(&tenant.name), tenant.stored_limits(usize::MAX))).await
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
            Some(units) => admin.top_up(&entity, RESOURCE, grant.limit, units, &id).await,
            None => admin.reset(&entity, RESOURCE, Some(grant.limit), &id).await,
        };
        confirmations += u8::from(result.is_ok());
    }
    Operation::Gave(grant, Span { began, ended: clock.now() }, confirmations > 0)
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
    if let Some(tenant) = (0..scenario.tenants.len()).rfind(|tenant| is_parent(scenario, *tenant)) {
        let hours = admin.usage(UsageQuery::new(Scope::entity(&scenario.tenants[tenant].name))).await.unwrap();
        reports.push(UsageReport { tenant, has_cascades: true, hours });
    }
    reports
}

/// Reads what each tenant has after a rest, and then asks for all that the first has at once.
pub(super) async fn audit(operator: &RateLimiter, clock: Clock, scenario: &Scenario) -> Vec<Audit> {
    sleep(secs(300)).await;
    let charge = |tenant, costs| scenario.charge(&[tenant], usize::MAX, costs);
    let mut audits = Vec::new();
    for tenant in 0..scenario.tenants.len() {
        let mut statuses = operator.status(charge(tenant, [0; 3])).await.unwrap();
        statuses.retain(|status| !status.limit().is_shadow());
        audits.push(Audit { at: clock.now(), statuses, refusal: None });
    }
    // One tenant is enough, and its request would change what its ancestors have.
    let Audit { statuses, refusal, .. } = &mut audits[0];
    let least = |unit| {
        let of_unit = statuses.iter().filter(|status| status.limit().unit_name() == unit);
        of_unit.map(LimitStatus::remaining).min().unwrap_or(0)
    };
    if statuses.iter().all(|status| status.debt() == 0) {
        *refusal = operator.acquire(charge(0, UNITS.map(least))).await.err();
    }
    audits
}
