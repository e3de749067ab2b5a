//! `dynamo-limit`: an operator's command line for the table behind `tower-dynamo-limit`. `docs/cli.md` is its manual.
//!
//! Each command makes calls on the library's public API and gives a [`Report`](output::Report), which holds both its
//! text and its JSON.

mod commands;
mod connect;
mod console;
mod exit;
mod manifest;
mod options;
mod output;
mod target;
mod times;

use std::process::ExitCode;

use crate::commands::Cli;
use crate::console::Console;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, options } = Cli::read();
    let console = Console::new(&options);
    let report = console.watch(commands::run(command, &options, &console)).await;
    let exit = report.and_then(|report| console.print(&report).map(|()| report.exit));
    exit.unwrap_or_else(|error| console.print_error(&error)).into()
}
