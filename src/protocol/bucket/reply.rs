//! Taking in what the table said.

use super::describe::Described;
use super::purse::Slice;
use super::state::{Bucket, LONGEST_HOLD, Sealed, TopUp};
use super::step::{Claim, Context, Part, Purpose};
use super::track::Track;
use crate::ledger::Written;
use crate::ledger::time::{MILLI, Nanos, SECOND, attos, within};
use crate::ledger::{Attr, Level, Weight};
use crate::ledger::{Image, Shard};
use crate::model::Throttle;

/// Inside its limit a tenant may meet a few emptied shards in a row by chance.
const SCRAPS_OF_A_FLOOD: u8 = 6;

impl<T> Bucket<T> {
    /// Takes in an image that a read, a credit or a reshard brought.
    pub(crate) fn handle_image(&mut self, shard: Shard, image: Image, cx: &Context) {
        self.observe(shard, image, None, cx);
    }

    pub(crate) fn handle_claim(&mut self, claim: &Claim, written: Written, cx: &Context) {
        let Written { applied, image } = written;
        // An unsharded claim lands in whichever epoch the item has.
        let shard =
            if claim.shard.shift == 0 { Shard { epoch: image.layout.epoch, ..claim.shard } } else { claim.shard };
        let due = if claim.purpose == Purpose::Prefetch { cx.now + self.reach(cx) + self.hold(cx) / 2 } else { cx.now };
        let (plenty, mut scarce) = (self.plenty(cx), Vec::new());
        self.end_outage();
        if claim.purpose == Purpose::Debt {
            self.payment_answered(claim.shard, applied, &image);
        }
        for part in claim.parts.iter().filter(|_| applied && claim.purpose != Purpose::Debt) {
            let lineage = if shard.index == 0 { &image.layout } else { &self.map.layout }.carried(&part.attr).lineage;
            if let (Some(end), Some(track)) = (image.levels.get(&part.attr), self.track_mut(&part.attr)) {
                let spare = claim.purpose == Purpose::Prefetch;
                let slice = Slice { start: end - part.length, end, shard, lineage, due, spare };
                // The limit may have been raised while the claim was on its way.
                let burst = part.marking.as_ref().map_or(u64::MAX, |marking| marking.burst);
                track.purse.add(slice.shrunk(burst, track.scale.burst, Level::MIN));
                let found = track.room(Some(end - part.length), cx.now);
                track.found_room(found, plenty);
                if track.attr.is_rate() && found < attos(plenty) {
                    scarce.push((&part.attr, found, shard.weight(found - part.length)));
                }
            }
        }
        let heat = image.heat;
        // Only a rate refills, so only a race for one can go on without end.
        let is_full = |part: &Part| {
            part.attr.is_rate() && image.levels.get(&part.attr).is_some_and(|end| end > part.ceiling - part.length)
        };
        if !applied && claim.shard.shift > 0 && claim.purpose == Purpose::Waiters && claim.parts.iter().any(is_full) {
            self.queue.front_mut().into_iter().for_each(|first| first.losses = first.losses.saturating_add(1));
        }
        let is_current = self.observe(claim.shard, image, Some((claim, applied)), cx);
        if !applied {
            // A write that met a reshard says nothing about the heat of the new shards.
            let is_open = is_current && claim.shard.shift == self.map.layout.shift;
            self.failed_writes = if is_open { self.failed_writes.saturating_add(claim.writes).min(1000) } else { 0 };
            return;
        }
        (self.claimed_round, self.first_try, self.shunned) = (self.map.round, None, None);
        self.has_debt_had_turn = claim.purpose == Purpose::Debt;
        self.backoff.claimed();
        match claim.purpose {
            Purpose::Prefetch => self.prefetched(claim, cx),
            Purpose::Waiters => self.top_up = TopUp::Off,
            Purpose::Debt | Purpose::Describe => {}
        }
        if is_current {
            // A reshard in the middle of gathering would round the parts, and leave no shard to give them back to.
            let is_gathering =
                self.queue.front().is_some_and(|first| first.gathers > 0) && self.shortfalls(cx).next().is_some();
            if shard.shift > 0 && cx.is_lasting && !is_gathering {
                self.pause_for_shards(&scarce, cx);
            }
            self.wanted_shift = heat
                .wanted_shift(claim.checkpoint, &self.map.layout, self.most_shift(cx), cx)
                .filter(|_| !is_gathering);
        }
    }

    /// The time whose refill makes a flooded node's claim worth its write. A shard refills only its share in that time.
    fn plenty(&self, cx: &Context) -> Nanos {
        let hold = self.hold(cx);
        // What builds up meanwhile is kept from the tenant, so it stays a small part of the window.
        if self.map.layout.shift == 0 { hold } else { (2 * hold).min(self.window / 5).min(LONGEST_HOLD).max(hold) }
    }

    /// Takes a shard that had little as a sample of all. What the node last saw of the others is too hopeful, and chasing
    /// it would cost a write for each request that is admitted.
    fn pause_for_shards(&mut self, scarce: &[(&Attr, Level, Weight)], cx: &Context) {
        // Some shard has always refilled a unit, so a tenant over its limit may never meet a refusal that starts a flood.
        let is_scrap = scarce.iter().any(|(_, found, _)| *found < attos(self.plenty(cx) / 2));
        let is_hurried = self.queue.front().is_none_or(|first| !first.ask.is_patient);
        self.scraps = if is_scrap && is_hurried { self.scraps.saturating_add(1) } else { 0 };
        let enough = if within(self.refused_at, SECOND, cx.now) { 2 } else { SCRAPS_OF_A_FLOOD };
        if !self.is_flooded(cx.now) && self.scraps < enough {
            return;
        }
        for (attr, _, left) in scarce {
            if let Some(index) = self.tracks.iter().position(|track| track.attr == **attr) {
                self.pause(index, *left, cx);
            }
        }
    }

    /// Notes a claim that got no answer. If it was applied all the same, its units are lost; they are never used.
    pub(crate) fn handle_lost_claim(&mut self, claim: &Claim, may_be_applied: bool) {
        self.shunned = Some(claim.shard.index);
        if claim.purpose == Purpose::Debt {
            self.has_debt_had_turn = true;
            self.payment_lost(claim.shard, may_be_applied);
        }
    }

    /// `is_blameless` is whether the node knows other traffic to be what fills the table.
    pub(crate) fn handle_throttle(&mut self, throttle: Throttle, is_blameless: bool, cx: &Context) {
        let (shift, is_partition) = (self.map.layout.shift, throttle == Throttle::Partition);
        let has_other_shards = is_partition && shift > 0 && self.map.is_trusted(cx.now);
        if !(has_other_shards && self.backoff.takes_detour()) {
            let is_heavy = !is_blameless && (self.is_heavy(cx) || self.backoff.has_just_shed(cx.now));
            self.backoff.throttled(is_heavy, is_partition && shift < self.most_shift(cx), cx, &mut self.rng);
        }
        self.give_up_top_up();
    }

    /// The throttles since the last claim that succeeded, if the bucket is about to try again and not shedding.
    pub(crate) fn retries(&self, now: Nanos) -> Option<u8> {
        self.backoff.shedding(now).is_none().then(|| self.backoff.throttles())
    }

    /// Takes in whether the node can afford a retry after a throttle. If not, only a new request brings the next try
    /// forward.
    pub(crate) fn handle_retry(&mut self, is_granted: bool, cx: &Context) {
        if !is_granted {
            self.backoff.stand_down(cx.now, &mut self.rng);
        } else if self.backoff.is_starved() && !self.is_heavy(cx) {
            // A throttled write brings no image, and reads have throughput of their own.
            self.map.doubt();
        }
    }

    /// Whether the bucket is written so much that it may cause the throttling that it meets.
    fn is_heavy(&self, cx: &Context) -> bool {
        self.map.layout.shift > 0 || self.map.write_rate(cx.now) >= cx.partition_wcu * self.backoff.heavy_share()
    }

    pub(crate) fn handle_failure(&mut self, cx: &Context) {
        self.backoff.failed(cx.now, &mut self.rng);
        self.give_up_top_up();
    }

    /// Notes that no more steps will be taken for now. Waiters are dropped, and a payment may be on its way.
    pub(crate) fn handle_stop(&mut self) {
        self.queue = Default::default();
        self.doubt_payments();
    }

    /// Makes the bucket read shard 0 before it writes again.
    pub(crate) fn doubt_layout(&mut self) {
        self.map.doubt();
    }

    /// Makes the bucket ask the table before it refuses again.
    pub(crate) fn doubt_levels(&mut self) {
        self.map.is_outdated = true;
    }

    /// Whether the next write would have to wait for a read of shard 0.
    pub(crate) fn needs_layout(&self, now: Nanos) -> bool {
        !self.map.is_trusted(now)
    }

    /// The next request that misses the purse prefetches again.
    fn give_up_top_up(&mut self) {
        if self.top_up == TopUp::Wanted && self.queue.is_empty() {
            (self.top_up, self.first_try) = (TopUp::Armed, None);
        }
    }

    /// Says whether the image is of an open shard of the current epoch.
    fn observe(&mut self, shard: Shard, image: Image, claim: Option<(&Claim, bool)>, cx: &Context) -> bool {
        self.backoff.answered();
        let part = |attr: &Attr| claim.and_then(|(claim, _)| claim.parts.iter().find(|part| part.attr == *attr));
        let own = |attr: &Attr| {
            part(attr).filter(|_| claim.is_some_and(|(_, applied)| applied)).map_or(0, |part| part.length)
        };
        let mut owns: Vec<Level> = Vec::with_capacity(self.tracks.len());
        let mut odds = Vec::with_capacity(self.tracks.len());
        for track in &self.tracks {
            // What a guess is for: a shard that was last seen idle, and that another node may have claimed since.
            let floor = part(&track.attr).map_or(attos(cx.now), |part| part.floor);
            let was_open = self.map.stored(shard.index, &track.attr) <= Some(floor);
            let is_busy = image.levels.get(&track.attr).is_some_and(|level| level - own(&track.attr) > floor);
            let is_retry = claim.is_some() && self.failed_writes > 0;
            odds.push((was_open && !is_retry).then_some(f32::from(is_busy)));
            owns.push(own(&track.attr));
        }
        if !self.map.observe(shard, &image, cx.now) {
            return false;
        }
        for ((track, own), odds) in self.tracks.iter_mut().zip(owns).zip(odds) {
            track.estimate = self.map.estimate(&track.attr, own);
            track.busy_odds += odds.map_or(0.0, |sample| (sample - track.busy_odds) / 4.0);
        }
        // A claim that was applied has described its own limits.
        self.described = if claim.is_some_and(|(_, applied)| applied) { None } else { Described::on(&image) };
        self.is_raise_due = self.tracks.iter().any(|track| self.needs_raise(track, cx.now));
        self.measure_pace(cx);
        if self.tracks.iter().all(|track| 2 * track.room(track.estimate, cx.now) >= track.capacity) {
            self.refusals = 0;
        }
        if image.seal.is_some() {
            self.note_seal(shard, image, cx);
            return false;
        }
        if shard.index == 0 {
            self.sealed = None;
        }
        if !claim.is_some_and(|(_, applied)| applied) {
            self.count_miss(shard.index, cx);
        }
        true
    }

    /// What the purse lacks for the first waiter, on each track where it lacks something.
    fn shortfalls(&self, cx: &Context) -> impl Iterator<Item = (&Track, Weight)> {
        let now = cx.now;
        self.queue.front().into_iter().flat_map(move |first| {
            first.ask.rules().filter(|(_, cost)| *cost > 0).filter_map(move |(rule, cost)| {
                let track = &self.tracks[self.find(rule, rule.span(now))?];
                Some((track, rule.weight(cost) - track.in_purse(first.began))).filter(|(_, want)| *want > 0)
            })
        })
    }

    /// Counts a shard that has turned out to have no room for the first waiter.
    fn count_miss(&mut self, index: u16, cx: &Context) {
        let shard = self.map.layout.shard(index);
        let is_miss = self.shortfalls(cx).any(|(track, want)| shard.length(want) > self.map.room(index, track, cx.now));
        if let Some(first) = self.queue.front_mut().filter(|_| is_miss) {
            first.misses = first.misses.saturating_add(1);
        }
    }

    /// Waits a while for the node that began the reshard. The jitter lets one of the waiting nodes take over first.
    fn note_seal(&mut self, shard: Shard, image: Image, cx: &Context) {
        (self.wanted_shift, self.first_try) = (None, None);
        self.queue.iter_mut().for_each(|waiter| (waiter.misses, waiter.losses) = (0, 0));
        let Some(seal) = image.seal.as_ref().filter(|_| shard.index == 0) else { return };
        match &mut self.sealed {
            Some(sealed) if sealed.image.seal == image.seal => {
                (sealed.seen_at, sealed.polls) = (cx.now, sealed.polls.saturating_add(1));
            }
            sealed => {
                let patience = (20 * cx.round_trip).max(250 * MILLI).min(cx.deadline / 3).max(1);
                let finish_at = seal.at.clamp(cx.now - patience, cx.now) + patience + self.rng.i64(0..=patience / 2);
                *sealed = Some(Box::new(Sealed { image, seen_at: cx.now, polls: 0, finish_at }));
            }
        }
    }
}
