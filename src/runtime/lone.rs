//! The usual charge: one bucket, with no ancestor, tier, pool, timer, shadow or outer layer, no wait, and no config to
//! read.
//!
//! It gets what `resolve` and `take_from_memory` would give it, under one lock.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::bucket_lease::{BucketLease, BucketLeases};
use super::cache::Cache;
use super::driver::wake;
use super::recent;
use super::resolve::{costs, role};
use super::slot::{Loaded, Slot, State};
use super::target::Target;
use super::ticket::Ticket;
use crate::model::{Access, Charge, Rejection};
use crate::policy::InForce;
use crate::protocol::bucket::{Ask, Context};

/// `None` if it has taken nothing, because the charge is another kind or needs a call.
///
/// An admission fills `ticket` or `buckets`, which must both be empty. They are large, and each return would copy them.
#[inline]
pub(crate) fn take_lone(
    cache: &Cache,
    charge: &Charge,
    ticket: &mut Option<Ticket>,
    buckets: &mut BucketLeases,
    cx: &Context,
) -> Option<Result<(), Rejection>> {
    let ([item], None, true) = (charge.items(), charge.paid(), charge.patience().is_zero()) else { return None };
    let slot = recent::slot(cache, &item.bucket)?;
    let mut guard = slot.lock();
    // Whoever held the lock last may have taken parts of it to another core.
    slot.load_into_cpu_cache();
    let State { bucket, loaded: Loaded::Config(config), refresh, is_reused, .. } = &mut *guard else { return None };
    if !refresh.is_young(cx.now) || config.ancestry().is_some() || config.tier().is_some() || item.tier.is_some() {
        return None;
    }
    let Ok(InForce {
        access: Access::Limited,
        enforced: Some(plan),
        shadow: None,
        others: None,
        has_timers: false,
        ..
    }) = config.in_force(role(item), None, cx.now)
    else {
        return None;
    };
    // A write would take the cache line from the other threads, even if it changed nothing.
    if !*is_reused {
        *is_reused = true;
    }
    let only_draw = match &plan.rules[..] {
        [rule] => {
            let cost = charge.cost_for(item, rule.limit.unit_name());
            bucket.admit_plainly(rule, cost, cx).map(|draw| (cost, draw))
        }
        _ => None,
    };
    // Only now, since an atomic step would keep the processor from fetching the bucket's memory all at once.
    let plan = plan.clone();
    let Some((cost, draw)) = only_draw else {
        let ask = Ask { costs: costs(&plan, charge, item), plan, is_patient: false };
        let Some(receipt) = bucket.admit_all_plainly(&ask, cx) else {
            drop(guard);
            return ask_in_full(Target { slot, ask }, buckets, cx);
        };
        unlock(&slot, guard);
        buckets.push(BucketLease::new(slot, ask, receipt));
        return Some(Ok(()));
    };
    unlock(&slot, guard);
    // With nothing to drop first, the ticket is written straight into its place.
    if ticket.is_none() {
        *ticket = Some(Ticket { slot, plan, cost, draw, admitted_at: cx.now });
    }
    Some(Ok(()))
}

/// Unlocks the bucket after an admission, and wakes its driver if that has left it a step to take.
#[inline(always)]
fn unlock(slot: &Arc<Slot>, state: MutexGuard<'_, State>) {
    if state.bucket.wants_step() {
        wake(slot, state);
    }
}

#[inline(never)]
fn ask_in_full(target: Target, buckets: &mut BucketLeases, cx: &Context) -> Option<Result<(), Rejection>> {
    Some(target.answer(cx)?.map(|leased| buckets.push(leased)))
}
