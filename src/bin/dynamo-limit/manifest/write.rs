//! From stored limits to a file that reads back as the same.

use tower_dynamo_limit::admin::Scope;

use crate::output::text::escaped;

/// A scope and its settings: each limit's name and rule, and `None` with the access.
pub(crate) type Section<'a> = (&'a Scope, Vec<(Option<&'a str>, String)>);

pub(crate) fn write(name: &str, sections: &[Section<'_>]) -> Vec<String> {
    let mut lines = vec![format!("name = {}", string(name))];
    for (scope, settings) in sections {
        let entity = scope.entity_id().map(|id| format!("entities.{}", key(id)));
        let resource = scope.resource_id().map(|id| format!("resources.{}", key(id)));
        let path = entity.into_iter().chain(resource).reduce(|entity, resource| format!("{entity}.{resource}"));
        lines.extend([String::new(), format!("[{}]", path.as_deref().unwrap_or("system"))]);
        lines.extend(settings.iter().map(|(limit, value)| match limit {
            Some(limit) => format!("limits.{} = {}", key(limit), string(value)),
            None => format!("access = {}", string(value)),
        }));
    }
    lines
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
