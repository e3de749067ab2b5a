//! The usual charge: one bucket, with no ancestor, tier, pool, timer, shadow or outer layer, no wait, and no config to
//! read.
//!
//! It gets what `resolve` and `take_from_memory` would give it, under one lock.

use super::bucket_lease::{BucketLease, BucketLeases};
use super::cache::Cache;
use super::driver::wake;
use super::resolve::{costs, role};
use super::slot::{Loaded, State};
use super::target::Target;
use crate::ledger::Receipt;
use crate::model::{Access, Charge, Rejection};
use crate::policy::InForce;
use crate::protocol::bucket::{Ask, Context};

/// `None` if it has taken nothing, because the charge is another kind or needs a call. `buckets` must be empty.
#[inline]
pub(crate) fn take_lone(
    cache: &Cache,
    charge: &Charge,
    buckets: &mut BucketLeases,
    cx: &Context,
) -> Option<Result<(), Rejection>> {
    let ([item], None, true) = (charge.items(), charge.paid(), charge.patience().is_zero()) else { return None };
    let slot = cache.slot(&item.bucket).ok()?;
    let mut guard = slot.lock();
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
    let (costs, mut receipt) = (costs(plan, charge, item), Receipt::empty(cx.now, None));
    let is_admitted = bucket.admit_plainly(plan, &costs, &mut receipt, cx);
    // Only now, since an atomic step would keep the processor from fetching the bucket's memory all at once.
    let ask = Ask { plan: plan.clone(), costs, is_patient: false };
    if !is_admitted {
        drop(guard);
        return ask_in_full(Target { slot, ask }, buckets, cx);
    }
    if bucket.wants_step() {
        wake(&slot, guard);
    } else {
        drop(guard);
    }
    *buckets = BucketLeases::from_buf([BucketLease::new(slot, ask, receipt)]);
    Some(Ok(()))
}

#[inline(never)]
fn ask_in_full(target: Target, buckets: &mut BucketLeases, cx: &Context) -> Option<Result<(), Rejection>> {
    Some(target.answer(cx)?.map(|leased| buckets.push(leased)))
}
