//! Claiming one hold ahead, for a node that gets several requests in that time.
//!
//! What waits in one node's purse is out of the others' reach for a moment. The rules here keep that from refusing a
//! tenant that is inside its limit, also while it spends its whole burst.

use super::advice::{Ahead, Prefetch, View};
use super::demand::{Demand, Occasion};
use super::tuning;
use crate::ledger::{Account, Length, Weight};

/// How the tenant is using its limit, as far as the node can tell.
#[derive(Clone, Copy)]
pub(super) enum Usage {
    /// It may be spending its whole burst.
    Rush,
    Steady,
    /// It has just been refused.
    Over,
}

/// `None` if the limits allow too little to be worth it.
pub(super) fn plan(demands: &[Demand], occasion: Occasion<'_>, usage: Usage, view: &View<'_>) -> Option<Prefetch> {
    let (Occasion { shard, wants, first_try }, horizon) = (occasion, view.horizon());
    let start = first_try + horizon.reach();
    let holds_ahead = horizon.reach() as f64 / horizon.hold as f64;

    // A request needs every limit, so each is prefetched for the same share of the demand.
    let (mut share, mut requests, mut wishes) = (1.0_f64, 0.0_f64, Vec::new());
    for ((account, want), demand) in view.ledger.accounts().iter().zip(wants).zip(demands) {
        let demand = demand.lasting(horizon.hold, view.cx.now).filter(|_| !account.has_fallen_back(view.cx.now));
        let demand = demand.unwrap_or_default();
        let held = account.held(start).max(Weight::ZERO);
        let wish = (f64::from(demand.weight) * holds_ahead - held.get() as f64).max(0.0);

        let level = view.ledger.shards().level(shard.index, account.timeline());
        let slice_start = account.refill().next_start(level, start);
        let room = account.room(Some(slice_start), view.cx.now) - shard.length(*want);
        if room < Length::ZERO && (want.is_positive() || wish > 0.0) {
            return None;
        }
        let allowed = allowance(account, room, wish, usage, view).min(shard.weight(room)).max(Weight::ZERO);
        if wish > 0.0 {
            share = share.min(allowed.get() as f64 / wish);
            requests = requests.max(wish / f64::from(demand.one_request()));
        }
        let spare = if account.refill().is_rate() { 0.0 } else { demand.weight * tuning::QUOTA_SPARE_HOLDS };
        wishes.push((wish + f64::from(spare), allowed));
    }
    let part = |(wish, allowed): (f64, Weight)| Ahead {
        extra: Weight::new((wish * share) as i128).min(allowed),
        start,
        gap: Weight::ZERO,
    };
    (requests * share >= f64::from(tuning::FEWEST_PREFETCHED_REQUESTS)).then(|| Prefetch {
        shard: shard.index,
        parts: wishes.into_iter().map(part).collect(),
        kept_for: horizon.reach() + horizon.hold / 2,
    })
}

/// The most of `wish` that may be prefetched from a shard with `room` left.
fn allowance(account: &Account, room: Length, wish: f64, usage: Usage, view: &View<'_>) -> Weight {
    let reach = Length::of_time(view.horizon().reach());
    let refill = if account.refill().is_rate() { reach.whole() } else { Weight::ZERO };
    let part_of_reach = room.get() as f64 / tuning::PREFETCH_PARTS / reach.get() as f64;
    let is_half_full = room * 2 >= account.capacity() - reach;
    let usual = match usage {
        _ if is_half_full => refill,
        Usage::Rush => Weight::ZERO,
        Usage::Steady => refill.min(Weight::new((wish * part_of_reach) as i128)),
        // A node that refuses already has nobody to keep room for.
        Usage::Over => refill,
    };
    usual.max(room.whole() / tuning::HARMLESS_PARTS)
}
