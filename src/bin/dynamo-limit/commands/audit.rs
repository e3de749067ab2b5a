//! `audit`: who changed what.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, AuditRecord};

use crate::output::grid::Grid;
use crate::output::{Report, policy};
use crate::target::ScopeFilter;
use crate::times::{Range, stamp};

#[derive(Debug, Args)]
#[command(after_help = "The oldest change comes first. With no entity it scans the table.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    filter: ScopeFilter,
    #[command(flatten)]
    range: Range,
}

pub(super) async fn run(Arguments { filter, range }: Arguments, admin: &Admin) -> Result<Report> {
    let (since, until) = range.bounds()?;
    let records =
        admin.audit(filter.scope()?, (since.map_or(Unbounded, Included), until.map_or(Unbounded, Excluded))).await?;
    let mut grid = Grid::new(["TIME", "ACTOR", "ACTION", "ENTITY", "RESOURCE", "CHANGE"]);
    for record in &records {
        let owner = policy::owner(record.scope()).unwrap_or_else(|| "-".into());
        let resource = record.scope().resource_id().unwrap_or("-");
        let mut changes = changes(record).into_iter();
        let (time, action) = (stamp(record.at()), record.action_name());
        grid.row([&time, record.actor(), action, &owner, resource, &changes.next().unwrap_or_default()]);
        changes.for_each(|change| grid.row(["", "", "", "", "", &change]));
    }
    Ok(Report::new(Value::from_iter(records.iter().map(record_json)), grid.lines_or("No change is on record.")))
}

fn changes(record: &AuditRecord) -> Vec<String> {
    let (before, after) = (record.before(), record.after());
    let change = |field: &String| {
        let [old, new] = [before, after].map(|side| side.get(field).map(|text| without_repeats(field, text)));
        match (old, new) {
            (Some(old), Some(new)) => format!("~ {field}: {old} -> {new}"),
            (Some(old), None) => format!("- {field}: {old}"),
            (None, new) => format!("+ {field}: {}", new.unwrap_or_default()),
        }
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

fn record_json(record: &AuditRecord) -> Value {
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
