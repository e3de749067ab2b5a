//! Making a change: read, plan, and write on the condition that what was read still holds.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Admin;
use crate::dynamo::{Committed, NOTES_COPIES, Write};
use crate::ledger::time::duration;
use crate::model::{Access, Action, AuditRecord, Entry, Error, ErrorKind, Failure, Scope};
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

    /// Deletes the whole item, with any attributes that this release does not know.
    pub(super) fn deletion(action: Action, entry: Entry) -> Self {
        let mut draft = Self::new(action, entry);
        draft.after.clear();
        draft
    }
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
            let revision = entry.revision;
            let Draft { action, before, after, others: mut writes } = match plan(entry).await {
                Ok(draft) => draft,
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // The plan's reads may have seen only half of another change.
                Err(_) if self.entry(scope).await?.revision != revision => continue,
                Err(error) => return Err(error),
            };
            let (mut old, mut new) = (fields(&before), fields(&after));
            if old != new {
                let kept: Vec<_> = old.extract_if(.., |name, value| new.get(name) == Some(value)).collect();
                kept.iter().for_each(|(name, _)| drop(new.remove(name)));
                writes.push(Write::Entry { before: before.clone().into(), after: after.clone().into() });
                let record = AuditRecord { before: old, after: new, ..self.record(action, scope) };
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

    /// Tells this node and all others of a change that has been committed.
    ///
    /// The notes are no part of its transaction, where any two changes in a namespace would conflict on them.
    pub(super) async fn announce(&self, scope: &Scope) -> Result<(), Failure> {
        let (subject, table) = (Subject::of(scope), &self.table);
        self.limiter.cache().forget(&Changes::to(subject));
        let note = |copy| {
            self.call(CallKind::UPDATE.repeatable(), move || table.store.note_change(copy, subject, table.host.now()))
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
        let operation = CallKind::new("TransactWriteItems", 2 * (writes.len() as u64 + 1));
        Ok(self.call(operation, || self.table.store.transact(record, writes)).await?)
    }

    /// Pauses for a random time that grows with `round`, so that changes which collided do not do so again.
    pub(super) async fn give_way(&self, round: u32) {
        if round > 0 {
            sleep(duration(tuning::CHANGE_BACKOFF.pause(round - 1, self.table.host.random()))).await;
        }
    }
}

fn unannounced(failure: Failure) -> Error {
    let error = Error::from(failure);
    Error::new(error.kind(), format!("the change is stored, but may take `config_cache_time` to reach nodes: {error}"))
}

pub(super) fn contended(scope: &Scope) -> Error {
    Error::new(ErrorKind::Conflict, format!("other changes to {scope} kept getting in first"))
}

/// An entry under the names that [`AuditRecord`] lists.
fn fields(Entry { stored, entity, unknown, .. }: &Entry) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    let mut set = |name: &str, value: Option<String>| fields.extend(value.map(|value| (name.to_owned(), value)));
    for limit in stored.limits() {
        set(&format!("limit.{}", limit.name()), Some(limit.to_string()));
        set(&format!("manifest.{}", limit.name()), stored.managed_by(limit.name()).map(String::from));
    }
    set("access", (stored.access() != Access::Limited).then(|| stored.access().to_string()));
    set("manifest", stored.access_manager.clone());
    set("unknown", (!unknown.is_empty()).then(|| Vec::from_iter(unknown.iter().cloned()).join(", ")));
    if let Some(entity) = entity {
        set("name", entity.name.clone());
        set("parent", entity.parent().map(String::from));
        set("cascade", Some(entity.cascade.to_string()));
        entity.metadata.iter().for_each(|(key, value)| set(&format!("metadata.{key}"), Some(value.clone())));
    }
    fields
}
