//! `tier`: named sets of limits, such as the plans on a pricing page.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope, StoredPolicy};

use super::edit::{self, NewLimits, SYNTAX};
use crate::console::Console;
use crate::exit::Exit;
use crate::output::{Report, json, policy};
use crate::target::tier_scope;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Store limits in a tier, and make it if it is new. Each replaces the one of its name, and the others stay
    #[command(after_help = SYNTAX)]
    Set {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        limits: NewLimits,
    },
    /// Show a tier's limits, with its overrides for resources. It scans the table
    Get(Name),
    /// Show every tier. It scans the table
    List,
    /// List the entities that are on a tier
    Members(Name),
    /// Delete limits from a tier. The tier stays
    Unset {
        #[command(flatten)]
        target: Target,
        /// The limits' names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Delete a tier that no entity is on, with its overrides
    Delete(Name),
}

#[derive(Debug, Args)]
pub(crate) struct Name {
    /// The tier's name
    tier: String,
}

#[derive(Debug, Args)]
pub(crate) struct Target {
    #[command(flatten)]
    name: Name,
    /// Only for this resource, in place of the tier's own limit of the same name
    #[arg(long, short)]
    resource: Option<String>,
}

impl Target {
    fn scope(&self) -> Scope {
        tier_scope(&self.name.tier, self.resource.as_deref())
    }
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    match command {
        Command::Set { target, limits } => edit::set_limits(target.scope(), limits, admin, console).await,
        Command::Get(Name { tier }) => get(&tier, admin).await,
        Command::List => Ok(listing(&admin.tiers().await?)),
        Command::Members(Name { tier }) => {
            let members = admin.tier_members(&tier).await?;
            let lines =
                if members.is_empty() { vec![format!("No entity is on tier {tier:?}.")] } else { members.clone() };
            Ok(Report::new(members, lines))
        }
        Command::Unset { target, names } => edit::delete_limits(target.scope(), names, admin, console).await,
        Command::Delete(Name { tier }) => delete(&tier, admin, console).await,
    }
}

async fn get(tier: &str, admin: &Admin) -> Result<Report> {
    let (scope, mut policies) = (Scope::tier(tier), admin.tiers().await?);
    policies.retain(|stored| stored.scope().tier_id() == scope.tier_id());
    if policies.is_empty() {
        return Err(Exit::NotFound.because(format!("{scope} does not exist")));
    }
    Ok(listing(&policies))
}

async fn delete(tier: &str, admin: &Admin, console: &Console) -> Result<Report> {
    let found = get(tier, admin).await?;
    console.confirm(&found.lines, "Delete this tier? Requests whose charge names it will get 500.")?;
    admin.delete_tier(tier).await?;
    Ok(Report::new(found.json, [format!("Deleted tier {tier:?}. Requests whose charge names it now get 500.")]))
}

fn listing(policies: &[StoredPolicy]) -> Report {
    let lines = policy::tier_grid(policies).lines_or("There is no tier.");
    Report::new(Value::from_iter(policies.iter().map(json::policy)), lines)
}
