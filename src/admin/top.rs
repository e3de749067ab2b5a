//! Who uses most.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::Admin;
use super::totals::{Sums, UsageTotal};
use super::usage::seconds;
use crate::model::{Counts, Error, Id, Scope, UsageKey};
use crate::strategy::tuning;

const HOUR: u64 = 3600;
const MOST_STEPS: u64 = 24;

/// Which entities [`Admin::top`] ranks, and by what.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tower_dynamo_limit::admin::TopQuery;
///
/// let now = SystemTime::now();
/// let query = TopQuery::new(now - Duration::from_secs(7 * 86_400)..now).by_unit("tokens").count(20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TopQuery {
    /// In Unix seconds, at whole hours.
    times: Range<u64>,
    resource: Option<Id>,
    measure: Measure,
    count: usize,
    parents_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Measure {
    Requests,
    Refusals,
    Unit(String),
}

impl TopQuery {
    /// The ten entities with the most requests in `times`, which is widened to whole hours.
    pub fn new(times: Range<SystemTime>) -> Self {
        let times = seconds(times.start) / HOUR * HOUR..seconds(times.end).next_multiple_of(HOUR);
        Self { times, resource: None, measure: Measure::Requests, count: 10, parents_only: false }
    }

    /// Counts only the use of `resource`.
    pub fn resource(mut self, resource: impl AsRef<str>) -> Self {
        self.resource = Some(Id::listed(resource.as_ref()));
        self
    }

    /// Ranks by refused requests.
    pub fn by_refusals(mut self) -> Self {
        self.measure = Measure::Refusals;
        self
    }

    /// Ranks by what was committed in `unit`.
    pub fn by_unit(mut self, unit: impl Into<String>) -> Self {
        self.measure = Measure::Unit(unit.into());
        self
    }

    /// Sets how many entities to give.
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }

    /// Leaves out the entities that have a parent, so that organisations are not ranked beside their own keys.
    pub fn parents_only(mut self) -> Self {
        self.parents_only = true;
        self
    }

    /// The length of each step of a [trend](UsageTotal::trend): whole hours, so that there are at most 24.
    pub fn step(&self) -> Duration {
        Duration::from_secs(self.times.end.saturating_sub(self.times.start).div_ceil(HOUR * MOST_STEPS).max(1) * HOUR)
    }

    fn figure(&self, counts: &Counts) -> u64 {
        match &self.measure {
            Measure::Requests => counts.requests,
            Measure::Refusals => counts.refusals,
            Measure::Unit(unit) => counts.unit(unit).unwrap_or(0),
        }
    }
}

impl Admin {
    /// The entities with the most [recorded](crate::RateLimiterBuilder::record_usage) use, largest first. Each trend is
    /// of the figure that ranks them, and an entity whose figure is zero is left out. It scans the table.
    pub async fn top(&self, query: TopQuery) -> Result<Vec<UsageTotal>, Error> {
        let (times, step, mut sums) = (&query.times, query.step().as_secs(), HashMap::<Id, Box<Sums>>::new());
        let add = |key: UsageKey, counts: Counts| {
            let (figure, steps) = (query.figure(&counts), (times.end - times.start).div_ceil(step));
            sums.entry(key.entity).or_default().add(counts, figure, (key.start - times.start) / step, steps);
        };
        self.read_usage(&Scope::of(None, query.resource.clone()), times.clone(), add).await?;

        let mut ranked: Vec<_> = sums.into_iter().filter(|(_, sums)| query.figure(&sums.counts) > 0).collect();
        ranked.sort_by_cached_key(|(entity, sums)| (Reverse(query.figure(&sums.counts)), entity.clone()));
        let (mut ranked, mut top) = (ranked.into_iter(), Vec::new());
        while top.len() < query.count && ranked.len() > 0 {
            let wanted = if query.parents_only { usize::MAX } else { query.count - top.len() };
            let next: Vec<_> = ranked.by_ref().take(wanted.min(tuning::ENTITIES_AT_ONCE)).collect();
            let scopes: Vec<_> = next.iter().map(|(entity, _)| Scope::of_entity(entity)).collect();
            let entries = self.entries(&scopes).await?;
            let totals = next.into_iter().zip(entries).map(|((entity, sums), entry)| sums.of(entity, entry.entity));
            top.extend(totals.filter(|total| !query.parents_only || total.parent.is_none()));
        }
        top.truncate(query.count);
        Ok(top)
    }
}
