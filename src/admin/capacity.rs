//! How much of one resource its entities have, and have used.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Admin;
use super::survey::Directory;
use crate::model::{Error, Id, LimitStatus, MOST_DEPTH};

/// Where every entity that has lately used a resource stands. Made by [`Admin::capacity`].
#[derive(Clone, Debug)]
pub struct Capacity {
    statuses: Vec<LimitStatus>,
    directory: Arc<Directory>,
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
        self.statuses.retain(|status| !self.directory.has_parent(&status.bucket.entity));
        self
    }

    /// The totals for each limit's name. An entity is left out of one if it cascades to an ancestor that is in it, so
    /// no unit is counted twice.
    pub fn totals(&self) -> Vec<CapacityTotal> {
        let is_listed = |entity: &Id, name: &str| {
            let from_its_first =
                &self.statuses[self.statuses.partition_point(|status| status.bucket.entity < *entity)..];
            from_its_first
                .iter()
                .take_while(|status| status.bucket.entity == *entity)
                .any(|status| status.limit.name() == name)
        };
        let payer = |id: &Id| self.directory.payer(id);
        let mut totals = BTreeMap::new();
        for status in &self.statuses {
            let (name, capacity) = (status.limit.name(), status.limit.capacity());
            let ancestors = std::iter::successors(payer(&status.bucket.entity), |id| payer(id));
            if ancestors.take(MOST_DEPTH - 1).all(|ancestor| !is_listed(ancestor, name)) {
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
    /// Reads every bucket of `resource`, which leaves out pooled limits, balances and permits. It scans the table
    /// twice, so the buckets are not all seen at one moment.
    pub async fn capacity(&self, resource: impl AsRef<str>) -> Result<Capacity, Error> {
        let (resource, mut statuses) = (Id::listed(resource.as_ref()), Vec::new());
        let directory = Arc::new(self.survey(Some(&resource), |status| statuses.push(status)).await?);
        statuses.sort_unstable_by(|a, b| (&a.bucket.entity, a.limit.name()).cmp(&(&b.bucket.entity, b.limit.name())));
        Ok(Capacity { statuses, directory })
    }

    /// Each quota or session of which at least `percent` is spent in its running period, pooled or not, with the
    /// fullest first. A top-up lowers what counts as spent. It scans the table twice.
    pub async fn budgets_over(&self, percent: u32) -> Result<Vec<LimitStatus>, Error> {
        let spent = |status: &LimitStatus| i128::from(status.limit.capacity()) - status.balance.units;
        let mut statuses = Vec::new();
        let keep = |status: LimitStatus| {
            let threshold = i128::from(status.limit.capacity()) * i128::from(percent);
            if status.limit.period().is_quota() && spent(&status).saturating_mul(100) >= threshold {
                statuses.push(status);
            }
        };
        self.survey(None, keep).await?;
        let share = |status: &LimitStatus| spent(status) as f64 / status.limit.capacity().max(1) as f64;
        statuses.sort_unstable_by(|a, b| share(b).total_cmp(&share(a)).then_with(|| names(a).cmp(&names(b))));
        Ok(statuses)
    }
}

fn names(status: &LimitStatus) -> [&str; 3] {
    [status.entity(), status.resource(), status.limit.name()]
}
