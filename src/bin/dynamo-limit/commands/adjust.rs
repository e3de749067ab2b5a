//! `reset` and `top-up`.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::status;
use crate::console::Console;
use crate::exit::Exit;
use crate::output::{Report, text};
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
    /// Makes the command safe to repeat: it is done once for each id, such as a ticket's [default: random]
    #[arg(long, value_name = "ID")]
    operation_id: Option<String>,
}

struct Operation {
    entity: String,
    resource: String,
    id: String,
}

pub(super) async fn reset(Reset { bucket, limit }: Reset, admin: &Admin, console: &Console) -> Result<Report> {
    let operation @ Operation { entity, resource, id } = &Operation::new(bucket, admin).await?;
    let what = limit.as_ref().map_or("every limit".into(), |name| format!("limit {name:?}"));
    console.confirm(&[], &format!("Refill {what} of {}, and forget what was spent?", operation.scope()))?;
    let result = admin.reset(entity, resource, limit.as_deref(), id).await;
    operation.report(result, format!("Refilled {what}"), admin).await
}

pub(super) async fn top_up(TopUp { bucket, limit, units }: TopUp, admin: &Admin) -> Result<Report> {
    let operation @ Operation { entity, resource, id } = &Operation::new(bucket, admin).await?;
    let result = admin.top_up(entity, resource, &limit, units, id).await;
    operation.report(result, format!("Topped up limit {limit:?} by {}", text::count(units)), admin).await
}

impl Operation {
    async fn new(Bucket { subject, resource, operation_id }: Bucket, admin: &Admin) -> Result<Self> {
        let entity = subject.id()?;
        let resource = match resource {
            Some(resource) => resource,
            None => only_resource(&entity, admin).await?,
        };
        Ok(Self { entity, resource, id: operation_id.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..))) })
    }

    fn scope(&self) -> Scope {
        Scope::entity_resource(&self.entity, &self.resource)
    }

    async fn report(&self, result: Result<bool, Error>, done: String, admin: &Admin) -> Result<Report> {
        let Self { entity, resource, id } = self;
        let is_new = result.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => {
                anyhow::Error::new(error).context(format!("it may have been done, so retry with --operation-id {id}"))
            }
            _ => error.into(),
        })?;
        let headline = match is_new {
            true => format!("{done} (operation {id:?})."),
            false => format!("Operation {id:?} was already done, so nothing changed."),
        };
        let mut report = Report::new(json!({"operation_id": id, "changed": is_new, "status": null}), [headline]);
        // A failure now would invite a second top-up.
        match admin.status(entity, resource).await {
            Ok(standing) => {
                report.lines.extend(status::lines(entity, resource, &standing));
                report.json["status"] = status::standing_json(entity, resource, &standing);
            }
            Err(error) => report.notes.push(format!("it is done, but the new status cannot be read: {error}")),
        }
        Ok(report)
    }
}

async fn only_resource(entity: &str, admin: &Admin) -> Result<String> {
    match <[_; 1]>::try_from(admin.resources(entity).await?) {
        Ok([resource]) => Ok(resource),
        Err(none) if none.is_empty() => {
            Err(Exit::NotFound.because(format!("entity {entity:?} has no bucket: check the id, or give --resource")))
        }
        Err(many) => Err(Exit::BadInput.because(format!("entity {entity:?} uses {many:?}: choose with --resource"))),
    }
}
