//! `access`: refusing or admitting everything in a scope.

use anyhow::Result;
use clap::Subcommand;
use tower_dynamo_limit::admin::{Access, Admin};

use super::limits::edit;
use crate::console::Console;
use crate::output::Report;
use crate::target::OneScope;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Refuse every request with 403. This wins over an exemption in any other scope
    Disable(OneScope),
    /// Admit every request, and charge nothing
    Exempt(OneScope),
    /// Undo `disable` or `exempt`, so that the limits apply again
    Restore(OneScope),
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    let (target, access, effect) = match command {
        Command::Disable(target) => (target, Access::Disabled, Some("Refuse every request")),
        Command::Exempt(target) => (target, Access::Exempt, Some("Lift every limit")),
        Command::Restore(target) => (target, Access::Limited, None),
    };
    let scope = target.scope()?;
    if let Some(effect) = effect {
        console.confirm(&[], &format!("{effect} of {scope}?"))?;
    }
    edit(admin, &scope, admin.set_access(scope.clone(), access)).await
}
