//! The top of the command line. Each command's own arguments are beside its code.

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::{access, adjust, audit, capacity, entity, limits, local, status, table, usage};
use crate::output::text::printable;

const EXAMPLES: &str = "\
Examples:
  dynamo-limit status acme                             Why is acme getting 429s?
  dynamo-limit limits set --entity acme rpm=5k/min     Raise its limit, with no deploy
  dynamo-limit usage --entity acme --since 7d --daily  What has it used?";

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

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options", next_display_order = 100)]
pub(crate) struct Options {
    /// The table's name or ARN
    #[arg(long, global = true, env = "RATE_LIMIT_TABLE", default_value = "rate-limits")]
    pub(crate) table: String,
    /// The namespace that the app's limiter uses
    #[arg(long, global = true, env = "RATE_LIMIT_NAMESPACE", default_value = "default")]
    pub(crate) namespace: String,
    /// Who the audit trail says made a change [default: your login name]
    #[arg(long, global = true, env = "RATE_LIMIT_ACTOR", value_name = "NAME")]
    pub(crate) actor: Option<String>,
    /// The AWS profile
    #[arg(long, global = true)]
    pub(crate) profile: Option<String>,
    /// The AWS region
    #[arg(long, global = true)]
    pub(crate) region: Option<String>,
    /// Where DynamoDB is, such as the address that `local` prints
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) endpoint_url: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Do not ask before a destructive change
    #[arg(long, short, global = true)]
    pub(crate) yes: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show whether an entity's requests are refused, and what is left of each limit
    Status(status::Arguments),
    /// Store, read and delete limits, one by one or from a file
    #[command(subcommand)]
    Limits(limits::Command),
    /// Refill an entity's bucket, and forgive its debt
    Reset(adjust::Reset),
    /// Give an entity more units of one limit
    TopUp(adjust::TopUp),
    /// Disable or exempt an entity, a resource or everything
    #[command(subcommand)]
    Access(access::Command),
    /// Register keys, users, teams and organisations, and arrange them in a tree
    #[command(subcommand)]
    Entity(entity::Command),
    /// Show how much of a resource its entities are using now
    Capacity(capacity::Arguments),
    /// Show requests, refusals and units over time
    Usage(usage::Arguments),
    /// Show who changed what, and when
    Audit(audit::Arguments),
    /// Create or check the table, or print a template for it
    #[command(subcommand)]
    Table(table::Command),
    /// Serve a table from memory on loopback, for several processes to share
    Local(local::Arguments),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}
