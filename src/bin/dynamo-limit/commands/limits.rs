//! `limits`: stored limits, one scope at a time.

use std::path::PathBuf;
use std::slice;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope, StoredPolicy};
use tower_dynamo_limit::{Error, Limit};

use super::manifest;
use crate::console::Console;
use crate::output::policy::{self, TAKES_EFFECT};
use crate::output::{Report, json};
use crate::target::{Filter, OneScope};

const SYNTAX: &str = "\
A limit is [NAME=]AMOUNT/PERIOD [burst AMOUNT] [unit UNIT] [shadow], in quotes if it has spaces:
  rpm=100/min                    A rate, which refills evenly
  'tpm=10k/minute unit tokens'   Counts the units that a charge calls tokens
  '100 per 5s burst 20'          With no name, it is called after its period
  plan=1M/month                  Per day or month is a quota, which comes back whole at midnight UTC
  rpm=unlimited                  Lifts the limit of this name that a wider scope sets";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Store limits in a scope. Each replaces the one of its name there, and the others stay
    #[command(after_help = SYNTAX)]
    Set {
        #[command(flatten)]
        target: OneScope,
        /// Such as rpm=100/min or '100 per 5s'
        #[arg(required = true, value_name = "LIMIT")]
        limits: Vec<Limit>,
    },
    /// Show what is stored in one scope. `status` shows what is in force
    Get(OneScope),
    /// Show what is stored in every scope. It scans the table
    List(Filter),
    /// Delete limits from a scope, so that those of wider scopes apply again
    Delete {
        #[command(flatten)]
        target: OneScope,
        /// The limits' names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Show what `apply` would change
    Plan {
        /// A TOML file, or `-` for standard input
        file: PathBuf,
        /// Exit with 7 if there is anything to change
        #[arg(long)]
        exit_code: bool,
    },
    /// Make the table agree with a file. It deletes only what a file of the same `name` declared before
    Apply {
        /// A TOML file, or `-` for standard input
        file: PathBuf,
    },
    /// Print a file for `apply`, with all that is stored and that no other file manages
    Export {
        /// The file's `name` [default: that of the only file applied so far, or `limits`]
        #[arg(long)]
        name: Option<String>,
    },
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    match command {
        Command::Set { target, limits } => {
            let scope = target.scope()?;
            edit(admin, &scope, admin.set_limits(scope.clone(), limits)).await
        }
        Command::Get(target) => {
            let stored = admin.policy(target.scope()?).await?;
            let empty = format!("Nothing is stored for {}.", stored.scope());
            Ok(Report::new(json::policy(&stored), policy::grid(slice::from_ref(&stored)).lines_or(empty)))
        }
        Command::List(filter) => list(&filter.scope()?, admin).await,
        Command::Delete { target, names } => {
            let scope = target.scope()?;
            console.confirm(&[], &format!("Delete {} from {scope}?", names.join(", ")))?;
            edit(admin, &scope, admin.delete_limits(scope.clone(), names)).await
        }
        Command::Plan { file, exit_code } => manifest::plan(&file, exit_code, admin).await,
        Command::Apply { file } => manifest::apply(&file, admin, console).await,
        Command::Export { name } => manifest::export(name, admin).await,
    }
}

async fn list(filter: &Scope, admin: &Admin) -> Result<Report> {
    let is_wanted = |stored: &StoredPolicy| {
        let ids = [Scope::entity_id, Scope::resource_id];
        ids.iter().all(|id| id(filter).is_none() || id(filter) == id(stored.scope()))
    };
    let policies: Vec<_> = admin.policies().await?.into_iter().filter(is_wanted).collect();
    let lines = policy::grid(&policies).lines_or("Nothing is stored.");
    Ok(Report::new(Value::from_iter(policies.iter().map(json::policy)), lines))
}

/// Makes `change`, and shows what it did to `scope`.
pub(super) async fn edit(
    admin: &Admin,
    scope: &Scope,
    change: impl Future<Output = Result<(), Error>>,
) -> Result<Report> {
    let before = admin.policy(scope.clone()).await?;
    change.await?;
    let after = admin.policy(scope.clone()).await?;

    let mut report = Report::new(policy::difference_json(&before, &after), policy::difference(&before, &after));
    report.lines.push(if before == after { format!("Nothing changed for {scope}.") } else { TAKES_EFFECT.into() });
    let now = policy::settings(&after);
    for (name, old) in policy::settings(&before) {
        if let Some(manifest) = old.manifest.filter(|_| now.get(&name) != Some(&old)) {
            let what = name.unwrap_or("the access");
            report.notes.push(format!("the file named {manifest:?} declares {what}, so its next apply will undo this"));
        }
    }
    Ok(report)
}
