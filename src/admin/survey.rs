//! Where every bucket of the table stands, in memory that grows only with what is kept of each.
//!
//! A scan meets a bucket and its policies in any order. So a first scan collects the policies, and a second turns each
//! page of buckets into statuses and lets it go.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::Admin;
use super::handle::Pages;
use super::inspection::Inspected;
use crate::dynamo::Found;
use crate::ledger::time::Nanos;
use crate::ledger::{Image, Plan, Snapshot};
use crate::model::{BucketId, BucketKind, Entry, Error, Id, Limit, LimitStatus, Policy, Scope};

/// Most entities store just a tier, and so have one of a few policies.
const MOST_SHARED_POLICIES: usize = 64;

/// What is stored, in little room.
#[derive(Debug, Default)]
pub(super) struct Directory {
    entities: HashMap<Id, Member>,
    other_scopes: HashMap<Scope, Option<Arc<Policy>>>,
    shared: Vec<Arc<Policy>>,
    timers: HashMap<(Id, Id), Nanos>,
    /// Those for which a scope stores a pooled limit.
    pooling_resources: BTreeSet<Id>,
}

#[derive(Debug, Default)]
struct Member {
    parent: Option<Id>,
    cascades: bool,
    policy: Option<Arc<Policy>>,
}

impl Directory {
    pub(super) fn has_parent(&self, entity: &Id) -> bool {
        self.entities.get(entity).is_some_and(|member| member.parent.is_some())
    }

    /// The parent, if requests charge it.
    pub(super) fn payer(&self, entity: &Id) -> Option<&Id> {
        self.entities.get(entity).filter(|member| member.cascades)?.parent.as_ref()
    }

    fn policy(&self, scope: &Scope) -> Option<&Policy> {
        match (&scope.entity, &scope.resource) {
            (Some(entity), None) => self.entities.get(entity)?.policy.as_deref(),
            _ => self.other_scopes.get(scope)?.as_deref(),
        }
    }

    /// Adds what one of a scope's two items holds.
    fn add(&mut self, Entry { stored, entity, terms_item, .. }: Entry) {
        if let Some(entity) = entity.filter(|entity| entity.parent.is_some()) {
            let member = self.entities.entry(entity.id).or_default();
            (member.parent, member.cascades) = (entity.parent, entity.cascade);
        }
        if stored.is_empty() {
            return;
        }
        let (scope, mut policy) = (stored.scope, stored.policy);
        self.pooling_resources.extend(scope.resource.clone().filter(|_| policy.limits.iter().any(Limit::is_pooled)));
        let place = match (&scope.entity, &scope.resource) {
            (Some(entity), None) => &mut self.entities.entry(entity.clone()).or_default().policy,
            _ => self.other_scopes.entry(scope).or_default(),
        };
        if let Some(mut other) = place.take().map(Arc::unwrap_or_clone) {
            if terms_item.is_some() {
                std::mem::swap(&mut policy, &mut other);
            }
            policy.add_terms(other);
        }
        *place = self.shared.iter().find(|shared| ***shared == policy).cloned();
        if place.is_none() {
            let policy = place.insert(Arc::new(policy));
            self.shared.extend((self.shared.len() < MOST_SHARED_POLICIES).then(|| policy.clone()));
        }
    }
}

impl Admin {
    /// Shows `visit` each enforced limit that a bucket of `resource` has been charged for. With no resource that is for
    /// all buckets, and for the pools.
    pub(super) async fn survey(
        &self,
        resource: Option<&Id>,
        mut visit: impl FnMut(LimitStatus),
    ) -> Result<Directory, Error> {
        let is_wanted = |own: &Id| resource.is_none_or(|wanted| wanted == own);
        let needs = |scope: &Scope| scope.resource.as_ref().is_none_or(is_wanted);
        let (keys, mut directory) = (&self.table.store.keys, Directory::default());
        let keep = |found| {
            match found {
                Found::Entry(entry) if needs(&entry.stored.scope) => directory.add(*entry),
                Found::Timer(timer, end) => drop(directory.timers.insert((timer.entity, timer.resource), end)),
                _ => {}
            }
            None::<()>
        };
        self.list_needing(keys.entries_and_timers(), needs, keep).await?;

        // Each bucket brings its own copy of the limits that it describes.
        let mut limits = HashSet::<Limit>::new();
        let mut finish = |id, snapshot| {
            for mut status in self.statuses_of(id, snapshot, &directory)? {
                match limits.get(&status.limit) {
                    Some(known) => status.limit = known.clone(),
                    None => drop(limits.insert(status.limit.clone())),
                }
                visit(status);
            }
            Ok::<_, Error>(())
        };
        let (mut pages, mut sharded, mut others) =
            (Pages::of(keys.all_shards(resource.is_none())), Vec::new(), HashMap::new());
        while let Some(page) = self.next_page(&mut pages, needs).await? {
            for found in page {
                match found {
                    Found::Shard(id, ..) if !is_wanted(&id.resource) => {}
                    Found::Shard(id, None, first) if first.layout.count() > 1 => sharded.push((id, *first)),
                    Found::Shard(id, None, only) => {
                        finish(id, Snapshot { layout: only.layout.clone(), images: vec![*only] })?
                    }
                    Found::Shard(id, Some(place), image) => drop(others.insert((id, place), *image)),
                    _ => {}
                }
            }
        }
        for (id, first) in sharded {
            let layout = first.layout.clone();
            let other = |index| others.remove(&(id.clone(), (layout.epoch, index))).unwrap_or_default();
            let images = [first].into_iter().chain((1..layout.count()).map(other)).collect();
            finish(id, Snapshot { images, layout })?;
        }
        Ok(directory)
    }

    fn statuses_of(&self, id: BucketId, snapshot: Snapshot, directory: &Directory) -> Result<Vec<LimitStatus>, Error> {
        // A pool is reached through any resource, and some may add limits to it.
        let through = directory.pooling_resources.iter().filter(|_| id.kind == BucketKind::Pool);
        let mut plan = Plan::default();
        for resource in [&id.resource].into_iter().chain(through) {
            let named = BucketId::new(id.entity.clone(), resource.clone());
            let in_force = self.in_force(&named, |scope| directory.policy(scope), snapshot.described(), true)?;
            for rule in in_force.plans().flat_map(|plan| &plan.rules).filter(|rule| named.counting(&rule.limit) == id) {
                let name = rule.limit.name();
                // An ancestor's bucket is not charged for the limits that every entity has.
                if has_level(&snapshot, name) && plan.rules.iter().all(|known| known.limit.name() != name) {
                    plan.rules.push(rule.clone());
                }
            }
        }
        let mut bucket = Inspected { id, snapshot, plan: Arc::new(plan), timers: Vec::new() };
        bucket.learn_timers(|timer| directory.timers.get(&(timer.entity.clone(), timer.resource.clone())).copied());
        Ok(bucket.statuses(self.table.host.now()).collect())
    }
}

fn has_level(snapshot: &Snapshot, name: &str) -> bool {
    let levels = snapshot.images.iter().map(|image: &Image| &image.levels).chain(snapshot.layout.seeds());
    levels.flat_map(|levels| levels.iter()).any(|(attr, _)| attr.name() == name)
}
