//! Why an entity's requests were refused at some time in the past, from usage and the audit trail.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::try_join_all;

use super::Admin;
use super::usage::seconds;
use crate::dynamo::Found;
use crate::model::moment::parse_stamp;
use crate::model::{
    AuditRecord, Cause, Counts, Error, Id, Limit, LimitSource, Obstacle, RejectionKind, Scope, UsageKey,
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: u64 = 3600;

/// The refusals and the changes of the hour either side of a time. Made by [`Admin::explain`].
#[derive(Clone, Debug)]
pub struct Explanation {
    requests: u64,
    unexplained: u64,
    refusals: Vec<Refusals>,
    changes: Vec<AuditRecord>,
}

/// The refused requests for one resource that had one cause.
#[derive(Clone, Debug)]
pub struct Refusals {
    resource: Id,
    cause: Cause,
    count: u64,
    minutes: Vec<SystemTime>,
    set_at: Option<Scope>,
    set_by: Option<AuditRecord>,
}

impl Explanation {
    /// The requests that were admitted. Like all counts here, it is for the whole UTC hours that the two hours touch.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// By cause, with the one nearest to the time first.
    pub fn refusals(&self) -> &[Refusals] {
        &self.refusals
    }

    /// The refusals whose cause is not on record, such as those that nodes of version 0.1.0 counted.
    pub fn unexplained(&self) -> u64 {
        self.unexplained
    }

    /// What was changed for the entity, its ancestors, their tiers, its resources and the system, oldest first.
    pub fn changes(&self) -> &[AuditRecord] {
        &self.changes
    }
}

impl Refusals {
    /// What the requests were for.
    pub fn resource(&self) -> &str {
        self.resource.as_str()
    }

    /// `Limited`, `NeverFits` or `Disabled`.
    pub fn kind(&self) -> RejectionKind {
        match self.obstacle() {
            None => RejectionKind::Disabled,
            Some(obstacle) if obstacle.never_fits => RejectionKind::NeverFits,
            Some(_) => RejectionKind::Limited,
        }
    }

    /// The limit that gave the longest wait, as it was then.
    pub fn limit(&self) -> Option<&Limit> {
        self.obstacle().map(|obstacle| &obstacle.limit)
    }

    /// Whose limit it was. For limits that are neither the entity's nor an ancestor's, such as those of its own keys,
    /// the refusals of one name are counted together, and this is one of their owners.
    pub fn owner(&self) -> Option<&str> {
        self.obstacle().map(|obstacle| obstacle.entity.as_str())
    }

    /// Whether they were so counted.
    pub fn may_have_other_owners(&self) -> bool {
        self.obstacle().is_some_and(|obstacle| !obstacle.is_in_cascade)
    }

    /// Where the limit came from.
    pub fn source(&self) -> Option<LimitSource> {
        self.obstacle().map(|obstacle| obstacle.source)
    }

    /// Whether the limit's [penalty](Limit::penalty) refused them.
    pub fn is_penalized(&self) -> bool {
        self.obstacle().is_some_and(|obstacle| obstacle.is_penalized)
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The start of each minute that had one, in order.
    pub fn minutes(&self) -> &[SystemTime] {
        &self.minutes
    }

    /// The scope that stored the limit, or that was disabled. `None` for a limit in code, or if the records do not
    /// tell.
    pub fn set_at(&self) -> Option<&Scope> {
        self.set_at.as_ref()
    }

    /// The change that did so, however long before.
    pub fn set_by(&self) -> Option<&AuditRecord> {
        self.set_by.as_ref()
    }

    fn obstacle(&self) -> Option<&Obstacle> {
        if let Cause::Limit(obstacle) = &self.cause { Some(obstacle) } else { None }
    }

    /// Of its minutes.
    fn nearest_to(&self, time: SystemTime) -> SystemTime {
        self.minutes.iter().copied().min_by_key(|minute| distance(*minute, time)).unwrap_or(time)
    }

    /// Finds where and by whom its cause was set, in a `trail` that is in order of time.
    fn trace(&mut self, trail: &[AuditRecord], time: SystemTime) {
        let minute = self.nearest_to(time);
        let earlier = &trail[..trail.partition_point(|record| record.at < minute + MINUTE)];
        let Some(obstacle) = self.obstacle() else {
            self.set_by = last_block(earlier, &self.resource, minute).cloned();
            self.set_at = self.set_by.as_ref().map(|record| record.scope.clone());
            return;
        };

        // A node's copy may have inherited a unit or an option.
        let is_the_limit = |stored: Limit| stored.amount() == obstacle.limit.amount();
        let field = format!("limit.{}", obstacle.limit.key());
        let setting = |scope: &Scope| {
            earlier.iter().rfind(|record| {
                record.scope == *scope
                    && record.after.get(&field).is_some_and(|text| text.parse().is_ok_and(is_the_limit))
            })
        };
        // The entity may have changed its tier later in the same minute, so the last one that had the limit is meant.
        let own = earlier.iter().rev().filter(|record| record.scope.entity.as_ref() == Some(&obstacle.entity));
        let tiers = own.filter_map(|record| record.after.get("tier")).map(|tier| Some(Id::stored(tier)));
        let mut scopes = tiers.chain([None]).filter_map(|tier| scope_of(obstacle, &self.resource, tier));
        let set_by = scopes.clone().find_map(|scope| setting(&scope)).cloned();
        (self.set_at, self.set_by) =
            (set_by.as_ref().map(|record| record.scope.clone()).or_else(|| scopes.next()), set_by);
    }
}

impl Admin {
    /// Reads what refused the entity of `scope` around `time`, for its resource or for all, and what was changed around
    /// then.
    ///
    /// It needs limiters that [record usage](crate::RateLimiterBuilder::record_usage). A 503 is not the tenant's doing,
    /// and is not on record.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if `scope` has no entity.
    pub async fn explain(&self, scope: Scope, time: SystemTime) -> Result<Explanation, Error> {
        let Some(entity) = &scope.entity else {
            return Err(Error::invalid(format!("refusals are recorded by entity, and not for {scope}")));
        };
        let times = seconds(time).saturating_sub(HOUR)..seconds(time) + HOUR;
        let (mut total, mut refusals) = (Counts::default(), Vec::<Refusals>::new());
        let mut resources = BTreeSet::from_iter(scope.resource.clone());
        let add = |key: UsageKey, mut counts: Counts| {
            for refused in std::mem::take(&mut counts.causes) {
                let minutes = (0..60).filter(|minute| refused.minutes >> minute & 1 == 1);
                let minutes = minutes.map(|minute| UNIX_EPOCH + Duration::from_secs(key.start + 60 * minute));
                let is_same = |known: &&mut Refusals| {
                    known.resource == key.resource && known.cause.is_counted_with(&refused.cause)
                };
                if let Some(known) = refusals.iter_mut().find(is_same) {
                    known.count = known.count.saturating_add(refused.count);
                    known.minutes = BTreeSet::from_iter(minutes.chain(known.minutes.clone())).into_iter().collect();
                } else {
                    let (resource, cause, count) = (key.resource.clone(), refused.cause, refused.count);
                    refusals.push(Refusals {
                        resource,
                        cause,
                        count,
                        minutes: minutes.collect(),
                        set_at: None,
                        set_by: None,
                    });
                }
            }
            total.add(&counts.figures());
            resources.insert(key.resource);
        };
        self.read_usage(&scope, times.start / HOUR * HOUR..times.end, add).await?;

        let mut entities: BTreeSet<_> = self.cascade(entity).await?.into_iter().map(|(id, _)| id).collect();
        for obstacle in refusals.iter().filter_map(Refusals::obstacle) {
            entities.insert(obstacle.entity.clone());
            resources.insert(obstacle.resource.clone());
        }
        let mut trail = self.trail(&entities, &resources).await?;
        refusals.iter_mut().for_each(|refusals| refusals.trace(&trail, time));
        refusals.sort_by_key(|one| (distance(one.nearest_to(time), time), u64::MAX - one.count));

        let is_near = |record: &AuditRecord| times.contains(&seconds(record.at));
        let is_on_resource = |record: &AuditRecord| {
            scope.resource.is_none() || record.scope.resource.as_ref().is_none_or(|own| resources.contains(own))
        };
        trail.retain(|record| is_near(record) && is_on_resource(record));
        let unexplained = refusals.iter().fold(total.refusals, |left, one| left.saturating_sub(one.count));
        Ok(Explanation { requests: total.requests, unexplained, refusals, changes: trail })
    }

    /// The records of the system, of these entities and resources, and of any tier that the entities have been on, in
    /// order.
    async fn trail(&self, entities: &BTreeSet<Id>, resources: &BTreeSet<Id>) -> Result<Vec<AuditRecord>, Error> {
        let resources = resources.iter().map(|resource| Scope::of(None, Some(resource.clone())));
        let scopes = entities.iter().map(Scope::of_entity).chain(resources).chain([Scope::system()]).collect();
        let mut trail = self.records_at(scopes).await?;
        let tiers = trail.iter().filter_map(|record| record.after.get("tier")).map(Scope::tier).collect();
        trail.extend(self.records_at(tiers).await?);
        trail.sort_by_key(|record| (record.at, record.id));
        Ok(trail)
    }

    async fn records_at(&self, scopes: BTreeSet<Scope>) -> Result<Vec<AuditRecord>, Error> {
        let pick = |found| if let Found::Audit(record) = found { Some(*record) } else { None };
        let lists = scopes.iter().map(|scope| self.list(self.table.store.keys.audit_at(scope), pick));
        Ok(try_join_all(lists).await?.concat())
    }
}

/// Zero within the minute.
fn distance(minute: SystemTime, time: SystemTime) -> u64 {
    (seconds(minute) / 60).abs_diff(seconds(time) / 60)
}

/// Where the limit was stored, if it refused a request for `resource` while its entity was on `tier`.
fn scope_of(obstacle: &Obstacle, resource: &Id, tier: Option<Id>) -> Option<Scope> {
    let (entity, own) = (&obstacle.entity, &obstacle.resource);
    let resource = if obstacle.limit.is_pooled() { resource } else { own };
    Some(match obstacle.source {
        LimitSource::EntityResource => Scope::of(Some(entity.clone()), Some(resource.clone())),
        LimitSource::Entity => Scope::of_entity(entity),
        LimitSource::TierResource => Scope::of_tier(&tier?, Some(resource)),
        LimitSource::Tier => Scope::of_tier(&tier?, None),
        LimitSource::Resource => Scope::of(None, Some(resource.clone())),
        LimitSource::System => Scope::system(),
        LimitSource::ChargeTier | LimitSource::Charge | LimitSource::Default => return None,
    })
}

/// The last of the `earlier` changes that disabled a scope over `resource`, and was still in force when `minute` began.
fn last_block<'a>(earlier: &'a [AuditRecord], resource: &Id, minute: SystemTime) -> Option<&'a AuditRecord> {
    let blocks = |(index, record): &(usize, &AuditRecord)| {
        let is_undone = |field: &String| {
            let undoes = |later: &AuditRecord| later.scope == record.scope && later.before.contains_key(field);
            let has_expired =
                field.strip_prefix("access until ").and_then(parse_stamp).is_some_and(|end| end <= minute);
            has_expired || earlier[index + 1..].iter().any(|later| later.at < minute && undoes(later))
        };
        record.scope.resource.as_ref().is_none_or(|own| own == resource)
            && record
                .after
                .iter()
                .any(|(field, value)| field.starts_with("access") && value == "disabled" && !is_undone(field))
    };
    earlier.iter().enumerate().rfind(blocks).map(|(_, record)| record)
}
