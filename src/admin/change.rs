//! Making a change: read, plan, and write on the condition that what was read still holds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Admin;
use crate::dynamo::{Committed, NOTES_COPIES, Write};
use crate::ledger::time::{SECOND, duration};
use crate::model::moment::with_expiry;
use crate::model::{Access, Action, AuditRecord, Entry, Error, ErrorKind, Failure, Scope, Subscription};
use crate::policy::{Changes, Subject};
use crate::protocol::CallKind;
use crate::strategy::tuning;

/// A planned change to one entry.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) action: Action,
    pub(super) before: Entry,
    pub(super) after: Entry,
    /// What must be written with it.
    pub(super) others: Vec<Write>,
}

impl Draft {
    pub(super) fn new(action: Action, entry: Entry) -> Self {
        Self { action, before: entry.clone(), after: entry, others: Vec::new() }
    }

    /// Deletes the scope's items, with any attributes that this release does not know.
    pub(super) fn deletion(action: Action, entry: Entry) -> Self {
        let mut draft = Self::new(action, entry);
        draft.after.clear();
        draft
    }

    /// Records a move of the entity's calendar at the Unix `second`, unless the entity is new and has no period to
    /// finish.
    fn note_move(&mut self, second: i64) -> Result<(), Error> {
        let (old, new) = (&self.before.stored.policy.subscription, &mut self.after.stored.policy.subscription);
        let was_unknown =
            self.before.entity.is_none() && (self.before.stored.is_empty() || self.after.entity.is_some());
        let is_new = was_unknown && !old.has_calendar();
        if old.calendar != new.calendar && !is_new && self.action != Action::DeleteEntity {
            new.note_move(old.calendar.clone(), second)?;
        }
        if let Some(entity) = &mut self.after.entity {
            entity.subscription.clone_from(new);
        }
        Ok(())
    }
}

/// A change that is ready to be written.
#[derive(Debug)]
pub(super) struct Prepared {
    pub(super) before: Entry,
    pub(super) after: Entry,
    /// `None` if it changes nothing.
    pub(super) record: Option<AuditRecord>,
    pub(super) writes: Vec<Write>,
}

impl Admin {
    /// Writes what `plan` makes of the entry at `scope`, unless that changes nothing. Gives the entry before and after.
    pub(super) async fn change<F>(&self, scope: &Scope, plan: impl Fn(Entry) -> F) -> Result<(Entry, Entry), Error>
    where
        F: Future<Output = Result<Draft, Error>>,
    {
        for round in 0..tuning::MOST_CHANGE_ROUNDS {
            self.give_way(round).await;
            let entry = self.entry(scope).await?;
            let planned = async { self.prepare(plan(entry.clone()).await?).await };
            let Prepared { before, after, record, writes } = match planned.await {
                Ok(prepared) => prepared,
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // The plan's reads may have seen only half of another change.
                Err(_) if !self.entry(scope).await?.has_same_revisions(&entry) => continue,
                Err(error) => return Err(error),
            };
            if let Some(record) = record {
                self.declare_terms_for(&after).await?;
                if self.commit(&record, &writes).await? == Committed::Stale {
                    continue;
                }
            }
            // Also if nothing has changed, since this may be the retry of a call that stored it and told nobody.
            self.announce(scope).await.map_err(unannounced)?;
            return Ok((before, after));
        }
        Err(contended(scope))
    }

    /// Adds what every change needs to `draft`. It writes nothing.
    pub(super) async fn prepare(&self, mut draft: Draft) -> Result<Prepared, Error> {
        if draft.action != Action::Apply {
            draft.after.stored.release_changed(&draft.before.stored);
        }
        draft.others.extend(self.tier_writes(&draft.before.stored, &draft.after.stored).await?);
        // Every node must have heard of a move by the time that it counts from.
        draft.note_move((self.table.host.now() + tuning::RECENT_CHANGE) / SECOND)?;

        let Draft { action, before, after, others: mut writes } = draft;
        let (old, new) = changed_fields(&before, &after);
        let record =
            (old != new).then(|| AuditRecord { before: old, after: new, ..self.record(action, &before.stored.scope) });
        writes.extend(Write::of_entry(&before, &after));
        Ok(Prepared { before, after, record, writes })
    }

    /// It must come before the namespace's first terms are stored, or nodes would not look for them.
    pub(super) async fn declare_terms_for(&self, entry: &Entry) -> Result<(), Failure> {
        let policies = &self.limiter.cache().node.policies;
        if entry.needs_terms_item() && entry.stored.scope.tier.is_none() && policies.has_terms() != Some(true) {
            self.call(CallKind::UPDATE.repeatable(), || self.table.store.declare_terms()).await?;
            policies.learn_of_terms(true);
        }
        Ok(())
    }

    /// Tells this node and all others of a change that has been committed.
    ///
    /// The notes are no part of its transaction, where any two changes in a namespace would conflict on them.
    pub(super) async fn announce(&self, scope: &Scope) -> Result<(), Failure> {
        self.announce_all(&Changes::to([Subject::of(scope)])).await
    }

    pub(super) async fn announce_all(&self, changes: &Changes) -> Result<(), Failure> {
        let table = &self.table;
        self.limiter.cache().forget(changes);
        let note = |copy| {
            self.call(CallKind::UPDATE.repeatable(), move || table.store.note_changes(copy, changes, table.host.now()))
        };
        join_all((0..NOTES_COPIES).map(note)).await.into_iter().collect()
    }

    pub(super) fn record(&self, action: Action, scope: &Scope) -> AuditRecord {
        AuditRecord {
            id: self.table.host.random(),
            at: self.now(),
            actor: self.actor.as_str().into(),
            action,
            other_action: None,
            scope: scope.clone(),
            before: BTreeMap::new(),
            after: BTreeMap::new(),
            operation: None,
        }
    }

    pub(super) async fn commit(&self, record: &AuditRecord, writes: &[Write]) -> Result<Committed, Error> {
        let records = std::slice::from_ref(record);
        Ok(self.call(transaction(records, writes), || self.table.store.transact(records, writes)).await?)
    }

    /// Commits many changes together, and also says whether that took more than one try.
    pub(super) async fn commit_all(
        &self,
        records: &[AuditRecord],
        writes: &[Write],
    ) -> Result<(Committed, bool), Error> {
        let (table, until, tries) = (&self.table, self.until(), AtomicU32::new(0));
        let attempt = || async {
            if let Some(failures) = tries.fetch_add(1, Relaxed).checked_sub(1) {
                sleep(duration(tuning::IMPORT_BACKOFF.pause(failures, table.host.random()))).await;
            }
            table.call(transaction(records, writes), until, table.store.transact(records, writes), |_| true).await
        };
        let committed = self.persist(until, attempt).await?;
        Ok((committed, tries.into_inner() > 1))
    }

    /// Pauses for a random time that grows with `round`, so that changes which collided do not do so again.
    pub(super) async fn give_way(&self, round: u32) {
        if round > 0 {
            sleep(duration(tuning::CHANGE_BACKOFF.pause(round - 1, self.table.host.random()))).await;
        }
    }
}

fn transaction(records: &[AuditRecord], writes: &[Write]) -> CallKind {
    CallKind::new("TransactWriteItems", 2 * (records.len() + writes.len()) as u64)
}

pub(super) fn unannounced(failure: Failure) -> Error {
    let error = Error::from(failure);
    Error::new(error.kind(), format!("the change is stored, but may take `config_cache_time` to reach nodes: {error}"))
}

pub(super) fn contended(scope: &Scope) -> Error {
    Error::new(ErrorKind::Conflict, format!("other changes to {scope} kept getting in first"))
}

/// The old and the new values of the fields that differ.
pub(super) fn changed_fields(before: &Entry, after: &Entry) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
    let (mut old, mut new) = (fields(before), fields(after));
    let kept: Vec<_> = old.extract_if(.., |name, value| new.get(name) == Some(value)).collect();
    kept.iter().for_each(|(name, _)| drop(new.remove(name)));
    (old, new)
}

/// An entry under the names that [`AuditRecord`] lists.
fn fields(entry @ Entry { stored, entity, .. }: &Entry) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    let mut set = |name: &str, value: Option<String>| fields.extend(value.map(|value| (name.to_owned(), value)));
    for limit in stored.limits() {
        set(&format!("limit.{}", limit.key()), Some(limit.to_string()));
    }
    set("access", (stored.access() != Access::Limited).then(|| stored.access().to_string()));
    for (access, expiry) in stored.temporary_access() {
        set(&with_expiry("access", Some(*expiry)), Some(access.to_string()));
    }
    for (field, value) in Subscription::FIELDS.into_iter().zip(stored.policy.subscription.values()) {
        set(field, value);
    }
    set("exists", stored.is_tier.then(|| true.to_string()));
    set("manifest", stored.access_manager.clone());
    stored.managers.iter().for_each(|(key, manager)| set(&format!("manifest.{key}"), Some(manager.clone())));
    let unknown: Vec<_> = entry.unknown_attributes().map(String::as_str).collect();
    set("unknown", (!unknown.is_empty()).then(|| unknown.join(", ")));
    if let Some(entity) = entity {
        set("name", entity.name.clone());
        set("parent", entity.parent().map(String::from));
        set("cascade", Some(entity.cascade.to_string()));
        entity.metadata.iter().for_each(|(key, value)| set(&format!("metadata.{key}"), Some(value.clone())));
    }
    fields
}
