//! `usage`: requests, refusals and units over time.

use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::admin::{Admin, Usage, UsageQuery};

use crate::console::Console;
use crate::listing::{self, Format, Listing};
use crate::output::Report;
use crate::output::text::{count, csv_cell};
use crate::output::usage::{Columns, NOTHING};
use crate::target::{Bare, Filter};
use crate::times::{self, DAY, HOUR, from_seconds, minute, seconds, stamp};

#[derive(Debug, Args)]
#[command(
    after_help = "With no --since it covers 24 hours, or 30 days with --daily. With no entity it scans the table."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Bare<Filter>,
    #[command(flatten)]
    range: times::Range,
    /// Give a row for each UTC day, in place of each hour
    #[arg(long)]
    daily: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(arguments: Arguments, admin: &Admin, console: &Console) -> Result<Report> {
    let Arguments { target, range, daily, format } = arguments;
    let is_csv = format.is_csv(console)?;
    let (step, steps) = if daily { (DAY, 30) } else { (HOUR, 24) };
    let (since, until) = range.bounds()?;
    let end = until.map_or_else(|| seconds(SystemTime::now()) + 1, seconds).next_multiple_of(step);
    let start = since.map_or(end.saturating_sub(step * steps), |since| seconds(since) / step * step);

    let query = UsageQuery::new(target.scope()?).since(from_seconds(start)).until(from_seconds(end));
    let rows = admin.usage(if daily { query.daily() } else { query }).await?;
    let columns = Columns::of(rows.iter().map(Usage::units));
    let figures = |row: &Usage| columns.figures(row.requests(), row.refusals(), row.units()).into_iter();
    if is_csv {
        let cells = |row: &Usage| {
            let labels = [stamp(row.start()), csv_cell(row.entity()), csv_cell(row.resource())];
            labels.into_iter().chain(figures(row).map(|figure| figure.to_string())).collect()
        };
        let header = columns.csv_header(&["start", "entity", "resource"]);
        return listing::csv(console, [header].into_iter().chain(rows.iter().map(cells)));
    }

    let (heading, length) = if daily { ("DAY (UTC)", "2030-01-31".len()) } else { ("HOUR (UTC)", usize::MAX) };
    let mut listing = Listing::new(console, columns.grid(&[heading, "ENTITY", "RESOURCE"], None));
    for row in &rows {
        let labels =
            || [minute(row.start()).chars().take(length).collect(), row.entity().into(), row.resource().into()];
        listing.push(|| json!(row), |grid| grid.row(labels().into_iter().chain(figures(row).map(count))))?;
    }
    let mut report = listing.finish(NOTHING)?;
    if !rows.is_empty() && !console.is_json {
        report.lines = [vec![String::new()], columns.chart(&rows, start..end, step)].concat();
    }
    Ok(report)
}
