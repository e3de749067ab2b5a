//! The shape of the source: which file may import which. Test modules and comments do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the top down. A folder may use those of its own row and of the rows below.
const LAYERS: [&[&str]; 9] = [
    &["middleware", "extract", "blocking", "admin", "telemetry"],
    &["limiter"],
    &["runtime"],
    &["dynamo"],
    &["protocol"],
    &["strategy"],
    &["policy"],
    &["ledger"],
    &["model"],
];

#[test]
fn no_files_of_the_cli_import_each_other_in_a_circle() {
    assert_none(Source::read("src/bin/dynamo-limit/main.rs").circles());
}

#[test]
fn no_files_of_the_library_import_each_other_in_a_circle() {
    assert_none(Source::read("src/lib.rs").circles());
}

#[test]
fn a_folder_uses_only_those_below_it() {
    let source = Source::read("src/lib.rs");
    let layer = |module: &Name| LAYERS.iter().position(|row| row.contains(&folder(module)));
    let unplaced = source.modules.keys().filter(|module| module.len() == 1 && layer(module).is_none());
    let upward = source.imports().filter(|(from, to)| layer(from).is_some() && layer(to) < layer(from));
    let upward = upward.map(|(from, to)| format!("{} uses {}", source.file(from), source.file(&to)));
    assert_none(unplaced.map(|module| format!("{} is in no layer", folder(module))).chain(upward));
}

#[test]
fn only_dynamo_names_the_aws_sdk() {
    assert_never_named(|folder, word| folder != "dynamo" && word.starts_with("aws_"));
}

#[test]
fn the_rules_name_no_runtime_or_clock() {
    assert_never_named(|folder, word| {
        matches!(folder, "protocol" | "strategy" | "policy" | "ledger")
            && matches!(word, "tokio" | "Instant" | "SystemTime")
    });
}

#[test]
fn the_ledger_has_no_floating_point() {
    assert_never_named(|folder, word| folder == "ledger" && (word.ends_with("f32") || word.ends_with("f64")));
}

#[test]
fn a_circle_is_found_through_re_exports_and_macros_but_not_through_tests() {
    let folder = tempfile::tempdir().unwrap();
    let circles = |c: &str| {
        fs::create_dir_all(folder.path().join("a")).unwrap();
        let files = [
            ("lib.rs", "mod a; mod c; pub use a::Renamed;"),
            ("a/mod.rs", "mod b; mod other; pub use {b::B as Renamed, other::Other};"),
            ("a/b.rs", "use super::super::c::{self}; pub struct B(c::C);"),
            ("a/other.rs", "pub struct Other;"),
            ("c.rs", c),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Source::read(folder.path().join("lib.rs")).circles()
    };
    for c in ["use crate::a::{Other, Renamed};", "fn f() { dbg!(crate::Renamed::new()); }", "use crate::a::b::*;"] {
        assert_eq!(circles(c), ["a/b.rs -> c.rs -> a/b.rs"], "{c}");
    }
    for c in ["use crate::a::Other;", "/// [`crate::Renamed`]\n#[cfg(test)] mod tests { use crate::Renamed; }"] {
        assert_none(circles(c));
    }
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(BTreeSet::from_iter(faults));
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[track_caller]
fn assert_never_named(is_banned: impl Fn(&str, &str) -> bool) {
    let source = Source::read("src/lib.rs");
    assert_none(source.modules.iter().flat_map(|(name, module)| {
        let banned = module.paths.iter().flatten().filter(|word| is_banned(folder(name), word));
        banned.map(|word| format!("{} names {word}", module.file))
    }));
}

/// The segments of a path. A module's name starts below the crate's root.
type Name = Vec<String>;

fn folder(module: &Name) -> &str {
    module.first().map_or("", String::as_str)
}

#[derive(Default)]
struct Module {
    file: String,
    /// Every path as it is written, down to single words and numbers.
    paths: Vec<Name>,
    /// What each `use` binds.
    bound: BTreeMap<String, Name>,
}

/// A crate, read as tokens, so that the paths inside macro calls count too.
struct Source {
    root: PathBuf,
    modules: BTreeMap<Name, Module>,
}

impl Source {
    fn read(top: impl AsRef<Path>) -> Self {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join(top);
        let mut source = Self { root: top.parent().unwrap().into(), modules: BTreeMap::new() };
        source.add(Name::new(), top.file_name().unwrap().to_str().unwrap().into(), None);
        source
    }

    fn add(&mut self, name: Name, file: String, inline: Option<TokenStream>) {
        let tokens = inline.unwrap_or_else(|| fs::read_to_string(self.root.join(&file)).unwrap().parse().unwrap());
        let mut module = Module { file, ..Module::default() };
        self.scan(&name, &mut module, tokens);
        self.modules.insert(name, module);
    }

    fn scan(&mut self, name: &Name, module: &mut Module, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let (mut rest, mut is_test) = (&tokens[..], false);
        while let [token, after @ ..] = rest {
            rest = match (token, after) {
                (_, [TokenTree::Group(attribute), after @ ..]) if is(token, "#") => {
                    let attribute = attribute.stream().to_string().replace(' ', "");
                    is_test |= attribute == "cfg(test)" || attribute.starts_with("cfg(all(test,");
                    rest = after;
                    continue;
                }
                _ if is(token, "pub") => {
                    rest = &after[usize::from(matches!(after, [TokenTree::Group(_), ..]))..];
                    continue;
                }
                (_, [_, _, after @ ..]) if is(token, "mod") && is_test => after,
                (_, [child, body, after @ ..]) if is(token, "mod") => {
                    let child = [&name[..], &[child.to_string()]].concat();
                    let (flat, nested) = (child.join("/") + ".rs", child.join("/") + "/mod.rs");
                    match body {
                        TokenTree::Group(body) => self.add(child, module.file.clone(), Some(body.stream())),
                        _ => self.add(child, if self.root.join(&flat).exists() { flat } else { nested }, None),
                    }
                    after
                }
                _ if is(token, "use") => module.path(Name::new(), after, true),
                (TokenTree::Ident(_) | TokenTree::Literal(_), _) => module.path(Name::new(), rest, false),
                (TokenTree::Group(group), _) => {
                    self.scan(name, module, group.stream());
                    after
                }
                _ => after,
            };
            is_test = false;
        }
    }

    fn file(&self, module: &Name) -> &str {
        &self.modules[module].file
    }

    /// The module that defines the item at `path`, as seen from `module`. A path that ends at a module names no item.
    fn definer(&self, mut module: Name, path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let child = [&module[..], &path[..1]].concat();
        match (first.as_str(), self.modules[&module].bound.get(first)) {
            ("crate", _) => module.clear(),
            ("super", _) => _ = module.pop(),
            ("self", _) => {}
            (_, bound) if self.modules.contains_key(&child) && (bound.is_none() || !rest.is_empty()) => module = child,
            // Not `use time::time`, say, which would lead back to itself.
            (_, Some(bound)) if bound[0] != *first || self.modules.contains_key(&child) => {
                return self.definer(module, &[bound, rest].concat());
            }
            _ => return Some(module),
        }
        self.definer(module, rest)
    }

    /// Each module, with each module of another file whose items it names.
    fn imports(&self) -> impl Iterator<Item = (&Name, Name)> {
        self.modules.iter().flat_map(move |(from, module)| {
            let paths = module.paths.iter().filter(|path| path.len() > 1);
            let used = paths.filter_map(|path| self.definer(from.clone(), path));
            used.filter(|to| self.file(to) != module.file).map(move |to| (from, to))
        })
    }

    /// The shortest circle through each file, each circle named once.
    fn circles(&self) -> Vec<String> {
        let edges = BTreeSet::from_iter(self.imports().map(|(from, to)| (self.file(from), self.file(&to))));
        let circle = |start| {
            let (mut trails, mut seen, mut next) = (vec![vec![start]], BTreeSet::new(), 0);
            loop {
                let mut trail: Vec<&str> = trails.get(next)?.clone();
                let last = *trail.last()?;
                if edges.contains(&(last, start)) {
                    let least = (0..trail.len()).min_by_key(|&at| trail[at])?;
                    trail.rotate_left(least);
                    return Some(format!("{} -> {}", trail.join(" -> "), trail[0]));
                }
                let onward = edges.iter().filter(|(from, to)| *from == last && seen.insert(*to));
                trails.extend(onward.map(|(_, to)| [&trail[..], &[to]].concat()));
                next += 1;
            }
        };
        Vec::from_iter(BTreeSet::from_iter(self.modules.values().filter_map(|module| circle(&module.file))))
    }
}

impl Module {
    /// Notes the path or the tree of paths that starts `tokens`, and gives what follows it.
    fn path<'a>(&mut self, mut path: Name, tokens: &'a [TokenTree], is_use: bool) -> &'a [TokenTree] {
        match tokens {
            [TokenTree::Group(tree), rest @ ..] if tree.delimiter() == Delimiter::Brace => {
                for branch in Vec::from_iter(tree.stream()).split(|token| is(token, ",")) {
                    self.path(path.clone(), branch, is_use);
                }
                rest
            }
            [word, rest @ ..] => {
                path.extend((path.is_empty() || !is(word, "self")).then(|| word.to_string()));
                let alias = match rest {
                    [a, b, rest @ ..] if is(a, ":") && is(b, ":") => return self.path(path, rest, is_use),
                    [keyword, alias, ..] if is(keyword, "as") => alias.to_string(),
                    _ => path[path.len() - 1].clone(),
                };
                if is_use && alias != "*" {
                    self.bound.insert(alias, path.clone());
                }
                self.paths.push(path);
                rest
            }
            [] => tokens,
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}
