//! `access`: refusing or admitting everything in a scope.

use anyhow::Result;
use clap::{Args, Subcommand};
use tower_dynamo_limit::admin::{Access, Admin};

use super::edit::edit;
use super::review::{by_hand, review};
use crate::console::Console;
use crate::output::Report;
use crate::target::{Bare, OneScope};
use crate::times::{Expiry, stamp};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Refuse every request with 403. This wins over an exemption in any other scope
    Disable(Arguments),
    /// Admit every request, and charge nothing
    Exempt(Arguments),
    /// Undo `disable` or `exempt`, so that the limits apply again
    Restore(Bare<OneScope>),
}

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Bare<OneScope>,
    #[command(flatten)]
    expiry: Expiry,
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    let (Arguments { target, expiry }, access, effect) = match command {
        Command::Disable(arguments) => (arguments, Access::Disabled, "Refuse every request"),
        Command::Exempt(arguments) => (arguments, Access::Exempt, "Lift every limit"),
        Command::Restore(target) => {
            let scope = target.scope()?;
            review(&by_hand().access(scope.clone(), Access::Limited), admin, console).await;
            return edit(admin, &scope, admin.set_access(scope.clone(), Access::Limited)).await;
        }
    };
    let scope = target.scope()?;
    let until = expiry.end()?.map(|end| format!(" until {}", stamp(end))).unwrap_or_default();
    review(&by_hand().access(scope.clone(), access), admin, console).await;
    console.confirm(&[], &format!("{effect} of {scope}{until}?"))?;
    // `--for` counts from the answer.
    match expiry.end()? {
        Some(end) => edit(admin, &scope, admin.set_access_until(scope.clone(), access, end)).await,
        None => edit(admin, &scope, admin.set_access(scope.clone(), access)).await,
    }
}
