//! `table`: making the table, and checking it.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Admin, TableCheck};

use super::template::{self, Format};
use crate::connect;
use crate::console::Console;
use crate::exit::Exit;
use crate::options::Options;
use crate::output::Report;
use crate::output::grid::Grid;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Create the table with on-demand billing, and turn its TTL on. It does only what is missing
    Create,
    /// Check the table's keys and TTL, and what these credentials may do. It changes nothing
    Check {
        /// Check only what an app needs, for use with the app's credentials
        #[arg(long)]
        app: bool,
    },
    /// Print the table, and IAM policies for the app and the operator, as infrastructure code
    Template {
        /// The tool that it is for
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
}

pub(super) async fn run(command: Command, options: &Options, console: &Console) -> Result<Report> {
    let table = &options.table;
    match command {
        Command::Create => {
            connect::limiter(options, console).await?.create_table().await?;
            Ok(Report::new(json!({"table": table}), [format!("Table {table:?} is active, with its TTL on.")]))
        }
        Command::Check { app } => check(&connect::admin(options, console).await?, app).await,
        Command::Template { format } => template::report(table, format),
    }
}

async fn check(admin: &Admin, is_for_app: bool) -> Result<Report> {
    let checks: Vec<_> =
        admin.check_table().await.into_iter().filter(|check| check.is_for_app() || !is_for_app).collect();
    // An outage says nothing about the table's shape or the permissions.
    if let Some(outage) =
        checks.iter().filter_map(TableCheck::error).find(|error| error.kind() == ErrorKind::Unavailable)
    {
        return Err(outage.clone().into());
    }
    let mut grid = Grid::new(["CHECK", "NEEDED BY", "RESULT"]);
    for check in &checks {
        let result = check.error().map_or("ok".into(), |error| format!("FAILED: {error}"));
        grid.row([check.name(), if check.is_for_app() { "app, operator" } else { "operator" }, &result]);
    }
    let json = |check: &TableCheck| {
        let error = check.error().map(ToString::to_string);
        json!({"name": check.name(), "for_app": check.is_for_app(), "ok": error.is_none(), "error": error})
    };
    let exit = if checks.iter().any(|check| check.error().is_some()) { Exit::Failed } else { Exit::Success };
    Ok(Report { exit, ..Report::new(Value::from_iter(checks.iter().map(json)), grid.lines()) })
}
