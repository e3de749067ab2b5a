//! Resets, top-ups and purchases.
//!
//! Each is a reshard whose seal carries an edit. The seal and the audit record are one transaction, and the record's
//! key holds the operation id, so the edit is made once however often it is asked for. Any node can finish the reshard.

use std::collections::BTreeMap;

use super::Admin;
use super::change::contended;
use super::inspection::Inspected;
use crate::dynamo::{Committed, Write};
use crate::ledger::time::Nanos;
use crate::ledger::{Edit, Length, Rule, Seal, Shard};
use crate::model::{
    Action, AuditRecord, BucketId, BucketKind, Error, ErrorKind, Failure, Id, Limit, Operation, Period, Scope,
};
use crate::runtime::rescue_reshard;
use crate::strategy::tuning;

#[derive(Clone, Copy, Debug)]
enum Request<'a> {
    Reset(Option<&'a str>),
    TopUp(&'a str, u64),
    TakeBack(&'a str, u64),
}

impl Admin {
    /// Refills the limit called `limit` of one bucket, or all of its limits, forgives their debt and lifts their
    /// penalties. That includes the entity's pooled limits, and never a balance. Ancestors keep what they were charged,
    /// and a quota keeps top-ups that are unspent. Its own amount counts as spent before any top-up.
    ///
    /// It is done once for each `operation_id` on a bucket, or for a pooled `limit` on the entity, so it is safe to
    /// retry. The result is `false` if an earlier call had done it. Other nodes see it within 2 s.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the bucket has no such limit; [`Conflict`](ErrorKind::Conflict) if the
    /// operation id was used for something else on this bucket; [`Invalid`](ErrorKind::Invalid) if it is empty, or
    /// `limit` is a balance.
    pub async fn reset(
        &self,
        entity: impl AsRef<str>,
        resource: impl AsRef<str>,
        limit: Option<&str>,
        operation_id: &str,
    ) -> Result<bool, Error> {
        let (entity, resource) = (Id::listed(entity.as_ref()), Id::listed(resource.as_ref()));
        self.adjust(&entity, Some(resource), Request::Reset(limit), operation_id).await
    }

    /// Gives one bucket `units` more of the limit called `limit`. A quota may then hold more than its amount, until its
    /// period ends. A rate never holds more than its burst, and the rest is lost. For a balance it is the same as
    /// [`add_to_balance`](Self::add_to_balance).
    ///
    /// It is safe to retry, as [`reset`](Self::reset) is.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset), and [`Invalid`](ErrorKind::Invalid) if `units` or the limit's amount is zero, or
    /// the limit is a session that is not running.
    pub async fn top_up(
        &self,
        entity: impl AsRef<str>,
        resource: impl AsRef<str>,
        limit: &str,
        units: u64,
        operation_id: &str,
    ) -> Result<bool, Error> {
        let (entity, resource) = (Id::listed(entity.as_ref()), Id::listed(resource.as_ref()));
        self.adjust(&entity, Some(resource), Request::TopUp(limit, units), operation_id).await
    }

    /// Adds `units` to the balance of `entity` that is called `balance`. It needs no limit that uses the balance, so a
    /// payment can always be booked.
    ///
    /// It is done once for each `operation_id` of the entity, such as an order's, however often a webhook is delivered.
    /// The result is `false` if an earlier call had done it. Other nodes see it within 2 s.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the operation id was used for something else;
    /// [`Invalid`](ErrorKind::Invalid) if it is empty, `units` is zero, or no limit could have the name.
    pub async fn add_to_balance(
        &self,
        entity: impl AsRef<str>,
        balance: &str,
        units: u64,
        operation_id: &str,
    ) -> Result<bool, Error> {
        Limit::balance(balance).validate()?;
        self.adjust(&Id::listed(entity.as_ref()), None, Request::TopUp(balance, units), operation_id).await
    }

    /// Takes `units` back, as for a refunded purchase. If they have been spent, the balance is in debt. It needs an
    /// operation id other than the purchase's.
    ///
    /// # Errors
    ///
    /// As for [`add_to_balance`](Self::add_to_balance).
    pub async fn take_from_balance(
        &self,
        entity: impl AsRef<str>,
        balance: &str,
        units: u64,
        operation_id: &str,
    ) -> Result<bool, Error> {
        Limit::balance(balance).validate()?;
        self.adjust(&Id::listed(entity.as_ref()), None, Request::TakeBack(balance, units), operation_id).await
    }

    /// With no `resource` the request is for a balance.
    async fn adjust(
        &self,
        entity: &Id,
        resource: Option<Id>,
        request: Request<'_>,
        operation_id: &str,
    ) -> Result<bool, Error> {
        let (action, operation) = request.describe(operation_id)?;
        let (ids, scope) = (bucket_ids(entity, resource.as_ref()), Scope::of(Some(entity.clone()), resource));
        let mut asked = AuditRecord { operation: Some(operation), ..self.record(action, &scope) };
        for round in 0..tuning::MOST_CHANGE_ROUNDS {
            self.give_way(round).await;
            let key = [self.table.store.keys.operation(&asked.scope, asked.operation_id().unwrap_or_default())];
            let done = self.read(&key).await?.pop().unwrap_or_default().audit()?;

            if let Some(done) = done {
                return self.conclude(&ids, &asked, &done).await;
            }
            let mut buckets = match scope.resource {
                Some(_) => {
                    let inspection = self.inspect(&ids[0], true).await?;
                    if let Some(Rule { limit, .. }) = request.rule(&inspection.concurrent) {
                        let message =
                            format!("{:?} limits concurrency, and its permits come back by themselves", limit.name());
                        return Err(Error::invalid(message));
                    }
                    inspection.buckets
                }
                None => vec![self.inspect_balances(entity, request.limit()).await?],
            };
            let named = buckets.iter().find_map(|bucket| request.rule(&bucket.plan.rules)).map(|rule| &rule.limit);
            if let Some(balance) = named.filter(|limit| limit.is_balance() && matches!(request, Request::Reset(_))) {
                return Err(Error::invalid(format!("{:?} is a balance, which no reset refills", balance.name())));
            }
            // A pool or a balance has one set of operation ids, through whichever resource it is reached.
            if named.is_some_and(Limit::is_pooled) && asked.scope.resource.take().is_some() {
                continue;
            }
            buckets
                .retain(|bucket| bucket.id.kind != BucketKind::Balances || request.rule(&bucket.plan.rules).is_some());
            if buckets.iter().any(|bucket| bucket.snapshot.images[0].seal.is_some()) {
                self.finish_reshards(&ids).await?;
                continue;
            }

            let now = self.table.host.now();
            let before = request.remaining(&buckets, now);
            if let Some(name) = request.limit().filter(|_| before.is_empty()) {
                return Err(Error::new(ErrorKind::NotFound, format!("no limit {name:?} is in force for {scope}")));
            }
            let mut writes = Vec::new();
            for bucket in &mut buckets {
                writes.extend(request.lift_penalties(bucket, now));
                writes.extend(request.seal(bucket, self.table.host.random(), now)?);
            }
            let record =
                AuditRecord { at: self.now(), before, after: request.remaining(&buckets, now), ..asked.clone() };
            if self.commit(&record, &writes).await? == Committed::Now {
                return self.conclude(&ids, &asked, &record).await;
            }
        }
        Err(contended(&scope))
    }

    /// Ends an operation that is on record as `done`, and says whether `asked` is the call that did it.
    async fn conclude(&self, ids: &[BucketId], asked: &AuditRecord, done: &AuditRecord) -> Result<bool, Error> {
        if let Some(Operation { id, request }) = done.operation.as_ref().filter(|_| done.operation != asked.operation) {
            let message = format!("operation id {id:?} was already used for {request:?} on {}", done.scope);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // The edit is committed, and an error would invite the caller to make it again under a new id.
        if let Err(failure) = self.finish_reshards(ids).await {
            tracing::warn!(cause = %failure, "a reset or top-up is recorded, and the bucket's next request will finish it");
        }
        if let Err(failure) = self.announce(&done.scope).await {
            tracing::warn!(cause = %failure, "a reset or top-up is recorded, and nodes will see it when they next claim");
        }
        Ok(done.id == asked.id)
    }

    async fn finish_reshards(&self, ids: &[BucketId]) -> Result<(), Failure> {
        let until = self.until();
        let keys: Vec<_> = ids.iter().map(|id| self.table.store.keys.shard(id, Shard::default())).collect();
        for (id, record) in ids.iter().zip(self.read(&keys).await?) {
            let first = record.image()?;
            if first.seal.is_some() {
                self.table.persist(until, || rescue_reshard(&self.table, id, first.clone(), until)).await?;
            }
        }
        Ok(())
    }
}

/// The buckets that an operation through `resource` may seal.
fn bucket_ids(entity: &Id, resource: Option<&Id>) -> Vec<BucketId> {
    let [pool, balances] = [BucketKind::Pool, BucketKind::Balances].map(|kind| BucketId::across(entity, kind));
    let Some(resource) = resource else { return vec![balances] };
    let own = BucketId::new(entity.clone(), resource.clone());
    vec![own.clone(), own.shadow(), pool.shadow(), pool, balances]
}

impl Request<'_> {
    fn describe(self, operation_id: &str) -> Result<(Action, Operation), Error> {
        let (action, request) = match self {
            _ if operation_id.is_empty() => return Err(Error::invalid("the operation id is empty")),
            Self::Reset(None) => (Action::Reset, "reset".into()),
            Self::Reset(Some(name)) => (Action::Reset, format!("reset {name}")),
            Self::TopUp(_, 0) | Self::TakeBack(_, 0) => {
                return Err(Error::invalid("a top-up or a change to a balance needs at least 1 unit"));
            }
            Self::TopUp(name, units) => (Action::TopUp, format!("top-up {name} {units}")),
            Self::TakeBack(name, units) => (Action::TopUp, format!("top-up {name} -{units}")),
        };
        Ok((action, Operation { id: Id::new(operation_id).as_str().into(), request }))
    }

    fn limit(&self) -> Option<&str> {
        match *self {
            Self::Reset(name) => name,
            Self::TopUp(name, _) | Self::TakeBack(name, _) => Some(name),
        }
    }

    fn is_for(self, limit: &Limit) -> bool {
        self.limit().is_none_or(|name| name == limit.name())
    }

    /// The one that it names.
    fn rule(self, rules: &[Rule]) -> Option<&Rule> {
        rules.iter().find(|rule| Some(rule.limit.name()) == self.limit())
    }

    /// What is left of each limit that the request is for, as fields of an audit record.
    fn remaining(self, buckets: &[Inspected], now: Nanos) -> BTreeMap<String, String> {
        let named = buckets.iter().flat_map(|bucket| bucket.statuses(now)).filter(|status| self.is_for(&status.limit));
        named.map(|status| (format!("remaining.{}", status.limit.name()), status.balance.units.to_string())).collect()
    }

    /// It stops those that the table does not have running too, since a node may still be trying to write one.
    fn lift_penalties(self, bucket: &mut Inspected, now: Nanos) -> Vec<Write> {
        let is_lifted = |(timer, _): &mut (BucketId, Nanos)| {
            let mut limits = bucket.plan.rules.iter().map(|rule| &rule.limit);
            matches!(self, Self::Reset(_))
                && limits.any(|limit| self.is_for(limit) && bucket.id.penalty(limit.name()) == *timer)
        };
        bucket.timers.extract_if(.., is_lifted).map(|(timer, _)| Write::StopTimer(timer, now)).collect()
    }

    /// The write that makes the edit, if `bucket` needs one. Its snapshot then shows the result.
    fn seal(self, bucket: &mut Inspected, next_epoch: u64, now: Nanos) -> Result<Option<Write>, Error> {
        let plan = bucket.plan_at(now);
        let Some(edit) = self.edit(bucket, self.rule(&plan.rules), now)? else { return Ok(None) };
        let (layout, amounts) = (&bucket.snapshot.layout, bucket.snapshot.amounts(&edit, &plan, now));
        let seal = Seal { next_epoch, next_shift: layout.shift, at: now, edit: Some(edit), amounts };
        let write = Write::Seal(bucket.id.clone(), layout.epoch, seal.clone());
        bucket.snapshot.images[0].seal = Some(seal);
        Ok(Some(write))
    }

    /// `None` if there is nothing to change in this bucket.
    fn edit(self, bucket: &Inspected, rule: Option<&Rule>, now: Nanos) -> Result<Option<Edit>, Error> {
        let exists = bucket.snapshot.layout.epoch != 0;
        let is_between_sessions = |limit: &Limit| {
            matches!(limit.period(), Period::Session(_))
                && bucket.running(&bucket.id.session(limit.name()), now).is_none()
        };
        Ok(match (self, rule) {
            // A pool that this resource is not charged to is none of its limits.
            (Self::Reset(None), _) if bucket.id.kind == BucketKind::Pool && bucket.plan.rules.is_empty() => None,
            (Self::Reset(None), _) | (Self::Reset(_), Some(_)) => {
                exists.then(|| Edit::Reset(self.limit().map(String::from)))
            }
            (Self::TopUp(name, _), Some(rule)) if !rule.can_fit(1) => {
                return Err(Error::invalid(format!("limit {name:?} has an amount of zero, so it refuses everything")));
            }
            (Self::TopUp(name, _), Some(rule)) if is_between_sessions(&rule.limit) => {
                return Err(Error::invalid(format!("no session of limit {name:?} is running")));
            }
            (Self::TopUp(_, units), Some(rule)) => Some(Edit::TopUp(rule.timeline(now), rule.length(units))),
            (Self::TakeBack(_, units), Some(rule)) => {
                Some(Edit::TopUp(rule.timeline(now), Length::ZERO - rule.length(units)))
            }
            (_, None) => None,
        })
    }
}
