//! `report`: who uses most, who is near a budget, and what one customer used.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tower_dynamo_limit::LimitStatus;
use tower_dynamo_limit::admin::{Admin, TopQuery, UsageTotal};

use crate::console::Console;
use crate::exit::Exit;
use crate::listing::{self, Format, Listing};
use crate::output::chart::{bar, sparkline};
use crate::output::grid::Grid;
use crate::output::settings::rule;
use crate::output::text::{count, csv_cell};
use crate::output::usage::{Columns, NOTHING};
use crate::output::{Report, standing};
use crate::target::{Subject, scope};
use crate::times::{self, DAY, HOUR, from_seconds, seconds, span, stamp};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Rank entities by requests, refusals or a unit. It scans the table
    #[command(after_help = "With no --since it covers 24 hours. An entity's figures include those of all below it.")]
    Top(Top),
    /// List the quotas and sessions that are nearly spent. It scans the table
    Budgets {
        /// List those of which at least this share is spent
        #[arg(long, value_name = "PERCENT", default_value = "80", value_parser = percent)]
        over: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Show what an organisation and each of its keys used in a billing period or a month
    #[command(
        after_help = "By default it covers the running billing period, by the entity's time zone and billing day."
    )]
    Statement(Statement),
}

#[derive(Debug, Args)]
pub(crate) struct Top {
    /// `requests`, `refusals`, or a unit such as `tokens`
    #[arg(long, value_name = "FIGURE", default_value = "requests")]
    by: String,
    /// How many entities to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Only this resource
    #[arg(long, short)]
    resource: Option<String>,
    /// Leave out the entities that have a parent
    #[arg(long)]
    parents_only: bool,
    #[command(flatten)]
    range: times::Range,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
pub(crate) struct Statement {
    #[command(flatten)]
    subject: Subject,
    /// Only this resource
    #[arg(long, short)]
    resource: Option<String>,
    /// The billing period before the running one
    #[arg(long, group = "period")]
    previous: bool,
    /// The billing period that this UTC date or RFC 3339 time is in
    #[arg(long, group = "period", value_name = "TIME", value_parser = times::moment)]
    on: Option<SystemTime>,
    /// A calendar month in UTC, such as 2030-01
    #[arg(long, group = "period", value_parser = times::month)]
    month: Option<Range<SystemTime>>,
    #[command(flatten)]
    format: Format,
}

fn percent(text: &str) -> Result<u32, &'static str> {
    text.trim_end_matches('%').parse().map_err(|_| "write a whole percentage, such as 80")
}

pub(super) async fn run(command: Command, admin: &Admin, console: &Console) -> Result<Report> {
    match command {
        Command::Top(arguments) => top(arguments, admin, console).await,
        Command::Budgets { over, format } => budgets(over, format.is_csv(console)?, admin, console).await,
        Command::Statement(arguments) => statement(arguments, admin, console).await,
    }
}

async fn top(arguments: Top, admin: &Admin, console: &Console) -> Result<Report> {
    let Top { by, count, resource, parents_only, range, format } = arguments;
    let (is_csv, (since, until)) = (format.is_csv(console)?, range.bounds()?);
    let end = until.map_or_else(|| seconds(SystemTime::now()) + 1, seconds).next_multiple_of(HOUR);
    let times = from_seconds(since.map_or(end.saturating_sub(DAY), seconds) / HOUR * HOUR)..from_seconds(end);
    if times.is_empty() {
        return Err(Exit::BadInput.because("--since is in the future"));
    }

    let query = resource.iter().fold(TopQuery::new(times.clone()).count(count as usize), TopQuery::resource);
    let query = if parents_only { query.parents_only() } else { query };
    let (query, if_empty) = match by.to_lowercase().as_str() {
        "requests" => {
            let check = resource.iter().map(|resource| format!(" Check that the resource is called {resource:?}."));
            (query, check.fold(NOTHING.to_owned(), |text, check| text + &check))
        }
        "refusals" => (query.by_refusals(), "No refusal is on record for this time.".into()),
        _ => {
            let unit = by.strip_prefix("units.").unwrap_or(&by);
            (
                query.by_unit(unit),
                format!("No use of the unit {unit:?} in this time. `report top` shows which units there are."),
            )
        }
    };
    let (step, totals) = (query.step(), admin.top(query).await?);
    let trend = format!("{} EACH {}", by.to_uppercase(), span(step));
    let mut json = period_json(&times, resource.as_deref(), step);
    json["by"] = by.into();
    let head = Report::new(json, [format!("From {} to {}.", stamp(times.start), stamp(times.end)), String::new()]);
    Totals { head, trend, if_empty, is_tree: false }.print(&totals, is_csv, console)
}

async fn statement(arguments: Statement, admin: &Admin, console: &Console) -> Result<Report> {
    let Statement { subject, resource, previous, on, month, format } = arguments;
    let (entity, is_csv) = (subject.id()?, format.is_csv(console)?);
    let mut period = match month {
        Some(month) => month,
        None => admin.billing_period(&entity, on.unwrap_or_else(SystemTime::now)).await?,
    };
    if previous {
        period = admin.billing_period(&entity, period.start - Duration::from_secs(1)).await?;
    }
    let statement = admin.statement(scope(Some(&entity), resource.as_deref()), period.clone()).await?;

    let mut lines =
        vec![format!("Entity {entity:?} from {} to {}.", stamp(period.start), stamp(period.end)), String::new()];
    let hours = statement.hours();
    if !hours.is_empty() {
        let columns = Columns::of(hours.iter().map(|hour| hour.units()));
        lines.extend(columns.chart(hours, seconds(period.start)..seconds(period.end), DAY));
        lines.push(String::new());
    }
    let head = Report::new(period_json(&period, resource.as_deref(), Duration::from_secs(DAY)), lines);
    let totals = Totals { head, trend: "REQUESTS EACH 1d".into(), if_empty: String::new(), is_tree: true };
    let mut report = totals.print(statement.totals(), is_csv, console)?;
    report.notes.extend(hours.is_empty().then(|| format!("entity {entity:?} has no usage on record for this time")));
    Ok(report)
}

fn period_json(times: &Range<SystemTime>, resource: Option<&str>, step: Duration) -> Value {
    json!({"start": stamp(times.start), "end": stamp(times.end), "resource": resource, "step_seconds": step.as_secs()})
}

/// How to print a row for each of some entities.
struct Totals {
    head: Report,
    /// The heading of the trends.
    trend: String,
    if_empty: String,
    /// Whether each row comes after its parent's.
    is_tree: bool,
}

impl Totals {
    fn print(self, totals: &[UsageTotal], is_csv: bool, console: &Console) -> Result<Report> {
        let columns = Columns::of(totals.iter().map(UsageTotal::units));
        let figures =
            |total: &UsageTotal| columns.figures(total.requests(), total.refusals(), total.units()).into_iter();
        if is_csv {
            let period = ["start", "end"].map(|field| self.head.json[field].as_str().unwrap_or_default().to_owned());
            let cells = |total: &UsageTotal| {
                let labels =
                    [Some(total.entity()), total.name(), total.parent()].map(|text| csv_cell(text.unwrap_or_default()));
                period
                    .clone()
                    .into_iter()
                    .chain(labels)
                    .chain(figures(total).map(|figure| figure.to_string()))
                    .collect()
            };
            let header = columns.csv_header(&["start", "end", "entity", "name", "parent"]);
            return listing::csv(console, [header].into_iter().chain(totals.iter().map(cells)));
        }

        let headings = &["ENTITY", "NAME", "PARENT"][..if self.is_tree { 2 } else { 3 }];
        let mut listing = Listing::under(console, &self.head, "entities", columns.grid(headings, Some(self.trend)));
        let mut ancestors = Vec::new();
        for total in totals {
            let depth = ancestors.iter().position(|id| Some(*id) == total.parent()).filter(|_| self.is_tree);
            ancestors.truncate(depth.map_or(0, |parent| parent + 1));
            let row = |grid: &mut Grid| {
                let [name, parent] = [total.name(), total.parent()].map(|text| text.unwrap_or("-").to_owned());
                let labels =
                    ["  ".repeat(ancestors.len()) + total.entity(), name, parent].into_iter().take(headings.len());
                grid.row(labels.chain(figures(total).map(count)).chain([sparkline(total.trend())]));
            };
            listing.push(|| total_json(total), row)?;
            ancestors.push(total.entity());
        }
        listing.finish(&self.if_empty)
    }
}

fn total_json(total: &UsageTotal) -> Value {
    json!({
        "entity": total.entity(),
        "name": total.name(),
        "parent": total.parent(),
        "requests": total.requests(),
        "refusals": total.refusals(),
        "units": total.units(),
        "trend": total.trend(),
    })
}

async fn budgets(over: u32, is_csv: bool, admin: &Admin, console: &Console) -> Result<Report> {
    let statuses = admin.budgets_over(over).await?;
    let used = |status: &LimitStatus| standing::used(status).saturating_add(status.debt());
    if is_csv {
        let header = ["entity", "resource", "limit", "unit", "amount", "used", "remaining", "full_in_seconds"];
        let cells = |status: &LimitStatus| {
            let limit = status.limit();
            let labels = [status.entity(), status.resource(), limit.name(), limit.unit_name()].map(csv_cell);
            let figures = [limit.capacity(), used(status), status.remaining(), status.full_in().as_secs()];
            labels.into_iter().chain(figures.map(|figure| figure.to_string())).collect()
        };
        return listing::csv(console, [header.map(String::from).into()].into_iter().chain(statuses.iter().map(cells)));
    }
    let grid = Grid::new(["ENTITY", "RESOURCE", "LIMIT", "RULE", "USED", ">LEFT", ">FULL IN", "SET AT"]);
    let mut listing = Listing::new(console, grid);
    for status in &statuses {
        let json = || {
            let mut json = json!(status);
            json["used"] = used(status).into();
            json
        };
        let (limit, source) = (status.limit(), standing::source(status.source()));
        let row = |grid: &mut Grid| {
            let (share, left) = (bar(used(status), limit.capacity()), standing::left(status));
            grid.row([
                status.entity(),
                status.resource(),
                limit.name(),
                &rule(limit),
                &share,
                &left,
                &span(status.full_in()),
                source,
            ]);
        };
        listing.push(json, row)?;
    }
    listing.finish(&format!("No budget is {over}% spent."))
}
