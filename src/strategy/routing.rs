//! Choosing the shard for a waiting request, and when to stop looking.

use std::cmp::Reverse;

use super::advice::{Route, Search, View};
use super::flood::Flood;
use super::tuning;
use crate::ledger::{Shard, Weight};

pub(super) fn route(search: &Search, wants: &[Weight], flood: &Flood, view: &mut View<'_>) -> Route {
    let (shards, now) = (view.ledger.shards(), view.cx.now);
    let layout = shards.layout();
    let mut fitting: Vec<_> = (0..layout.count()).collect();
    fitting.retain(|index| view.ledger.has_room(layout.shard(*index), wants, now));
    let is_fresh = shards.round() > search.joined || shards.is_fresh(now);
    if !wants.iter().any(|want| want.is_positive()) || (fitting.is_empty() && !is_fresh) {
        return read_again(flood.is_flooded(now), view);
    }

    let trusts_a_sample = flood.has_refused(tuning::SAMPLES_FOR, now);
    if has_tried_enough(search, wants, trusts_a_sample, view) {
        return Route::Refuse;
    }

    view.rng.shuffle(&mut fitting);
    if fitting.len() > 1 {
        fitting.retain(|index| Some(*index) != search.unanswered);
    }
    // All who waited out a split have just seen shard 0. If they all claimed there, it would split again.
    let news = search.joined.max(search.claimed).max(shards.split_round());
    if let Some(&shard) = fitting.iter().find(|index| shards.is_seen_since(**index, news)) {
        return Route::Claim { shard, is_just_seen: true };
    }
    let is_surveyed = (0..layout.count()).all(|index| shards.is_seen_since(index, search.joined));
    if !fitting.is_empty() && (search.misses < tuning::SHARDS_TRIED || is_surveyed) {
        try_unseen(fitting, flood.is_over_limit(now) && !search.is_retry)
    } else if layout.shift == 0 || (trusts_a_sample && one_shard_will_do(search, wants, view)) {
        Route::Refuse
    } else if is_surveyed {
        gather(search, wants, view)
    } else {
        Route::Read { shards: (0..layout.count()).collect(), consistent: true }
    }
}

/// A rate always has a sliver of refill somewhere, so a race for its last units would go on until the deadline.
fn has_tried_enough(search: &Search, wants: &[Weight], trusts_a_sample: bool, view: &View<'_>) -> bool {
    let (layout, accounts) = (view.ledger.shards().layout(), view.ledger.accounts());
    let has_quota = accounts.iter().any(|account| !account.refill().is_rate());
    let rounds = if has_quota { tuning::QUOTA_RACE_ROUNDS } else { 1 };
    if layout.shift > 0 && search.misses >= (layout.count() + 2 * tuning::SHARDS_TRIED) * rounds {
        return true;
    }
    // Serverless nodes that all raced on for each unit as it refills would throttle the shards. Others pause.
    let most_losses = if trusts_a_sample { 1 } else { 2 * tuning::SHARDS_TRIED };
    !view.cx.is_lasting && search.gathers == 0 && search.losses >= most_losses && one_shard_will_do(search, wants, view)
}

/// Tries shards that had room when they were last seen. If that is `in_doubt`, a read is cheaper than a failed write.
fn try_unseen(mut fitting: Vec<u16>, in_doubt: bool) -> Route {
    fitting.truncate(tuning::SHARDS_TRIED.into());
    if in_doubt {
        Route::Read { shards: fitting, consistent: false }
    } else {
        Route::Claim { shard: fitting[0], is_just_seen: false }
    }
}

/// The lowest shard goes alone, so that of two nodes that gather at once one loses there. It stands back and looks
/// again, and does not take half of the rest. The winner takes the rest from the roomiest, which makes the fewest
/// writes.
fn gather(search: &Search, wants: &[Weight], view: &mut View<'_>) -> Route {
    let has_first_part = search.claimed > search.joined;
    if search.gathers == 1 && !has_first_part {
        return Route::StandBack(tuning::STAND_BACK_ROUND_TRIPS * view.cx.round_trip);
    }
    let (map, now) = (view.ledger.shards(), view.cx.now);
    let mut shards: Vec<_> = (0..map.layout().count()).collect();
    if let Some(lacking) = wants.iter().position(|want| want.is_positive()).filter(|_| has_first_part) {
        view.rng.shuffle(&mut shards);
        shards.sort_by_key(|index| Reverse(map.room(map.layout().shard(*index), view.account(lacking), now)));
    }
    Route::Gather { shards, at_once: has_first_part }
}

/// Reads what has grown too old to refuse on. A flooded node reads only the oldest few shards.
fn read_again(is_flooded: bool, view: &View<'_>) -> Route {
    let mut shards: Vec<_> = (0..view.ledger.shards().layout().count()).collect();
    if is_flooded {
        shards.sort_by_key(|index| view.ledger.shards().sighting(*index).map(|seen| seen.round));
        shards.truncate(tuning::SHARDS_TRIED.into());
    }
    Route::Read { shards, consistent: !is_flooded }
}

/// Whether a shard that the waiter has seen will soon hold `wants`, which makes gathering not worth it.
fn one_shard_will_do(search: &Search, wants: &[Weight], view: &View<'_>) -> bool {
    let shards = view.ledger.shards();
    let is_known = |shard: &Shard| shards.round() == search.joined || shards.is_seen_since(shard.index, search.joined);
    shards.layout().shards().filter(is_known).any(|shard| {
        let wanted = view.ledger.accounts().iter().zip(wants).filter(|(_, want)| want.is_positive());
        let mut waits = wanted.map(|(account, want)| shards.time_until_fits(shard, account, *want, view.cx.now));
        waits.all(|wait| wait <= tuning::LONGEST_WAIT_FOR_ONE_SHARD)
    })
}
