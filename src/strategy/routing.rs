//! Choosing the shard for a waiting request, and when to stop looking.

use super::advice::{Event, Route, Search, View};
use super::flood::Flood;
use super::tuning::{
    LONGEST_WAIT_FOR_ONE_SHARD, QUOTA_RACE_ROUNDS, READS_FIRST_FOR, SAMPLES_FOR, SHARDS_TRIED, STAND_BACK_ROUND_TRIPS,
};
use crate::ledger::{Account, Shard, Weight};

#[derive(Debug, Default)]
pub(super) struct Router {
    /// The shard whose claim was throttled or got no answer, until another claim succeeds.
    avoided: Option<u16>,
}

impl Router {
    pub(super) fn observe(&mut self, event: Event<'_>) {
        match event {
            Event::Unanswered(shard) => self.avoided = Some(shard.index),
            Event::Claimed { .. } => self.avoided = None,
            _ => {}
        }
    }

    pub(super) fn route(&self, search: &Search, wants: &[Weight], flood: &Flood, view: &mut View<'_>) -> Route {
        let (shards, now) = (view.ledger.shards(), view.cx.now);
        let layout = shards.layout();
        let mut fitting: Vec<_> = layout.shards().filter(|shard| fits(*shard, wants, view)).collect();
        let is_fresh = shards.round() > search.joined || shards.is_fresh(now);
        if wanted(wants, view).next().is_none() || (fitting.is_empty() && !is_fresh) {
            return read_again(flood.is_flooded(now), view);
        }
        if fitting.len() > 1 {
            fitting.retain(|shard| Some(shard.index) != self.avoided);
        }
        rank(&mut fitting, view);
        let trusts_a_sample = flood.has_refused(SAMPLES_FOR, now);
        if has_tried_enough(search, wants, trusts_a_sample, view) {
            return Route::Refuse;
        }

        if let Some(shard) = just_seen(&fitting, search, view) {
            return Route::Claim { shard: shard.index, is_just_seen: true };
        }
        let is_surveyed = layout.shards().all(|shard| shards.is_seen_since(shard.index, search.joined));
        if !fitting.is_empty() && (search.misses < SHARDS_TRIED || is_surveyed) {
            if flood.has_refused(READS_FIRST_FOR, now) && !search.is_retry {
                fitting.truncate(SHARDS_TRIED.into());
                return Route::Read { shards: indices(fitting), consistent: false };
            }
            return Route::Claim { shard: fitting[0].index, is_just_seen: false };
        }

        if layout.shift == 0 || (trusts_a_sample && one_shard_will_do(search, wants, view)) {
            Route::Refuse
        } else if is_surveyed {
            gather(search, view)
        } else {
            Route::Read { shards: indices(layout.shards()), consistent: true }
        }
    }
}

/// Puts shards in the order in which to try them. A full shard refills no further, so of those that the node has seen,
/// the roomiest comes first. The others keep random places, or every cold node would favour or avoid shard 0.
pub(super) fn rank(shards: &mut [Shard], view: &mut View<'_>) {
    if shards.len() < 2 {
        return;
    }
    view.rng.shuffle(shards);
    let is_seen = |shard: &Shard| view.ledger.shards().sighting(shard.index).is_some();
    let mut seen = Vec::new();
    for shard in shards.iter().copied().filter(is_seen) {
        let share_left = |account: &Account| view.room(shard, account).get() as f64 / account.capacity().get() as f64;
        // All that are half full count as equal, or the whole fleet would crowd on the one that is a little fuller.
        seen.push((view.ledger.accounts().iter().map(share_left).fold(0.5, f64::min), shard));
    }
    seen.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    for (place, (_, shard)) in shards.iter_mut().filter(|shard| is_seen(shard)).zip(seen) {
        *place = shard;
    }
}

/// A shard whose image has come since the waiter joined, and since the last claim.
fn just_seen(fitting: &[Shard], search: &Search, view: &View<'_>) -> Option<Shard> {
    let shards = view.ledger.shards();
    // All who waited out a split have just seen shard 0. If they all claimed there, it would split again.
    let since = search.joined.max(search.claimed).max(shards.split_round());
    let seen: Vec<_> = fitting.iter().copied().filter(|shard| shards.is_seen_since(shard.index, since)).collect();
    // A retry goes by the image that its failure brought. An older one only looks roomier.
    if search.is_retry && seen.contains(&shards.latest()) { Some(shards.latest()) } else { seen.first().copied() }
}

fn has_tried_enough(search: &Search, wants: &[Weight], trusts_a_sample: bool, view: &View<'_>) -> bool {
    let shards = view.ledger.shards();
    // A race for a quota's last units soon ends, since it does not refill, so a request stays in that for longer.
    let has_quota = view.ledger.accounts().iter().any(|account| !account.timeline().is_rate());
    let mut rates = wanted(wants, view).filter(|(account, _)| account.timeline().is_rate());
    let do_rates_fit = rates.all(|(account, want)| shards.latest().length(want) <= view.room(shards.latest(), account));
    let rounds = if has_quota && do_rates_fit { QUOTA_RACE_ROUNDS } else { 1 };
    if shards.layout().shift > 0 && search.misses >= (shards.layout().count() + 2 * SHARDS_TRIED) * rounds {
        return true;
    }
    // Serverless nodes that all raced on for each unit as it refills would throttle the shards. Others pause.
    let most_losses = if trusts_a_sample { 1 } else { 2 * SHARDS_TRIED };
    !view.cx.is_lasting && search.gathers == 0 && search.losses >= most_losses && one_shard_will_do(search, wants, view)
}

/// Reads what has grown too old to refuse on. A flooded node reads only the oldest few shards.
fn read_again(is_flooded: bool, view: &View<'_>) -> Route {
    let mut shards = indices(view.ledger.shards().layout().shards());
    if is_flooded {
        shards.sort_by_key(|index| view.ledger.shards().sighting(*index).map(|seen| seen.round));
        shards.truncate(SHARDS_TRIED.into());
    }
    Route::Read { shards, consistent: !is_flooded }
}

/// The lowest shard goes alone, so that of two nodes that gather at once one loses there. It stands back and looks again,
/// and does not take half of the rest.
fn gather(search: &Search, view: &mut View<'_>) -> Route {
    let has_first_part = search.claimed > search.joined;
    if search.gathers == 1 && !has_first_part {
        return Route::StandBack(STAND_BACK_ROUND_TRIPS * view.cx.round_trip);
    }
    let mut shards: Vec<_> = view.ledger.shards().layout().shards().collect();
    if has_first_part {
        rank(&mut shards, view);
    }
    Route::Gather { shards: indices(shards), at_once: has_first_part }
}

/// Whether a shard that the waiter has seen will soon hold `wants`, which makes gathering not worth it.
fn one_shard_will_do(search: &Search, wants: &[Weight], view: &View<'_>) -> bool {
    let shards = view.ledger.shards();
    let has_heard = shards.round() > search.joined;
    let mut candidates =
        shards.layout().shards().filter(|shard| !has_heard || shards.is_seen_since(shard.index, search.joined));
    candidates.any(|shard| {
        let wait = |(account, want)| shards.time_until_fits(shard, account, want, view.cx.now);
        wanted(wants, view).map(wait).all(|wait| wait <= LONGEST_WAIT_FOR_ONE_SHARD)
    })
}

fn fits(shard: Shard, wants: &[Weight], view: &View<'_>) -> bool {
    view.ledger.has_room(shard, wants, view.cx.now)
}

fn wanted<'a>(wants: &'a [Weight], view: &View<'a>) -> impl Iterator<Item = (&'a Account, Weight)> {
    view.ledger.accounts().iter().zip(wants.iter().copied()).filter(|(_, want)| want.is_positive())
}

fn indices(shards: impl IntoIterator<Item = Shard>) -> Vec<u16> {
    shards.into_iter().map(|shard| shard.index).collect()
}
