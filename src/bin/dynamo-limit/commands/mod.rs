//! The top of the command line, and one module for each command, with its arguments.

mod access;
mod adjust;
mod audit;
mod balance;
mod capacity;
mod edit;
mod entity;
mod import;
mod limits;
mod local;
mod manifest;
mod operation;
mod removal;
mod report;
mod resources;
mod review;
mod status;
mod table;
mod template;
mod tier;
mod usage;
mod why;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use serde_json::json;

use crate::connect;
use crate::console::Console;
use crate::options::Options;
use crate::output::Report;
use crate::output::text::printable;
#[cfg(feature = "serve")]
use crate::serve;

const EXAMPLES: &str = "\
Examples:
  dynamo-limit status acme                    Why is acme getting 429s?
  dynamo-limit why acme --at 14:05            Why was it, earlier?
  dynamo-limit limits set acme rpm=5k/min     Raise its limit, with no deploy
  dynamo-limit tier set pro rpm=500/min       Define a plan
  dynamo-limit entity import customers.csv    Put customers on it
  dynamo-limit report top --since 7d          Who uses most?
  dynamo-limit report statement acme          What has one used in this billing period?";

/// Inspect and change the rate limits that a fleet keeps in a DynamoDB table
#[derive(Debug, Parser)]
#[command(name = "dynamo-limit", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

impl Cli {
    /// Whether the command runs until it is stopped, on all cores and with no progress to show.
    pub(crate) fn is_server(&self) -> bool {
        #[cfg(feature = "serve")]
        return matches!(self.command, Command::Serve(_));
        #[cfg(not(feature = "serve"))]
        false
    }

    /// Exits on a mistake. clap quotes the argument as it is, and a script may have taken that from a tenant.
    pub(crate) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
                if let Some(ContextValue::String(text)) = error.get(kind)
                    && printable(text) != *text
                {
                    error.insert(kind, ContextValue::String(printable(text)));
                    error.remove(ContextKind::Suggested);
                }
            }
            error.exit()
        })
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show whether an entity's requests are refused, and what is left of each limit
    Status(status::Arguments),
    /// Show what refused an entity at some time in the past, and what changed around then
    Why(why::Arguments),
    /// Store, read and delete limits, one by one or from a file
    #[command(subcommand)]
    Limits(limits::Command),
    /// Define tiers: named sets of limits that entities are put on
    #[command(subcommand)]
    Tier(tier::Command),
    /// Refill an entity's bucket, and forgive its debt
    Reset(adjust::Reset),
    /// Give an entity more units of one limit
    TopUp(adjust::TopUp),
    /// Add to, take from and show an entity's prepaid balances
    #[command(subcommand)]
    Balance(balance::Command),
    /// Disable or exempt an entity, a tier, a resource or everything
    #[command(subcommand)]
    Access(access::Command),
    /// Register keys, users, teams and organisations, and arrange them in a tree
    #[command(subcommand)]
    Entity(entity::Command),
    /// Show how much of a resource its entities are using now
    Capacity(capacity::Arguments),
    /// Show requests, refusals and units over time
    Usage(usage::Arguments),
    /// Rank entities by use, find budgets that are nearly spent, or sum up a billing period
    #[command(subcommand)]
    Report(report::Command),
    /// Show who changed what, and when
    Audit(audit::Arguments),
    /// Create or check the table, or print a template for it
    #[command(subcommand)]
    Table(table::Command),
    /// Serve these limits to other languages and to proxies
    #[cfg(feature = "serve")]
    Serve(Box<serve::Arguments>),
    /// Serve a table from memory on loopback, for several processes to share
    Local(local::Arguments),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}

pub(crate) async fn run(command: Command, options: &Options, console: &Console) -> Result<Report> {
    let admin = || connect::admin(options, console);
    match command {
        Command::Status(arguments) => status::run(arguments, &admin().await?).await,
        Command::Why(arguments) => why::run(arguments, &admin().await?).await,
        Command::Report(command) => report::run(command, &admin().await?, console).await,
        Command::Limits(command) => limits::run(command, &admin().await?, console).await,
        Command::Tier(command) => tier::run(command, &admin().await?, console).await,
        Command::Reset(arguments) => adjust::reset(arguments, &admin().await?, console).await,
        Command::TopUp(arguments) => adjust::top_up(arguments, &admin().await?, console).await,
        Command::Balance(command) => balance::run(command, &admin().await?).await,
        Command::Access(command) => access::run(command, &admin().await?, console).await,
        Command::Entity(command) => entity::run(command, admin, console).await,
        Command::Capacity(arguments) => capacity::run(arguments, &admin().await?, console).await,
        Command::Usage(arguments) => usage::run(arguments, &admin().await?, console).await,
        Command::Audit(arguments) => audit::run(arguments, &admin().await?, console).await,
        Command::Table(command) => table::run(command, options, console).await,
        #[cfg(feature = "serve")]
        Command::Serve(arguments) => serve::run(*arguments, options, console).await,
        Command::Local(arguments) => local::serve(arguments, options, console).await,
        Command::Completions { shell } => Ok(completions(shell)),
    }
}

fn completions(shell: Shell) -> Report {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dynamo-limit", &mut script);
    let script = String::from_utf8_lossy(&script);
    // A tab would be printed as an escape.
    Report::new(json!({"shell": shell.to_string(), "script": script}), script.replace('\t', "    ").lines())
}
