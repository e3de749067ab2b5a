//! `entity delete`: removing one entity, or a whole customer.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Removal, RemovalPlan};

use crate::console::Console;
use crate::output::text::{count, counted};
use crate::output::{Report, entity};
use crate::target::Subject;

/// Of the entities below the one that is named, before the question.
const MOST_SHOWN: usize = 20;

#[derive(Debug, Args)]
#[command(after_help = "If it is cut short, run it again. Audit records always stay.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Also delete every entity below it
    #[arg(long)]
    recursive: bool,
    /// Also delete their buckets, balances and usage. It scans the table, and the entity need not be registered
    #[arg(long)]
    purge: bool,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(arguments: Arguments, admin: &Admin, console: &Console) -> Result<Report> {
    let Arguments { subject, recursive, purge, dry_run } = arguments;
    let id = subject.id()?;
    let removal = if recursive { Removal::new(&id).recursive() } else { Removal::new(&id) };
    let plan = admin.plan_removal(if purge { removal.purge() } else { removal }).await?;

    let mut report = plan.entity().map_or_else(|| Report::new(json!({"id": id}), [format!("id  {id}")]), entity::one);
    report.json["removal"] = json!({
        "done": !dry_run,
        "entities": Value::from_iter(plan.entities()),
        "bucket_items": plan.bucket_items(),
        "balance_items": plan.balance_items(),
        "usage_items": plan.usage_items(),
    });
    let below = plan.entities().skip(1).take(if dry_run { usize::MAX } else { MOST_SHOWN });
    report.lines.extend(below.map(|id| format!("  - {id}")));
    if plan.balance_items() > 0 {
        console.warn(["balances are deleted too, with any units that were bought and not spent"]);
    }
    let what = summary(&id, &plan, purge);
    if dry_run {
        report.lines.push(format!("This would delete {what}. Nothing was written."));
        return Ok(report);
    }
    console.confirm(&report.lines, &format!("Delete {what}?"))?;
    console.progress.in_steps("deletions", admin.remove(&plan)).await?;
    Ok(Report::new(report.json, [format!("Deleted {what}. Its requests are now limited like anyone's.")]))
}

fn summary(id: &str, plan: &RemovalPlan, is_purge: bool) -> String {
    let mut what = match plan.entities().count() - 1 {
        0 => format!("entity {id:?}, with its stored limits and access"),
        below => format!(
            "entity {id:?} and {} below it, with their stored limits and access",
            counted(below, "entity", "entities")
        ),
    };
    if is_purge {
        let [buckets, balances, usage] =
            [plan.bucket_items(), plan.balance_items(), plan.usage_items()].map(|items| count(items as u64));
        what += &format!(", and items of buckets ({buckets}), balances ({balances}) and usage ({usage})");
    }
    what
}
