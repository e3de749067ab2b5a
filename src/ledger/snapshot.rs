//! Every shard of a bucket at once: what a status reports, and what the next epoch starts from.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::carried::{Carried, Raise};
use super::image::{Edit, Image, Seal};
use super::marks::{Mark, Marks};
use super::rule::{Plan, Rule};
use super::shard::{Layout, Past};
use super::time::{Nanos, seal_expiry};
use super::timeline::{ByTimeline, Levels, Timeline};
use super::units::{Length, Level, Weight};
use crate::model::{Balance, Limit, LimitSource};

/// It has an image for every shard of its layout, or the mean would be too low.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) layout: Layout,
    pub(crate) images: Vec<Image>,
}

/// One limit of the whole bucket, as if it had one shard. It has no more room than the shards had together.
struct Merged {
    timeline: Timeline,
    level: Level,
    marks: Marks,
    carried: Carried,
}

impl Snapshot {
    /// Shard 0 of the epoch that follows `seal`. Every shard must be sealed, so that no level can still move.
    pub(crate) fn successor(&self, seal: &Seal, now: Nanos) -> Image {
        let mut limits = Vec::new();
        for timeline in self.live_timelines(Some(seal), now) {
            limits.push(self.merge(timeline.clone(), now).after(seal, now));
        }
        let levels: Levels = limits.iter().map(|limit| (limit.timeline.clone(), limit.level)).collect();
        let marks: Marks = limits.iter().flat_map(|limit| limit.marks.iter()).cloned().collect();
        let carried = limits.into_iter().map(|limit| (limit.timeline, limit.carried)).collect();
        let mut described = self.described();
        described.retain(|(limit, _)| levels.iter().any(|(timeline, _)| timeline.name() == limit.name()));

        let layout = Layout { epoch: seal.next_epoch, shift: seal.next_shift, since: now, ..Layout::default() };
        if layout.shift > 0 {
            let layout = Layout { past: Past { seeds: levels, carried, seed_marks: marks }.boxed(), ..layout };
            return Image { layout, described, ..Image::default() };
        }
        // A claim on an unsharded bucket does not name its epoch, so it must not need to know a seed.
        let layout = Layout { past: Past { carried, ..Past::default() }.boxed(), ..layout };
        let expiry = levels.iter().map(|(timeline, level)| timeline.expiry(level)).fold(seal_expiry(now), u64::max);
        Image { layout, levels, marks, described, expiry, ..Image::default() }
    }

    /// The status of `rule` for a request of `cost`, given that the asking node holds `held` of it.
    pub(crate) fn balance(&self, rule: &Rule, cost: u64, held: Weight, now: Nanos) -> Balance {
        let mut merged = self.merge(rule.timeline(now), now);
        if let Some(seal) = self.images.first().and_then(|first| first.seal.as_ref()) {
            merged = merged.after(seal, now);
        }
        // The next request would make the raise.
        let level = self.raised_level(&merged, rule, now);
        let room = merged.timeline.refill().room(rule.capacity(), Some(level), now);
        rule.balance_for(cost, room.whole() + held, self.layout.shift, now)
    }

    /// The [`Seal::amounts`] of an operator's `edit` under `plan`. A rate that is topped up is raised first, so that
    /// the top-up's length is in the same units as its level.
    pub(crate) fn amounts(&self, edit: &Edit, plan: &Plan, now: Nanos) -> ByTimeline<u64> {
        let is_needed = |rule: &&Rule| match edit {
            Edit::Reset(_) => !rule.is_rate(),
            Edit::TopUp(timeline, _) => {
                let merged = self.merge(rule.timeline(now), now);
                merged.timeline == *timeline && self.raised_level(&merged, rule, now) < merged.level
            }
        };
        plan.rules.iter().filter(is_needed).map(|rule| (rule.timeline(now), rule.limit.capacity())).collect()
    }

    /// The limits that apps have set in code, each name once.
    ///
    /// A claim describes its limits on one shard only, so the shard that was claimed last speaks for a limit, also if
    /// it has the limit's level and no description.
    pub(crate) fn described(&self) -> Vec<(Limit, LimitSource)> {
        let mut images: Vec<_> = self.images.iter().collect();
        images.sort_by_key(|image| Reverse(image.claimed_at));
        let (mut limits, mut decided) = (Vec::new(), BTreeSet::new());
        for image in images {
            limits.extend(image.described.iter().filter(|(limit, _)| decided.insert(limit.name())).cloned());
            decided.extend(image.levels.iter().map(|(timeline, _)| timeline.name()));
        }
        limits.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        limits
    }

    /// The names of the limits that have a level, or will once a reshard has ended.
    pub(crate) fn names(&self, now: Nanos) -> BTreeSet<&str> {
        let seal = self.images.first().and_then(|first| first.seal.as_ref());
        self.live_timelines(seal, now).into_iter().map(Timeline::name).collect()
    }

    /// Those that still hold anything back, or that `seal` tops up.
    fn live_timelines<'a>(&'a self, seal: Option<&'a Seal>, now: Nanos) -> BTreeSet<&'a Timeline> {
        let stored = self.images.iter().map(|image| &image.levels).chain(self.layout.seeds()).flat_map(Levels::iter);
        let live = stored.filter(|(timeline, level)| !timeline.is_stale(*level, now)).map(|(timeline, _)| timeline);
        let topped_up = if let Some(Edit::TopUp(timeline, _)) = seal.and_then(|seal| seal.edit.as_ref()) {
            Some(timeline)
        } else {
            None
        };
        live.chain(topped_up).collect()
    }

    /// The level once it has been raised to `rule`, if that may be done.
    fn raised_level(&self, merged: &Merged, rule: &Rule, now: Nanos) -> Level {
        let (Merged { timeline, level, marks, carried }, burst) = (merged, rule.limit.capacity());
        let raised = marks.raise(timeline, burst, *level, now);
        if raised == *level {
            return raised;
        }
        let described = self.described().into_iter().find(|(limit, _)| limit.name() == timeline.name());
        let follows_a_charge = matches!(described, Some((_, LimitSource::Charge)));
        let is_in_use = marks.has_recent(timeline, burst, now);
        if carried.allows(&Raise { burst, source: rule.source, is_in_use, follows_a_charge }, now) {
            raised
        } else {
            *level
        }
    }

    /// The level is the mean of the shards', and so is each mark.
    fn merge(&self, timeline: Timeline, now: Nanos) -> Merged {
        let (seed, shift) = (self.layout.seed(&timeline), self.layout.shift);
        let mut shards = Vec::new();
        for image in &self.images {
            let level = timeline.refill().next_start(image.levels.get(&timeline).or(seed), now);
            shards.push((level, self.layout.marks(&image.marks)));
        }
        let all_marks = shards.iter().flat_map(|(_, marks)| marks.of(&timeline));
        let recent: Marks = all_marks.filter(|mark| mark.is_recent(now)).cloned().collect();
        let mut marks = Vec::new();
        for mark in recent.iter() {
            let extents = shards.iter().map(|(level, marks)| marks.extent(&timeline, mark.burst, *level, now));
            // One that lies in the past keeps its age.
            marks.push(mark.ending(Level::mean(extents, shift).min(mark.end)));
        }
        let level = Level::mean(shards.iter().map(|(level, _)| *level), shift);
        Merged { level, marks: marks.into_iter().collect(), carried: self.layout.carried(&timeline), timeline }
    }
}

impl Merged {
    /// Does what `seal` has promised: the raise, and then the operator's edit.
    fn after(mut self, seal: &Seal, now: Nanos) -> Self {
        let amount = seal.amounts.get(&self.timeline);
        if let Some(burst) = amount.filter(|_| self.timeline.is_rate()) {
            self.raise(burst, now);
        }
        match &seal.edit {
            Some(Edit::Reset(name)) if name.as_deref().is_none_or(|name| name == self.timeline.name()) => {
                let kept = self.carried.unspent_top_ups(amount.unwrap_or(0), self.level);
                self.level = self.timeline.refill().full(now) - kept;
                self.carried = Carried { topped_up: kept, ..Carried::new(seal.next_epoch) };
            }
            Some(Edit::TopUp(timeline, length)) if *timeline == self.timeline => {
                let lowered = (self.level - *length).max(Level::ZERO - Length::DEEPEST_DEBT);
                if timeline.is_balance() && length.is_positive() {
                    self.carried.note_purchase(lowered);
                } else if !timeline.is_rate() && !timeline.is_balance() {
                    self.carried.note_top_up(*length, self.level);
                }
                self.level = timeline.refill().next_start(Some(lowered), now);
            }
            _ => {}
        }
        self.marks = self.marks.iter().map(|mark| mark.ending(mark.end.min(self.level))).collect();
        self
    }

    fn raise(&mut self, burst: u64, now: Nanos) {
        self.level = self.marks.raise(&self.timeline, burst, self.level, now);
        self.carried.note_raise(burst, !self.marks.has_recent(&self.timeline, burst, now), now);
        // Nothing is counted under a smaller burst any more.
        let end = |mark: &Mark| if mark.burst < burst { mark.end.min(Level::at(now)) } else { mark.end };
        let earlier = self.marks.iter().map(|mark| mark.ending(end(mark)));
        self.marks = earlier.chain([Mark { timeline: self.timeline.clone(), burst, end: self.level }]).collect();
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_reshard_creates_no_room_and_loses_under_one_step(
        rule in super::rule::tests::rule(),
        spent in proptest::collection::vec(crate::model::arbitrary::amount(), 16),
        (shift, next_shift, now) in (0..5_u8, 0..=super::units::MOST_SHIFT, 0..super::time::LONGEST),
    ) {
        let (timeline, spent) = (rule.timeline(now), spent[..1 << shift].iter().map(|spent| rule.length(*spent)));
        let levels = spent.clone().map(|spent| Levels::from_iter([(timeline.clone(), timeline.refill().full(now) + spent)]));
        let images = levels.map(|levels| Image { levels, ..Image::default() }).collect();
        let seal = Seal { next_epoch: 1, next_shift, at: now, edit: None, amounts: ByTimeline::default() };
        let next = Snapshot { layout: Layout { shift, ..Layout::default() }, images }.successor(&seal, now);
        let used = next.levels.get(&timeline).or(next.layout.seed(&timeline)).unwrap() - timeline.refill().full(now);
        assert!((0..1 << shift).contains(&(used * (1 << shift) - spent.sum()).get()));
    }
}
