//! The usual charge: one bucket, with no ancestor, shadow or outer layer, no wait, and no config to read.
//!
//! It gets what `resolve` and `take_from_memory` would give it, under one lock.

use super::bucket_lease::{BucketLease, BucketLeases};
use super::cache::Cache;
use super::driver::wake;
use super::resolve::{ask, role};
use super::target::Target;
use crate::ledger::Receipt;
use crate::model::{Access, Charge, Rejection};
use crate::policy::InForce;
use crate::protocol::bucket::Context;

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
    let mut state = slot.lock();
    let is_young = state.refresh.is_young(cx.now);
    let config = state.config.as_mut().filter(|config| is_young && config.ancestry().is_none())?;
    let Ok(InForce { access: Access::Limited, enforced: Some(plan), shadow: None, .. }) = config.in_force(role(item))
    else {
        return None;
    };
    let (ask, mut receipt) = (ask(plan.clone(), charge, item), Receipt::empty(cx.now, None));
    // A write would take the cache line from the other threads, even if it changed nothing.
    if !state.is_reused {
        state.is_reused = true;
    }
    if !state.bucket.admit_plainly(&ask, &mut receipt, cx) {
        drop(state);
        return Some(Target { slot, ask }.answer(cx)?.map(|leased| buckets.push(leased)));
    }
    if state.bucket.wants_step() {
        wake(&slot, state);
    } else {
        drop(state);
    }
    *buckets = BucketLeases::from_buf([BucketLease::new(slot, ask, receipt)]);
    Some(Ok(()))
}
