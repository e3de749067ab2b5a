//! `reset` and `top-up`.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::operation::{self, Once};
use super::resources;
use super::review::{by_hand, review};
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
    /// The limit to add to. A quota can go above its amount, and a rate stops at its burst. If it is set in code and no
    /// request has been charged to it, write it out: plan=1M/month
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

pub(super) async fn top_up(TopUp { bucket, limit, units }: TopUp, admin: &Admin, console: &Console) -> Result<Report> {
    let written = limit.contains('=').then(|| limit.parse::<Limit>()).transpose()?;
    let name = written.as_ref().map_or(&*limit, Limit::name);
    let (entity, id, asked) = (&bucket.subject.id()?, &bucket.once.id(), bucket.resource.as_deref());
    let admin = &written.iter().cloned().fold(admin.clone(), Admin::assuming);
    let done = format!("Topped up limit {name:?} by {}", text::count(units));
    let on = |resource: &str| Operation { entity: entity.clone(), resource: resource.into(), id: id.clone() };

    let resource = match asked {
        Some(resource) => Some(resource.to_owned()),
        None => unless_missing(resources::one(entity, Some(name), admin).await)?,
    };
    if let Some(resource) = &resource {
        let mut result = admin.top_up(entity, resource, name, units, id).await;
        // A balance is the entity's even if the table knows of no limit that spends it.
        if is_missing(&result) && admin.balances(entity).await?.iter().any(|balance| balance.limit().name() == name) {
            result = admin.add_to_balance(entity, name, units, id).await;
        }
        if !is_missing(&result) {
            return on(resource).report(result, done, admin).await;
        }
    }
    let (resource, limit) = in_code(entity, name, resource.as_deref(), written.clone(), admin).await?;
    console.warn([format!("entity {entity:?} has not been charged for {name:?}, so it is taken to have {limit}")]);
    review(&by_hand().limits(Scope::entity(entity), []), admin, console).await;
    let admin = &admin.clone().assuming(limit);
    on(&resource).report(admin.top_up(entity, &resource, name, units, id).await, done, admin).await
}

fn is_missing(result: &Result<bool, Error>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if Exit::of(&error) == Exit::NotFound { Ok(None) } else { Err(error) })
}

/// The resource and the limit for a new customer, whose limits are only in the app's code. Other customers' buckets
/// describe those.
async fn in_code(
    entity: &str,
    name: &str,
    resource: Option<&str>,
    written: Option<Limit>,
    admin: &Admin,
) -> Result<(String, Limit)> {
    let described = admin.limits_in_code(name, resource).await?;
    let resources: BTreeSet<_> = described.iter().filter_map(|(own, _)| own.as_deref()).collect();
    if resources.len() > 1 {
        return Err(Exit::BadInput.because(format!("limit {name:?} is used on {resources:?}: choose with --resource")));
    }
    let resource = resource.or(resources.first().copied()).unwrap_or(DEFAULT_RESOURCE).to_owned();
    let periods: HashSet<_> = described.iter().map(|(_, limit)| limit.period()).collect();
    // A top-up adds the same units whatever the amount is.
    let limit = written.or(described.first().filter(|_| periods.len() == 1).map(|(_, limit)| limit.clone()));
    let limit = limit.ok_or_else(|| {
        Exit::NotFound.because(format!(
            "no limit {name:?} is known for entity {entity:?} on resource {resource:?}: check those, or give --resource. \
             If it is in the app's code, write it out, as in --limit {name}=1M/month"
        ))
    })?;
    Ok((resource, limit))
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
