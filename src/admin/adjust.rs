//! Resets and top-ups.
//!
//! Each is a reshard whose seal carries an edit. The seal and the audit record are one transaction, and the record's key
//! holds the operation id, so the edit is made once however often it is asked for. Any node can finish the reshard.

use std::collections::BTreeMap;

use super::Admin;
use super::change::contended;
use super::standing::Inspected;
use crate::dynamo::{Committed, Write};
use crate::ledger::time::Nanos;
use crate::ledger::{Edit, Seal, Shard};
use crate::model::{Action, AuditRecord, BucketId, Error, ErrorKind, Failure, Id, Operation, Scope};
use crate::runtime::rescue_reshard;
use crate::strategy::tuning;

#[derive(Clone, Copy, Debug)]
enum Request<'a> {
    Reset(Option<&'a str>),
    TopUp(&'a str, u64),
}

impl Admin {
    /// Refills the limit called `limit` of one bucket, or all of its limits, and forgives their debt. Ancestors keep what
    /// they were charged, and a quota keeps top-ups that are unspent. Its own amount counts as spent before any top-up.
    ///
    /// It is done once for each `operation_id` on a bucket, so it is safe to retry. The result is `false` if an earlier
    /// call had done it. Other nodes see it within 2 s.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the bucket has no such limit; [`Conflict`](ErrorKind::Conflict) if the
    /// operation id was used for something else on this bucket; [`Invalid`](ErrorKind::Invalid) if it is empty.
    pub async fn reset(
        &self,
        entity: impl AsRef<str>,
        resource: impl AsRef<str>,
        limit: Option<&str>,
        operation_id: &str,
    ) -> Result<bool, Error> {
        let bucket = BucketId::new(Id::listed(entity.as_ref()), Id::listed(resource.as_ref()));
        self.adjust(&bucket, Request::Reset(limit), operation_id).await
    }

    /// Gives one bucket `units` more of the limit called `limit`. A quota may then hold more than its amount, until its
    /// period ends. A rate never holds more than its burst, and the rest is lost.
    ///
    /// It is safe to retry, as [`reset`](Self::reset) is.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset), and [`Invalid`](ErrorKind::Invalid) if `units` or the limit's amount is zero.
    pub async fn top_up(
        &self,
        entity: impl AsRef<str>,
        resource: impl AsRef<str>,
        limit: &str,
        units: u64,
        operation_id: &str,
    ) -> Result<bool, Error> {
        let bucket = BucketId::new(Id::listed(entity.as_ref()), Id::listed(resource.as_ref()));
        self.adjust(&bucket, Request::TopUp(limit, units), operation_id).await
    }

    async fn adjust(&self, id: &BucketId, request: Request<'_>, operation_id: &str) -> Result<bool, Error> {
        let scope = Scope { entity: Some(id.entity.clone()), resource: Some(id.resource.clone()) };
        let (action, operation) = request.describe(operation_id)?;
        let key = [self.table.store.keys.operation(&scope, &operation.id)];
        let blank = AuditRecord { operation: Some(operation), ..self.record(action, &scope) };
        for round in 0..tuning::MOST_CHANGE_ROUNDS {
            self.give_way(round).await;
            if let Some(done) = self.read(&key).await?.pop().unwrap_or_default().audit()? {
                return self.conclude(id, &blank, &done).await;
            }
            let mut buckets = self.inspect(id, true).await?.buckets;
            if buckets.iter().any(|bucket| bucket.snapshot.images[0].seal.is_some()) {
                self.finish_reshards(id).await?;
                continue;
            }
            let now = self.table.host.now();
            let before = request.remaining(&buckets, now);
            if let Some(name) = request.limit().filter(|_| before.is_empty()) {
                return Err(Error::new(ErrorKind::NotFound, format!("no limit {name:?} is in force for {scope}")));
            }
            let mut writes = Vec::new();
            for bucket in &mut buckets {
                let Some(edit) = request.edit(bucket, now)? else { continue };
                let layout = &bucket.snapshot.layout;
                let (next_epoch, amounts) =
                    (self.table.host.random(), bucket.snapshot.amounts(&edit, &bucket.plan, now));
                let seal = Seal { next_epoch, next_shift: layout.shift, at: now, edit: Some(edit), amounts };
                writes.push(Write::Seal(bucket.id.clone(), layout.epoch, seal.clone()));
                bucket.snapshot.images[0].seal = Some(seal);
            }
            let record =
                AuditRecord { at: self.now(), before, after: request.remaining(&buckets, now), ..blank.clone() };
            if self.commit(&record, &writes).await? == Committed::Now {
                return self.conclude(id, &blank, &record).await;
            }
        }
        Err(contended(&scope))
    }

    /// Ends an operation that is on record as `done`, and says whether `asked` is the call that did it.
    async fn conclude(&self, id: &BucketId, asked: &AuditRecord, done: &AuditRecord) -> Result<bool, Error> {
        if let Some(Operation { id, request }) = done.operation.as_ref().filter(|_| done.operation != asked.operation) {
            let message = format!("operation id {id:?} was already used for {request:?} on {}", done.scope);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // The edit is committed, and an error would invite the caller to make it again under a new id.
        if let Err(failure) = self.finish_reshards(id).await {
            tracing::warn!(cause = %failure, "a reset or top-up is recorded, and the bucket's next request will finish it");
        }
        if let Err(failure) = self.announce(&done.scope).await {
            tracing::warn!(cause = %failure, "a reset or top-up is recorded, and nodes will see it when they next claim");
        }
        Ok(done.id == asked.id)
    }

    async fn finish_reshards(&self, id: &BucketId) -> Result<(), Failure> {
        let (ids, until) = ([id.clone(), id.shadow()], self.until());
        let keys = ids.each_ref().map(|id| self.table.store.keys.shard(id, Shard::default()));
        for (id, record) in ids.iter().zip(self.read(&keys).await?) {
            let first = record.image()?;
            if first.seal.is_some() {
                self.table.persist(until, || rescue_reshard(&self.table, id, first.clone(), until)).await?;
            }
        }
        Ok(())
    }
}

impl Request<'_> {
    fn describe(self, operation_id: &str) -> Result<(Action, Operation), Error> {
        let (action, request) = match self {
            _ if operation_id.is_empty() => return Err(Error::invalid("the operation id is empty")),
            Self::Reset(None) => (Action::Reset, "reset".into()),
            Self::Reset(Some(name)) => (Action::Reset, format!("reset {name}")),
            Self::TopUp(_, 0) => return Err(Error::invalid("a top-up needs at least 1 unit")),
            Self::TopUp(name, units) => (Action::TopUp, format!("top-up {name} {units}")),
        };
        Ok((action, Operation { id: Id::new(operation_id).as_str().into(), request }))
    }

    fn limit(&self) -> Option<&str> {
        match *self {
            Self::Reset(name) => name,
            Self::TopUp(name, _) => Some(name),
        }
    }

    /// What is left of each limit that the request is for, as fields of an audit record.
    fn remaining(self, buckets: &[Inspected], now: Nanos) -> BTreeMap<String, String> {
        let statuses = buckets.iter().flat_map(|bucket| bucket.statuses(now));
        let named = statuses.filter(|status| self.limit().is_none_or(|name| name == status.limit.name()));
        named.map(|status| (format!("remaining.{}", status.limit.name()), status.balance.units.to_string())).collect()
    }

    /// `None` if there is nothing to change in this bucket.
    fn edit(self, bucket: &Inspected, now: Nanos) -> Result<Option<Edit>, Error> {
        let rule = bucket.plan.rules.iter().find(|rule| Some(rule.limit.name()) == self.limit());
        let exists = bucket.snapshot.layout.epoch != 0;
        Ok(match (self, rule) {
            (Self::Reset(None), _) | (Self::Reset(_), Some(_)) => {
                exists.then(|| Edit::Reset(self.limit().map(String::from)))
            }
            (Self::TopUp(name, _), Some(rule)) if !rule.can_fit(0) => {
                return Err(Error::invalid(format!("limit {name:?} has an amount of zero, so it refuses everything")));
            }
            (Self::TopUp(_, units), Some(rule)) => Some(Edit::TopUp(rule.timeline(now), rule.length(units))),
            (_, None) => None,
        })
    }
}
