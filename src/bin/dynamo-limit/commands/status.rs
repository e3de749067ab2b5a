//! `status`: why an entity is refused.

use anyhow::Result;
use clap::Args;
use tower_dynamo_limit::admin::Admin;
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;

use crate::output::{Report, standing};
use crate::target::Subject;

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
    let has_no_bucket = resources.is_empty();
    if has_no_bucket {
        resources.push(DEFAULT_RESOURCE.into());
    }
    let (mut blocks, mut standings) = (Vec::new(), Vec::new());
    for resource in resources {
        let standing = admin.status(&entity, &resource).await?;
        // Pooled limits and balances are counted in no resource's bucket.
        if has_no_bucket && !standing.statuses().iter().any(|status| status.limit().is_pooled()) {
            let note = format!("entity {entity:?} has no bucket: it has not been charged lately in this namespace");
            report.notes.push(note);
        }
        blocks.push(standing::lines(&entity, &resource, &standing));
        standings.push(standing::json(&entity, &resource, &standing));
    }
    Ok(Report { lines: blocks.join(&String::new()), json: standings.into(), ..report })
}
