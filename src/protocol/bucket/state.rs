//! One node's state for one bucket, and the choice of its next step.

use std::collections::VecDeque;

use fastrand::Rng;
use smallvec::SmallVec;

use super::admit::{Answer, Ask};
use super::backoff::Backoff;
use super::debt::Payer;
use super::describe::Described;
use super::shard_map::ShardMap;
use super::step::{Context, Step};
use super::track::Track;
use crate::ledger::time::{MILLI, Nanos, SECOND, within};
use crate::ledger::{Attr, Levels, Weight};
use crate::ledger::{Image, MOST_SHIFT};
use crate::ledger::{Plan, Rule};

/// Only a slow table makes a hold longer.
pub(super) const LONGEST_HOLD: Nanos = 500 * MILLI;
/// A limit that requests have not named for this long, while they named others, is forgotten.
pub(super) const TRACK_LIFE: Nanos = 10 * SECOND;
/// Callers can make up limits without end. Past this many, those with nothing to settle are forgotten at once.
const MOST_TRACKS: usize = 64;

/// For each rule of a plan, the index of its track. Valid until the bucket next forgets a track.
pub(super) type Indices = SmallVec<[usize; 4]>;

/// `T` is whatever the caller needs in order to answer a waiting request.
#[derive(Debug)]
pub(crate) struct Bucket<T> {
    /// The first is inline, which spares a request a cache miss.
    pub(super) tracks: SmallVec<[Track; 1]>,
    pub(super) map: ShardMap,
    pub(super) queue: VecDeque<Waiter<T>>,
    pub(super) rng: Rng,
    pub(super) backoff: Backoff,
    /// The shortest window among the tracks.
    pub(super) window: Nanos,
    pub(super) refused_at: Nanos,
    /// The refusals in a row that came within a second of each other, or zero once the bucket has room again.
    pub(super) refusals: u8,
    /// The claims in a row that found next to nothing on their shard.
    pub(super) scraps: u8,
    /// When the claim that is being retried was first tried. Its floor stays there, or it would chase other writers.
    pub(super) first_try: Option<Nanos>,
    /// The round of the last claim that succeeded.
    pub(super) claimed_round: u64,
    pub(super) failed_writes: u32,
    /// The shard whose claim was throttled or got no answer, until another claim succeeds.
    pub(super) shunned: Option<u16>,
    pub(super) top_up: TopUp,
    /// When the oldest debt must be written.
    pub(super) debt_due: Nanos,
    /// Whether a debt was written last, so that the next write is for whoever waits.
    pub(super) has_debt_had_turn: bool,
    /// Made for the first debt.
    pub(super) payer: Option<Box<Payer>>,
    /// Whether the last image shows units that a smaller burst claimed, so that it understates the room.
    pub(super) is_raise_due: bool,
    pub(super) described: Option<Box<Described>>,
    pub(super) wanted_shift: Option<u8>,
    pub(super) sealed: Option<Box<Sealed>>,
}

#[derive(Debug)]
pub(super) struct Waiter<T> {
    pub(super) token: T,
    pub(super) ask: Ask,
    pub(super) began: Nanos,
    /// The round when it joined. A later image is news to it.
    pub(super) round: u64,
    /// The shards that turned out to have no room for it.
    pub(super) misses: u16,
    /// Its claims that failed for lack of room. Refill can hide one from `misses` by the time that the reply comes.
    pub(super) losses: u16,
    /// The times that it has set out to gather its cost from several shards.
    pub(super) gathers: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TopUp {
    Off,
    /// The purse holds prefetched slices, and requests watch it run low.
    Armed,
    Wanted,
}

/// A reshard that another node is making.
#[derive(Debug)]
pub(super) struct Sealed {
    pub(super) image: Image,
    pub(super) seen_at: Nanos,
    pub(super) polls: u8,
    pub(super) finish_at: Nanos,
}

impl<T> Bucket<T> {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            tracks: SmallVec::new(),
            map: ShardMap::default(),
            queue: VecDeque::new(),
            rng: Rng::with_seed(seed),
            backoff: Backoff::default(),
            window: Nanos::MAX,
            refused_at: 0,
            refusals: 0,
            scraps: 0,
            first_try: None,
            claimed_round: 0,
            failed_writes: 0,
            shunned: None,
            top_up: TopUp::Off,
            debt_due: 0,
            has_debt_had_turn: false,
            payer: None,
            is_raise_due: false,
            described: None,
            wanted_shift: None,
            sealed: None,
        }
    }

    /// Processes that were restored from one snapshot would otherwise choose the same shards and epochs.
    pub(crate) fn reseed(&mut self, seed: u64) {
        self.rng.seed(seed);
    }

    /// Answers the waiters that can be answered, and says what to do next. The caller reports how that step went
    /// before it asks for another.
    pub(crate) fn next_step(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) -> Step {
        // A node that may freeze after any response reshards while its request still waits.
        if let Some(step) = (!cx.is_lasting).then(|| self.reshard_step(cx)).flatten() {
            return step;
        }
        self.drop_worthless_slices(cx);
        self.forget_tracks(cx);
        loop {
            self.serve(cx, answers);
            self.has_debt_had_turn &= answers.is_empty();
            let is_wanted = !self.queue.is_empty() || self.wants_step() || self.has_settlement_due(cx);
            if let Some(step) = self.reshard_step(cx) {
                return step;
            }
            if !is_wanted {
                return self.rest(cx);
            }
            if let Some(wait) = self.backoff.remaining(!self.queue.is_empty() || !cx.is_lasting, cx.now) {
                return Step::Sleep(wait);
            }
            let step = self.layout_step(cx).or_else(|| self.raise_step(cx)).or_else(|| self.debt_step(cx));
            let step = step.or_else(|| match self.queue.is_empty() {
                false => self.claim_step(cx, answers),
                true => self.top_up_step(cx).or_else(|| self.credit_step(cx)).or_else(|| self.describe_step(cx)),
            });
            // With no step, a waiter was refused or something wanted was dropped, so the loop ends.
            if let Some(step) = step {
                return step;
            }
        }
    }

    fn reshard_step(&mut self, cx: &Context) -> Option<Step> {
        let shift = self.wanted_shift.take()?;
        let step = Step::Reshard { epoch: self.map.layout.epoch, shift, amounts: Levels::default() };
        self.map.is_trusted(cx.now).then_some(step)
    }

    /// The step that must come before any write: learning the layout, or waiting out a reshard.
    fn layout_step(&mut self, cx: &Context) -> Option<Step> {
        if let Some(sealed) = self.sealed.as_ref().filter(|_| cx.is_clock_checked) {
            if cx.now >= sealed.finish_at || cx.now < sealed.seen_at {
                return self.sealed.take().map(|sealed| Step::Finish(Box::new(sealed.image)));
            }
            let poll_at = sealed.seen_at + (cx.round_trip.max(2 * MILLI) << sealed.polls.min(4));
            if cx.now < poll_at {
                return Some(Step::Sleep(poll_at.min(sealed.finish_at) - cx.now));
            }
        }
        let is_ready = self.map.is_trusted(cx.now) && cx.is_clock_checked;
        (!is_ready).then(|| Step::Read { shards: vec![self.map.layout.shard(0)], consistent: true })
    }

    fn rest(&mut self, cx: &Context) -> Step {
        (self.queue, self.first_try) = (VecDeque::new(), None);
        self.next_due().map_or(Step::Rest, |due| Step::Sleep(due - cx.now))
    }

    /// Requests that are refused from memory start tracks too, and take no step that would forget them.
    pub(super) fn cap_tracks(&mut self, cx: &Context) {
        if self.tracks.len() > MOST_TRACKS && self.queue.is_empty() {
            self.forget_tracks(cx);
        }
    }

    /// A clock that has jumped must not end a quota's period, nor leave a use so late that all others look old.
    fn forget_tracks(&mut self, cx: &Context) {
        let latest = self.tracks.iter().map(|track| track.used_at).max().unwrap_or_default().min(cx.now);
        let life = if self.tracks.len() > MOST_TRACKS { 1 } else { TRACK_LIFE };
        self.tracks.retain(|track| {
            let is_needed = within(track.used_at, life, latest) || track.owed > 0 || !track.purse.slices().is_empty();
            track.paying > 0 || (is_needed && !(cx.is_clock_checked && track.has_ended(cx.now)))
        });
        self.window = self.tracks.iter().map(Track::window).min().unwrap_or(Nanos::MAX);
    }

    /// How far ahead the node plans: it prefetches for this long, and pauses for this long when flooded.
    pub(super) fn hold(&self, cx: &Context) -> Nanos {
        (self.window / 10).min(LONGEST_HOLD).max(4 * cx.round_trip).min(self.window / 3).max(MILLI)
    }

    pub(super) fn most_shift(&self, cx: &Context) -> u8 {
        self.tracks.iter().map(Track::most_shift).fold(cx.most_shift.min(MOST_SHIFT), u8::min)
    }

    /// Finds or starts the track of each rule.
    pub(super) fn indices(&mut self, plan: &Plan, now: Nanos) -> Indices {
        let mut indices = Indices::new();
        plan.rules.iter().for_each(|rule| indices.push(self.index(rule, now)));
        indices
    }

    /// Finds or starts the track that `rule` had at `time`, and leaves it with the limit that it has. A lease's rule may
    /// be of an earlier amount, or of a period that has ended.
    pub(super) fn index_at(&mut self, rule: &Rule, time: Nanos, now: Nanos) -> usize {
        self.find(rule, rule.span(time)).unwrap_or_else(|| self.start_track(Track::new(rule, rule.attr(time), now)))
    }

    fn start_track(&mut self, mut track: Track) -> usize {
        track.estimate = self.map.estimate(&track.attr, 0);
        track.busy_odds = f32::from(track.estimate > Some(track.attr.full(self.map.heard_at)));
        self.is_raise_due |= self.needs_raise(&track, track.used_at);
        self.window = self.window.min(track.window());
        self.tracks.reserve_exact(1);
        self.tracks.push(track);
        self.tracks.len() - 1
    }

    fn index(&mut self, rule: &Rule, now: Nanos) -> usize {
        let index = self.index_at(rule, now, now);
        let track = &mut self.tracks[index];
        if track.limit != rule.limit {
            track.limit = rule.limit.clone();
            // What was refused under the old amount says nothing about the new one.
            track.strain.iter_mut().for_each(|strain| strain.pause.length = 0);
        }
        // A claim for requests with different amounts leaves the track with one's limit and another's capacity.
        (track.source, track.capacity, track.used_at) = (rule.source, rule.capacity, now);
        index
    }

    pub(super) fn find(&self, rule: &Rule, span: u64) -> Option<usize> {
        self.tracks.iter().position(|track| track.attr.span == span && track.attr.family == rule.family)
    }

    pub(super) fn track_mut(&mut self, attr: &Attr) -> Option<&mut Track> {
        self.tracks.iter_mut().find(|track| track.attr == *attr)
    }

    /// What the node has in hand of `rule`, less its debt. The table knows of neither.
    pub(crate) fn held(&self, rule: &Rule, now: Nanos) -> Weight {
        self.find(rule, rule.span(now)).map_or(0, |index| self.tracks[index].held(now))
    }

    pub(crate) fn has_debt(&self) -> bool {
        self.tracks.iter().any(Track::has_debt)
    }

    /// Whether a step is wanted though no request waits.
    pub(crate) fn wants_step(&self) -> bool {
        self.top_up == TopUp::Wanted || self.has_outdated_description()
    }

    pub(crate) fn retain_waiters(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.queue.retain(|waiter| keep(&waiter.token));
    }

    /// Empties the queue, for a failure that waiting will not cure.
    pub(crate) fn take_waiters(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.queue).into_iter().map(|waiter| waiter.token)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Limit, LimitSource};

    #[test]
    fn endless_limits_that_never_fit_are_forgotten() {
        let cx = Context {
            now: 0,
            round_trip: MILLI,
            deadline: SECOND,
            partition_wcu: 1_000.0,
            most_shift: 0,
            is_lasting: true,
            is_clock_checked: true,
        };
        let mut bucket = Bucket::<()>::new(1);
        for now in 0..1_000 {
            let rule = Rule::new(Limit::per_hour(format!("limit-{now}"), 1), LimitSource::Charge).unwrap();
            let ask = Ask { plan: Arc::new(Plan { rules: vec![rule] }), costs: [2][..].into(), is_patient: false };
            assert!(matches!(bucket.answer(&ask, &Context { now, ..cx }), Some(Answer::Refused(_))));
            assert!(bucket.tracks.len() <= MOST_TRACKS + 1);
        }
    }
}
