//! Planning the write that serves the waiters: which shard, how much, and in which form.

use super::admit::Answer;
use super::raise::spent_marks;
use super::state::Bucket;
use super::step::{Claim, Context, Description, Form, Part, Purpose, Step};
use super::track::Track;
use crate::ledger::Shard;
use crate::ledger::time::{DAY, Nanos, SECOND, attos, expiry_seconds, to_nanos, within};
use crate::ledger::{Level, Weight};
use crate::model::MOST_LIMITS;

/// The shards that a request tries before the node refuses it or reads them all.
const SHARDS_TRIED: u16 = 3;
/// How long after a refusal a node reads before it writes, since a failed write is billed and heats the partition.
const READS_FIRST_FOR: Nanos = 60 * SECOND;
/// How long after a refusal a node trusts a few shards to speak for all.
const SAMPLES_FOR: Nanos = 10 * SECOND;
const QUOTA_RACE_ROUNDS: u16 = 6;
const MOST_REMOVALS: usize = 4;

/// A weight for each track.
pub(super) type Wants = Vec<Weight>;

impl<T> Bucket<T> {
    /// The call that the first waiter needs, or `None` if it has been refused instead.
    pub(super) fn claim_step(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) -> Option<Step> {
        let first = self.queue.front()?;
        let (ask, began, joined, misses) = (first.ask.clone(), first.began, first.round, first.misses);
        let (losses, is_gathering) = (first.losses, first.gathers > 0);
        self.first_try = self.first_try.filter(|tried| began <= *tried && within(*tried, cx.deadline, cx.now));
        let indices = self.indices(&ask.plan, cx.now);
        let mut wants = vec![0; self.tracks.len()];
        for (rule, cost, index) in ask.needs(&indices).filter(|(_, cost, _)| *cost > 0) {
            wants[index] = (rule.weight(cost) - self.tracks[index].in_purse(began)).max(0);
        }

        let is_fresh = self.map.round > joined || self.map.is_fresh(cx.now);
        let mut fitting: Vec<_> = self.map.layout.shards().filter(|shard| self.fits(*shard, &wants, cx)).collect();
        if wants.iter().all(|want| *want == 0) || (fitting.is_empty() && !is_fresh) {
            return Some(self.recheck(cx));
        }
        if fitting.len() > 1 {
            fitting.retain(|shard| Some(shard.index) != self.shunned);
        }
        self.rank(&mut fitting, cx);
        // All who waited out a split have just seen shard 0. If they all claimed there, it would split again.
        let news = joined.max(self.claimed_round).max(self.map.split_round);
        let surveyed = self.map.layout.shards().all(|shard| self.map.seen_since(shard.index, joined));
        let is_sharded = self.map.layout.shift > 0;
        let is_worn_out = is_sharded && misses >= self.most_misses(&wants, cx);
        let is_sampling = self.has_refused(SAMPLES_FOR, cx.now);
        // Serverless nodes that all raced on for each unit as it refills would throttle the shards. Others pause.
        let is_outraced = !cx.is_lasting
            && !is_gathering
            && losses >= if is_sampling { 1 } else { 2 * SHARDS_TRIED }
            && self.one_shard_will_do(&wants, joined, cx);

        let seen = || fitting.iter().copied().filter(|shard| self.map.seen_since(shard.index, news));
        // A retry goes by the image that its failure brought. An older one only looks roomier.
        let retried = seen().find(|shard| self.first_try.is_some() && shard.index == self.map.latest);
        let just_seen = retried.or_else(|| seen().next());
        let step = match (just_seen, fitting.first().copied()) {
            _ if is_worn_out || is_outraced => None,
            (Some(shard), _) => Some(self.claim_for_queue(shard, true, cx)),
            (None, Some(shard)) if misses < SHARDS_TRIED || surveyed => {
                if self.has_refused(READS_FIRST_FOR, cx.now) && self.first_try.is_none() {
                    fitting.truncate(SHARDS_TRIED.into());
                    Some(Step::Read { shards: fitting, consistent: false })
                } else {
                    Some(self.claim_for_queue(shard, false, cx))
                }
            }
            _ if !is_sharded || (is_sampling && self.one_shard_will_do(&wants, joined, cx)) => None,
            _ if !surveyed => Some(Step::Read { shards: self.map.layout.shards().collect(), consistent: true }),
            _ => self.gather(&wants, began, cx),
        };
        if step.is_none() {
            self.first_try = None;
            self.refuse_first(cx, answers);
        }
        step
    }

    /// The shards that a request may find without room before it is refused. A race for a quota's last units soon ends,
    /// since it does not refill, so the request stays in that for longer.
    fn most_misses(&self, wants: &[Weight], cx: &Context) -> u16 {
        let shard = self.map.layout.shard(self.map.latest);
        let mut wanted = self.tracks.iter().zip(wants).filter(|(track, want)| track.attr.is_rate() && **want > 0);
        let has_rates = wanted.all(|(track, want)| shard.length(*want) <= self.map.room(shard.index, track, cx.now));
        let is_quota_race = has_rates && self.tracks.iter().any(|track| !track.attr.is_rate());
        (self.map.layout.count() + 2 * SHARDS_TRIED) * if is_quota_race { QUOTA_RACE_ROUNDS } else { 1 }
    }

    /// Puts shards in the order in which to try them. A full shard refills no further, so of those that the node has
    /// seen, the roomiest comes first. The others keep random places, or every cold node would favour or shun shard 0.
    pub(super) fn rank(&mut self, shards: &mut [Shard], cx: &Context) {
        if shards.len() < 2 {
            return;
        }
        self.rng.shuffle(shards);
        let is_seen = |shard: &Shard| self.map.view(shard.index).is_some();
        let share_left = |shard: Shard| {
            let share = |track: &Track| self.map.room(shard.index, track, cx.now) as f64 / track.capacity as f64;
            // All that are half full count as equal, or the whole fleet would crowd on the one that is a little fuller.
            self.tracks.iter().map(share).fold(0.5, f64::min)
        };
        let mut seen: Vec<_> = shards.iter().copied().filter(is_seen).map(|shard| (share_left(shard), shard)).collect();
        seen.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        shards.iter_mut().filter(|shard| is_seen(shard)).zip(seen).for_each(|(place, (_, shard))| *place = shard);
    }

    fn fits(&self, shard: Shard, wants: &[Weight], cx: &Context) -> bool {
        let mut wanted = self.tracks.iter().zip(wants).filter(|(_, want)| **want > 0);
        wanted.all(|(track, want)| shard.length(*want) <= self.map.room(shard.index, track, cx.now))
    }

    /// Reads again what has grown too old to refuse on. A flooded node reads only the oldest few shards.
    fn recheck(&self, cx: &Context) -> Step {
        let mut shards: Vec<_> = self.map.layout.shards().collect();
        if self.is_flooded(cx.now) {
            shards.sort_by_key(|shard| self.map.view(shard.index).map(|view| view.round));
            shards.truncate(SHARDS_TRIED.into());
        }
        Step::Read { shards, consistent: !self.is_flooded(cx.now) }
    }

    /// Whether a shard that the waiter has seen will hold `wants` within a second, which makes gathering not worth it.
    fn one_shard_will_do(&self, wants: &[Weight], joined: u64, cx: &Context) -> bool {
        let is_soon = |shard: Shard| {
            let mut wanted = self.tracks.iter().zip(wants).filter(|(_, want)| **want > 0);
            wanted.all(|(track, want)| self.time_until_fits(shard, track, *want, cx.now) <= SECOND)
        };
        let has_heard = self.map.round > joined;
        self.map.layout.shards().filter(|shard| !has_heard || self.map.seen_since(shard.index, joined)).any(is_soon)
    }

    pub(super) fn time_until_one_shard_fits(&self, track: &Track, want: Weight, now: Nanos) -> Nanos {
        self.map.layout.shards().map(|shard| self.time_until_fits(shard, track, want, now)).min().unwrap_or(0)
    }

    fn time_until_fits(&self, shard: Shard, track: &Track, want: Weight, now: Nanos) -> Nanos {
        match shard.length(want) - self.map.room(shard.index, track, now) {
            ..=0 => 0,
            short if track.attr.is_rate() && shard.length(want) <= track.capacity => to_nanos(short),
            _ => Nanos::MAX,
        }
    }

    /// Claims for as many whole requests as `shard` has room for, in order, and prefetches on top.
    fn claim_for_queue(&mut self, shard: Shard, is_just_seen: bool, cx: &Context) -> Step {
        let first_try = *self.first_try.get_or_insert(cx.now);
        let queue = std::mem::take(&mut self.queue);
        let (mut asked, mut wants, mut start) = (Wants::new(), Wants::new(), Nanos::MIN);
        let mut ceilings = Vec::new();
        for waiter in queue.iter().take_while(|waiter| waiter.began <= first_try) {
            let indices = self.indices(&waiter.ask.plan, cx.now);
            let mut lowest = ceilings.clone();
            lowest.resize(self.tracks.len(), Level::MAX);
            asked.resize(self.tracks.len(), 0);
            for (rule, cost, index) in waiter.ask.needs(&indices) {
                asked[index] += rule.weight(cost);
                // Requests may give one limit different amounts, and each must stay within its own.
                lowest[index] = lowest[index].min(rule.capacity);
            }
            self.set_capacities(&lowest);
            let began = start.max(waiter.began);
            let short =
                |(track, asked): (&Track, &Weight)| if *asked > 0 { (asked - track.in_purse(began)).max(0) } else { 0 };
            let next: Wants = self.tracks.iter().zip(&asked).map(short).collect();
            let is_too_wide = next.iter().filter(|want| **want > 0).count() > MOST_LIMITS;
            if !wants.is_empty() && (is_too_wide || !self.fits(shard, &next, cx)) {
                self.set_capacities(&ceilings);
                break;
            }
            (wants, start, ceilings) = (next, began, lowest);
        }
        self.queue = queue;
        wants.resize(self.tracks.len(), 0);
        let claim = match self.with_prefetch(shard, &wants, first_try, cx) {
            Some((wants, start)) => self.claim(shard, &wants, start, Purpose::Prefetch, is_just_seen, cx),
            None => self.claim(shard, &wants, start, Purpose::Waiters, is_just_seen, cx),
        };
        Step::Claim(vec![claim])
    }

    fn set_capacities(&mut self, capacities: &[Level]) {
        let known = self.tracks.iter_mut().zip(capacities).filter(|(_, capacity)| **capacity < Level::MAX);
        known.for_each(|(track, capacity)| track.capacity = *capacity);
    }

    /// Claims in parts what no one shard holds. The lowest shard goes alone, so that of two nodes that gather at once
    /// one loses there. It stands back and looks again, and does not take half of the rest.
    fn gather(&mut self, wants: &[Weight], began: Nanos, cx: &Context) -> Option<Step> {
        let first = self.queue.front_mut()?;
        let has_begun = self.claimed_round > first.round;
        first.gathers = first.gathers.saturating_add(1);
        if first.gathers == 2 && !has_begun {
            (first.round, first.misses) = (self.map.round, 0);
            return Some(Step::Sleep(2 * cx.round_trip));
        }
        let (mut left, mut claims) = (wants.to_vec(), Vec::new());
        let mut shards: Vec<_> = self.map.layout.shards().collect();
        if has_begun {
            self.rank(&mut shards, cx);
        }
        for shard in shards {
            let room = |track| shard.weight(self.map.room(shard.index, track, cx.now).max(0));
            let part: Wants = self.tracks.iter().zip(&left).map(|(track, left)| room(track).min(*left)).collect();
            left.iter_mut().zip(&part).for_each(|(left, part)| *left -= part);
            if part.iter().any(|weight| *weight > 0) && (has_begun || claims.is_empty()) {
                // Padding would take the room that the part needs.
                claims.push(self.claim_with(shard, &part, Purpose::Waiters, cx, |bucket, track, length| {
                    bucket.part(shard, track, length, began, Guess::Trust { padding: 0 }, cx)
                }));
            }
        }
        left.iter().all(|left| *left == 0).then_some(Step::Claim(claims))
    }

    pub(super) fn claim(
        &mut self,
        shard: Shard,
        wants: &[Weight],
        start: Nanos,
        purpose: Purpose,
        is_just_seen: bool,
        cx: &Context,
    ) -> Claim {
        self.claim_with(shard, wants, purpose, cx, |bucket, track, length| {
            let padding = if purpose == Purpose::Waiters { bucket.padding(track, length, cx) } else { 0 };
            let guess = if is_just_seen { Guess::Trust { padding } } else { Guess::Predict { padding } };
            let mut part = bucket.part(shard, track, length, start, guess, cx);
            if purpose == Purpose::Debt {
                // A debt has no limit, and the slack only keeps the level inside the TTL that the write sets.
                let slack = track.capacity.max(attos(DAY));
                let level = bucket.map.level(shard.index, &track.attr).unwrap_or(part.floor);
                part.ceiling = level.max(part.floor) + length + slack;
            }
            part
        })
    }

    fn claim_with(
        &mut self,
        shard: Shard,
        wants: &[Weight],
        purpose: Purpose,
        cx: &Context,
        part: impl Fn(&Self, &Track, Level) -> Part,
    ) -> Claim {
        let wanted = self.tracks.iter().zip(wants).filter(|(_, want)| **want > 0);
        let parts: Vec<_> = wanted.map(|(track, want)| part(self, track, shard.length(*want))).collect();
        let view = self.map.view(shard.index);

        let needed_until = parts.iter().map(|part| part.attr.matters_until(part.ceiling)).max().unwrap_or(0);
        let expiry = expiry_seconds(needed_until).max(view.map_or(0, |view| view.expiry));
        let levels = || view.iter().flat_map(|view| view.levels.iter());
        let is_spent =
            |attr: &_, level| !self.tracks.iter().any(|track| track.attr == *attr) && attr.is_spent(level, cx.now);
        let spent = levels().filter(|(attr, level)| is_spent(attr, *level)).take(MOST_REMOVALS);
        let spent: Vec<_> = spent.map(|(attr, level)| (attr.clone(), level)).collect();
        let mut forgotten: Vec<_> = spent.iter().map(|(attr, _)| attr.name().to_owned()).collect();
        forgotten.retain(|name| {
            self.tracks.iter().all(|track| track.attr.name() != name)
                && levels().all(|(attr, level)| attr.name() != name || is_spent(attr, level))
        });
        forgotten.sort();
        forgotten.dedup();
        Claim {
            shard,
            spent_marks: view.map(|view| spent_marks(&view.marks, &parts, cx.now)).unwrap_or_default(),
            proof: None,
            parts,
            now: cx.now,
            checkpoint: view.and_then(|view| view.heat.checkpoint(view.seen_at, cx)),
            // Shard 0 of a sharded bucket holds the layout, which must outlive the other shards.
            expiry: (shard.index > 0 || shard.shift == 0).then_some(expiry),
            spent,
            forgotten,
            purpose,
            new_epoch: self.rng.u64(1..),
            writes: 1 + std::mem::take(&mut self.failed_writes),
        }
    }

    fn part(&self, shard: Shard, track: &Track, length: Level, start: Nanos, guess: Guess, cx: &Context) -> Part {
        let (attr, seed) = (&track.attr, self.map.layout.seeds.get(&track.attr));
        let stored = self.map.stored(shard.index, attr);
        // A refund from an earlier epoch can take a level below its seed, and a rate's floor must not undo that.
        let (ceiling, floor) =
            (track.ceiling(cx.now), attr.top(seed.filter(|_| stored.is_none() || !attr.is_rate()), start));
        let (form, padding) = match guess {
            _ if !attr.is_rate() => (Form::Quota, 0),
            _ if stored > Some(floor) => (Form::Busy, 0),
            Guess::Predict { padding } if padding > 0 || track.busy_odds > 0.5 => (Form::Busy, 0),
            Guess::Predict { padding } | Guess::Trust { padding } => (Form::Idle, padding),
        };
        let floor = if padding > 0 { floor.max(attos(start + padding).min(ceiling - length)) } else { floor };
        let marking = attr.is_rate().then(|| self.marking(shard, track, floor, cx.now));
        let description = Description::of(&track.limit, track.source);
        Part { attr: attr.clone(), form, length, floor, ceiling, marking, description }
    }

    /// How far ahead an idle claim should start, so that the claims after it can all count on the busy form.
    ///
    /// Padding holds back that much of the burst for a moment, so it is used only where the write rate shows that it
    /// saves many wrong guesses.
    fn padding(&self, track: &Track, length: Level, cx: &Context) -> Nanos {
        let seconds = |nanos: Nanos| nanos as f64 / SECOND as f64;
        let (writes, padding) = (self.map.write_rate(cx.now), self.hold(cx).min(track.window() / 10));
        let (load, racing) = ((writes * seconds(to_nanos(length))).min(0.95), writes * seconds(cx.round_trip));
        let wrong_unpadded = load + racing / 2.0;
        let wrong_padded = (1.0 + 2.0 * racing) / (1.0 + writes * seconds(padding) / (1.0 - load));
        // A node that does not pad among others that do guesses wrong half of the time.
        let follows_others = track.busy_odds > 0.15 && wrong_padded < 0.12;
        let is_worth_it = follows_others || (wrong_unpadded > 0.15 && wrong_padded * 1.5 < wrong_unpadded);
        if is_worth_it && length <= track.capacity / 2 { padding } else { 0 }
    }
}

/// How to choose a form when the last image shows an idle shard.
#[derive(Clone, Copy)]
enum Guess {
    /// The image has only just come.
    Trust { padding: Nanos },
    /// Other nodes may have claimed since.
    Predict { padding: Nanos },
}
