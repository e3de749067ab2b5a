//! `reset` and `top-up`.

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;
use tower_dynamo_limit::{Error, Limit};

use super::operation::{self, Once};
use crate::console::Console;
use crate::exit::Exit;
use crate::output::{Report, standing, text};
use crate::target::Subject;

#[derive(Debug, Args)]
pub(crate) struct Reset {
    #[command(flatten)]
    bucket: Bucket,
    /// The limit to refill [default: all of them]
    #[arg(long, short, value_name = "NAME")]
    limit: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct TopUp {
    #[command(flatten)]
    bucket: Bucket,
    /// The limit to add to. A quota can go above its amount, and a rate stops at its burst
    #[arg(long, short, value_name = "NAME")]
    limit: String,
    /// How many units to add, such as 500 or 1.5M
    #[arg(long, short, value_name = "AMOUNT", value_parser = Limit::parse_amount)]
    units: u64,
}

#[derive(Debug, Args)]
struct Bucket {
    #[command(flatten)]
    subject: Subject,
    /// The resource [default: the only one that the entity uses, which a scan of the table finds]
    #[arg(long, short)]
    resource: Option<String>,
    #[command(flatten)]
    once: Once,
}

struct Operation {
    entity: String,
    resource: String,
    id: String,
}

pub(super) async fn reset(Reset { bucket, limit }: Reset, admin: &Admin, console: &Console) -> Result<Report> {
    let operation @ Operation { entity, resource, id } = &Operation::new(bucket, limit.as_deref(), admin).await?;
    let what = limit.as_ref().map_or("every limit".into(), |name| format!("limit {name:?}"));
    console.confirm(&[], &format!("Refill {what} of {}, and forget what was spent?", operation.scope()))?;
    let result = admin.reset(entity, resource, limit.as_deref(), id).await;
    operation.report(result, format!("Refilled {what}"), admin).await
}

pub(super) async fn top_up(TopUp { bucket, limit, units }: TopUp, admin: &Admin) -> Result<Report> {
    let operation @ Operation { entity, resource, id } = &Operation::new(bucket, Some(&limit), admin).await?;
    let result = admin.top_up(entity, resource, &limit, units, id).await;
    operation.report(result, format!("Topped up limit {limit:?} by {}", text::count(units)), admin).await
}

impl Operation {
    async fn new(Bucket { subject, resource, once }: Bucket, limit: Option<&str>, admin: &Admin) -> Result<Self> {
        let (entity, id) = (subject.id()?, once.id());
        let resource = match resource {
            Some(resource) => resource,
            None => match earlier_route_to_pool(&entity, limit, &id, admin).await? {
                Some(resource) => resource,
                None => implied_resource(&entity, limit, admin).await?,
            },
        };
        Ok(Self { entity, resource, id })
    }

    fn scope(&self) -> Scope {
        Scope::entity_resource(&self.entity, &self.resource)
    }

    async fn report(&self, result: Result<bool, Error>, done: String, admin: &Admin) -> Result<Report> {
        let Self { entity, resource, id } = self;
        let mut report = operation::report(id, result, &done)?;
        // A failure now would invite a second top-up.
        report.json["status"] = match admin.status(entity, resource).await {
            Ok(standing) => {
                report.lines.extend(standing::lines(entity, resource, &standing));
                standing::json(entity, resource, &standing)
            }
            Err(error) => {
                report.notes.push(format!("it is done, but the new status cannot be read: {error}"));
                Value::Null
            }
        };
        Ok(report)
    }
}

/// The resource through which operation `id` has already changed a pool. An id counts for one resource, and the entity may have
/// used others since, so a repeat must go the same way.
async fn earlier_route_to_pool(entity: &str, limit: Option<&str>, id: &str, admin: &Admin) -> Result<Option<String>> {
    for record in admin.audit(Scope::entity(entity), ..).await? {
        if let Some(resource) = record.scope().resource_id()
            && record.operation_id() == Some(id)
            && reach(entity, resource, limit, admin).await? == Reach::Pool
        {
            return Ok(Some(resource.into()));
        }
    }
    Ok(None)
}

/// The only resource that the entity uses, or any that reaches `limit` if that has one count for all of them.
async fn implied_resource(entity: &str, limit: Option<&str>, admin: &Admin) -> Result<String> {
    let resources = admin.resources(entity).await?;
    match (&resources[..], limit) {
        ([only], _) => return Ok(only.clone()),
        ([], _) => {
            if reach(entity, DEFAULT_RESOURCE, limit, admin).await? == Reach::Pool {
                return Ok(DEFAULT_RESOURCE.into());
            }
            let fault = format!("entity {entity:?} has no bucket: check the id, or give --resource");
            return Err(Exit::NotFound.because(fault));
        }
        (_, Some(_)) => {
            let mut reaches = Vec::new();
            for resource in &resources {
                reaches.push(reach(entity, resource, limit, admin).await?);
            }
            let to_pool = resources.iter().zip(&reaches).find(|(_, reach)| **reach == Reach::Pool);
            if let Some((resource, _)) = to_pool.filter(|_| !reaches.contains(&Reach::Bucket)) {
                return Ok(resource.clone());
            }
        }
        (_, None) => {}
    }
    Err(Exit::BadInput.because(format!("entity {entity:?} uses {resources:?}: choose with --resource")))
}

/// The widest count that an operation gets to through one resource.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nothing,
    Bucket,
    Pool,
}

async fn reach(entity: &str, resource: &str, limit: Option<&str>, admin: &Admin) -> Result<Reach> {
    // A scope has the id as statuses give it, which for a very long one is a digest.
    let (own, mut widest) = (Scope::entity(entity), Reach::Nothing);
    for status in admin.status(entity, resource).await?.statuses() {
        if Some(status.entity()) == own.entity_id() && limit.is_none_or(|name| name == status.limit().name()) {
            widest = widest.max(if status.limit().is_pooled() { Reach::Pool } else { Reach::Bucket });
        }
    }
    Ok(widest)
}
