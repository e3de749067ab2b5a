//! `status`: why an entity is refused.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tower_dynamo_limit::LimitStatus;
use tower_dynamo_limit::admin::{Access, Admin, Standing};
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;

use crate::output::grid::Grid;
use crate::output::{Report, chart, json, policy, text};
use crate::target::Subject;
use crate::times::span;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The resource [default: all that the entity uses, which a scan of the table finds]
    #[arg(long, short)]
    resource: Option<String>,
}

pub(super) async fn run(Arguments { subject, resource }: Arguments, admin: &Admin) -> Result<Report> {
    let (entity, mut report) = (subject.id()?, Report::default());
    let mut resources = match resource {
        Some(resource) => vec![resource],
        None => admin.resources(&entity).await?,
    };
    if resources.is_empty() {
        report.notes.push(format!("entity {entity:?} has no bucket: it has not been charged lately in this namespace"));
        resources.push(DEFAULT_RESOURCE.into());
    }
    let (mut blocks, mut standings) = (Vec::new(), Vec::new());
    for resource in resources {
        let standing = admin.status(&entity, &resource).await?;
        blocks.push(lines(&entity, &resource, &standing));
        standings.push(standing_json(&entity, &resource, &standing));
    }
    Ok(Report { lines: blocks.join(&String::new()), json: standings.into(), ..report })
}

pub(super) fn lines(entity: &str, resource: &str, standing: &Standing) -> Vec<String> {
    let mut lines = vec![format!("Entity {entity:?} on resource {resource:?} {}.", verdict(standing))];
    if !standing.statuses().is_empty() {
        lines.push(String::new());
        lines.extend(grid(standing.statuses()).lines());
    }
    lines
}

pub(super) fn standing_json(entity: &str, resource: &str, standing: &Standing) -> Value {
    let scope = standing.access_scope();
    json!({
        "entity": entity,
        "resource": resource,
        "refused": standing.access() == Access::Disabled || obstacle(standing).is_some(),
        "access": standing.access().to_string(),
        "access_set_at": scope.map(|scope| json!({"entity": scope.entity_id(), "resource": scope.resource_id()})),
        "limits": Value::from_iter(standing.statuses().iter().map(json::status)),
    })
}

/// The enforced limit that has the longest wait.
fn obstacle(standing: &Standing) -> Option<&LimitStatus> {
    let violated = standing.statuses().iter().filter(|status| status.is_violated() && !status.limit().is_shadow());
    violated.max_by_key(|status| status.wait().unwrap_or(Duration::MAX))
}

fn verdict(standing: &Standing) -> String {
    let setter = standing.access_scope().map(ToString::to_string).unwrap_or_default();
    match (standing.access(), obstacle(standing)) {
        (Access::Disabled, _) => format!("is refused (403): {setter} is disabled"),
        (Access::Exempt, _) => format!("is admitted and not charged: {setter} is exempt"),
        (_, Some(status)) => {
            let why = status.wait().map_or("is zero".into(), |wait| format!("has no room for {}", span(wait)));
            format!("is refused (429): limit {:?} of {:?} {why}", status.limit().name(), status.entity())
        }
        _ if standing.statuses().is_empty() => {
            "has no known limit. One that is set in code shows once a request has been charged to it".into()
        }
        _ => "is admitted, for any cost up to what is left".into(),
    }
}

pub(super) fn grid<'a>(statuses: impl IntoIterator<Item = &'a LimitStatus>) -> Grid {
    let mut grid = Grid::new(["ENTITY", "LIMIT", "RULE", "USED", ">LEFT", ">WAIT", ">FULL IN", ">SHARDS", "SET AT"]);
    let time = |time: Duration| if time.is_zero() { "-".into() } else { span(time) };
    for status in statuses {
        let (limit, debt) = (status.limit(), status.debt());
        grid.row([
            status.entity(),
            limit.name(),
            &policy::rule(limit),
            &chart::bar(used(status), limit.capacity()),
            &if debt > 0 { format!("-{}", text::count(debt)) } else { text::count(status.remaining()) },
            &status.wait().map_or("never".into(), time),
            &time(status.full_in()),
            &status.shards().to_string(),
            json::source(status.source()).1,
        ]);
    }
    grid
}

pub(super) fn used(status: &LimitStatus) -> u64 {
    status.limit().capacity().saturating_sub(status.remaining())
}
