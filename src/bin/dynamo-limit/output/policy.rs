//! Stored policies as text: what a scope holds, and how that changes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Scope, StoredPolicy};

use super::grid::Grid;
use super::json;
use super::settings::{Settings, Topic, settings, tier_manifest};

pub(crate) const TAKES_EFFECT: &str = "Done. Each node follows within two seconds.";

/// Whether it is a tier's own scope, which exists even if it holds nothing.
pub(crate) fn is_tier(scope: &Scope) -> bool {
    scope.tier_id().is_some() && scope.resource_id().is_none()
}

/// The scope's entity or tier, for a column of entities.
pub(crate) fn owner(scope: &Scope) -> Option<String> {
    scope.tier_id().map(|tier| format!("(tier {tier})")).or(scope.entity_id().map(String::from))
}

/// The parts of an entity's calendar that are set.
pub(crate) fn calendar(zone: Option<&str>, day: Option<u32>, month: Option<u32>) -> Vec<String> {
    let zone = zone.map(|zone| format!("time zone {zone}"));
    let day = day.map(|day| format!("billing day {day}"));
    let month = month.map(|month| format!("billing month {month}"));
    [zone, day, month].into_iter().flatten().collect()
}

pub(crate) fn grid(policies: &[StoredPolicy]) -> Grid {
    grid_by("ENTITY", owner, policies)
}

pub(crate) fn tier_grid(policies: &[StoredPolicy]) -> Grid {
    grid_by("TIER", |scope| scope.tier_id().map(String::from), policies)
}

fn grid_by(heading: &str, owner: fn(&Scope) -> Option<String>, policies: &[StoredPolicy]) -> Grid {
    let mut grid = Grid::new([heading, "RESOURCE", "LIMIT", "RULE", "MANIFEST"]);
    policies.iter().for_each(|policy| add_rows_by(&mut grid, owner, policy));
    grid
}

pub(crate) fn add_rows(grid: &mut Grid, policy: &StoredPolicy) {
    add_rows_by(grid, owner, policy);
}

fn add_rows_by(grid: &mut Grid, owner: fn(&Scope) -> Option<String>, policy: &StoredPolicy) {
    let owner = owner(policy.scope()).unwrap_or_else(|| "(all)".into());
    let (resource, settings) = (policy.scope().resource_id().unwrap_or("(all)"), settings(policy));
    if settings.is_empty() && is_tier(policy.scope()) {
        grid.row([&owner, resource, "(none)", "-", tier_manifest(policy).unwrap_or("-")]);
    }
    for ((topic, _), setting) in settings {
        grid.row([&owner, resource, &topic.label(), &setting.value, setting.manifest.unwrap_or("-")]);
    }
}

/// One scope before and after a change. A side is `None` while the scope is a tier that does not exist.
pub(crate) struct Change<'a> {
    scope: &'a Scope,
    before: Option<&'a StoredPolicy>,
    after: Option<&'a StoredPolicy>,
}

impl<'a> Change<'a> {
    pub(crate) fn new(before: Option<&'a StoredPolicy>, after: &'a StoredPolicy) -> Self {
        let exists = |policy: &&StoredPolicy| !(is_tier(policy.scope()) && policy.is_empty());
        Self { scope: after.scope(), before: before.filter(exists), after: Some(after).filter(exists) }
    }

    /// A heading for the scope, and a line for each setting that differs. Empty if nothing does.
    pub(crate) fn lines(&self) -> Vec<String> {
        let [old, new] = [self.before, self.after].map(|side| side.map(settings).unwrap_or_default());
        let mut grid = Grid::default();
        for key @ (topic, _) in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let (sign, change) = match (old.get(key), new.get(key)) {
                (None, Some(new)) => ("  +", new.value.clone()),
                (Some(old), None) => ("  -", old.value.clone()),
                (Some(old), Some(new)) if old.value != new.value => ("  ~", format!("{} -> {}", old.value, new.value)),
                (Some(old), Some(new)) if old != new => {
                    ("  ~", format!("{} (managed by this file from now on)", new.value))
                }
                _ => continue,
            };
            grid.row([sign, &topic.label(), &change]);
        }
        let (scope, mut lines) = (self.scope, grid.lines());
        let heading = match (self.before, self.after) {
            (None, Some(_)) => format!("For {scope}, which is new"),
            (Some(_), None) => format!("For {scope}, which is deleted"),
            (Some(old), Some(new)) if tier_manifest(old) != tier_manifest(new) => match tier_manifest(new) {
                Some(_) => format!("For {scope}, which this file manages from now on"),
                None => format!("For {scope}, which stays for what others have stored in it"),
            },
            _ if lines.is_empty() => return lines,
            _ => format!("For {scope}"),
        };
        lines.insert(0, heading + if lines.is_empty() { "." } else { ":" });
        lines
    }

    /// How many settings it adds, changes and deletes.
    pub(crate) fn counts(&self) -> [usize; 3] {
        let [old, new] = [self.before, self.after].map(|side| side.map(settings).unwrap_or_default());
        let changed = new.iter().filter(|(key, setting)| old.get(key).is_some_and(|old| old != *setting)).count();
        let only_in =
            |one: &Settings<'_>, other: &Settings<'_>| one.keys().filter(|key| !other.contains_key(key)).count();
        [only_in(&new, &old), changed, only_in(&old, &new)]
    }

    pub(crate) fn json(&self) -> Value {
        json!({"before": self.before.map(json::policy), "after": self.after.map(json::policy)})
    }

    /// For a change by hand: a warning for each changed setting that a file declares.
    pub(crate) fn notes(&self) -> Vec<String> {
        let [old, new] = [self.before, self.after].map(|side| side.map(settings).unwrap_or_default());
        let mut notes = Vec::new();
        for (key @ (topic, _), setting) in &old {
            if let Some(manifest) = setting.manifest.filter(|_| new.get(key) != Some(setting)) {
                let article = if matches!(topic, Topic::Limit(_)) { "" } else { "the " };
                let what = format!("{article}{}", topic.name());
                notes.push(format!("the file named {manifest:?} declares {what}, so its next apply will undo this"));
            }
        }
        notes.dedup();
        notes
    }
}
