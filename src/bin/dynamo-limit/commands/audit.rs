//! `audit`: who changed what.

use std::ops::Bound::{Excluded, Included, Unbounded};

use anyhow::Result;
use clap::Args;
use tower_dynamo_limit::admin::Admin;

use crate::console::Console;
use crate::listing::Listing;
use crate::output::{Report, audit};
use crate::target::{Bare, ScopeFilter};
use crate::times::Range;

#[derive(Debug, Args)]
#[command(after_help = "The oldest change comes first. With no entity it scans the table.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Bare<ScopeFilter>,
    #[command(flatten)]
    range: Range,
}

pub(super) async fn run(Arguments { target, range }: Arguments, admin: &Admin, console: &Console) -> Result<Report> {
    let (since, until) = range.bounds()?;
    let times = (since.map_or(Unbounded, Included), until.map_or(Unbounded, Excluded));
    let mut listing = Listing::new(console, audit::grid());
    for record in admin.audit(target.scope()?, times).await? {
        listing.push(|| audit::json(&record), |grid| audit::add_rows(grid, &record))?;
    }
    listing.finish("No change is on record.")
}
