//! `entity import`: registering and updating many entities from a file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, ImportPlan, RowChange};

use crate::console::Console;
use crate::exit::Exit;
use crate::listing::Listing;
use crate::output::grid::Grid;
use crate::output::policy::TAKES_EFFECT;
use crate::output::text::{count, counted};
use crate::output::{Report, audit};
use crate::roster::File;

/// Of the changes, before the question.
const MOST_SHOWN: usize = 20;
const COLUMNS: &str = "\
The columns, in any order, are `id` or `api_key`, and any of `parent`, `name`, `tier`, `cascade`, `time_zone`, `billing_day`,
`billing_month` and `metadata.KEY`. An empty cell clears its field, and a field with no column stays as it is. Entities that are
not in the file stay. If an import is cut short, run it again.";

#[derive(Debug, Args)]
#[command(after_help = COLUMNS)]
pub(crate) struct Arguments {
    /// A CSV file of up to 32 MB and 250,000 rows, or `-` for standard input
    file: PathBuf,
    /// Show every change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip a column that is none of an entity's fields. May be repeated
    #[arg(long, value_name = "HEADING")]
    ignore_column: Vec<String>,
}

pub(super) async fn run(
    Arguments { file, dry_run, ignore_column }: Arguments,
    admin: &Admin,
    console: &Console,
) -> Result<Report> {
    let plan = plan(File::open(&file)?, &ignore_column, admin).await?;
    let manifests: BTreeSet<_> = plan.changes().iter().filter_map(RowChange::manifest).collect();
    console.warn(manifests.iter().map(|name| {
        format!(
            "the file named {name:?} declares tiers or calendars that this changes, so its next apply will undo that"
        )
    }));
    let new = plan.changes().iter().filter(|change| change.is_new()).count();
    let (changed, unchanged) = (plan.changes().len() - new, plan.rows() - plan.changes().len());
    let json =
        json!({"rows": plan.rows(), "created": new, "updated": changed, "unchanged": unchanged, "done": !dry_run});
    let [new, changed, unchanged] = [new, changed, unchanged].map(|rows| count(rows as u64));
    let summary =
        format!("{}: {new} new, {changed} changed, {unchanged} unchanged.", counted(plan.rows(), "row", "rows"));

    if dry_run {
        let mut listing = Listing::under(console, &Report { json, ..Report::default() }, "changes", Grid::default());
        for change in plan.changes() {
            listing.push(|| change_json(change), |grid| add_rows(grid, change))?;
        }
        let mut report = listing.finish("No changes: the table agrees with the file.")?;
        report.lines.extend((!console.is_json).then(|| format!("{summary} Nothing was written.")));
        return Ok(report);
    }
    if plan.changes().is_empty() {
        return Ok(Report::new(json, [format!("{summary} The table agrees with the file.")]));
    }
    let mut shown = Grid::default();
    plan.changes().iter().take(MOST_SHOWN).for_each(|change| add_rows(&mut shown, change));
    let more = (plan.changes().len() > MOST_SHOWN).then(|| "  ... --dry-run shows them all".into());
    console.confirm(&Vec::from_iter(shown.lines().into_iter().chain(more)), &format!("{summary} Import them?"))?;
    console.progress.in_steps("changes", admin.import(&plan)).await?;
    Ok(Report::new(json, [summary, TAKES_EFFECT.into()]))
}

/// Fails with the faults of the cells together with those that only the table shows.
async fn plan(file: File, ignored: &[String], admin: &Admin) -> Result<ImportPlan> {
    let (roster, rows) = file.read(ignored)?;
    let plan = admin.plan_import(roster).await?;
    let faults = rows.faults_with(&plan);
    if faults.is_empty() { Ok(plan) } else { Err(file.0.stop(Exit::BadInput, faults)) }
}

fn add_rows(grid: &mut Grid, change: &RowChange) {
    if change.is_new() {
        grid.row(["  +", change.entity()]);
    }
    for (index, (field, old, new)) in change.fields().enumerate() {
        let [sign, entity] = if index == 0 { ["  ~", change.entity()] } else { ["", ""] };
        grid.row([sign, entity, &audit::change(field, old, new)]);
    }
}

fn change_json(change: &RowChange) -> Value {
    let before = change.fields().filter_map(|(field, old, _)| Some((field, old?)));
    let after = change.fields().filter_map(|(field, _, new)| Some((field, new?)));
    json!({"id": change.entity(), "new": change.is_new(), "before": Value::from_iter(before), "after": Value::from_iter(after)})
}
