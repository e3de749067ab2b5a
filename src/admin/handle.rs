//! The operator's handle, and how it reads the table.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::progress::{Progress, ProgressHook};
use crate::RateLimiter;
use crate::dynamo::{Cursor, Found, Key, Listing, Record};
use crate::ledger::time::duration;
use crate::model::{Class, Entry, Error, ErrorKind, Failure, Id, Limit, Scope};
use crate::protocol::CallKind;
use crate::runtime::Table;
use crate::strategy::tuning;

/// Reads and changes what a limiter's table holds, in its namespace. Made by [`RateLimiter::admin`].
///
/// Each change is written together with its [audit record](Self::audit). It applies to the limiter that made this
/// handle at once, and to other nodes within 2 s. If they cannot be told, the error says that the change is stored.
/// Make the same change again, or wait for their [`config_cache_time`](crate::RateLimiterBuilder::config_cache_time).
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
    /// The limits that the app has in code, where a bucket does not describe them.
    pub(super) defaults: Vec<Limit>,
    /// Entries that were read together for many changes. Each change's conditions show whether they still hold.
    pub(super) prefetched: Option<Arc<HashMap<Scope, Entry>>>,
    progress: Option<ProgressHook>,
    must_stop: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

/// A listing, and how far it has been read.
#[derive(Debug)]
pub(super) struct Pages {
    listing: Listing,
    from: Option<Cursor>,
    pub(super) is_finished: bool,
}

impl Pages {
    pub(super) fn of(listing: Listing) -> Self {
        Self { listing, from: None, is_finished: false }
    }
}

impl RateLimiter {
    /// A handle for operating on this limiter's entities, stored limits and buckets.
    pub fn admin(&self) -> Admin {
        Admin {
            limiter: self.clone(),
            table: self.table().for_operator(),
            actor: Id::new("unknown"),
            defaults: self.table().host.settings.default_limits.clone(),
            prefetched: None,
            progress: None,
            must_stop: None,
        }
    }
}

impl Admin {
    /// Sets who the audit records say made the changes. The default is `unknown`.
    #[must_use]
    pub fn actor(mut self, actor: impl AsRef<str>) -> Self {
        self.actor = Id::new(actor.as_ref());
        self
    }

    /// Sets a hook that is told of each page of a listing, such as a scan of the table, and of the steps of a long
    /// change.
    #[must_use]
    pub fn on_progress(mut self, hook: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(hook));
        self
    }

    /// Sets a test that an apply, an import or a removal makes between its steps. Once it is true, that fails with
    /// [`Interrupted`](crate::ErrorKind::Interrupted). Unlike dropping the future, this leaves no change that nodes
    /// were not told of.
    #[must_use]
    pub fn stop_when(mut self, must_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.must_stop = Some(Arc::new(must_stop));
        self
    }

    pub(super) fn note_steps(&self, done: usize, all: usize) {
        self.progress.iter().for_each(|hook| hook(&Progress { items_read: 0, steps: Some((done as u64, all as u64)) }));
    }

    /// Comes before a step, when `done` of `all` are done. It fails if the rest must not be.
    pub(super) fn step(&self, done: usize, all: usize) -> Result<(), Error> {
        self.note_steps(done, all);
        if self.must_stop.as_ref().is_some_and(|must_stop| must_stop()) {
            return Err(Error::new(ErrorKind::Interrupted, "it was interrupted"));
        }
        Ok(())
    }

    pub(super) fn note_items_read(&self, items_read: u64) {
        self.progress.iter().for_each(|hook| hook(&Progress { items_read, steps: None }));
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
    pub(super) async fn persist<T, F>(&self, until: Instant, attempt: impl Fn() -> F) -> Result<T, Failure>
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
        if let Some(entry) = self.prefetched.as_ref().and_then(|entries| entries.get(scope)) {
            return Ok(entry.clone());
        }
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
        let (mut picked, mut pages) = (Vec::new(), Pages::of(listing));
        while let Some(page) = self.next_page(&mut pages, &needs).await? {
            picked.extend(page.into_iter().filter_map(&mut pick));
        }
        Ok(picked)
    }

    pub(super) async fn next_page(
        &self,
        pages: &mut Pages,
        needs: impl Fn(&Scope) -> bool,
    ) -> Result<Option<Vec<Found>>, Error> {
        if pages.is_finished {
            return Ok(None);
        }
        let name = if matches!(pages.listing, Listing::Query(..)) { "Query" } else { "Scan" };
        let read = || self.table.store.page(&pages.listing, pages.from.as_ref());
        let page = self.call(CallKind::new(name, 0), read).await?;
        if let Some(unreadable) = page.unreadable.into_iter().find(|unreadable| needs(&unreadable.scope)) {
            return Err(unreadable.cause.into());
        }
        self.note_items_read(page.examined);
        (pages.is_finished, pages.from) = (page.next.is_none(), page.next);
        Ok(Some(page.found))
    }

    /// By scope.
    pub(super) async fn list_entries<const N: usize>(&self, listings: [Listing; N]) -> Result<Vec<Entry>, Error> {
        let mut entries = BTreeMap::<Scope, Entry>::new();
        for listing in listings {
            let pick = |found| if let Found::Entry(part) = found { Some(*part) } else { None };
            for mut part in self.list(listing, pick).await? {
                part.stored.remove_expired(self.table.host.now());
                match entries.get_mut(&part.stored.scope) {
                    Some(other) => other.absorb(part),
                    None => drop(entries.insert(part.stored.scope.clone(), part)),
                }
            }
        }
        Ok(entries.into_values().collect())
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("limiter", &self.limiter).field("actor", &self.actor).finish_non_exhaustive()
    }
}
