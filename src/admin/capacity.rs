//! How much of one resource its entities have, and have used.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Admin;
use super::inspection::Inspected;
use crate::dynamo::Found;
use crate::ledger::{Image, Snapshot};
use crate::model::{BucketId, Entity, Error, Id, LimitStatus, MOST_DEPTH, Scope};

/// Where every entity that has lately used a resource stands. Made by [`Admin::capacity`].
#[derive(Clone, Debug)]
pub struct Capacity {
    statuses: Vec<LimitStatus>,
    /// Those that have a parent.
    children: HashMap<Id, Entity>,
}

/// The sum over entities of the limits of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapacityTotal {
    name: String,
    entities: u64,
    capacity: u64,
    remaining: u64,
    used: u64,
}

impl Capacity {
    /// Each enforced limit that each entity's bucket has been charged for, by entity.
    pub fn statuses(&self) -> &[LimitStatus] {
        &self.statuses
    }

    /// Keeps only the entities at the top, which have no parent of their own.
    #[must_use]
    pub fn parents_only(mut self) -> Self {
        self.statuses.retain(|status| !self.children.contains_key(&status.bucket.entity));
        self
    }

    /// The totals for each limit's name. An entity is left out of one if it cascades to an ancestor that is in it, so no
    /// unit is counted twice.
    pub fn totals(&self) -> Vec<CapacityTotal> {
        let listed: HashSet<_> =
            self.statuses.iter().map(|status| (&status.bucket.entity, status.limit.name())).collect();
        let payer = |id: &Id| self.children.get(id)?.payer();
        let mut totals = BTreeMap::new();
        for status in &self.statuses {
            let (name, capacity) = (status.limit.name(), status.limit.capacity());
            let ancestors = std::iter::successors(payer(&status.bucket.entity), |id| payer(id));
            if ancestors.take(MOST_DEPTH - 1).all(|ancestor| !listed.contains(&(ancestor, name))) {
                let total = totals.entry(name).or_insert_with(|| CapacityTotal::empty(name));
                total.entities += 1;
                total.capacity = total.capacity.saturating_add(capacity);
                total.remaining = total.remaining.saturating_add(status.remaining());
                total.used = total.used.saturating_add(capacity.saturating_sub(status.remaining()));
            }
        }
        totals.into_values().collect()
    }
}

impl CapacityTotal {
    fn empty(name: &str) -> Self {
        Self { name: name.into(), entities: 0, capacity: 0, remaining: 0, used: 0 }
    }

    /// The name of the limits.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many entities are in the sum.
    pub fn entities(&self) -> u64 {
        self.entities
    }

    /// What their buckets hold when full.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// What they can spend now, top-ups included.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How far their buckets are below full, not counting debt.
    pub fn used(&self) -> u64 {
        self.used
    }
}

impl Admin {
    /// Reads every bucket of `resource`, which leaves out pooled limits, balances and permits. It scans the table, so the buckets are not all seen at one moment.
    pub async fn capacity(&self, resource: impl AsRef<str>) -> Result<Capacity, Error> {
        let resource = Id::listed(resource.as_ref());
        let (mut entries, mut firsts, mut others) = (BTreeMap::new(), BTreeMap::new(), HashMap::new());
        let mut timers = HashMap::new();
        let keep = |found| {
            match found {
                Found::Entry(entry) if entry.stored.scope.resource.as_ref().is_none_or(|own| *own == resource) => {
                    self.add_part(&mut entries, *entry);
                }
                Found::Timer(timer, end) => drop(timers.insert(timer, end)),
                Found::Shard(id, place, image) if id.resource == resource => drop(match place {
                    None => firsts.insert(id.entity, *image),
                    Some((epoch, index)) => others.insert((id.entity, epoch, index), *image),
                }),
                _ => {}
            }
            None::<()>
        };
        let needs = |scope: &Scope| scope.resource.as_ref().is_none_or(|own| *own == resource);
        self.list_needing(self.table.store.keys.entries_and_shards(), needs, keep).await?;

        let (now, mut statuses) = (self.table.host.now(), Vec::new());
        for (entity, first) in firsts {
            let layout = first.layout.clone();
            let other = |index| others.remove(&(entity.clone(), layout.epoch, index)).unwrap_or_default();
            let snapshot =
                Snapshot { images: [first].into_iter().chain((1..layout.count()).map(other)).collect(), layout };
            let id = BucketId::new(entity, resource.clone());
            let plan = self.in_force(&id, |scope| entries.get(scope), snapshot.described(), true)?.enforced;
            let mut bucket = Inspected { id, snapshot, plan: plan.unwrap_or_default(), timers: Vec::new() };
            bucket.learn_timers(|timer| timers.get(timer).copied());
            // An ancestor's bucket is not charged for the limits that every entity has.
            statuses.extend(bucket.statuses(now).filter(|status| has_level(&bucket.snapshot, status.limit.name())));
        }
        let entities = entries.into_values().filter_map(|entry| entry.entity);
        let children = entities.filter(|entity| entity.parent.is_some()).map(|entity| (entity.id.clone(), entity));
        Ok(Capacity { statuses, children: children.collect() })
    }
}

fn has_level(snapshot: &Snapshot, name: &str) -> bool {
    let levels = snapshot.images.iter().map(|image: &Image| &image.levels).chain([&snapshot.layout.seeds]);
    levels.flat_map(|levels| levels.iter()).any(|(attr, _)| attr.name() == name)
}
