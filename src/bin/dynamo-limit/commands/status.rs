//! `status`: why an entity is refused.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::admin::Admin;
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;

use super::resources;
use crate::output::{Report, standing};
use crate::target::Subject;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The resource [default: all that the entity and its ancestors use, which a scan of the table finds]
    #[arg(long, short)]
    resource: Option<String>,
}

pub(super) async fn run(Arguments { subject, resource }: Arguments, admin: &Admin) -> Result<Report> {
    let (entity, mut report) = (subject.id()?, Report::default());
    let mut resources = match resource {
        Some(resource) => vec![resource],
        None => resources::in_cascade(&entity, admin).await?,
    };
    let balances = admin.balances(&entity).await?;
    if resources.is_empty() {
        resources.push(DEFAULT_RESOURCE.into());
        if balances.is_empty() {
            let note = format!("entity {entity:?} has no bucket: it has not been charged lately in this namespace");
            report.notes.push(note);
        }
    }
    let (mut blocks, mut standings, mut unshown) = (Vec::new(), Vec::new(), balances.clone());
    for resource in resources {
        let standing = admin.status(&entity, &resource).await?;
        for status in standing.statuses() {
            unshown.retain(|balance| {
                (balance.entity(), balance.limit().name()) != (status.entity(), status.limit().name())
            });
        }
        let mut json = standing::json(&entity, &resource, &standing);
        json["balances"] = json!(balances);
        standings.push(json);
        blocks.push(standing::lines(&entity, &resource, &standing));
    }
    for balance in unshown {
        let (name, left) = (balance.limit().name(), standing::left(&balance));
        blocks.push(vec![format!("Its balance {name:?} holds {left}, and no limit above spends it.")]);
    }
    Ok(Report { lines: blocks.join(&String::new()), json: standings.into(), ..report })
}
