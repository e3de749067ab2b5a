//! Queries and scans, one page at a time. Only operators make them.

use std::convert::Infallible;
use std::ops::RangeInclusive;

use super::audit_item::{AUDIT, TIER_AUDIT};
use super::entry_item::CHILD;
use super::expression::Expression;
use super::failure::attempt;
use super::keys::{join, split};
use super::record::{Attributes, PK, SK, text};
use super::terms_item::{MEMBER, TERMS};
use super::timer_item::TIMER;
use super::usage_item::{CASCADED, USAGE, USAGE_PARTS, hour};
use super::{Key, Keys, Record, Store};
use crate::ledger::Image;
use crate::ledger::time::Nanos;
use crate::model::{AuditRecord, BucketId, BucketKind, Counts, Entry, Failure, Id, Scope, UsageKey};

/// The items to list.
#[derive(Debug)]
pub(crate) enum Listing {
    /// Those of one partition whose sort keys are from the first of these to the second.
    Query(String, Option<(String, String)>),
    /// Those whose partition key starts with any of these. It reads the whole table.
    Scan(Vec<String>),
    /// The same, and only their keys.
    ScanKeys(Vec<String>),
}

/// Where the next page starts.
#[derive(Clone, Debug)]
pub(crate) struct Cursor(Attributes);

#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) found: Vec<Found>,
    pub(crate) unreadable: Vec<Unreadable>,
    /// The items that the table read for this page, wanted or not.
    pub(crate) examined: u64,
    /// An empty page may have one.
    pub(crate) next: Option<Cursor>,
}

/// A listed item of a known kind that is corrupt, or of a newer format.
#[derive(Debug)]
pub(crate) struct Unreadable {
    /// The entity and the resource that its key names.
    pub(crate) scope: Scope,
    pub(crate) cause: Failure,
}

/// A listed item.
#[derive(Debug)]
pub(crate) enum Found {
    /// What one of a scope's two items holds.
    Entry(Box<Entry>),
    /// An entity below another, or on a tier.
    Child(Id),
    /// A part of the permits for this resource.
    Permits(Id),
    /// With its end.
    Timer(BucketId, Nanos),
    Audit(Box<AuditRecord>),
    /// With the epoch and the index, unless it is shard 0.
    Shard(BucketId, Option<(u64, u16)>, Box<Image>),
    /// Any item of a [`Listing::ScanKeys`].
    Key(Key),
    /// With its TTL.
    Usage(UsageKey, Counts, u64),
}

impl Keys {
    /// Every policy, entity and tier.
    pub(crate) fn all_entries(&self) -> Listing {
        Listing::Scan(self.entry_prefixes())
    }

    /// The policies of one entity for single resources.
    pub(crate) fn entries_of(&self, entity: &Id) -> [Listing; 2] {
        let scope = Scope::of_entity(entity);
        [beside(self.policy(&scope), "resource"), beside(self.terms(&scope), "terms")]
    }

    pub(crate) fn children_of(&self, entity: &Id) -> Listing {
        beside(self.policy(&Scope::of_entity(entity)), CHILD)
    }

    pub(crate) fn all_tiers(&self) -> Listing {
        Listing::Scan(vec![self.prefix(&[TERMS, "t"])])
    }

    pub(crate) fn overrides_of(&self, tier: &Id) -> Listing {
        beside(self.terms(&Scope::of_tier(tier, None)), "terms")
    }

    pub(crate) fn members_of(&self, tier: &Id) -> Listing {
        beside(self.terms(&Scope::of_tier(tier, None)), MEMBER)
    }

    /// At least the audit records that `scope` covers.
    pub(crate) fn audit_of(&self, scope: &Scope) -> Listing {
        match scope.entity.as_ref().or(scope.tier.as_ref()) {
            Some(_) => Listing::Query(self.audit_partition(scope), None),
            None => Listing::Scan(vec![self.prefix(&[AUDIT]), self.prefix(&[TIER_AUDIT])]),
        }
    }

    /// The audit records of `scope` itself. For an entity or a tier, those of its resources too.
    pub(crate) fn audit_at(&self, scope: &Scope) -> Listing {
        Listing::Query(self.audit_partition(scope), None)
    }

    /// The shards of these entities' buckets, with their shadows and permits.
    pub(crate) fn shards_of(&self, entities: &[Id]) -> Listing {
        let prefixes = |entity: &Id| ["b", "h", "c"].map(|kind| self.prefix(&[kind, entity.as_str()]));
        Listing::Scan(entities.iter().flat_map(prefixes).collect())
    }

    /// Every policy, entity, tier and timer.
    pub(crate) fn entries_and_timers(&self) -> Listing {
        Listing::Scan([self.entry_prefixes(), vec![self.prefix(&[TIMER])]].concat())
    }

    /// The shards of every enforced bucket for a resource, and perhaps those of the pools.
    pub(crate) fn all_shards(&self, with_pools: bool) -> Listing {
        Listing::Scan(["b"].into_iter().chain(with_pools.then_some("p")).map(|kind| self.prefix(&[kind])).collect())
    }

    /// Every item in which a name is used: policies, entities, tiers, shards and usage.
    pub(crate) fn all_names(&self) -> Listing {
        Listing::Scan([self.entry_prefixes(), ["b", "p", USAGE].map(|kind| self.prefix(&[kind])).into()].concat())
    }

    /// The items that hold entities, and their policies.
    pub(crate) fn all_entities(&self) -> Listing {
        Listing::Scan(vec![self.prefix(&["e"])])
    }

    /// The keys of all that requests have left behind.
    pub(crate) fn all_remnants(&self) -> Listing {
        Listing::ScanKeys(self.remnant_prefixes())
    }

    /// One listing for each part.
    pub(crate) fn usage_of(&self, entity: &Id, starts: RangeInclusive<u64>) -> impl Iterator<Item = Listing> {
        // `$` is the character after `#`.
        let range = (hour(*starts.start()), hour(*starts.end()) + "$");
        (0..USAGE_PARTS).map(move |part| Listing::Query(self.usage_partition(entity, part), Some(range.clone())))
    }

    pub(crate) fn all_usage(&self) -> Listing {
        Listing::Scan(vec![self.prefix(&[USAGE])])
    }

    fn entry_prefixes(&self) -> Vec<String> {
        vec![self.policy(&Scope::system()).pk, self.prefix(&["r"]), self.prefix(&["e"]), self.prefix(&[TERMS])]
    }
}

/// The items in the partition of `key` whose sort keys have `kind` as their first of several parts.
fn beside(key: Key, kind: &str) -> Listing {
    // `$` is the character after `#`.
    Listing::Query(key.pk, Some((join([kind, ""]), format!("{kind}$"))))
}

impl Store {
    pub(crate) async fn page(&self, listing: &Listing, from: Option<&Cursor>) -> Result<Page, Failure> {
        let (mut wanted, from) = (Expression::default(), from.map(|cursor| cursor.0.clone()));
        let is_of_keys = matches!(listing, Listing::ScanKeys(_));
        let (items, examined, last) = match listing {
            Listing::Query(partition, range) => {
                wanted.require_equal(PK, text(partition));
                if let Some((first, last)) = range {
                    let (sk, first, last) = (wanted.name(SK), wanted.value(text(first)), wanted.value(text(last)));
                    wanted.require(format!("{sk} BETWEEN {first} AND {last}"));
                }
                let call = self.client.query().table_name(&self.table).consistent_read(true);
                let call = call.set_key_condition_expression(wanted.condition()).set_exclusive_start_key(from);
                let (names, values) = wanted.into_placeholders();
                let call = call.set_expression_attribute_names(names).set_expression_attribute_values(values);
                let Ok(output) = attempt(&self.table, call.send(), |_| None::<Infallible>).await?;
                (output.items, output.scanned_count, output.last_evaluated_key)
            }
            Listing::Scan(prefixes) | Listing::ScanKeys(prefixes) => {
                let pk = wanted.name(PK);
                let tests = prefixes.iter().map(|prefix| format!("begins_with({pk}, {})", wanted.value(text(prefix))));
                let call = self.client.scan().table_name(&self.table).consistent_read(true);
                let call = call.filter_expression(tests.collect::<Vec<_>>().join(" OR ")).set_exclusive_start_key(from);
                let call = call.set_projection_expression(is_of_keys.then(|| format!("{pk}, {}", wanted.name(SK))));
                let (names, values) = wanted.into_placeholders();
                let call = call.set_expression_attribute_names(names).set_expression_attribute_values(values);
                let Ok(output) = attempt(&self.table, call.send(), |_| None::<Infallible>).await?;
                (output.items, output.scanned_count, output.last_evaluated_key)
            }
        };
        let (mut found, mut unreadable) = (Vec::new(), Vec::new());
        for item in items.ok_or_else(|| self.empty_reply())? {
            if is_of_keys {
                found.extend(Key::of(&item).map(Found::Key));
                continue;
            }
            match Record(item).identify() {
                Some((_, Ok(item))) => found.push(item),
                Some((scope, Err(cause))) => unreadable.push(Unreadable { scope, cause }),
                None => {}
            }
        }
        let next = last.filter(|key| !key.is_empty()).map(Cursor);
        Ok(Page { found, unreadable, examined: examined.unsigned_abs().into(), next })
    }
}

impl Record {
    /// The scope that the key names, and the item read as what the key says it is. `None` for a kind of item that this
    /// release does not know.
    fn identify(&self) -> Option<(Scope, Result<Found, Failure>)> {
        let key = self.key()?;
        let (pk, sk) = (split(&key.pk), split(&key.sk));
        let (pk, sk): (Vec<_>, Vec<_>) =
            (pk.iter().map(String::as_str).collect(), sk.iter().map(String::as_str).collect());
        let scope =
            |entity: Option<&str>, resource: Option<&str>| Scope::of(entity.map(Id::stored), resource.map(Id::stored));
        let tier = |tier: &str, resource| Scope { tier: Some(Id::stored(tier)), ..scope(None, resource) };
        let terms = |scope: Scope| (scope.clone(), self.terms_entry(scope).map(|entry| Found::Entry(entry.into())));
        let entry = |scope: Scope| (scope.clone(), self.entry(scope).map(|entry| Found::Entry(entry.into())));
        Some(match (&pk[1..], &sk[..]) {
            (["s"], ["system"]) => entry(Scope::system()),
            (["r", resource], ["resource"]) => entry(scope(None, Some(resource))),
            (["e", entity], ["entity"]) => entry(scope(Some(entity), None)),
            (["e", entity], ["resource", resource]) => entry(scope(Some(entity), Some(resource))),
            (["e", entity], [CHILD, child]) => (scope(Some(entity), None), Ok(Found::Child(Id::stored(child)))),
            ([TERMS, "s"], ["terms"]) => terms(Scope::system()),
            ([TERMS, "r", resource], ["terms"]) => terms(scope(None, Some(resource))),
            ([TERMS, "e", entity], ["terms"] | ["terms", _]) => terms(scope(Some(entity), sk.get(1).copied())),
            ([TERMS, "t", name], ["terms"] | ["terms", _]) => terms(tier(name, sk.get(1).copied())),
            ([TERMS, "t", name], [MEMBER, entity]) => (tier(name, None), Ok(Found::Child(Id::stored(entity)))),
            (["c", entity, resource, _], ["permits"]) => {
                (scope(Some(entity), Some(resource)), Ok(Found::Permits(Id::stored(resource))))
            }
            ([TIMER, entity], _) => {
                let timer = BucketId::timer(&Id::stored(entity), &key.sk);
                (scope(Some(entity), None), self.timer_end().map(|end| Found::Timer(timer, end)))
            }
            ([USAGE, entity, _], [hour, resource, mark @ ..]) if matches!(mark, [] | [CASCADED]) => {
                let usage = self.usage(entity, hour, resource, !mark.is_empty());
                let found = usage.map(|(key, counts, expiry)| Found::Usage(key, counts, expiry));
                (scope(Some(entity), Some(resource)), found)
            }
            // The key of an audit record names only a part of its scope, so any reader may need it.
            ([AUDIT | TIER_AUDIT, ..], _) => match self.audit() {
                Ok(record) => (Scope::system(), Ok(Found::Audit(record?.into()))),
                Err(cause) if self.has_other_action() => {
                    tracing::warn!(%cause, "skipped an audit record that a later release wrote");
                    return None;
                }
                Err(cause) => (Scope::system(), Err(cause)),
            },
            ([kind @ ("b" | "h"), entity, resource, place @ ..], ["bucket"]) => {
                let id = BucketId { shadow: *kind == "h", ..BucketId::new(Id::stored(entity), Id::stored(resource)) };
                (scope(Some(entity), Some(resource)), self.shard(id, place)?)
            }
            (["p", entity, place @ ..], ["bucket"]) => {
                (scope(Some(entity), None), self.shard(BucketId::across(&Id::stored(entity), BucketKind::Pool), place)?)
            }
            _ => return None,
        })
    }

    /// `place` is the rest of its partition key.
    fn shard(&self, id: BucketId, place: &[&str]) -> Option<Result<Found, Failure>> {
        let place = match place {
            [] => None,
            [epoch, index] => Some((epoch.parse().ok()?, index.parse().ok()?)),
            _ => return None,
        };
        Some(self.image().map(|image| Found::Shard(id, place, image.into())))
    }
}
