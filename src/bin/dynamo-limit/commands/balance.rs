//! `balance`: what an entity has bought and not yet spent.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tower_dynamo_limit::admin::Admin;
use tower_dynamo_limit::{Error, Limit, LimitStatus};

use super::operation::{self, Once};
use crate::output::grid::Grid;
use crate::output::text::count;
use crate::output::{Report, standing};
use crate::target::Subject;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Add a purchase to a balance
    Add(Transfer),
    /// Take a purchase back. It may leave a debt
    Remove(Transfer),
    /// Show an entity's balances
    Get(Subject),
}

#[derive(Debug, Args)]
pub(crate) struct Transfer {
    /// The entity's id. `entity id` gives the one behind an API key
    #[arg(allow_negative_numbers = true)]
    entity: String,
    /// The balance, as a limit names it in `NAME=balance` or `fallback NAME`
    name: String,
    /// How many units, such as 500 or 1.5M
    #[arg(value_parser = Limit::parse_amount)]
    amount: u64,
    #[command(flatten)]
    once: Once,
}

pub(super) async fn run(command: Command, admin: &Admin) -> Result<Report> {
    match command {
        Command::Add(Transfer { entity, name, amount, once }) => {
            let (id, done) = (once.id(), format!("Added {} to balance {name:?}", count(amount)));
            transfer(&entity, &name, &id, admin.add_to_balance(&entity, &name, amount, &id), &done, admin).await
        }
        Command::Remove(Transfer { entity, name, amount, once }) => {
            let (id, done) = (once.id(), format!("Took {} from balance {name:?}", count(amount)));
            transfer(&entity, &name, &id, admin.take_from_balance(&entity, &name, amount, &id), &done, admin).await
        }
        Command::Get(subject) => {
            let entity = subject.id()?;
            let balances = admin.balances(&entity).await?;
            Ok(Report::new(json!(balances), grid(&balances).lines_or(format!("Entity {entity:?} has no balance."))))
        }
    }
}

async fn transfer(
    entity: &str,
    name: &str,
    id: &str,
    change: impl Future<Output = Result<bool, Error>>,
    done: &str,
    admin: &Admin,
) -> Result<Report> {
    let before = admin.balances(entity).await?;
    let names: Vec<_> = before.iter().map(|balance| balance.limit().name()).collect();
    let mut report = operation::report(id, change.await, done)?;
    if !names.contains(&name) {
        let others = if names.is_empty() { String::new() } else { format!(" beside {names:?}") };
        report.notes.push(format!(
            "entity {entity:?} had no balance {name:?}, so this starts one{others}. Check both names: only a limit that \
             names the balance can spend it"
        ));
    }
    // A failure now would invite a second purchase.
    report.json["balances"] = match admin.balances(entity).await {
        Ok(balances) => {
            report.lines.push(String::new());
            report.lines.extend(grid(&balances).lines());
            json!(balances)
        }
        Err(error) => {
            report.notes.push(format!("it is done, but the new balance cannot be read: {error}"));
            Value::Null
        }
    };
    Ok(report)
}

fn grid(balances: &[LimitStatus]) -> Grid {
    let mut grid = Grid::new(["ENTITY", "BALANCE", ">LEFT"]);
    for balance in balances {
        grid.row([balance.entity(), balance.limit().name(), &standing::left(balance)]);
    }
    grid
}
