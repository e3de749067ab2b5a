//! The names that a table already uses, as far as a quick look shows them.

use std::collections::{BTreeSet, HashSet};

use super::Admin;
use super::handle::Pages;
use crate::dynamo::Found;
use crate::ledger::{Image, Shard};
use crate::model::{BucketId, BucketKind, Entry, Error, Id, Limit, Scope};
use crate::strategy::tuning;

/// Entities that the sample lacks are looked up by key: this many, each on this many resources.
const MOST_LOOKED_UP: usize = 10;

#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    pub(super) entities: BTreeSet<Id>,
    pub(super) parents: HashSet<Id>,
    pub(super) resources: BTreeSet<Id>,
    pub(super) tiers: BTreeSet<Id>,
    pub(super) stored: Vec<(Scope, Limit)>,
    /// The limits that apps have in code.
    pub(super) in_code: HashSet<Limit>,
    /// The units that requests are known to have costs in.
    pub(super) costed: BTreeSet<String>,
    /// Whether it is of the whole table.
    pub(super) is_complete: bool,
}

impl Vocabulary {
    fn has(&self, scope: &Scope) -> bool {
        let names = [(&scope.entity, &self.entities), (&scope.tier, &self.tiers), (&scope.resource, &self.resources)];
        names.into_iter().all(|(name, known)| name.as_ref().is_none_or(|name| known.contains(name)))
    }

    fn add(&mut self, found: Found) {
        match found {
            Found::Entry(entry) => self.add_entry(*entry),
            Found::Shard(bucket, _, image) => self.add_shard(bucket, *image),
            Found::Usage(key, counts, _) => {
                // A limit's unit is in usage too, at 1 a request, whether or not anything has a cost in it.
                let costed = counts.units.iter().filter(|(_, amount)| *amount > counts.requests);
                self.costed.extend(costed.map(|(unit, _)| unit.to_string()));
                self.entities.insert(key.entity);
                self.resources.insert(key.resource);
            }
            _ => {}
        }
    }

    fn add_entry(&mut self, Entry { stored, entity, .. }: Entry) {
        if entity.is_some() || !stored.is_empty() {
            self.entities.extend(stored.scope.entity.clone());
            self.resources.extend(stored.scope.resource.clone());
            self.tiers.extend(stored.scope.tier.clone());
        }
        self.parents.extend(entity.and_then(|entity| entity.parent));
        self.stored.extend(stored.policy.limits.into_iter().map(|limit| (stored.scope.clone(), limit)));
    }

    fn add_shard(&mut self, bucket: BucketId, image: Image) {
        self.entities.insert(bucket.entity);
        self.resources.extend((bucket.kind == BucketKind::Usual).then_some(bucket.resource));
        image.described.into_iter().for_each(|(limit, _)| self.add_code(limit));
    }

    fn add_code(&mut self, limit: Limit) {
        self.costed.extend((limit.unit_name() != limit.name()).then(|| limit.unit_name().into()));
        self.in_code.insert(limit);
    }
}

impl Admin {
    /// From the first page of a scan. In a larger table also from the items that bear on `scopes`, and from a few more
    /// pages while any of their names is still unknown.
    pub(super) async fn vocabulary(&self, scopes: &[&Scope]) -> Result<Vocabulary, Error> {
        let (mut known, mut pages) = (Vocabulary::default(), Pages::of(self.table.store.keys.all_names()));
        self.defaults.iter().for_each(|limit| known.add_code(limit.clone()));
        for page in 0..tuning::SAMPLE_PAGES {
            self.next_page(&mut pages, |_| false).await?.into_iter().flatten().for_each(|found| known.add(found));
            known.is_complete = pages.is_finished;
            if page == 0 && !known.is_complete {
                self.look_up(scopes, &mut known).await?;
            }
            if known.is_complete || scopes.iter().all(|scope| known.has(scope)) {
                break;
            }
        }
        Ok(known)
    }

    async fn look_up(&self, scopes: &[&Scope], known: &mut Vocabulary) -> Result<(), Error> {
        let keys = &self.table.store.keys;
        let (mut wider, mut buckets) = (BTreeSet::from([Scope::system()]), Vec::new());
        for scope in scopes.iter().take(MOST_LOOKED_UP) {
            wider.extend([
                (*scope).clone(),
                Scope { resource: None, ..(*scope).clone() },
                Scope::of(None, scope.resource.clone()),
            ]);
            for resource in scope.resource.iter().chain(&known.resources).take(MOST_LOOKED_UP) {
                let bucket = scope.entity.clone().map(|entity| BucketId::new(entity, resource.clone()));
                buckets.extend(bucket.filter(|bucket| !buckets.contains(bucket)));
            }
        }
        self.entries(&Vec::from_iter(wider)).await?.into_iter().for_each(|entry| known.add_entry(entry));
        let shards: Vec<_> = buckets.iter().map(|bucket| keys.shard(bucket, Shard::default())).collect();
        for (bucket, record) in buckets.into_iter().zip(self.read(&shards).await?) {
            if record.exists() {
                known.add_shard(bucket, record.image().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// The limits called `name` that apps have in code, each with its bucket's resource, or none if it is pooled. It
    /// scans the table until a page has one.
    #[doc(hidden)] // Public only for the CLI.
    pub async fn limits_in_code(
        &self,
        name: &str,
        resource: Option<&str>,
    ) -> Result<Vec<(Option<String>, Limit)>, Error> {
        let (mut pages, mut limits) = (Pages::of(self.table.store.keys.all_shards(true)), Vec::new());
        let resource = resource.map(Id::listed);
        while limits.is_empty()
            && let Some(page) = self.next_page(&mut pages, |_| false).await?
        {
            for found in page {
                let Found::Shard(bucket, _, image) = found else { continue };
                let own = (bucket.kind == BucketKind::Usual).then_some(&bucket.resource);
                for (limit, _) in image.described.into_iter().filter(|(limit, _)| limit.name() == name) {
                    let limit = (own.map(|own| own.as_str().to_owned()), limit);
                    if own.zip(resource.as_ref()).is_none_or(|(own, wanted)| own == wanted) && !limits.contains(&limit)
                    {
                        limits.push(limit);
                    }
                }
            }
        }
        Ok(limits)
    }

    /// Takes `limit` to be one of the app's defaults, for an entity whose bucket does not yet describe it.
    #[doc(hidden)] // Public only for the CLI.
    #[must_use]
    pub fn assuming(mut self, limit: Limit) -> Self {
        self.defaults.retain(|known| known.name() != limit.name());
        self.defaults.push(limit);
        self
    }
}
