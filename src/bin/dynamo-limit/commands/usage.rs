//! `usage`: requests, refusals and units over time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::admin::{Admin, Usage, UsageQuery};

use crate::exit::Exit;
use crate::options::Options;
use crate::output::grid::Grid;
use crate::output::text::{count, csv_cell};
use crate::output::{Report, chart};
use crate::target::Filter;
use crate::times::{self, DAY, HOUR, from_seconds, seconds, span, stamp};

const MOST_COLUMNS: u64 = 60;
const NOTHING: &str =
    "No usage in this time. An app records it only with `record_usage`, and by default writes it once a minute.";

#[derive(Debug, Args)]
#[command(
    after_help = "With no --since it covers 24 hours, or 30 days with --daily. With no entity it scans the table."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    range: times::Range,
    /// Give a row for each UTC day, in place of each hour
    #[arg(long)]
    daily: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

pub(super) async fn run(arguments: Arguments, options: &Options, admin: &Admin) -> Result<Report> {
    let Arguments { filter, range, daily, csv } = arguments;
    // clap misses a conflict with a global option that comes before the command.
    if csv && options.json {
        return Err(Exit::BadInput.because("choose one of --csv and --json"));
    }
    let (step, steps) = if daily { (DAY, 30) } else { (HOUR, 24) };
    let (since, until) = range.bounds()?;
    let end = until.map_or_else(|| seconds(SystemTime::now()) + 1, seconds).next_multiple_of(step);
    let start = since.map_or(end.saturating_sub(step * steps), |since| seconds(since) / step * step);

    let query = UsageQuery::new(filter.scope()?).since(from_seconds(start)).until(from_seconds(end));
    let rows = admin.usage(if daily { query.daily() } else { query }).await?;
    let sheet = Sheet { units: rows.iter().flat_map(|row| row.units().keys()).collect(), rows: &rows };
    let lines = match () {
        () if csv => sheet.csv()?,
        () if rows.is_empty() => vec![NOTHING.into()],
        () => [sheet.grid(daily), sheet.chart(start..end, step)].join(&String::new()),
    };
    Ok(Report::new(json!(rows), lines))
}

/// The rows, with a column of figures for requests, for refusals and for each unit.
struct Sheet<'a> {
    rows: &'a [Usage],
    units: BTreeSet<&'a String>,
}

impl Sheet<'_> {
    /// A unit may itself be called `requests`.
    fn names(&self) -> impl Iterator<Item = String> {
        ["requests".into(), "refusals".into()].into_iter().chain(self.units.iter().map(|unit| format!("units.{unit}")))
    }

    fn figures(&self, row: &Usage) -> Vec<u64> {
        let units = self.units.iter().map(|unit| row.units().get(*unit).copied().unwrap_or(0));
        [row.requests(), row.refusals()].into_iter().chain(units).collect()
    }

    fn grid(&self, daily: bool) -> Vec<String> {
        let (heading, length) =
            if daily { ("DAY (UTC)", "2030-01-31".len()) } else { ("HOUR (UTC)", "2030-01-31 09:00".len()) };
        let figures = self.names().map(|name| format!(">{}", name.to_uppercase()));
        let mut grid = Grid::new([heading, "ENTITY", "RESOURCE"].map(String::from).into_iter().chain(figures));
        for row in self.rows {
            let start = stamp(row.start()).replace('T', " ").chars().take(length).collect();
            let labels = [start, row.entity().into(), row.resource().into()];
            grid.row(labels.into_iter().chain(self.figures(row).into_iter().map(count)));
        }
        grid.lines()
    }

    /// The sum of all rows over `times`, in seconds.
    fn chart(&self, times: Range<u64>, step: u64) -> Vec<String> {
        let length = times.end.saturating_sub(times.start).max(step);
        let width = (length / step).div_ceil(MOST_COLUMNS) * step;
        let mut series = vec![vec![0_u64; length.div_ceil(width) as usize]; self.names().count()];
        for row in self.rows {
            let column = (seconds(row.start()).saturating_sub(times.start) / width) as usize;
            let cells = series.iter_mut().filter_map(|values| values.get_mut(column));
            cells.zip(self.figures(row)).for_each(|(cell, figure)| *cell = cell.saturating_add(figure));
        }
        let (start, width) = (stamp(from_seconds(times.start)), span(std::time::Duration::from_secs(width)));
        let mut grid = Grid::new(["", ">TOTAL", ">PEAK", &format!("EACH {width} FROM {start}")]);
        for (name, values) in self.names().zip(series) {
            let total = values.iter().fold(0, |total: u64, value| total.saturating_add(*value));
            grid.row([name, count(total), count(values.iter().copied().max().unwrap_or(0)), chart::sparkline(&values)]);
        }
        grid.lines()
    }

    fn csv(&self) -> Result<Vec<String>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let names = self.names().map(|name| csv_cell(&name));
        writer.write_record(["start", "entity", "resource"].map(String::from).into_iter().chain(names))?;
        for row in self.rows {
            let labels = [stamp(row.start()), csv_cell(row.entity()), csv_cell(row.resource())];
            writer.write_record(labels.into_iter().chain(self.figures(row).iter().map(u64::to_string)))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?.lines().map(String::from).collect())
    }
}
