//! The options that every command takes.

use clap::Args;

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
