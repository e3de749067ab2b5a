//! Audit records as rows and as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tower_dynamo_limit::admin::AuditRecord;

use super::grid::Grid;
use super::policy;
use crate::times::stamp;

pub(crate) fn grid() -> Grid {
    Grid::new(["TIME", "ACTOR", "ACTION", "ENTITY", "RESOURCE", "CHANGE"])
}

pub(crate) fn add_rows(grid: &mut Grid, record: &AuditRecord) {
    let owner = policy::owner(record.scope()).unwrap_or_else(|| "-".into());
    let resource = record.scope().resource_id().unwrap_or("-");
    let mut changes = changes(record).into_iter();
    let (time, action) = (stamp(record.at()), record.action_name());
    grid.row([&time, record.actor(), action, &owner, resource, &changes.next().unwrap_or_default()]);
    changes.for_each(|change| grid.row(["", "", "", "", "", &change]));
}

pub(crate) fn change(field: &str, old: Option<&str>, new: Option<&str>) -> String {
    match (old, new) {
        (Some(old), Some(new)) => format!("~ {field}: {old} -> {new}"),
        (Some(old), None) => format!("- {field}: {old}"),
        (None, new) => format!("+ {field}: {}", new.unwrap_or_default()),
    }
}

fn changes(record: &AuditRecord) -> Vec<String> {
    let (before, after) = (record.before(), record.after());
    let change = |field: &String| {
        let [old, new] = [before, after].map(|side| side.get(field).map(|text| without_repeats(field, text)));
        change(field, old.as_deref(), new.as_deref())
    };
    let fields: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    fields.into_iter().map(change).chain(record.operation_id().map(|id| format!("  operation: {id}"))).collect()
}

/// A limit's text has its name and its expiry, which its field has too.
fn without_repeats(field: &str, text: &str) -> String {
    let Some(limit) = field.strip_prefix("limit.") else { return text.into() };
    let (name, until) = limit.split_at(limit.find(' ').unwrap_or(limit.len()));
    text.strip_prefix(&format!("{name}=")).unwrap_or(text).replacen(until, "", 1)
}

pub(crate) fn json(record: &AuditRecord) -> Value {
    json!({
        "at": stamp(record.at()),
        "actor": record.actor(),
        "action": record.action_name(),
        "entity": record.scope().entity_id(),
        "tier": record.scope().tier_id(),
        "resource": record.scope().resource_id(),
        "before": record.before(),
        "after": record.after(),
        "operation_id": record.operation_id(),
    })
}
