//! `dynamo-limit`: an operator's command line for the table behind `tower-dynamo-limit`. `docs/cli.md` is its manual.
//!
//! Each command makes calls on the library's public API and gives a [`Report`](output::Report), which holds both its
//! text and its JSON. One whose result may be long prints it as it goes, through a [`Listing`](listing::Listing).

mod commands;
mod connect;
mod console;
mod exit;
mod input;
mod listing;
mod manifest;
mod options;
mod output;
mod progress;
mod roster;
#[cfg(feature = "serve")]
mod serve;
mod target;
mod times;

use std::process::ExitCode;

use tokio::runtime::Builder;

use crate::commands::Cli;
use crate::console::Console;

fn main() -> ExitCode {
    let cli = Cli::read();
    let (is_server, Cli { command, options }) = (cli.is_server(), cli);
    let console = Console::new(&options);
    let runtime =
        if is_server { Builder::new_multi_thread() } else { Builder::new_current_thread() }.enable_all().build();
    let report = runtime.map_err(Into::into).and_then(|runtime| {
        let run = commands::run(command, &options, &console);
        if is_server { runtime.block_on(run) } else { runtime.block_on(console.progress.watch(run)) }
    });
    let exit = report.and_then(|report| console.print(&report).map(|()| report.exit));
    exit.unwrap_or_else(|error| console.print_error(&error)).into()
}
