//! Keeping the units that were used when a rate is raised.
//!
//! Under a larger burst a unit is shorter. A node shortens what it holds itself when it first meets the larger burst,
//! and has the table's levels shortened by a reshard. [`Marks`] has the arithmetic.

use super::state::{Bucket, Indices, TRACK_LIFE};
use super::step::{Context, Marking, Part, Step};
use super::track::Track;
use crate::ledger::Shard;
use crate::ledger::time::{MILLI, Nanos, SECOND, attos, within};
use crate::ledger::{Attr, Carried, Level, Levels, Mark, Marks};
use crate::ledger::{Plan, Rule};
use crate::model::LimitSource;

/// While some nodes still claim under the old burst, raises are repeated no faster than this for each shard.
const RAISE_SPACING: Nanos = 250 * MILLI;
/// How long a raise may take to reach every node and outlast the leases from before it.
const ROLLOUT_TIME: Nanos = 600 * SECOND;
/// Callers can make up amounts without end, and each mark takes room on the item.
const MOST_LARGER_MARKS: usize = 3;
const MOST_REMOVALS: usize = 4;

/// The burst under which a track's slices and debts are counted: the largest that requests have lately brought.
#[derive(Debug)]
pub(super) struct Scale {
    pub(super) burst: u64,
    since: Nanos,
    used_at: Nanos,
}

impl Scale {
    pub(super) fn new(rule: &Rule, now: Nanos) -> Self {
        Self { burst: rule.limit.capacity(), since: now, used_at: now }
    }

    /// The old and the new burst for a lease of `rule`. They are equal unless a rate has changed since its admission.
    pub(super) fn change_for(&self, rule: &Rule, admitted_at: Nanos) -> (u64, u64) {
        let old = rule.limit.capacity();
        (old, if rule.is_rate() && self.since >= admitted_at { self.burst } else { old })
    }
}

/// A burst that a bucket might be raised to, and what the item says of it.
pub(crate) struct Raise {
    pub(crate) burst: u64,
    pub(crate) source: LimitSource,
    /// Whether the burst has claimed within the last window.
    pub(crate) is_in_use: bool,
    /// Whether the last claim was under a limit that a charge brought.
    pub(crate) follows_a_charge: bool,
    pub(crate) carried: Carried,
}

impl Raise {
    /// Whether what smaller bursts have claimed may be counted in the units of this one.
    ///
    /// After a raise, old leases and nodes that have not heard go on claiming under the old burst for a while. But a smaller
    /// burst may also share the bucket for good, and must not be relieved again and again.
    pub(crate) fn is_allowed(&self, now: Nanos) -> bool {
        let Carried { raised_to, raised_at, .. } = self.carried;
        match self.source {
            _ if !self.is_in_use => true,
            // It wins over every other level, so a smaller burst beside it can only be out of date.
            LimitSource::Entity | LimitSource::EntityResource => true,
            // Some charges are meant to be held to less than the rest.
            source if source != LimitSource::Charge && self.follows_a_charge => false,
            _ => raised_to < self.burst || now < Nanos::from(raised_at) * SECOND + ROLLOUT_TIME,
        }
    }
}

impl<T> Bucket<T> {
    /// Finds the tracks of a request that has just come, and takes note of its amounts.
    #[inline]
    pub(super) fn arrive(&mut self, plan: &Plan, now: Nanos) -> Indices {
        let indices = self.indices(plan, now);
        for (rule, &index) in plan.rules.iter().zip(&indices) {
            let scale = &mut self.tracks[index].scale;
            if rule.limit.capacity() == scale.burst {
                scale.used_at = now;
            } else if rule.is_rate() {
                self.change_scale(index, rule, now);
            }
        }
        indices
    }

    #[cold]
    fn change_scale(&mut self, index: usize, rule: &Rule, now: Nanos) {
        let track = &mut self.tracks[index];
        let (old, new) = (track.scale.burst, rule.limit.capacity());
        // Charges may go on bringing both amounts, and each step up shortens the purse.
        let is_old_in_use = rule.source.is_code() && within(track.scale.used_at, TRACK_LIFE, now);
        if new < old && (is_old_in_use || !self.queue.is_empty()) {
            return;
        }
        track.scale = Scale::new(rule, now);
        track.purse.shrink(old, new, attos(now));
        self.shrink_debt(index, old, new);
        self.is_raise_due |= self.needs_raise(&self.tracks[index], now);
    }

    /// Whether raising the shard that was seen last would free at least a unit of `track`.
    pub(super) fn needs_raise(&self, track: &Track, now: Nanos) -> bool {
        let (attr, burst) = (&track.attr, track.scale.burst);
        let Some(level) = self.map.level(self.map.latest, attr).filter(|_| attr.is_rate()) else { return false };
        let marks = self.map.marks(self.map.latest);
        let unit = attos(attr.window()) / Level::from(burst.max(1));
        level - marks.raise(attr, burst, level, now) >= unit.max(1) && self.is_raise_allowed(track, &marks, now)
    }

    fn is_raise_allowed(&self, track: &Track, marks: &Marks, now: Nanos) -> bool {
        let (attr, burst, layout) = (&track.attr, track.scale.burst, &self.map.layout);
        // The scale outlasts a cut in the code for a while. Only a request that brings it may act on it.
        if track.limit.capacity() != burst {
            return false;
        }
        let is_in_use = marks.has_recent(attr, burst, now);
        let follows_a_charge = self.described.as_ref().is_some_and(|described| described.has(attr.name()));
        let raise = Raise { burst, source: track.source, is_in_use, follows_a_charge, carried: layout.carried(attr) };
        raise.is_allowed(now) && !(is_in_use && within(layout.since, RAISE_SPACING << layout.shift, now))
    }

    /// Comes before any claim or debt, whose mark would hide what the smaller burst has claimed.
    pub(super) fn raise_step(&mut self, cx: &Context) -> Option<Step> {
        if !std::mem::take(&mut self.is_raise_due) {
            return None;
        }
        let raised = self.tracks.iter().filter(|track| self.needs_raise(track, cx.now));
        let amounts: Levels = raised.map(|track| (track.attr.clone(), track.scale.burst.into())).collect();
        let layout = &self.map.layout;
        (!amounts.is_empty()).then_some(Step::Reshard { epoch: layout.epoch, shift: layout.shift, amounts })
    }

    /// How a claim that starts no lower than `floor` marks its slice.
    pub(super) fn marking(&self, shard: Shard, track: &Track, floor: Level, now: Nanos) -> Marking {
        let (marks, own) = (self.map.marks(shard.index), track.scale.burst);
        // Passing for a larger burst is always safe, since it only keeps the slice from being shortened.
        let mut larger = marks.of(&track.attr).filter(|mark| mark.burst > own && mark.is_recent(now));
        let burst = larger.nth(MOST_LARGER_MARKS - 1).map_or(own, |mark| mark.burst);
        // The condition only keeps room for the tenant, so it is given up before it can starve a claim.
        let is_guarded = self.failed_writes < 2 && self.is_raise_allowed(track, &marks, now);
        let unmoved = latest_smaller(&marks, &track.attr, own).filter(|_| is_guarded);
        let unmoved = unmoved.map(|mark| Mark { end: mark.end.max(floor), ..mark.clone() });
        let start = self.map.level(shard.index, &track.attr).map_or(floor, |level| level.max(floor));
        let overhanging = marks.of(&track.attr).filter(|mark| mark.burst > burst && mark.end > start);
        Marking { burst, unmoved, overhanging: overhanging.take(MOST_LARGER_MARKS).map(|mark| mark.burst).collect() }
    }
}

fn latest_smaller<'a>(marks: &'a Marks, attr: &'a Attr, burst: u64) -> Option<&'a Mark> {
    marks.of(attr).filter(|mark| mark.burst < burst).max_by_key(|mark| mark.end)
}

/// The marks that a claim of `parts` takes off an item: those long past, and those that its own marks cover. One smaller
/// burst of each rate stays, so that later claims know to watch it.
pub(super) fn spent_marks(marks: &Marks, parts: &[Part], now: Nanos) -> Vec<Mark> {
    let is_spent = |mark: &&Mark| {
        let own = parts.iter().find(|part| part.attr == mark.attr).and_then(|part| part.marking.as_ref());
        let is_past = !mark.is_recent(now) && mark.attr.is_spent(mark.end, now);
        match own {
            Some(own) if mark.burst == own.burst || own.overhanging.contains(&mark.burst) => false,
            Some(own) if mark.burst < own.burst => {
                is_past || latest_smaller(marks, &mark.attr, own.burst) != Some(*mark)
            }
            _ => is_past,
        }
    };
    marks.iter().filter(is_spent).take(MOST_REMOVALS).cloned().collect()
}
