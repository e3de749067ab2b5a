//! One module for each command, with its arguments.

pub(crate) mod access;
pub(crate) mod adjust;
pub(crate) mod audit;
pub(crate) mod capacity;
pub(crate) mod entity;
pub(crate) mod limits;
pub(crate) mod local;
mod manifest;
pub(crate) mod status;
pub(crate) mod table;
mod template;
pub(crate) mod usage;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::args::{Cli, Command, Options};
use crate::connect;
use crate::console::Console;
use crate::output::Report;

pub(crate) async fn run(command: Command, options: &Options, console: &Console) -> Result<Report> {
    let admin = || connect::admin(options, console);
    match command {
        Command::Status(arguments) => status::run(arguments, &admin().await?).await,
        Command::Limits(command) => limits::run(command, &admin().await?, console).await,
        Command::Reset(arguments) => adjust::reset(arguments, &admin().await?, console).await,
        Command::TopUp(arguments) => adjust::top_up(arguments, &admin().await?).await,
        Command::Access(command) => access::run(command, &admin().await?, console).await,
        Command::Entity(command) => entity::run(command, admin, console).await,
        Command::Capacity(arguments) => capacity::run(arguments, &admin().await?).await,
        Command::Usage(arguments) => usage::run(arguments, options, &admin().await?).await,
        Command::Audit(arguments) => audit::run(arguments, &admin().await?).await,
        Command::Table(command) => table::run(command, options, console).await,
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
