//! `access`: refusing or admitting everything in a scope.

use anyhow::Result;
use clap::Subcommand;
use tower_dynamo_limit::admin::{Access, Admin};

use super::limits::edit;
use crate::console::Console;
use crate::output::Report;
use crate::target::Level;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Refuse every request with 403. This wins over an exemption at any other level
    Disable(Level),
    /// Admit every request, and charge nothing
    Exempt(Level),
    /// Undo `disable` or `exempt`, so that the limits apply again
    Restore(Level),
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    let (level, access, effect) = match command {
        Command::Disable(level) => (level, Access::Disabled, Some("Refuse every request")),
        Command::Exempt(level) => (level, Access::Exempt, Some("Lift every limit")),
        Command::Restore(level) => (level, Access::Limited, None),
    };
    let scope = level.scope()?;
    if let Some(effect) = effect {
        console.confirm(&[], &format!("{effect} of {scope}?"))?;
    }
    edit(admin, &scope, admin.set_access(scope.clone(), access)).await
}
