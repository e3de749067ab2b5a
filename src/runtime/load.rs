//! Reading what a slot caches, such as a bucket's config: before a request when there is none to use, and otherwise
//! ahead of need.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::fetch::{Read, fetch};
use super::node::Node;
use super::slot::{Load, Slot};
use crate::ledger::time::{duration, nanos};
use crate::model::{Class, Failure};
use crate::protocol::Retry;
use crate::strategy::tuning;

/// Leaves the slot with a config, unless it fails. One read serves all who wait for it.
pub(super) async fn load(slot: &Arc<Slot>, until: Instant) -> Result<(), Failure> {
    let began = Instant::now();
    loop {
        let running = {
            let (mut state, now) = (slot.lock(), slot.node.host.now());
            if state.refresh.is_usable(now) {
                return Ok(());
            }
            if let Err(failure) = slot.check_reachable(&state) {
                return state.refresh.handle_failure(failure, now);
            }
            state.running_load()
        };
        let has_joined = running.is_some();
        match follow(slot, &running.unwrap_or_else(|| start_load(slot)), began, until).await {
            // That read had less time than this request has.
            Err(failure) if has_joined && failure.class != Class::Misconfigured && Instant::now() < until => {}
            result => return result,
        }
    }
}

async fn follow(slot: &Slot, load: &Load, began: Instant, until: Instant) -> Result<(), Failure> {
    let mut ended = pin!(load.result.read());
    let patience = tuning::STEP_TIME.of(nanos(until.saturating_duration_since(began)));
    let result = match timeout_at(began + duration(patience), &mut ended).await {
        Ok(result) => Ok(result),
        // If reads are failing, and not just slow, old config leaves the request time for the claim.
        Err(_) if load.is_retrying.load(Relaxed) && slot.lock().refresh.stand_in(slot.node.host.now()) => return Ok(()),
        Err(_) => timeout_at(until, ended).await,
    };
    result.ok().and_then(|result| result.clone()).unwrap_or_else(|| Err(slot.overdue(began)))
}

/// Gives the load that is under way, which may be another's. It is a task of its own, so that it neither ends with a
/// request that has given up, nor is cut short to leave that request time for a claim.
pub(super) fn start_load(slot: &Arc<Slot>) -> Arc<Load> {
    let load = Arc::new(Load::default());
    let Ok(mut result) = load.result.clone().try_write_owned() else { return load };
    {
        let mut state = slot.lock();
        if let Some(running) = state.running_load() {
            return running;
        }
        state.load = Some(load.clone());
    }
    let Node { host, table, .. } = &*slot.node;
    let (slot, own, until) = (slot.clone(), load.clone(), host.deadline());
    // The rest of a crowd of new keys must see this call in the queue before its task has run.
    let queued = table.queue.announce();
    let task = async move {
        drop(queued);
        let read = keep_reading(&slot, &own, until).await;
        let mut state = slot.lock();
        *result = Some(read.or_else(|failure| state.refresh.handle_failure(failure, slot.node.host.now())));
        state.load = None;
    };
    host.spawn(task.in_current_span());
    load
}

async fn keep_reading(slot: &Slot, load: &Load, until: Instant) -> Result<(), Failure> {
    let Node { host, table, .. } = &*slot.node;
    let mut retry = Retry::default();
    loop {
        let tried_at = host.steady();
        let failure = match fetch(slot, retry.failures(), until).await {
            Ok(Read::Current) => return Ok(()),
            Ok(Read::Overtaken) => continue,
            Err(failure) => failure,
        };
        let pause = {
            let mut state = slot.lock();
            // While old config stands in, the bucket's own item may be healthy.
            if !state.refresh.may_stand_in(host.now()) {
                state.trouble.handle_failure(&failure, tried_at, host.steady());
            }
            let (pause, cause) = table.plan_retry(&mut retry, failure, until)?;
            load.is_retrying.store(true, Relaxed);
            let may_retry = if let Class::Throttled(_) = cause.class {
                let throttles = retry.failures().try_into().unwrap_or(u8::MAX);
                table.monitor.health().retries.handle_throttle(
                    &slot.id.entity,
                    &mut state.rank,
                    throttles,
                    host.steady(),
                )
            } else {
                !state.trouble.is_cut_off()
            };
            if may_retry { pause } else { return Err(cause) }
        };
        sleep(pause).await;
    }
}
