//! What an organisation and each of its keys used in one period.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Admin;
use super::totals::{Sums, UsageTotal};
use super::usage::seconds;
use crate::ledger::Rule;
use crate::ledger::time::SECOND;
use crate::model::{Counts, Error, Id, Limit, LimitSource, Scope, Usage, UsageKey};
use crate::strategy::tuning;

const DAY: u64 = 86_400;
/// Each entity has a figure for each day.
const MOST_DAYS: u64 = 400;
/// Longer than the period that bridges a move of the billing day.
const LONGER_THAN_A_PERIOD: u64 = 62 * DAY;

/// The usage of an entity, and of each one below it. Made by [`Admin::statement`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    totals: Vec<UsageTotal>,
    hours: Vec<Usage>,
}

impl Statement {
    /// The entity first, and after each entity those below it, by id. Each trend is of requests, by the day.
    ///
    /// The first has all that was charged to the entity. The others are those below it now, with all of their own use,
    /// so they need not add up to it: one may have been moved, or deleted, or not cascade.
    pub fn totals(&self) -> &[UsageTotal] {
        &self.totals
    }

    /// The entity's usage by hour and resource.
    pub fn hours(&self) -> &[Usage] {
        &self.hours
    }
}

impl Admin {
    /// The month that `time` is in, by the time zone and the billing day of `entity`. With neither it is the calendar
    /// month in UTC.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if `time` is not from the years 1971 to 2099.
    pub async fn billing_period(&self, entity: impl AsRef<str>, time: SystemTime) -> Result<Range<SystemTime>, Error> {
        let subscription = self.entry(&Scope::entity(entity)).await?.stored.policy.subscription;
        let rule = Rule::of_entity(Limit::monthly_quota("month", 1), LimitSource::Entity, Some(Arc::new(subscription)));
        let second = seconds(time);
        let Some(rule) = rule.filter(|_| second >= 365 * DAY && crate::model::moment::is_valid_expiry(time)) else {
            return Err(Error::invalid("a billing period must be in the years 1971 to 2099"));
        };
        let end_after = |second: u64| rule.span_at(second as i64 * SECOND);
        let mut start = end_after(second - LONGER_THAN_A_PERIOD);
        while end_after(start) <= second {
            start = end_after(start);
        }
        Ok(UNIX_EPOCH + Duration::from_secs(start)..UNIX_EPOCH + Duration::from_secs(end_after(start)))
    }

    /// The [recorded](crate::RateLimiterBuilder::record_usage) usage of the entity of `scope` and of all below it, for
    /// its resource or for all. An hour counts if it starts in `period`. With over 100 entities it scans the table.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if `scope` has no entity, or `period` is longer than 400 days.
    pub async fn statement(&self, scope: Scope, period: Range<SystemTime>) -> Result<Statement, Error> {
        let starts = seconds(period.start)..seconds(period.end);
        let days = starts.end.saturating_sub(starts.start).div_ceil(DAY);
        let Some(root) = scope.entity.as_ref().filter(|_| days <= MOST_DAYS) else {
            return Err(Error::invalid("a statement is for an entity, and for at most 400 days"));
        };
        let family = self.generations(root).await?.concat();
        let mut sums: HashMap<_, _> = family.iter().map(|entity| (entity.clone(), Sums::default())).collect();
        let mut hours = BTreeMap::<_, Counts>::new();
        let mut add = |key: UsageKey, counts: Counts| {
            if key.entity == *root {
                hours.entry(UsageKey { is_cascaded: false, ..key.clone() }).or_default().add(&counts.clone().figures());
            }
            if let Some(sums) = sums.get_mut(&key.entity) {
                let requests = counts.requests;
                sums.add(counts, requests, (key.start - starts.start) / DAY, days);
            }
        };
        let readers: Vec<_> = match family.len() > tuning::MOST_ENTITIES_QUERIED {
            true => vec![None],
            false => family.iter().cloned().map(Some).collect(),
        };
        for entity in readers {
            self.read_usage(&Scope::of(entity, scope.resource.clone()), starts.clone(), &mut add).await?;
        }

        let mut totals = Vec::new();
        for entities in family.chunks(tuning::ENTITIES_AT_ONCE) {
            let entries = self.entries(&Vec::from_iter(entities.iter().map(Scope::of_entity))).await?;
            for (id, entry) in entities.iter().zip(entries) {
                totals.extend(sums.remove(id).map(|sums| sums.of(id.clone(), entry.entity)));
            }
        }
        let hours = hours.into_iter().map(|(key, counts)| Usage::new(key, counts)).collect();
        Ok(Statement { totals: in_tree_order(totals), hours })
    }
}

/// Each of `totals` comes after its parent's, and the root's is first.
fn in_tree_order(mut totals: Vec<UsageTotal>) -> Vec<UsageTotal> {
    let mut paths = HashMap::<Id, Vec<Id>>::new();
    for total in &totals {
        let mut path = total.parent.as_ref().and_then(|parent| paths.get(parent)).cloned().unwrap_or_default();
        path.push(total.entity.clone());
        paths.insert(total.entity.clone(), path);
    }
    if let Some(below) = totals.get_mut(1..) {
        below.sort_by_cached_key(|total| paths.remove(&total.entity));
    }
    totals
}
