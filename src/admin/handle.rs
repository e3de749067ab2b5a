//! The operator's handle, and how it reads the table.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::progress::{Progress, ProgressHook};
use crate::RateLimiter;
use crate::dynamo::{Found, Key, Listing, Record};
use crate::ledger::time::duration;
use crate::model::{Class, Entry, Error, Failure, Id, Scope};
use crate::protocol::CallKind;
use crate::runtime::Table;
use crate::strategy::tuning;

/// Reads and changes what a limiter's table holds, in its namespace. Made by [`RateLimiter::admin`].
///
/// Each change is written together with its [audit record](Self::audit). It applies to the limiter that made this handle
/// at once, and to other nodes within 2 s. If they cannot be told, the error says that the change is stored. Make the same
/// change again, or wait for their [`config_cache_time`](crate::RateLimiterBuilder::config_cache_time).
///
/// An id over 128 bytes may also be given as listings show it: its start and a hash.
///
/// # Errors
///
/// Any method fails with [`Unavailable`](crate::ErrorKind::Unavailable) if the table keeps failing or throttles it for
/// 30 s, in which case a change may or may not have been made; with [`Misconfigured`](crate::ErrorKind::Misconfigured)
/// if the table is missing, access is denied or an item that it needs is unreadable; and with
/// [`Conflict`](crate::ErrorKind::Conflict) if other changes keep getting in first. Each method lists its other errors.
#[derive(Clone)]
pub struct Admin {
    pub(super) limiter: RateLimiter,
    pub(super) table: Arc<Table>,
    pub(super) actor: Id,
    progress: Option<ProgressHook>,
}

impl RateLimiter {
    /// A handle for operating on this limiter's entities, stored limits and buckets.
    pub fn admin(&self) -> Admin {
        Admin { limiter: self.clone(), table: self.table().for_operator(), actor: Id::new("unknown"), progress: None }
    }
}

impl Admin {
    /// Sets who the audit records say made the changes. The default is `unknown`.
    #[must_use]
    pub fn actor(mut self, actor: impl AsRef<str>) -> Self {
        self.actor = Id::new(actor.as_ref());
        self
    }

    /// Sets a hook that is told of each page of a listing, such as a scan of the table.
    #[must_use]
    pub fn on_progress(mut self, hook: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(hook));
        self
    }

    pub(super) fn until(&self) -> Instant {
        Instant::now() + tuning::OPERATOR_PATIENCE
    }

    pub(super) fn now(&self) -> SystemTime {
        UNIX_EPOCH + duration(self.table.host.now())
    }

    /// Makes a call that is safe to repeat.
    pub(super) async fn call<T, F>(&self, kind: CallKind, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let until = self.until();
        self.persist(until, || self.table.call(kind, until, call(), |_| true)).await
    }

    pub(super) async fn read(&self, keys: &[Key]) -> Result<Vec<Record>, Failure> {
        let until = self.until();
        self.persist(until, || self.table.read(CallKind::READ, keys, true, until)).await
    }

    /// An outage is reported by its first failure. The last may only say that calls made beside it opened the breaker.
    async fn persist<T, F>(&self, until: Instant, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (first, is_outage) = (OnceLock::new(), |failure: &Failure| failure.class == Class::Outage);
        let note = |failure: &Failure| drop(is_outage(failure).then(|| first.set(failure.clone())));
        let result = self.table.persist(until, || attempt().inspect_err(note)).await;
        result.map_err(|last| first.into_inner().filter(|_| is_outage(&last)).unwrap_or(last))
    }

    /// What has expired is left out, here and in listings.
    pub(super) async fn entries(&self, scopes: &[Scope]) -> Result<Vec<Entry>, Error> {
        let (keys, has_policy) = (&self.table.store.keys, |scope: &Scope| scope.tier.is_none());
        let keys_of = |scope| [keys.terms(scope)].into_iter().chain(has_policy(scope).then(|| keys.policy(scope)));
        let mut records = self.read(&Vec::from_iter(scopes.iter().flat_map(keys_of))).await?.into_iter();
        let mut entries = Vec::new();
        for scope in scopes {
            let terms = records.next().unwrap_or_default().terms_entry(scope.clone())?;
            let policy = if has_policy(scope) { records.next() } else { None };
            let mut entry = policy.unwrap_or_default().entry(scope.clone())?;
            entry.absorb(terms);
            entry.stored.remove_expired(self.table.host.now());
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(super) async fn entry(&self, scope: &Scope) -> Result<Entry, Error> {
        let mut entries = self.entries(std::slice::from_ref(scope)).await?;
        Ok(entries.pop().unwrap_or_else(|| Entry::empty(scope.clone())))
    }

    /// Follows every page of `listing`, and keeps what `pick` makes of each item. Any unreadable item is an error.
    pub(super) async fn list<T>(
        &self,
        listing: Listing,
        pick: impl FnMut(Found) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        self.list_needing(listing, |_| true, pick).await
    }

    /// As [`list`](Self::list), but it skips an unreadable item unless the answer `needs` the scope that its key names.
    /// So one tenant's item does not hide the others', and no answer is silently short.
    pub(super) async fn list_needing<T>(
        &self,
        listing: Listing,
        needs: impl Fn(&Scope) -> bool,
        mut pick: impl FnMut(Found) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let name = if matches!(listing, Listing::Scan(_)) { "Scan" } else { "Query" };
        let (mut picked, mut from) = (Vec::new(), None);
        loop {
            let next_page = || self.table.store.page(&listing, from.as_ref());
            let page = self.call(CallKind::new(name, 0), next_page).await?;
            if let Some(unreadable) = page.unreadable.into_iter().find(|unreadable| needs(&unreadable.scope)) {
                return Err(unreadable.cause.into());
            }
            picked.extend(page.found.into_iter().filter_map(&mut pick));
            self.progress.iter().for_each(|hook| hook(&Progress { items_read: page.examined }));
            from = page.next;
            if from.is_none() {
                return Ok(picked);
            }
        }
    }

    /// By scope.
    pub(super) async fn list_entries<const N: usize>(&self, listings: [Listing; N]) -> Result<Vec<Entry>, Error> {
        self.list_entries_needing(listings, |_| true).await
    }

    /// The same, of the scopes that the answer `needs`.
    pub(super) async fn list_entries_needing<const N: usize>(
        &self,
        listings: [Listing; N],
        needs: impl Fn(&Scope) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        let mut entries = BTreeMap::new();
        for listing in listings {
            let keep = |found| {
                if let Found::Entry(part) = found
                    && needs(&part.stored.scope)
                {
                    self.add_part(&mut entries, *part);
                }
                None::<()>
            };
            self.list_needing(listing, &needs, keep).await?;
        }
        Ok(entries.into_values().collect())
    }

    /// Adds what one of a scope's two items holds.
    pub(super) fn add_part(&self, entries: &mut BTreeMap<Scope, Entry>, mut part: Entry) {
        part.stored.remove_expired(self.table.host.now());
        match entries.get_mut(&part.stored.scope) {
            Some(other) => other.absorb(part),
            None => drop(entries.insert(part.stored.scope.clone(), part)),
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("limiter", &self.limiter).field("actor", &self.actor).finish_non_exhaustive()
    }
}
