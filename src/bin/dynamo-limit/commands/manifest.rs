//! `limits plan`, `apply` and `export`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Difference, Manifest, StoredPolicy};

use crate::console::Console;
use crate::exit::Exit;
use crate::manifest::{self, File};
use crate::output::Report;
use crate::output::policy::{Change, TAKES_EFFECT, is_tier};
use crate::output::settings::{settings, tier_manifest};

const FIRST_NAME: &str = "limits";

pub(super) async fn plan(file: &Path, exit_code: bool, admin: &Admin) -> Result<Report> {
    let differences = admin.plan(&File::open(file)?.manifest(admin).await?).await?;
    let exit = if exit_code && !differences.is_empty() { Exit::Differs } else { Exit::Success };
    Ok(Report { exit, ..report(&differences, "Nothing was written. `limits apply` makes these changes.") })
}

pub(super) async fn apply(file: &Path, admin: &Admin, console: &Console) -> Result<Report> {
    let manifest = File::open(file)?.manifest(admin).await?;
    let planned = admin.plan(&manifest).await?;
    if planned.is_empty() {
        return Ok(report(&planned, ""));
    }
    console.confirm(&lines(&planned), "Make these changes?")?;
    let applied = admin.apply(&manifest).await.context("the file may be applied in part, so apply it again")?;
    let mut report = report(&applied, TAKES_EFFECT);
    if console.asks() && applied == planned {
        report.lines = vec![TAKES_EFFECT.into()];
    }
    Ok(report)
}

fn change(difference: &Difference) -> Change<'_> {
    Change::new(Some(difference.before()), difference.after())
}

fn lines(differences: &[Difference]) -> Vec<String> {
    differences.iter().flat_map(|one| change(one).lines()).collect()
}

fn report(differences: &[Difference], closing: &str) -> Report {
    let json = Value::from_iter(differences.iter().map(|one| change(one).json()));
    let closing = if differences.is_empty() { "No changes: the table agrees with the file." } else { closing };
    Report::new(json, lines(differences).into_iter().chain([closing.into()]))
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
