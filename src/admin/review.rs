//! Finding what is valid in a manifest, and probably not what its author meant.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::vocabulary::Vocabulary;
use super::{Admin, Manifest};
use crate::model::slips::{is_slip, means_requests};
use crate::model::{Error, Id, Limit, Period, Scope};

/// Units that are taken to be meant even if nothing in the table uses them yet.
const USUAL_UNITS: [&str; 3] = ["tokens", "bytes", "cents"];
/// Each new name is compared with all that are known, so a large first apply has only its first names compared.
const MOST_COMPARED: usize = 500;

/// Something that will be stored as it was written, and is probably a mistake. It prints as a sentence that names the
/// likely meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    scope: Scope,
    message: String,
}

impl Warning {
    /// The first scope that has it.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Admin {
    /// Compares the names and units in `manifest` with those that the table uses: a limit that would count 1 for each
    /// request, `RPM` beside `rpm`, or an id that is one letter from another. It reads at most the first 4 MB of the
    /// table, and writes nothing.
    pub async fn review(&self, manifest: &Manifest) -> Result<Vec<Warning>, Error> {
        let scopes: Vec<_> = manifest.scopes().collect();
        let mut known = self.vocabulary(&scopes).await?;
        let stored_names = known.stored.iter().map(|(_, limit)| limit).chain(&known.in_code).map(Limit::name);
        let limit_names: BTreeSet<_> = stored_names.map(Id::stored).collect();

        let (mut warnings, mut said) = (Vec::new(), BTreeSet::new());
        let mut warn = |scope: &Scope, message: Option<String>| {
            let message = message.filter(|message| said.insert(message.clone()));
            warnings.extend(message.map(|message| Warning { scope: scope.clone(), message }));
        };
        let [mut entities, mut tiers, mut resources, mut limits] =
            [&known.entities, &known.tiers, &known.resources, &limit_names].map(Speller::new);
        for &scope in &scopes {
            if let Some(entity) = &scope.entity {
                let doubt =
                    entities.check("entity", entity).or_else(|| stranger(entity, manifest.sets_access(scope), &known));
                warn(scope, doubt);
            }
            warn(scope, scope.tier.as_ref().and_then(|tier| tiers.check("tier", tier)));
            warn(scope, scope.resource.as_ref().and_then(|resource| resources.check("resource", resource)));
            for limit in manifest.limits_at(scope) {
                warn(scope, limits.check("limit", &Id::stored(limit.name())));
            }
        }

        let declared =
            || scopes.iter().flat_map(|&scope| manifest.limits_at(scope).iter().map(move |limit| (scope, limit)));
        known.stored.extend(declared().map(|(scope, limit)| (scope.clone(), limit.clone())));
        let units = Units::new(&known);
        declared().for_each(|(scope, limit)| warn(scope, units.check(scope, limit)));
        Ok(warnings)
    }
}

/// Checks new names of one kind against those that are known, and against each other.
struct Speller<'a> {
    known: &'a BTreeSet<Id>,
    /// A known or checked name for each that differs only in case or in space around it.
    folded: BTreeMap<String, Id>,
    compared: BTreeSet<Id>,
}

impl<'a> Speller<'a> {
    fn new(known: &'a BTreeSet<Id>) -> Self {
        Self { known, folded: known.iter().map(|name| (fold(name), name.clone())).collect(), compared: BTreeSet::new() }
    }

    fn check(&mut self, kind: &str, name: &Id) -> Option<String> {
        let trimmed = name.as_str().trim_matches(is_invisible);
        if trimmed != name.as_str() {
            return Some(format!("{kind} {name:?} has space around it, so it is not {trimmed:?}. Did you mean that?"));
        }
        let mut meant =
            Some(&*self.folded.entry(fold(name)).or_insert_with(|| name.clone())).filter(|twin| *twin != name);
        if self.known.contains(name) {
            return None;
        }
        if meant.is_none() && self.compared.len() < MOST_COMPARED && self.compared.insert(name.clone()) {
            meant = self.known.iter().find(|known| is_slip(name.as_str(), known.as_str()));
        }
        meant.map(|meant| {
            format!("{kind} {name:?} is new, and has nothing to do with {meant:?}. Did you mean that one?")
        })
    }
}

fn fold(name: &Id) -> String {
    name.as_str().trim_matches(is_invisible).to_lowercase()
}

fn is_invisible(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
}

/// Limits are often stored ahead of a customer's first request. A block seldom is.
fn stranger(entity: &Id, sets_access: bool, known: &Vocabulary) -> Option<String> {
    let id = entity.as_str();
    let looked = if known.is_complete { "" } else { " in the part of the table that was read" };
    match () {
        () if known.entities.contains(entity) => None,
        () if known.tiers.contains(entity) => Some(format!(
            "{entity:?} is taken as a new entity, and has nothing to do with the tier. Did you mean the tier?"
        )),
        () if ["rps", "rpm", "rph", "rpd", "tpm"].contains(&id) => {
            Some(format!("{entity:?} is taken as an entity. To name a limit, write {id}=100/min"))
        }
        () => sets_access
            .then(|| format!("entity {entity:?} is not registered, and has no bucket or usage{looked}. Check the id")),
    }
}

/// What is known of units.
struct Units<'a> {
    known: &'a Vocabulary,
    /// By a limit's name, the scopes whose limit of that name has a unit.
    lenders: BTreeMap<&'a str, BTreeSet<&'a Scope>>,
    stored: BTreeSet<&'a str>,
}

impl<'a> Units<'a> {
    fn new(known: &'a Vocabulary) -> Self {
        let (mut lenders, mut stored) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for (scope, limit) in known.stored.iter().filter(|(_, limit)| limit.unit_name() != limit.name()) {
            lenders.entry(limit.name()).or_default().insert(scope);
            stored.insert(limit.unit_name());
        }
        Self { known, lenders, stored }
    }

    fn check(&self, scope: &Scope, limit: &Limit) -> Option<String> {
        let (name, unit) = (limit.name(), limit.unit_name());
        let is_in_code = |own: &Limit| own.unit_name() == unit || (name == unit && own.name() == name);
        let counts_nothing = matches!(limit.period(), Period::Unlimited | Period::Concurrent);
        if counts_nothing || self.known.costed.contains(unit) || self.known.in_code.iter().any(is_in_code) {
            return None;
        }
        let costed = || self.known.costed.iter().map(String::as_str);
        let usual = USUAL_UNITS.contains(&unit);
        let mut candidates = costed().chain(USUAL_UNITS).chain(self.stored.iter().copied().filter(|_| !usual));
        let effect = "so each request counts as 1";
        if name != unit {
            if let Some(meant) = candidates.find(|candidate| is_slip(unit, candidate)) {
                return Some(format!(
                    "limit {name:?} counts {unit:?}, which is not {meant:?}, {effect}. Did you mean `unit {meant}`?"
                ));
            }
            let meant = costed().next().filter(|_| !means_requests(unit))?;
            return Some(format!(
                "limit {name:?} counts {unit:?}, in which no request is known to have a cost, {effect}. Did you mean `unit {meant}`?"
            ));
        }
        if usual || means_requests(name) || self.may_inherit(scope, name) {
            return None;
        }
        let meant = candidates.find(|candidate| limit.seems_meant_for(candidate)).or_else(|| costed().next())?;
        Some(format!(
            "limit {name:?} has no unit, {effect}. Did you mean `unit {meant}`? If not, write `unit requests`"
        ))
    }

    /// Whether a limit that is stored at `scope` with no unit may get one from a wider scope, or from a child.
    fn may_inherit(&self, scope: &Scope, name: &str) -> bool {
        let Some(lenders) = self.lenders.get(name) else { return false };
        let is_parent = scope.entity.as_ref().is_some_and(|entity| self.known.parents.contains(entity));
        let is_wider = |other: &&&Scope| match (&other.tier, &other.resource) {
            (Some(_), _) => scope.entity.is_some(),
            (None, Some(own)) => {
                (scope.entity.is_some() || scope.tier.is_some())
                    && scope.resource.as_ref().is_none_or(|resource| resource == own)
            }
            (None, None) => *scope != Scope::system(),
        };
        // Those of entities come last.
        let mut shared = lenders.iter().take_while(|other| other.entity.is_none());
        is_parent
            || shared.any(|other| is_wider(&other))
            || (scope.resource.is_some() && lenders.contains(&Scope { resource: None, ..scope.clone() }))
    }
}
