//! How hard a shard is written, and the number of shards that this calls for.

use super::context::Context;
use super::tuning;
use crate::ledger::time::{Nanos, SECOND};
use crate::ledger::{Account, Checkpoint, Claim, Heat, Ledger, MOST_SHIFT, Shard};

fn counted(heat: Heat) -> u64 {
    heat.writes.saturating_sub(heat.writes_before)
}

/// Writes a second. A count that another node's clock started in our future says nothing.
fn rate(heat: Heat, now: Nanos) -> f64 {
    match now.saturating_sub(heat.counted_since) {
        ..0 => 0.0,
        age => counted(heat) as f64 * SECOND as f64 / age.max(tuning::SHORTEST_HEAT_SAMPLE) as f64,
    }
}

/// The writes a second on the shard last heard from, if it has counted enough of them to tell.
pub(crate) fn write_rate(ledger: &Ledger, now: Nanos) -> f64 {
    match ledger.shards().sighting(ledger.shards().latest().index) {
        Some(seen) if counted(seen.heat) >= tuning::FEWEST_WRITES_FOR_A_RATE => rate(seen.heat, now),
        _ => 0.0,
    }
}

/// Starts a new count with a claim on `shard`, if the last one has run for long enough.
pub(crate) fn checkpoint(ledger: &Ledger, shard: Shard, cx: &Context) -> Option<Checkpoint> {
    let seen = ledger.shards().sighting(shard.index)?;
    let is_due = seen.heat.writes > 0 && seen.at.abs_diff(seen.heat.counted_since) > tuning::HEAT_SAMPLE.unsigned_abs();
    let is_hot = rate(seen.heat, seen.at) > cx.partition_wcu * tuning::CALM_HEAT;
    is_due.then_some(Checkpoint { seen: seen.heat, seen_at: seen.at, is_hot })
}

/// The most that the bucket should split, by the node's setting and by its smallest limit.
pub(crate) fn most_shift(ledger: &Ledger, cx: &Context) -> u8 {
    let units = |account: &Account| match account.timeline().is_balance() {
        true => account.room(account.estimate(), cx.now).get().max(0).try_into().unwrap_or(u64::MAX),
        false => account.limit().0.capacity(),
    };
    let smallest = ledger.accounts().iter().map(units).min().unwrap_or(u64::MAX);
    let by_limits = (smallest / tuning::FEWEST_UNITS_A_SHARD).checked_ilog2().unwrap_or(0);
    cx.most_shift.min(MOST_SHIFT).min(by_limits as u8)
}

/// The shift to move to, if the `heat` that `claim` has found shows that the layout is the wrong size.
pub(super) fn wanted_shift(heat: Heat, claim: &Claim, ledger: &Ledger, cx: &Context) -> Option<u8> {
    let (layout, most_shift, wcu) = (ledger.shards().layout(), most_shift(ledger, cx), cx.partition_wcu);
    let shift_for =
        |rate: f64, heat: f64| (rate * f64::from(layout.count()) / (wcu * heat)).max(1.0).log2().ceil() as u8;
    let latest_rate = rate(heat, cx.now);
    // A count that has only just started holds little but its own write, and overstates a trickle.
    let settled_rate = match claim.checkpoint {
        Some(ended) if counted(heat) < tuning::FEWEST_WRITES_FOR_A_RATE => rate(ended.seen, ended.seen_at),
        _ => latest_rate,
    };
    let is_hot = latest_rate > wcu * tuning::SPLIT_HEAT && counted(heat) as f64 >= wcu * tuning::SPLIT_HEAT / 2.0;
    // Every writer sees that a shard is hot, and their seals would use up what is left of its partition.
    let turn = |writes: u64| writes / (wcu * tuning::WRITES_BETWEEN_SPLITTERS).max(1.0) as u64;
    let is_its_turn = turn(heat.writes) != turn(heat.writes.saturating_sub(claim.writes.into()));
    let calm_for = cx.now.saturating_sub(heat.hot_at.max(layout.since));

    let wanted = if layout.shift > most_shift {
        if cx.now.saturating_sub(layout.since) > tuning::SHORTEST_EPOCH_OVER_CAP { most_shift } else { layout.shift }
    } else if is_hot && is_its_turn {
        let doublings = shift_for(latest_rate, tuning::HEAT_AFTER_SPLIT).saturating_sub(layout.shift);
        (layout.shift + doublings.clamp(1, tuning::LARGEST_SPLIT)).min(most_shift)
    } else if settled_rate < wcu * tuning::CALM_HEAT && calm_for > tuning::CALM_BEFORE_MERGE {
        shift_for(settled_rate, tuning::HEAT_AFTER_MERGE).min(layout.shift)
    } else {
        layout.shift
    };
    (wanted != layout.shift).then_some(wanted)
}
