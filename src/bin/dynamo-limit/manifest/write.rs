//! From stored limits to a file that reads back as the same.

use std::collections::BTreeMap;

use tower_dynamo_limit::admin::Scope;

use crate::output::settings::{Settings, Topic};
use crate::output::text::escaped;

pub(crate) fn write(name: &str, sections: &[(&Scope, Settings<'_>)]) -> Vec<String> {
    let mut lines = vec![format!("name = {}", string(name))];
    for (scope, settings) in sections {
        lines.extend([String::new(), format!("[{}]", path(scope))]);
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for ((topic, _), setting) in settings {
            let is_number = matches!(topic, Topic::BillingDay | Topic::BillingMonth);
            topics.entry(*topic).or_default().push(if is_number {
                setting.value.clone()
            } else {
                string(&setting.value)
            });
        }
        for (topic, values) in topics {
            let prefix = if matches!(topic, Topic::Limit(_)) { "limits." } else { "" };
            let value = if values.len() == 1 { values.concat() } else { format!("[{}]", values.join(", ")) };
            lines.push(format!("{prefix}{} = {value}", key(topic.name())));
        }
    }
    lines
}

fn path(scope: &Scope) -> String {
    let ids = [("tiers", scope.tier_id()), ("entities", scope.entity_id()), ("resources", scope.resource_id())];
    let parts: Vec<_> = ids.into_iter().filter_map(|(table, id)| Some(format!("{table}.{}", key(id?)))).collect();
    if parts.is_empty() { "system".into() } else { parts.join(".") }
}

/// A key as TOML spells it.
pub(super) fn key(text: &str) -> String {
    let is_bare = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { text.into() } else { string(text) }
}

/// The `toml` crate leaves some control characters as they are, and an export may be printed to a terminal.
fn string(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped(&text, |character| format!("\\U{:08X}", u32::from(character))))
}
