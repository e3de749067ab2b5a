//! From a file to a manifest, or to all of its faults, each with its line and field.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use toml::de::{DeTable, DeValue};
use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, Manifest, Scope};

use super::write::key;
use crate::exit::Exit;
use crate::target::scope;

const LONGEST_QUOTE: usize = 80;
const DOT_HINT: &str = "a name with a dot in it needs quotes";

/// `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<Manifest> {
    let mut bytes = Vec::new();
    let (file, read) = match path.to_str() {
        Some("-") => ("standard input".into(), io::stdin().read_to_end(&mut bytes)),
        _ => (path.display().to_string(), fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))),
    };
    read.map_err(|error| Exit::BadInput.because(format!("{file}: {error}")))?;
    parse(&bytes).map_err(|mut faults| {
        faults.sort();
        let line = |at: usize| 1 + bytes.iter().take(at).filter(|byte| **byte == b'\n').count();
        Exit::BadInput
            .because_of_all(faults.iter().map(|(at, fault)| format!("{file}:{}: {fault}", line(*at))).collect())
    })
}

/// The offset in the file, and what is wrong there.
type Fault = (usize, String);

fn parse(bytes: &[u8]) -> Result<Manifest, Vec<Fault>> {
    let text = str::from_utf8(bytes).map_err(|error| vec![(error.valid_up_to(), "save the file as UTF-8".into())])?;
    let root = DeTable::parse(text).map_err(|error| {
        // There is no field yet, so the line stands for it.
        let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let line = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default().trim();
        vec![(at, format!("`{}`: {}", &line[..line.floor_char_boundary(LONGEST_QUOTE)], error.message()))]
    })?;
    let root = DeValue::Table(root.into_inner());
    let mut reader = Reader::default();
    reader.file(&Field { key: "", path: String::new(), at: 0, value: &root });
    if !reader.faults.is_empty() {
        return Err(reader.faults);
    }
    let manifest = Manifest::new(reader.name);
    let manifest = reader.limits.into_iter().fold(manifest, |manifest, (scope, limits)| manifest.limits(scope, limits));
    Ok(reader.access.into_iter().fold(manifest, |manifest, (scope, access)| manifest.access(scope, access)))
}

struct Field<'a> {
    key: &'a str,
    path: String,
    at: usize,
    value: &'a DeValue<'a>,
}

#[derive(Default)]
struct Reader {
    name: String,
    limits: Vec<(Scope, Vec<Limit>)>,
    access: Vec<(Scope, Access)>,
    faults: Vec<Fault>,
}

impl Reader {
    fn file(&mut self, root: &Field<'_>) {
        // With a default, a second file or an empty one would delete all that the first declared.
        if root.value.get("name").is_none() {
            self.faults.push((0, "name: it is missing. Start the file with a line such as name = \"plans\"".into()));
        }
        for field in self.fields(root) {
            match field.key {
                "name" => self.name(&field),
                "system" => self.policy(&field, None, None),
                "resources" => self.resources(&field, None),
                "entities" => self.fields(&field).iter().for_each(|entity| self.policy(entity, Some(entity.key), None)),
                _ => self.fault(&field, "unknown field: expected `name`, `system`, `resources` or `entities`"),
            }
        }
    }

    fn name(&mut self, field: &Field<'_>) {
        if let Some(name) = self.text(field, "\"plans\"") {
            self.check(field, Manifest::new(name).validate());
            self.name = name.into();
        }
    }

    fn resources(&mut self, field: &Field<'_>, entity: Option<&str>) {
        self.fields(field).iter().for_each(|resource| self.policy(resource, entity, Some(resource.key)));
    }

    fn policy(&mut self, table: &Field<'_>, entity: Option<&str>, resource: Option<&str>) {
        let has_resources = entity.is_some() && resource.is_none();
        for field in self.fields(table) {
            match field.key {
                "limits" => self.limits(&field, scope(entity, resource)),
                "access" => self.access(&field, scope(entity, resource)),
                "resources" if has_resources => self.resources(&field, entity),
                _ => {
                    let known =
                        if has_resources { "`limits`, `access` or `resources`" } else { "`limits` or `access`" };
                    let hint = if field.value.is_table() {
                        DOT_HINT.into()
                    } else {
                        format!("a limit is written limits.{}", key(field.key))
                    };
                    self.fault(&field, format!("unknown field: expected {known} ({hint})"));
                }
            }
        }
    }

    fn limits(&mut self, field: &Field<'_>, scope: Scope) {
        let limits: Vec<_> = self.fields(field).iter().filter_map(|limit| self.limit(limit)).collect();
        self.check(field, Manifest::new("one scope").limits(scope.clone(), limits.clone()).validate());
        self.limits.push((scope, limits));
    }

    fn limit(&mut self, field: &Field<'_>) -> Option<Limit> {
        let rule = self.text(field, "\"100/min\"")?;
        // The name goes first, since one with a space or `=` in it would be read as part of the rule.
        self.check(field, Limit::unlimited(field.key).validate())?;
        self.check(field, format!("{}={rule}", field.key).parse())
    }

    fn access(&mut self, field: &Field<'_>, scope: Scope) {
        let Some(text) = self.text(field, "\"disabled\"") else { return };
        let known = [Access::Limited, Access::Disabled, Access::Exempt];
        match known.into_iter().find(|access| text.trim().eq_ignore_ascii_case(&access.to_string())) {
            Some(access) => self.access.push((scope, access)),
            None => self.fault(field, format!("{text:?} is not \"limited\", \"disabled\" or \"exempt\"")),
        }
    }

    fn fields<'a>(&mut self, table: &Field<'a>) -> Vec<Field<'a>> {
        let Some(entries) = table.value.as_table() else {
            self.fault(table, format!("expected a table, found {}", table.value.type_str()));
            return Vec::new();
        };
        let prefix = if table.path.is_empty() { String::new() } else { format!("{}.", table.path) };
        let fields = entries.iter().map(|(name, value)| Field {
            key: name.get_ref(),
            path: prefix.clone() + &key(name.get_ref()),
            at: name.span().start,
            value: value.get_ref(),
        });
        fields.collect()
    }

    fn text<'a>(&mut self, field: &Field<'a>, example: &str) -> Option<&'a str> {
        if !field.value.is_str() {
            let hint = if field.value.is_table() { format!(" ({DOT_HINT})") } else { String::new() };
            self.fault(field, format!("expected a string such as {example}, found {}{hint}", field.value.type_str()));
        }
        field.value.as_str()
    }

    fn check<T>(&mut self, field: &Field<'_>, result: Result<T, tower_dynamo_limit::Error>) -> Option<T> {
        result.map_err(|error| self.fault(field, error)).ok()
    }

    fn fault(&mut self, field: &Field<'_>, fault: impl Display) {
        self.faults.push((field.at, format!("{}: {fault}", field.path)));
    }
}
