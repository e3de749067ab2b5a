//! `limits`: stored limits, one scope at a time.

use std::path::PathBuf;
use std::slice;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;
use tower_dynamo_limit::admin::{Admin, Scope, StoredPolicy};

use super::edit::{self, NewLimits, SYNTAX};
use super::manifest;
use crate::console::Console;
use crate::output::{Report, json, policy};
use crate::target::{OneScope, ScopeFilter};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Store limits in a scope. Each replaces the one of its name there, and the others stay
    #[command(after_help = SYNTAX)]
    Set {
        #[command(flatten)]
        target: OneScope,
        #[command(flatten)]
        limits: NewLimits,
    },
    /// Show what is stored in one scope. `status` shows what is in force
    Get(OneScope),
    /// Show what is stored in every scope. It scans the table
    List(ScopeFilter),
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
        Command::Set { target, limits } => edit::set_limits(target.scope()?, limits, admin).await,
        Command::Get(target) => {
            let stored = admin.policy(target.scope()?).await?;
            let empty = format!("Nothing is stored for {}.", stored.scope());
            Ok(Report::new(json::policy(&stored), policy::grid(slice::from_ref(&stored)).lines_or(empty)))
        }
        Command::List(filter) => list(&filter.scope()?, admin).await,
        Command::Delete { target, names } => edit::delete_limits(target.scope()?, names, admin, console).await,
        Command::Plan { file, exit_code } => manifest::plan(&file, exit_code, admin).await,
        Command::Apply { file } => manifest::apply(&file, admin, console).await,
        Command::Export { name } => manifest::export(name, admin).await,
    }
}

async fn list(filter: &Scope, admin: &Admin) -> Result<Report> {
    let is_wanted = |stored: &StoredPolicy| {
        let ids = [Scope::entity_id, Scope::tier_id, Scope::resource_id];
        ids.iter().all(|id| id(filter).is_none() || id(filter) == id(stored.scope()))
    };
    let policies: Vec<_> = manifest::everything(admin).await?.into_iter().filter(is_wanted).collect();
    let lines = policy::grid(&policies).lines_or("Nothing is stored.");
    Ok(Report::new(Value::from_iter(policies.iter().map(json::policy)), lines))
}
