//! Stored limits and access as text: what a scope holds, and how that changes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, StoredPolicy};

use super::grid::Grid;
use super::json;
use super::text::count;

pub(crate) const TAKES_EFFECT: &str = "Done. Each node follows within two seconds.";

/// One thing that a scope holds: a limit, or its access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting<'a> {
    pub(crate) value: String,
    pub(crate) manifest: Option<&'a str>,
}

/// By the limit's name, and with `None` for the access.
pub(crate) fn settings(policy: &StoredPolicy) -> BTreeMap<Option<&str>, Setting<'_>> {
    let access = Setting { value: policy.access().to_string(), manifest: policy.access_managed_by() };
    let access = (policy.access() != Access::Limited || access.manifest.is_some()).then_some((None, access));
    let limits = policy.limits().iter();
    let limits = limits
        .map(|limit| (Some(limit.name()), Setting { value: rule(limit), manifest: policy.managed_by(limit.name()) }));
    limits.chain(access).collect()
}

/// The limit without its name, and with commas between thousands. It parses back.
pub(crate) fn rule(limit: &Limit) -> String {
    let grouped = |text: String, (before, figure): (&str, u64)| {
        text.replacen(&format!("{before}{figure}"), &format!("{before}{}", count(figure)), 1)
    };
    let text = [("=", limit.amount()), (" burst ", limit.capacity())].into_iter().fold(limit.to_string(), grouped);
    text.split_once('=').map_or(&*text, |(_, rule)| rule).to_owned()
}

/// No limit's name has a bracket.
fn label(name: Option<&str>) -> &str {
    name.unwrap_or("(access)")
}

pub(crate) fn grid(policies: &[StoredPolicy]) -> Grid {
    let mut grid = Grid::new(["ENTITY", "RESOURCE", "LIMIT", "RULE", "MANIFEST"]);
    for policy in policies {
        let [entity, resource] =
            [policy.scope().entity_id(), policy.scope().resource_id()].map(|id| id.unwrap_or("(all)"));
        for (name, setting) in settings(policy) {
            grid.row([entity, resource, label(name), &setting.value, setting.manifest.unwrap_or("-")]);
        }
    }
    grid
}

/// A heading for the scope, and a line for each setting that differs. Empty if none does.
pub(crate) fn difference(before: &StoredPolicy, after: &StoredPolicy) -> Vec<String> {
    let (old, new, mut grid) = (settings(before), settings(after), Grid::default());
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (sign, change) = match (old.get(name), new.get(name)) {
            (None, Some(new)) => ("  +", new.value.clone()),
            (Some(old), None) => ("  -", old.value.clone()),
            (Some(old), Some(new)) if old != new => {
                let change =
                    if old.value == new.value { new.value.clone() } else { format!("{} -> {}", old.value, new.value) };
                ("  ~", change + if old.manifest == new.manifest { "" } else { " (managed by this file from now on)" })
            }
            _ => continue,
        };
        grid.row([sign, label(*name), &change]);
    }
    let mut lines = grid.lines();
    if !lines.is_empty() {
        lines.insert(0, format!("For {}:", after.scope()));
    }
    lines
}

pub(crate) fn difference_json(before: &StoredPolicy, after: &StoredPolicy) -> Value {
    json!({"before": json::policy(before), "after": json::policy(after)})
}
