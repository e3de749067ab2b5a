//! `limits`: stored limits, one scope at a time.

use std::path::PathBuf;
use std::slice;

use anyhow::Result;
use clap::Subcommand;
use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Admin, Scope, StoredPolicy};

use super::edit::{self, NewLimits, SYNTAX};
use super::manifest;
use crate::console::Console;
use crate::listing::Listing;
use crate::output::{Report, json, policy};
use crate::target::{Bare, OneScope, ScopeFilter, Target};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Store limits in a scope. Each replaces the one of its name there, and the others stay
    #[command(after_help = SYNTAX, override_usage = "dynamo-limit limits set [OPTIONS] [ENTITY] <LIMIT>...")]
    Set {
        #[command(flatten)]
        target: OneScope,
        #[command(flatten)]
        limits: NewLimits,
    },
    /// Show what is stored in one scope. `status` shows what is in force
    Get(Bare<OneScope>),
    /// Show what is stored in every scope. It scans the table
    List(Bare<ScopeFilter>),
    /// Delete limits from a scope, so that those of wider scopes apply again
    #[command(override_usage = "dynamo-limit limits delete [OPTIONS] [ENTITY] <NAME>...")]
    Delete {
        #[command(flatten)]
        target: OneScope,
        /// The limits' names
        #[arg(required = true, value_name = "NAME", allow_negative_numbers = true)]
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
        Command::Set { target, mut limits } => {
            // A mistyped limit must be reported as one, and never become an entity.
            let is_id = |word: &String| !word.contains(['=', '/', ' ']) && word.parse::<Limit>().is_err();
            let has_entity = !target.has_owner() && matches!(&limits.words[..], [first, _, ..] if is_id(first));
            let scope = target.scope_with(has_entity.then(|| limits.words.remove(0)))?;
            edit::set_limits(scope, limits, admin, console).await
        }
        Command::Get(target) => {
            let stored = admin.policy(target.scope()?).await?;
            let empty = format!("Nothing is stored for {}.", stored.scope());
            Ok(Report::new(json::policy(&stored), policy::grid(slice::from_ref(&stored)).lines_or(empty)))
        }
        Command::List(filter) => list(&filter.scope()?, admin, console).await,
        Command::Delete { target, mut names } => {
            // Beside a resource, every word is a limit's name.
            let has_entity = !target.has_owner() && !target.has_resource() && names.len() > 1;
            let scope = target.scope_with(has_entity.then(|| names.remove(0)))?;
            edit::delete_limits(scope, names, admin, console).await
        }
        Command::Plan { file, exit_code } => manifest::plan(&file, exit_code, admin, console).await,
        Command::Apply { file } => manifest::apply(&file, admin, console).await,
        Command::Export { name } => manifest::export(name, admin).await,
    }
}

async fn list(filter: &Scope, admin: &Admin, console: &Console) -> Result<Report> {
    let is_wanted = |stored: &StoredPolicy| {
        let ids = [Scope::entity_id, Scope::tier_id, Scope::resource_id];
        ids.iter().all(|id| id(filter).is_none() || id(filter) == id(stored.scope()))
    };
    let mut listing = Listing::new(console, policy::grid(&[]));
    for stored in manifest::everything(admin).await?.into_iter().filter(is_wanted) {
        listing.push(|| json::policy(&stored), |grid| policy::add_rows(grid, &stored))?;
    }
    listing.finish("Nothing is stored.")
}
