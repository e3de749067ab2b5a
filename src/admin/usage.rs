//! Reading usage.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::Admin;
use crate::dynamo::{Found, LAST_HOUR};
use crate::model::{Counts, Error, Scope, Usage, UsageKey};

/// Which usage to read, and how to total it.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tower_dynamo_limit::admin::{Scope, UsageQuery};
///
/// let week_ago = SystemTime::now() - Duration::from_secs(7 * 86_400);
/// let query = UsageQuery::new(Scope::entity("acme")).since(week_ago).daily();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct UsageQuery {
    scope: Scope,
    /// In seconds, as are the others.
    since: u64,
    until: u64,
    step: u64,
}

impl UsageQuery {
    /// Every hour that is still kept for `scope`.
    ///
    /// With an entity, the figures include all that cascaded up to it. Without one, a request is listed only under the
    /// first bucket of `scope` that its charge names, so that the sum counts it once.
    pub fn new(scope: Scope) -> Self {
        Self { scope, since: 0, until: LAST_HOUR, step: 3600 }
    }

    /// Starts with the hour, or the day, that `time` is in.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = seconds(time);
        self
    }

    /// Ends with the last hour, or day, that starts before `time`.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = seconds(time);
        self
    }

    /// Gives a total for each UTC day, in place of each hour.
    pub fn daily(mut self) -> Self {
        self.step = 86_400;
        self
    }
}

impl Admin {
    /// The usage that limiters have [recorded](crate::RateLimiterBuilder::record_usage), by time, entity and resource.
    /// An hour with no request has no entry. A query with no entity scans the table.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if the scope is a tier's.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<Usage>, Error> {
        let UsageQuery { scope, since, until, step } = query;
        if scope.tier.is_some() {
            return Err(Error::invalid(format!("usage is recorded by entity and resource, and not for {scope}")));
        }
        let mut totals = BTreeMap::<_, Counts>::new();
        let add = |key: UsageKey, mut counts: Counts| {
            if let Some(repeats) = counts.repeats.take().filter(|_| scope.entity.is_none()) {
                counts.take_off(&repeats.on_same_resource);
                if scope.resource.is_none() {
                    counts.take_off(&repeats.on_other_resource);
                }
            }
            if !counts.is_empty() && (scope.entity.is_some() || !key.is_cascaded) {
                let key = UsageKey { start: key.start / step * step, is_cascaded: false, ..key };
                totals.entry(key).or_default().add(&counts.figures());
            }
        };
        self.read_usage(&scope, since / step * step..until.next_multiple_of(step), add).await?;
        Ok(totals.into_iter().map(|(key, counts)| Usage::new(key, counts)).collect())
    }

    /// Shows `visit` each item of `scope` whose hour starts in `starts`, in Unix seconds.
    pub(super) async fn read_usage(
        &self,
        scope: &Scope,
        starts: Range<u64>,
        visit: impl FnMut(UsageKey, Counts) + Send,
    ) -> Result<(), Error> {
        let listings = match &scope.entity {
            _ if starts.is_empty() => Vec::new(),
            Some(entity) => self.table.store.keys.usage_of(entity, starts.start..=starts.end - 1).collect(),
            None => vec![self.table.store.keys.all_usage()],
        };
        let (now, visit) = (seconds(self.now()), Mutex::new(visit));
        let add = |found| {
            let Found::Usage(key, counts, expiry) = found else { return None };
            // TTL deletes days late, and one part at a time.
            if scope.covers(Some(&key.entity), Some(&key.resource)) && starts.contains(&key.start) && expiry > now {
                visit.lock()(key, counts);
            }
            None::<()>
        };
        let needs = |item: &Scope| scope.covers(item.entity.as_ref(), item.resource.as_ref());
        try_join_all(listings.into_iter().map(|listing| self.list_needing(listing, needs, add))).await.map(drop)
    }
}

pub(super) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().min(LAST_HOUR))
}
