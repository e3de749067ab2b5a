//! `capacity`: who is using a resource now.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::LimitStatus;
use tower_dynamo_limit::admin::Admin;
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;

use crate::console::Console;
use crate::listing::Listing;
use crate::output::grid::Grid;
use crate::output::text::count;
use crate::output::{Report, chart, standing};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The resource
    #[arg(long, short, default_value = DEFAULT_RESOURCE)]
    resource: String,
    /// Leave out the entities that have a parent
    #[arg(long)]
    parents_only: bool,
}

pub(super) async fn run(
    Arguments { resource, parents_only }: Arguments,
    admin: &Admin,
    console: &Console,
) -> Result<Report> {
    let capacity = admin.capacity(&resource).await?;
    let capacity = if parents_only { capacity.parents_only() } else { capacity };

    let (mut grid, mut totals) = (Grid::new(["LIMIT", ">ENTITIES", "USED", ">LEFT", ">CAPACITY"]), Vec::new());
    for total in capacity.totals() {
        let bar = chart::bar(total.used(), total.capacity());
        grid.row([
            total.name().into(),
            count(total.entities()),
            bar,
            count(total.remaining()),
            count(total.capacity()),
        ]);
        totals.push(json!({
            "name": total.name(),
            "entities": total.entities(),
            "capacity": total.capacity(),
            "used": total.used(),
            "remaining": total.remaining(),
        }));
    }
    let lines = if totals.is_empty() { Vec::new() } else { [grid.lines(), vec![String::new()]].concat() };
    let head = Report::new(json!({"resource": resource, "totals": totals}), lines);

    let mut statuses: Vec<_> = capacity.statuses().iter().collect();
    statuses.sort_by(|a, b| share_used(b).total_cmp(&share_used(a)));
    let mut listing = Listing::under(console, &head, "limits", standing::grid([]));
    for status in statuses {
        listing.push(|| json!(status), |grid| standing::add_row(grid, status))?;
    }
    listing.finish(&format!("No entity has lately used resource {resource:?}."))
}

fn share_used(status: &LimitStatus) -> f64 {
    standing::used(status) as f64 / status.limit().capacity().max(1) as f64
}
