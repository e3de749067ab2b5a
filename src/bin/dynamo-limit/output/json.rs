//! The JSON of the library's types that several commands show. Scripts depend on these names.

use serde_json::{Value, json};
use tower_dynamo_limit::admin::StoredPolicy;
use tower_dynamo_limit::{Limit, LimitSource, LimitStatus, Period};

use super::text::escaped;

/// JSON leaves some control characters as they are, and a terminal would obey them.
pub(crate) fn printed(value: &Value) -> String {
    let escape =
        |character: char| character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    format!("{value:#}").lines().map(|line| escaped(line, escape) + "\n").collect()
}

pub(crate) fn limit(limit: &Limit) -> Value {
    let (kind, period) = match limit.period() {
        Period::Every(period) => ("rate", Some(period.as_secs_f64())),
        Period::CalendarDay => ("daily_quota", None),
        Period::CalendarMonth => ("monthly_quota", None),
        Period::Unlimited => ("unlimited", None),
        _ => ("other", None),
    };
    let is_counted = limit.period() != Period::Unlimited;
    json!({
        "name": limit.name(),
        "kind": kind,
        "amount": is_counted.then(|| limit.amount()),
        "capacity": is_counted.then(|| limit.capacity()),
        "period_seconds": period,
        "unit": limit.unit_name(),
        "shadow": limit.is_shadow(),
        "text": limit.to_string(),
    })
}

pub(crate) fn status(status: &LimitStatus) -> Value {
    json!({
        "entity": status.entity(),
        "resource": status.resource(),
        "limit": limit(status.limit()),
        "source": source(status.source()).0,
        "remaining": status.remaining(),
        "debt": status.debt(),
        "wait_seconds": status.wait().map(|wait| wait.as_secs_f64()),
        "full_in_seconds": status.full_in().as_secs_f64(),
        "shards": status.shards(),
    })
}

pub(crate) fn policy(policy: &StoredPolicy) -> Value {
    let managed = |own: &Limit| {
        let mut json = limit(own);
        json["manifest"] = policy.managed_by(own.name()).into();
        json
    };
    json!({
        "entity": policy.scope().entity_id(),
        "resource": policy.scope().resource_id(),
        "limits": Value::from_iter(policy.limits().iter().map(managed)),
        "access": policy.access().to_string(),
        "access_manifest": policy.access_managed_by(),
    })
}

/// The scope's name for programs, and for people.
pub(crate) fn source(source: LimitSource) -> (&'static str, &'static str) {
    match source {
        LimitSource::EntityResource => ("entity_resource", "entity + resource"),
        LimitSource::Entity => ("entity", "entity"),
        LimitSource::Charge => ("charge", "code (charge)"),
        LimitSource::Resource => ("resource", "resource"),
        LimitSource::System => ("system", "system"),
        LimitSource::Default => ("default", "code (default)"),
        _ => ("other", "other"),
    }
}
