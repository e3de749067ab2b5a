//! `limits plan`, `apply` and `export`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Difference, Manifest};

use crate::console::Console;
use crate::exit::Exit;
use crate::manifest::{self, Section};
use crate::output::Report;
use crate::output::policy::{self, TAKES_EFFECT};

const FIRST_NAME: &str = "limits";

pub(super) async fn plan(file: &Path, exit_code: bool, admin: &Admin) -> Result<Report> {
    let differences = admin.plan(&manifest::read(file)?).await?;
    let exit = if exit_code && !differences.is_empty() { Exit::Differs } else { Exit::Success };
    Ok(Report { exit, ..report(&differences, "Nothing was written. `limits apply` makes these changes.") })
}

pub(super) async fn apply(file: &Path, admin: &Admin, console: &Console) -> Result<Report> {
    let manifest = manifest::read(file)?;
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

fn lines(differences: &[Difference]) -> Vec<String> {
    differences.iter().flat_map(|one| policy::difference(one.before(), one.after())).collect()
}

fn report(differences: &[Difference], closing: &str) -> Report {
    let json = Value::from_iter(differences.iter().map(|one| policy::difference_json(one.before(), one.after())));
    let closing = if differences.is_empty() { "No changes: the table agrees with the file." } else { closing };
    Report::new(json, lines(differences).into_iter().chain([closing.into()]))
}

pub(super) async fn export(name: Option<String>, admin: &Admin) -> Result<Report> {
    let policies = admin.policies().await?;
    let settings = policies.iter().flat_map(|stored| policy::settings(stored).into_values());
    let mut names: BTreeSet<_> = settings.filter_map(|setting| setting.manifest).collect();
    let name = match name.as_deref() {
        Some(name) => name,
        None if names.len() > 1 => {
            return Err(Exit::BadInput.because(format!("files named {names:?} were applied: choose with --name")));
        }
        None => names.first().copied().unwrap_or(FIRST_NAME),
    };
    Manifest::new(name).validate()?;

    let sections = policies.iter().map(|stored| {
        let own = policy::settings(stored).into_iter().filter(|(_, one)| one.manifest.is_none_or(|own| own == name));
        (stored.scope(), own.map(|(limit, one)| (limit, one.value)).collect())
    });
    let sections: Vec<_> = sections.filter(|(_, settings): &Section<'_>| !settings.is_empty()).collect();
    let lines = manifest::write(name, &sections);
    let mut report = Report::new(json!({"name": name, "toml": lines.join("\n") + "\n"}), lines);
    names.remove(name);
    report.notes.extend(names.iter().map(|other| format!("what the file named {other:?} manages is left out")));
    Ok(report)
}
