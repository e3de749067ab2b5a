//! Takes the steps of one limit on concurrency, for as long as the node holds any of its permits or a request waits for
//! one.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::node::Node;
use super::slot::{Slot, State};
use super::table::Table;
use crate::ledger::time::{Nanos, duration};
use crate::ledger::{PartImage, PermitWrite, part_count};
use crate::model::{BucketId, Event, Failure, Limit};
use crate::protocol::bucket::Answer;
use crate::protocol::permits::PermitStep;
use crate::protocol::{CallKind, Progress, Rank, Reaction};
use crate::strategy::tuning;

/// Ends the slot's job when there is nothing left to do.
pub(super) async fn run(slot: &Slot, wake: &Notify) {
    let (host, mut failures, mut progress) = (&slot.node.host, 0_u32, Progress::default());
    loop {
        let (began, until) = (host.steady(), Instant::now() + tuning::LONGEST_PERMIT_CALL);
        let result = match next_step(slot) {
            PermitStep::Rest => return,
            PermitStep::Sleep(time) => {
                let _ = timeout(duration(time), wake.notified()).await;
                continue;
            }
            PermitStep::Read(limit) => read(slot, &limit, until).await.map(|()| true),
            PermitStep::Write(changes) => write(slot, &changes, failures, until).await,
        };
        let pause = match result {
            Ok(is_fruitful) => {
                failures = 0;
                slot.lock().trouble.handle_answer();
                progress.handle_step(is_fruitful)
            }
            Err(failure) => {
                failures = failures.saturating_add(1);
                fail(slot, &failure, failures, began);
                Some(tuning::FAILURE_BACKOFF.pause(failures - 1, host.random()))
            }
        };
        let Some(pause) = pause else { continue };
        // A request that comes meanwhile must not spend its deadline on the rest of a long pause.
        let least = pause.min(tuning::LONGEST_AWAITED_BACKOFF);
        sleep(duration(least)).await;
        let _ = timeout(duration(pause - least), wake.notified()).await;
    }
}

/// Hands out the answers that are ready, and reports lost permits.
fn next_step(slot: &Slot) -> PermitStep {
    let (node, mut answers) = (&slot.node, Vec::new());
    let (mut state, cx) = (slot.lock(), slot.view(&node.step_context()));
    let is_overdue = node.host.is_closing() && state.job.as_ref().is_none_or(|job| job.until <= Instant::now());
    let Some(kept) = state.loaded.permits() else { return rest(&mut state) };
    let permits = &mut kept.permits;
    permits.retain_waiters(|request| !request.reply.is_closed());
    permits.serve(&cx, &mut answers);
    for (request, answer) in answers {
        // A request that has hung up in the last moment gives its permit back.
        if let Err(Ok(Answer::Permitted(Some(grant), _))) = request.reply.send(Ok(answer)) {
            permits.free(grant, &cx);
        }
    }
    let is_released = !permits.has_release_due(&cx);
    // What a node that has shut down cannot give back will expire.
    let step = match is_overdue && permits.in_use() == 0 {
        true => PermitStep::Rest,
        false => permits.next_step(&node.host.name, node.host.random(), &cx),
    };
    let has_lost = kept.has_new_loss();
    if is_released {
        state.end_flushes(Ok(()));
    }
    if matches!(step, PermitStep::Rest) {
        rest(&mut state);
    }
    drop(state);
    if has_lost {
        let (entity, (limit, resource)) = (slot.id.entity.as_str(), slot.id.limit_and_resource());
        tracing::warn!(?entity, limit, "open leases have lost their permits, which could not be renewed");
        node.host.observer.emit(Event::PermitsLost { entity, resource: resource.unwrap_or("*") });
    }
    step
}

fn rest(state: &mut State) -> PermitStep {
    state.job = None;
    PermitStep::Rest
}

/// Says whether any was applied. It fails only if all do.
async fn write(slot: &Slot, changes: &[PermitWrite], failures: u32, until: Instant) -> Result<bool, Failure> {
    let (table, kind) = (&slot.node.table, CallKind::UPDATE.after(failures).repeatable());
    let send =
        |change| table.call(kind, until, table.store.write_permits(&slot.id, change), |(_, is_applied)| *is_applied);
    let results = join_all(changes.iter().map(send)).await;
    let (mut state, cx) = (slot.lock(), slot.context());
    if let Some(kept) = state.loaded.permits() {
        kept.permits.handle_written(changes.iter().zip(&results), &cx);
    }
    let is_applied = results.iter().any(|result| matches!(result, Ok((_, true))));
    if is_applied {
        state.rank = Rank::Known;
    }
    match results.first() {
        Some(Err(failure)) if results.iter().all(Result::is_err) => Err(failure.clone()),
        _ => Ok(is_applied),
    }
}

async fn read(slot: &Slot, limit: &Limit, until: Instant) -> Result<(), Failure> {
    let images = read_parts(&slot.node.table, &slot.id, part_count(limit.amount()), until).await?;
    let (mut state, cx) = (slot.lock(), slot.context());
    if let Some(kept) = state.loaded.permits() {
        (0..).zip(images).for_each(|(part, image)| kept.permits.handle_image(part, image, limit.amount(), &cx));
    }
    Ok(())
}

/// Reads the first `count` parts, in order.
pub(super) async fn read_parts(
    table: &Arc<Table>,
    id: &BucketId,
    count: u16,
    until: Instant,
) -> Result<Vec<PartImage>, Failure> {
    let keys: Vec<_> = (0..count).map(|part| table.store.keys.permits(id, part)).collect();
    let records = table.read(CallKind::READ, &keys, true, until).await?;
    records
        .iter()
        .map(|record| record.permits(id.limit_and_resource().0))
        .collect::<Result<_, _>>()
        .inspect_err(|failure| table.monitor.log_fault(failure))
}

/// Lets the waiting requests go, unless another try may help them. The driver goes on for the sake of its holdings.
fn fail(slot: &Slot, failure: &Failure, failures: u32, began: Nanos) {
    let Node { table, host, .. } = &*slot.node;
    let mut state = slot.lock();
    state.trouble.handle_failure(failure, began, host.steady());
    let may_retry = match state.trouble.reaction(failure.class, table.monitor.is_breaker_open()) {
        Reaction::Retry => true,
        Reaction::RetryOnBudget(_) => {
            let throttles = failures.try_into().unwrap_or(u8::MAX);
            table.monitor.health().retries.handle_throttle(&slot.id.entity, &mut state.rank, throttles, host.steady())
        }
        Reaction::GiveUp | Reaction::GiveUpAndRead => false,
    };
    if !may_retry {
        state.fail_requests(failure);
        state.end_flushes(Err(failure));
    }
}
