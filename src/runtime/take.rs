//! Taking a charge from all of its buckets, or from none: from memory if that can answer, and otherwise by a
//! [`Cascade`].

use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};

use super::bucket_lease::{BucketLease, BucketLeases};
use super::cache::Cache;
use super::changes::give_up_purses;
use super::consult::Trust;
use super::fallbacks::Fallbacks;
use super::host::{step_deadline, time_left};
use super::node::Node;
use super::resolve::{Targets, resolve, resolve_by};
use super::settlement::Settlement;
use super::target::{Decision, Target};
use crate::ledger::time::duration;
use crate::model::{Charge, Event, Failure, Rejection};
use crate::protocol::bucket::{Context, Outlook};
use crate::protocol::cascade::{self, Cascade, Step, Turn};

/// What an admitted charge took.
pub(crate) struct Taken {
    pub(crate) buckets: BucketLeases,
    /// Whether the failure mode decided any part of it.
    pub(crate) is_degraded: bool,
}

/// Answers if that needs no call. It adds to `buckets`, since those are large and each return would copy them. Unless
/// it admits the charge, the caller must drop them, which gives them back.
pub(crate) fn take_from_memory(
    mut targets: Targets,
    charge: &Charge,
    buckets: &mut BucketLeases,
    cx: &Context,
) -> Option<Result<(), Rejection>> {
    if !targets.cold.is_empty() {
        return None;
    } else if let Some(rejection) = targets.bar(cx) {
        return Some(Err(rejection));
    } else if targets.timers.has_new_sessions() {
        return None;
    } else if let ([target], []) = (&targets.enforced[..], &targets.shadows[..]) {
        // One bucket is all or nothing by itself.
        return Some(target.clone().answer(cx)?.map(|leased| buckets.push(leased)));
    }
    let mut fallbacks = Fallbacks::of(&targets.enforced);
    while let Some(refusal) = refuse_from_memory(&targets.enforced, cx) {
        if let Err(rejection) = fallbacks.handle_refusal(&mut targets.enforced, refusal) {
            return Some(Err(rejection));
        }
    }

    let is_known = |target: &Target| match target.outlook(cx) {
        Outlook::Refused => target.slot.id.shadow,
        outlook => outlook == Outlook::Covered,
    };
    if !targets.all().all(is_known) {
        return None;
    }
    for target in &targets.enforced {
        // Another thread may have emptied a purse since the look.
        buckets.push(target.clone().answer(cx)?.ok()?);
    }
    fallbacks.join_leases(&targets.enforced, buckets);
    let decisions: Vec<_> = targets.shadows.iter().map(|target| target.clone().answer(cx)).collect::<Option<_>>()?;
    for (target, decision) in targets.shadows.iter().zip(decisions) {
        buckets.extend(shadow_lease(&target.slot.node, charge, decision));
    }
    Some(Ok(()))
}

/// Makes one try, within one deadline.
pub(crate) async fn take_from_table(cache: &Cache, charge: &Charge) -> Result<Taken, Rejection> {
    let (node, until) = (&cache.node, cache.node.host.deadline());
    if !cache.is_up_to_date(&node.context())
        && let Some(answer) = Box::pin(take_while_catching_up(cache, charge, until)).await
    {
        return answer;
    }
    let outage_in =
        |failure| if node.host.settings.failure_mode.may_admit(&failure) { Ok(failure) } else { Err(failure) };
    let mut outage = None;
    loop {
        let mut targets = match &outage {
            Some(_) => resolve(cache, charge, Trust::Anything, &node.context())?,
            None => match resolve_by(cache, charge, until).await {
                Ok(targets) => targets,
                Err(failure) => {
                    outage = Some(outage_in(failure)?);
                    continue;
                }
            },
        };
        let taken = take(node, charge, &mut targets, outage.clone(), until).await?;
        if !targets.timers.has_new_sessions() {
            return Ok(taken);
        }
        // All else has admitted it, so it starts its sessions and asks again. What it gives back waits in the purses,
        // or on a serverless node goes to the table, where the next try must find it.
        let started = targets.timers.start_sessions(until).await;
        drop(taken);
        await_refunds(node, &targets, until).await;
        if let Err(failure) = started {
            outage = Some(outage_in(failure)?);
            targets.timers.presume_sessions();
        }
    }
}

/// Goes by the configs at hand while it reads the notes of changes, which then adds no round trip. `None` if it has
/// taken nothing, because a config is missing or turns out to have changed.
async fn take_while_catching_up(cache: &Cache, charge: &Charge, until: Instant) -> Option<Result<Taken, Rejection>> {
    let (node, changes) = (&cache.node, cache.changes_heard(charge));
    let is_ready = |targets: &Targets| targets.cold.is_empty() && !targets.timers.has_new_sessions();
    let mut targets = resolve(cache, charge, Trust::Fresh(&[]), &node.context()).ok().filter(is_ready)?;
    let (answer, ()) = join(take(node, charge, &mut targets, None, until), cache.catch_up(until)).await;
    if cache.changes_heard(charge) == changes {
        return Some(answer);
    }
    // That puts what it took back into purses, which are from before the change.
    drop(answer);
    for Target { slot, .. } in targets.all() {
        give_up_purses(slot, slot.lock(), &node.context());
    }
    await_refunds(node, &targets, until).await;
    None
}

async fn take(
    node: &Node,
    charge: &Charge,
    targets: &mut Targets,
    outage: Option<Failure>,
    until: Instant,
) -> Result<Taken, Rejection> {
    if let Some(rejection) = targets.bar(&node.context()) {
        return Err(rejection);
    }
    let mut answer = run_with_fallbacks(node, targets, outage, until).await;
    match &mut answer {
        Ok(Taken { buckets, is_degraded: false }) => {
            // A shadow limit's failures are ignored.
            let until = step_deadline(until);
            for decision in
                join_all(targets.shadows.iter().map(|target| target.request(until))).await.into_iter().flatten()
            {
                buckets.extend(shadow_lease(node, charge, decision));
            }
        }
        Ok(_) => {}
        Err(_) => await_refunds(node, targets, until).await,
    }
    answer
}

/// What buckets gave for a charge that did not get it must be back before the process can freeze.
async fn await_refunds(node: &Node, targets: &Targets, until: Instant) {
    if !node.host.is_lasting() {
        let mut refunds = Settlement::default();
        targets.all().for_each(|target| refunds.add(&target.slot));
        let _ = refunds.finish_by(until).await;
    }
}

async fn run_with_fallbacks(
    node: &Node,
    Targets { enforced: targets, timers, .. }: &mut Targets,
    outage: Option<Failure>,
    until: Instant,
) -> Result<Taken, Rejection> {
    let mut fallbacks = Fallbacks::of(targets);
    loop {
        match run_cascade(node, targets, outage.clone(), until).await {
            Ok(mut taken) => {
                fallbacks.join_leases(targets, &mut taken.buckets);
                return Ok(taken);
            }
            Err(refusal) => fallbacks.handle_refusal(targets, refusal)?,
        }
        timers.waive_new_sessions(targets);
    }
}

/// If there is an `outage` already, no bucket is asked, and the failure mode decides for all.
async fn run_cascade(
    node: &Node,
    targets: &[Target],
    outage: Option<Failure>,
    until: Instant,
) -> Result<Taken, Rejection> {
    let (cx, are_several) = (node.context(), targets.len() > 1);
    if are_several && let Some(rejection) = refuse_from_memory(targets, &cx) {
        return Err(rejection);
    }
    let turn = |target: &Target| match are_several {
        true if target.ask.has_lasting_effects() => Turn::Last,
        true if target.outlook(&cx) == Outlook::Doubtful => Turn::First,
        _ => Turn::Together,
    };
    let mut cascade = Cascade::new(targets.iter().map(turn));
    let mut is_degraded = outage.is_some();
    let ask = async |target: &Target| match &outage {
        Some(failure) => Err(failure.clone()),
        None => target.request(until).await,
    };
    loop {
        match cascade.next_step(node.table.monitor.round_trip(), time_left(until)) {
            Step::Ask(round) => {
                let results = join_all(round.iter().map(|index| ask(&targets[*index]))).await;
                for (index, result) in round.into_iter().zip(results) {
                    let decision = result.map(Some).unwrap_or_else(|failure| {
                        is_degraded = true;
                        cascade.handle_failure();
                        targets[index].degrade(failure)
                    });
                    if let Some(decision) = decision {
                        cascade.handle_decision(index, decision);
                    }
                }
            }
            Step::Pause(pause, refusers) => {
                sleep(duration(pause)).await;
                refusers.into_iter().for_each(|index| targets[index].slot.lock().doubt_levels());
            }
            Step::Admit(buckets) => return Ok(Taken { buckets: buckets.into_iter().collect(), is_degraded }),
            Step::Refuse(refusals) => return Err(combine(refusals, targets, &node.context())),
        }
    }
}

fn shadow_lease(node: &Node, charge: &Charge, decision: Decision) -> Option<BucketLease> {
    for status in decision.as_ref().err().into_iter().flat_map(Rejection::violated) {
        tracing::debug!(limit = status.limit().name(), entity = ?status.entity(), "a shadow limit would refuse");
        node.host.observer.emit(Event::WouldRefuse { charge, status });
    }
    decision.ok()
}

/// The refusal of a charge that some bucket is known to have no room for.
fn refuse_from_memory(targets: &[Target], cx: &Context) -> Option<Rejection> {
    let mut refusals = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        if target.outlook(cx) == Outlook::Refused
            && let Some(Err(rejection)) = target.clone().answer(cx)
        {
            refusals.push((index, rejection));
        }
    }
    (!refusals.is_empty()).then(|| combine(refusals, targets, cx))
}

fn combine(refusals: Vec<(usize, Rejection)>, targets: &[Target], cx: &Context) -> Rejection {
    cascade::combine(refusals, targets.len(), |index| targets[index].statuses(cx))
}
