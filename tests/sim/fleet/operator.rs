//! What an operator does before, during and after a run.

use tokio::time::sleep;
use tower_dynamo_limit::admin::{Admin, EntityFields, Scope};
use tower_dynamo_limit::{ErrorKind, RateLimiter};

use super::history::Audit;
use super::scenario::{Grant, RESOURCE, Rule, Scenario, Tenant, UNITS};
use crate::oracle::Span;
use crate::support::{Clock, ms, secs};

pub(super) async fn set_up(operator: &RateLimiter, scenario: &Scenario) {
    operator.create_table().await.unwrap();
    let has_tree = scenario.tenants.iter().any(|tenant| tenant.parent.is_some());
    // A parent comes after its children.
    for tenant in scenario.tenants.iter().rev() {
        if has_tree {
            let parent = tenant.parent.map(|parent| &scenario.tenants[parent].name);
            let fields = parent.into_iter().fold(EntityFields::new(), EntityFields::parent);
            operator.admin().create_entity(&tenant.name, fields).await.unwrap();
        }
        if tenant.is_stored {
            store(operator.admin(), tenant.clone(), 0).await;
        }
    }
}

pub(super) async fn store(admin: Admin, tenant: Tenant, plan: usize) {
    while let Err(error) =
        admin.set_limits(Scope::entity(&tenant.name), tenant.plan(plan).iter().map(Rule::limit)).await
    {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        sleep(ms(200)).await;
    }
}

/// Asks twice under one operation id, which must give once.
pub(super) async fn give(admin: Admin, clock: Clock, entity: String, grant: Grant, id: usize) -> (Grant, Span, bool) {
    let (began, limit, id, mut confirmations) = (clock.now(), UNITS[grant.unit], id.to_string(), 0);
    for _ in 0..2 {
        let result = match grant.units {
            Some(units) => admin.top_up(&entity, RESOURCE, limit, units, &id).await,
            None => admin.reset(&entity, RESOURCE, Some(limit), &id).await,
        };
        confirmations += u8::from(result.is_ok());
    }
    (grant, Span { began, ended: clock.now() }, confirmations > 0)
}

/// Reads what each tenant has after a rest, and then asks for all of it at once.
pub(super) async fn audit(operator: &RateLimiter, clock: Clock, scenario: &Scenario) -> Vec<Audit> {
    sleep(secs(300)).await;
    let charge = |tenant, costs| scenario.charge(&[tenant], usize::MAX, costs);
    let mut audits = Vec::new();
    for tenant in 0..scenario.tenants.len() {
        let statuses = operator.status(charge(tenant, [0; 3])).await.unwrap();
        audits.push(Audit { at: clock.now(), statuses, refusal: None });
    }
    // One tenant is enough, and its request would change what its ancestors have.
    let Audit { statuses, refusal, .. } = &mut audits[0];
    let least = |unit| {
        let of_unit = statuses.iter().filter(|status| status.limit().name() == unit);
        of_unit.map(|status| status.remaining().min(status.limit().capacity())).min().unwrap_or(0)
    };
    if statuses.iter().all(|status| status.debt() == 0) {
        *refusal = operator.acquire(charge(0, UNITS.map(least))).await.err();
    }
    audits
}
