//! One try at reading what a slot caches: a bucket's config, a tier, or a timer.

use std::sync::Arc;

use tokio::time::Instant;

use super::node::Node;
use super::slot::{Loaded, Slot, State};
use crate::dynamo::Record;
use crate::ledger::Shard;
use crate::ledger::time::{Nanos, nanos};
use crate::model::{BucketKind, Failure, Policy, Scope};
use crate::policy::{Config, Own, Tier};
use crate::protocol::{CallKind, Start};

pub(super) enum Read {
    Current,
    /// It may have missed something that the node has learnt meanwhile.
    Overtaken,
}

/// Makes the call after this many `failures`, and puts what it brings in the slot.
pub(super) async fn fetch(slot: &Slot, failures: u32, until: Instant) -> Result<Read, Failure> {
    let Node { host, watcher, .. } = &*slot.node;
    let (changes, consistent) = (slot.lock().refresh.changes(), watcher.needs_consistent_reads(host.now()));
    let fetch = Fetch { slot, changes, consistent, failures, began: Instant::now(), until };
    match slot.id.kind {
        BucketKind::Tier => fetch.tier().await,
        BucketKind::Timer => fetch.timer().await,
        _ => fetch.config().await,
    }
}

struct Fetch<'a> {
    slot: &'a Slot,
    /// The slot's count of operators' changes at the start.
    changes: u8,
    consistent: bool,
    failures: u32,
    began: Instant,
    until: Instant,
}

impl Fetch<'_> {
    /// One read of every scope that is not cached, and of shard 0 if the first claim would need it.
    async fn config(self) -> Result<Read, Failure> {
        let Slot { node, id, .. } = self.slot;
        let (Node { host, table, policies, .. }, now) = (&**node, node.host.now());
        let (common, system) = (policies.young(&id.resource, now), policies.young_system(now));
        let [of_system, of_resource, of_entity, of_both] = Scope::over(&id.entity, &id.resource);
        let mut scopes = vec![of_entity, of_both];
        if common.is_none() {
            scopes.push(of_resource);
            scopes.extend(system.is_none().then_some(of_system));
        }
        // Most namespaces have no terms. The system's are always read, since they tell whether this one has.
        let reads_terms = policies.has_terms() != Some(false);
        let with_terms: Vec<_> = scopes.iter().filter(|scope| reads_terms || **scope == Scope::system()).collect();
        let mut keys: Vec<_> = scopes.iter().map(|scope| table.store.keys.policy(scope)).collect();
        keys.extend(with_terms.iter().map(|scope| table.store.keys.terms(scope)));
        // A running driver may know of a later image.
        let needs_layout = |state: &State, now| state.job.is_none() && state.bucket.needs_layout(now);
        let reads_layout = needs_layout(&self.slot.lock(), host.now());
        keys.extend(reads_layout.then(|| table.store.keys.shard(id, Shard::default())));

        let records = table.read(CallKind::READ.after(self.failures), &keys, self.consistent, self.until).await?;
        let absent = Record::default();
        let record = |index: usize| records.get(index).unwrap_or(&absent);
        let (cx, read_at) = (node.context(), self.asked_at());
        let terms = |scope: &Scope| match with_terms.iter().position(|own| *own == scope) {
            Some(index) => record(scopes.len() + index).terms(),
            None => Ok(None),
        };
        let policy = |index: usize| {
            let mut policy = record(index).policy()?;
            policy.add_terms(terms(&scopes[index])?.unwrap_or_default());
            Ok::<Policy, Failure>(policy)
        };
        let decode = || {
            if scopes.contains(&Scope::system()) {
                policies.learn_of_terms(terms(&Scope::system())?.is_some());
            }
            if !reads_terms && policies.has_terms() == Some(true) {
                return Ok(None);
            }
            let own =
                Own { entity: policy(0)?, entity_resource: policy(1)?, ancestry: record(0).ancestry()?.map(Arc::new) };
            let (common, common_at) = match (common, system) {
                (Some(common), _) => common,
                (None, Some(system)) => policies.learn(&id.resource, policy(2)?, system),
                (None, None) => policies.learn(&id.resource, policy(2)?, (Arc::new(policy(3)?), read_at)),
            };
            Ok(Some((Config::new(common, own), read_at.min(common_at))))
        };
        let Some((config, since)) = decode().inspect_err(|failure| table.monitor.log_fault(failure))? else {
            return Ok(Read::Overtaken);
        };

        let mut state = self.slot.lock();
        state.loaded = Loaded::Config(config);
        let read = self.finish(&mut state, since, Nanos::MAX);
        // An unreadable shard is left for the driver to report, since the request may not need it.
        if matches!(read, Read::Current)
            && reads_layout
            && needs_layout(&state, cx.now)
            && let Some(Ok(image)) = records.last().map(Record::image)
        {
            state.bucket.handle_image(Shard::default(), image, &cx);
        }
        Ok(read)
    }

    async fn tier(self) -> Result<Read, Failure> {
        let (table, id) = (&self.slot.node.table, &self.slot.id);
        let keys =
            [None, Some(&id.resource)].map(|resource| table.store.keys.terms(&Scope::of_tier(&id.entity, resource)));
        let records = table.read(CallKind::READ.after(self.failures), &keys, self.consistent, self.until).await?;
        let terms: Result<Vec<_>, _> = records.iter().map(Record::terms).collect();
        let mut terms = terms.inspect_err(|failure| table.monitor.log_fault(failure))?;
        let resource = terms.pop().flatten().unwrap_or_default();
        let tier =
            terms.pop().flatten().map(|all_resources| Tier { name: Some(id.entity.clone()), all_resources, resource });

        let mut state = self.slot.lock();
        // Buckets remember what they have merged by the tier's address, so one that has not changed keeps it.
        if !matches!(&state.loaded, Loaded::Tier(known) if known.as_deref() == tier.as_ref()) {
            state.loaded = Loaded::Tier(tier.map(Arc::new));
        }
        Ok(self.finish(&mut state, self.asked_at(), Nanos::MAX))
    }

    /// Starts the timer if a request has asked for that, and otherwise reads it.
    async fn timer(self) -> Result<Read, Failure> {
        let (Node { host, table, .. }, id) = (&*self.slot.node, &self.slot.id);
        let wanted = self.slot.lock().loaded.timer().wanted(host.now());
        let end = if let Some(Start { at, end, .. }) = wanted {
            let (kind, start) =
                (CallKind::UPDATE.after(self.failures).repeatable(), table.store.start_timer(id, end, at));
            table.call(kind, self.until, start, |(_, applied)| *applied).await?.0
        } else {
            let key = [table.store.keys.timer(id)];
            let mut records =
                table.read(CallKind::READ.after(self.failures), &key, self.consistent, self.until).await?;
            records.pop().unwrap_or_default().timer_end().inspect_err(|failure| table.monitor.log_fault(failure))?
        };

        let (mut state, since) = (self.slot.lock(), self.asked_at());
        let mut timer = state.loaded.timer();
        let life = timer.handle_end(end, wanted, since);
        state.loaded = Loaded::Timer(Box::new(timer));
        if timer.wanted(host.now()).is_some() {
            return Ok(Read::Overtaken);
        }
        Ok(self.finish(&mut state, since, life))
    }

    /// Counted back, since the reply may have corrected the clock.
    fn asked_at(&self) -> Nanos {
        self.slot.node.host.now() - nanos(self.began.elapsed())
    }

    /// Lets requests use what was true at `since`, for `life` or the cache time.
    fn finish(&self, state: &mut State, since: Nanos, life: Nanos) -> Read {
        if state.refresh.changes() != self.changes {
            return Read::Overtaken;
        }
        state.refresh.handle_read(since, life.min(nanos(self.slot.node.host.settings.config_cache_time)));
        if state.job.is_none() {
            state.trouble.handle_answer();
        }
        Read::Current
    }
}
