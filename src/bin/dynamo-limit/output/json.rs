//! Printing JSON, and the shape of a stored policy. Scripts depend on these names.

use std::time::SystemTime;

use serde_json::{Value, json};
use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, Scope, StoredPolicy};

use super::settings::tier_manifest;
use super::text::escaped;
use crate::times::exact_stamp;

/// JSON leaves some control characters as they are, and a terminal would obey them.
pub(crate) fn printed(value: &Value) -> String {
    let escape =
        |character: char| character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    format!("{value:#}").lines().map(|line| escaped(line, escape) + "\n").collect()
}

pub(crate) fn scope(scope: &Scope) -> Value {
    json!({"entity": scope.entity_id(), "tier": scope.tier_id(), "resource": scope.resource_id()})
}

/// `tier` is the one that an entity is on, or with no entity the one whose scope this is.
pub(crate) fn policy(policy: &StoredPolicy) -> Value {
    let limit = |limit: &Limit| {
        let mut json = json!(limit);
        json["manifest"] = policy.limit_managed_by(limit).into();
        json
    };
    let temporary = |&(access, until): &(Access, SystemTime)| {
        let manifest = policy.temporary_access_managed_by(until);
        json!({"access": access.to_string(), "until": exact_stamp(until), "manifest": manifest})
    };
    let mut json = json!({
        "entity": policy.scope().entity_id(),
        "resource": policy.scope().resource_id(),
        "tier": policy.scope().tier_id().or(policy.tier()),
        "time_zone": policy.time_zone(),
        "billing_day": policy.billing_day(),
        "billing_month": policy.billing_month(),
        "limits": Value::from_iter(policy.limits().iter().map(limit)),
        "access": policy.access().to_string(),
        "access_manifest": policy.access_managed_by(),
        "temporary_access": Value::from_iter(policy.temporary_access().iter().map(temporary)),
    });
    for field in ["tier", "time_zone", "billing_day", "billing_month"] {
        json[format!("{field}_manifest")] = policy.field_managed_by(field).into();
    }
    if policy.scope().tier_id().is_some() {
        json["tier_manifest"] = tier_manifest(policy).into();
    }
    json
}
