//! From a file's fields to a manifest, or to all of their faults.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::SystemTime;

use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, Manifest, Scope};

use super::field::{DOT_HINT, Field};
use super::write::key;
use crate::input::Fault;
use crate::target::{scope, tier_scope};
use crate::times;

pub(super) struct Declared {
    pub(super) manifest: Manifest,
    /// Each tier that an entity is put on and that the file does not declare, with the faults if it is not stored.
    pub(super) other_tiers: BTreeMap<String, Vec<Fault>>,
    /// What is valid, and can be read in another way.
    pub(super) doubts: Vec<Fault>,
}

pub(super) fn read(root: &Field<'_>) -> Result<Declared, Vec<Fault>> {
    let name = root.value.get("name").map(|name| name.get_ref());
    let manifest = Manifest::new(name.and_then(|name| name.as_str()).unwrap_or_default());
    let mut reader = Reader {
        manifest,
        tiers: BTreeSet::new(),
        tiers_used: BTreeMap::new(),
        faults: Vec::new(),
        doubts: Vec::new(),
    };
    // With a default, a second file or an empty one would delete all that the first declared.
    if name.is_none() {
        reader.faults.push((0, "name: it is missing. Start the file with a line such as name = \"plans\"".into()));
    }
    reader.each(root.fields(), Reader::section);

    let Reader { manifest, tiers, mut tiers_used, faults, doubts } = reader;
    tiers_used.retain(|tier, _| !tiers.contains(tier));
    if faults.is_empty() { Ok(Declared { manifest, other_tiers: tiers_used, doubts }) } else { Err(faults) }
}

/// Whose limits a table of the file holds.
#[derive(Clone, Copy)]
enum Owner<'a> {
    Everyone,
    Tier(&'a str),
    Entity(&'a str),
}

struct Reader {
    manifest: Manifest,
    tiers: BTreeSet<String>,
    tiers_used: BTreeMap<String, Vec<Fault>>,
    faults: Vec<Fault>,
    doubts: Vec<Fault>,
}

impl Reader {
    /// Goes on after a fault, so that one run reports them all.
    fn each<'a>(
        &mut self,
        fields: Result<Vec<Field<'a>>, Fault>,
        mut read: impl FnMut(&mut Self, &Field<'a>) -> Result<(), Fault>,
    ) {
        match fields {
            Ok(fields) => {
                for field in fields {
                    let fault = read(self, &field).err();
                    self.faults.extend(fault);
                }
            }
            Err(fault) => self.faults.push(fault),
        }
    }

    /// Tries a declaration alone first, so that what the library finds wrong with it is laid at `field`.
    fn declare(&mut self, field: &Field<'_>, add: impl Fn(Manifest) -> Manifest) -> Result<(), Fault> {
        field.check(add(Manifest::new("one field")).validate())?;
        self.manifest = add(mem::replace(&mut self.manifest, Manifest::new("")));
        Ok(())
    }

    fn section(&mut self, field: &Field<'_>) -> Result<(), Fault> {
        match field.key {
            "name" => field.check(Manifest::new(field.text("plans")?).validate())?,
            "system" => self.policy(field, Owner::Everyone, None)?,
            "resources" => self.resources(field, Owner::Everyone),
            "tiers" => self.each(field.fields(), Self::tier),
            "entities" => {
                self.each(field.fields(), |this, entity| this.policy(entity, Owner::Entity(entity.key), None))
            }
            _ => {
                return Err(field.fault("unknown field: expected `name`, `system`, `resources`, `tiers` or `entities`"));
            }
        }
        Ok(())
    }

    fn tier(&mut self, table: &Field<'_>) -> Result<(), Fault> {
        // A tier may have no limit.
        self.declare(table, |manifest| manifest.limits(Scope::tier(table.key), []))?;
        self.tiers.insert(table.key.into());
        self.policy(table, Owner::Tier(table.key), None)
    }

    fn resources(&mut self, field: &Field<'_>, owner: Owner<'_>) {
        self.each(field.fields(), |this, resource| this.policy(resource, owner, Some(resource.key)));
    }

    fn policy(&mut self, table: &Field<'_>, owner: Owner<'_>, resource: Option<&str>) -> Result<(), Fault> {
        let scope = match owner {
            Owner::Everyone => scope(None, resource),
            Owner::Tier(tier) => tier_scope(tier, resource),
            Owner::Entity(entity) => scope(Some(entity), resource),
        };
        self.each(Ok(table.fields()?), |this, field| match (field.key, owner, resource) {
            ("limits", ..) => this.limits(field, &scope),
            ("access", ..) => this.access(field, &scope),
            ("resources", Owner::Tier(_) | Owner::Entity(_), None) => {
                this.resources(field, owner);
                Ok(())
            }
            (_, Owner::Entity(entity), None) => this.entity_field(field, entity),
            (_, Owner::Tier(_), None) => Err(unknown(field, "`limits`, `access` or `resources`")),
            _ => Err(unknown(field, "`limits` or `access`")),
        });
        Ok(())
    }

    fn entity_field(&mut self, field: &Field<'_>, entity: &str) -> Result<(), Fault> {
        match field.key {
            "tier" => {
                let tier = field.text("pro")?;
                let if_missing = field.fault(format!("tier {tier:?} is neither in this file nor in the table"));
                self.tiers_used.entry(tier.into()).or_default().push(if_missing);
                self.declare(field, |manifest| manifest.tier(entity, tier))
            }
            "time_zone" => {
                let zone = field.text("Europe/Paris")?;
                self.declare(field, |manifest| manifest.time_zone(entity, zone))
            }
            "billing_day" => {
                let day = field.number()?;
                self.declare(field, |manifest| manifest.billing_day(entity, day))
            }
            "billing_month" => {
                let month = field.number()?;
                self.declare(field, |manifest| manifest.billing_month(entity, month))
            }
            _ => Err(unknown(
                field,
                "`limits`, `access`, `resources`, `tier`, `time_zone`, `billing_day` or `billing_month`",
            )),
        }
    }

    fn limits(&mut self, table: &Field<'_>, scope: &Scope) -> Result<(), Fault> {
        let mut limits = Vec::new();
        self.each(table.fields(), |this, named| {
            // The name goes first, since one with a space or `=` in it would be read as part of the rule.
            named.check(Limit::unlimited(named.key).validate())?;
            let mut ends = Vec::new();
            this.each(named.items(), |this, field| {
                let text = format!("{}={}", field.key, field.text("100/min")?);
                let limit: Limit = field.check(text.parse())?;
                this.doubts.extend(Limit::likely_misreading(&text).map(|doubt| field.fault(doubt)));
                check_end(field, limit.expires_at(), &mut ends)?;
                limits.push(limit);
                Ok(())
            });
            Ok(())
        });
        self.declare(table, |manifest| manifest.limits(scope.clone(), limits.clone()))
    }

    fn access(&mut self, field: &Field<'_>, scope: &Scope) -> Result<(), Fault> {
        let mut ends = Vec::new();
        self.each(Ok(field.items()?), |this, field| {
            let (access, until) = field.check(access(field.text("disabled")?))?;
            check_end(field, until, &mut ends)?;
            this.declare(field, |manifest| match until {
                Some(until) => manifest.access_until(scope.clone(), access, until),
                None => manifest.access(scope.clone(), access),
            })
        });
        Ok(())
    }
}

fn access(text: &str) -> Result<(Access, Option<SystemTime>), String> {
    let (word, until) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [word, until, time] if until.eq_ignore_ascii_case("until") => (word, Some(times::moment(time)?)),
        _ => (text.trim(), None),
    };
    let known = [Access::Limited, Access::Disabled, Access::Exempt];
    match known.into_iter().find(|access| word.eq_ignore_ascii_case(&access.to_string())) {
        Some(access) => Ok((access, until)),
        None => Err(format!("{text:?} is not \"limited\", \"disabled\" or \"exempt\", with or without \"until TIME\"")),
    }
}

/// `earlier` has the ends of the same array's other items, and gains this one.
fn check_end(field: &Field<'_>, end: Option<SystemTime>, earlier: &mut Vec<Option<SystemTime>>) -> Result<(), Fault> {
    if earlier.contains(&end) {
        return Err(field.fault("each item of the array needs an `until` of its own, and only one may have none"));
    }
    earlier.push(end);
    end.map_or(Ok(()), |end| field.check(times::check_ahead(end)))
}

fn unknown(field: &Field<'_>, known: &str) -> Fault {
    let hint =
        if field.value.is_table() { DOT_HINT.into() } else { format!("a limit is written limits.{}", key(field.key)) };
    field.fault(format!("unknown field: expected {known} ({hint})"))
}
