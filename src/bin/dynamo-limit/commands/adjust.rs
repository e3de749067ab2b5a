//! `reset` and `top-up`.

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::operation::{self, Once};
use super::resources;
use crate::console::Console;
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
    let mut result = admin.top_up(entity, resource, &limit, units, id).await;
    // A balance is the entity's even if the table knows of no limit that spends it.
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        && admin.balances(entity).await?.iter().any(|balance| balance.limit().name() == limit)
    {
        result = admin.add_to_balance(entity, &limit, units, id).await;
    }
    operation.report(result, format!("Topped up limit {limit:?} by {}", text::count(units)), admin).await
}

impl Operation {
    async fn new(Bucket { subject, resource, once }: Bucket, limit: Option<&str>, admin: &Admin) -> Result<Self> {
        let (entity, id) = (subject.id()?, once.id());
        let resource = match resource {
            Some(resource) => resource,
            None => resources::one(&entity, limit, admin).await?,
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
