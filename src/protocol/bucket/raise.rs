//! When to have the table count what is used under a larger burst.
//!
//! Under a larger burst a unit is shorter. A node shortens what it holds itself when it first meets the larger burst,
//! and has the table's levels shortened by a reshard. [`Marks`](crate::ledger::Marks) has the arithmetic.

use super::describe::Descriptions;
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Account, Ledger, Length, Raise, Shard};
use crate::strategy::tuning;

/// Whether raising the shard that was seen last would free at least a unit of `account`.
pub(super) fn is_needed(ledger: &Ledger, account: &Account, descriptions: &Descriptions, now: Nanos) -> bool {
    let (shard, timeline) = (ledger.shards().latest(), account.timeline());
    let Some(level) = ledger.shards().level(shard.index, timeline).filter(|_| timeline.is_rate()) else { return false };
    let freed = level - ledger.shards().marks(shard.index).raise(timeline, account.burst(), level, now);
    let unit = Length::of_time(timeline.window()) / account.burst().max(1).into();
    freed >= unit && freed.is_positive() && is_allowed(ledger, shard, account, descriptions, now)
}

pub(super) fn is_allowed(
    ledger: &Ledger,
    shard: Shard,
    account: &Account,
    descriptions: &Descriptions,
    now: Nanos,
) -> bool {
    let (timeline, burst, layout) = (account.timeline(), account.burst(), ledger.shards().layout());
    let (limit, source) = account.limit();
    // The account's burst outlasts a cut in the code for a while. Only a request that brings it may act on it.
    if limit.capacity() != burst {
        return false;
    }
    let is_in_use = ledger.shards().marks(shard.index).has_recent(timeline, burst, now);
    let is_too_soon = is_in_use && within(layout.since, tuning::RAISE_SPACING << layout.shift, now);
    let raise = Raise { burst, source, is_in_use, follows_a_charge: descriptions.has(timeline.name()) };
    !is_too_soon && layout.carried(timeline).allows(&raise, now)
}
