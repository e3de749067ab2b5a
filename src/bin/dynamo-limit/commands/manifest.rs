//! `limits plan`, `apply` and `export`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Difference, Manifest, StoredPolicy};

use super::review::review;
use crate::console::Console;
use crate::exit::Exit;
use crate::manifest::{self, File};
use crate::output::Report;
use crate::output::policy::{Change, TAKES_EFFECT, is_tier};
use crate::output::settings::{settings, tier_manifest};
use crate::output::text::{count, counted};

const FIRST_NAME: &str = "limits";
/// One with more lines than this may not fit the screen, so it ends with a summary.
const LONG_PLAN: usize = 20;

pub(super) async fn plan(file: &Path, exit_code: bool, admin: &Admin, console: &Console) -> Result<Report> {
    let (_, differences) = read_and_plan(file, admin, console).await?;
    let exit = if exit_code && !differences.is_empty() { Exit::Differs } else { Exit::Success };
    let report = report(&differences, "Nothing was written. `limits apply` makes these changes.", console);
    Ok(Report { exit, ..report })
}

pub(super) async fn apply(file: &Path, admin: &Admin, console: &Console) -> Result<Report> {
    let (manifest, planned) = read_and_plan(file, admin, console).await?;
    if planned.is_empty() {
        return Ok(report(&planned, "", console));
    }
    console.confirm(&lines(&planned), "Make these changes?")?;
    let applied = console.progress.in_steps("scopes", admin.apply(&manifest)).await?;
    let mut report = report(&applied, TAKES_EFFECT, console);
    if console.asks() && applied == planned {
        report.lines = vec![TAKES_EFFECT.into()];
    }
    Ok(report)
}

async fn read_and_plan(file: &Path, admin: &Admin, console: &Console) -> Result<(Manifest, Vec<Difference>)> {
    let manifest = File::open(file)?.manifest(admin, console).await?;
    let differences = admin.plan(&manifest).await?;
    if !differences.is_empty() {
        review(&manifest, admin, console).await;
    }
    Ok((manifest, differences))
}

fn change(difference: &Difference) -> Change<'_> {
    Change::new(Some(difference.before()), difference.after())
}

fn lines(differences: &[Difference]) -> Vec<String> {
    let mut lines: Vec<_> = differences.iter().flat_map(|one| change(one).lines()).collect();
    if lines.len() > LONG_PLAN {
        let counts: Vec<_> = differences.iter().map(|one| change(one).counts()).collect();
        let [added, changed, deleted] = [0, 1, 2].map(|kind| counts.iter().map(|counts| counts[kind] as u64).sum());
        let (scopes, [added, changed, deleted]) =
            (counted(differences.len(), "scope", "scopes"), [added, changed, deleted].map(count));
        lines.push(format!("In {scopes}, settings added: {added}, changed: {changed}, deleted: {deleted}."));
    }
    lines
}

fn report(differences: &[Difference], closing: &str, console: &Console) -> Report {
    if console.is_json {
        return Report { json: differences.iter().map(|one| change(one).json()).collect(), ..Report::default() };
    }
    let closing = if differences.is_empty() { "No changes: the table agrees with the file." } else { closing };
    Report::new(Value::Null, lines(differences).into_iter().chain([closing.into()]))
}

pub(super) async fn export(name: Option<String>, admin: &Admin) -> Result<Report> {
    let policies = everything(admin).await?;
    let all = policies.iter().flat_map(|stored| settings(stored).into_values());
    let mut names: BTreeSet<_> = all.filter_map(|setting| setting.manifest).collect();
    names.extend(policies.iter().filter_map(tier_manifest));
    let name = match name.as_deref() {
        Some(name) => name,
        None if names.len() > 1 => {
            return Err(Exit::BadInput.because(format!("files named {names:?} were applied: choose with --name")));
        }
        None => names.first().copied().unwrap_or(FIRST_NAME),
    };
    Manifest::new(name).validate()?;

    let is_own = |manifest: Option<&str>| manifest.is_none_or(|manifest| manifest == name);
    let mut sections = Vec::new();
    for stored in &policies {
        let mut own = settings(stored);
        own.retain(|_, setting| is_own(setting.manifest));
        if !own.is_empty() || (is_tier(stored.scope()) && is_own(tier_manifest(stored))) {
            sections.push((stored.scope(), own));
        }
    }
    let lines = manifest::write(name, &sections);
    let mut report = Report::new(json!({"name": name, "toml": lines.join("\n") + "\n"}), lines);
    names.remove(name);
    report.notes.extend(names.iter().map(|other| format!("what the file named {other:?} manages is left out")));
    Ok(report)
}

/// Every scope that holds something: the system's and the resources', then the tiers', then the entities'.
pub(super) async fn everything(admin: &Admin) -> Result<Vec<StoredPolicy>> {
    let mut policies = admin.policies().await?;
    // An entity whose calendar was taken away keeps only a note of the move.
    policies.retain(|stored| !settings(stored).is_empty());
    let first_entity = policies.partition_point(|stored| stored.scope().entity_id().is_none());
    policies.splice(first_entity..first_entity, admin.tiers().await?);
    Ok(policies)
}
