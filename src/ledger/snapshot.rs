//! Every shard of a bucket at once: what a status reports, and what the next epoch starts from.

use std::cmp::Reverse;

use super::image::{Edit, Image, Layout, MOST_SHIFT, Past, Seal};
use super::plan::{Plan, Rule};
use crate::ledger::time::{Nanos, attos, expiry_seconds};
use crate::ledger::{Attr, Carried, Level, Levels, Mark, Marks, Weight};
use crate::model::{Balance, Limit, LimitSource};
use crate::protocol::bucket::raise::Raise;

/// The lowest that top-ups take a quota's level, which keeps every sum far inside `i128`.
const LOWEST: Level = -(10_i128.pow(30));

#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) layout: Layout,
    /// One for each shard.
    pub(crate) images: Vec<Image>,
}

/// One limit of the whole bucket, as if it had one shard.
struct Merged {
    attr: Attr,
    level: Level,
    marks: Marks,
    carried: Carried,
}

impl Snapshot {
    /// The status of `rule` for a request of `cost`, given that the asking node holds `held` of it.
    pub(crate) fn balance(&self, rule: &Rule, cost: u64, held: Weight, now: Nanos) -> Balance {
        let mut merged = self.merge(rule.attr(now), now);
        if let Some(seal) = self.images.first().and_then(|first| first.seal.as_ref()) {
            merged.apply(seal, now);
        }
        // The next request would make the raise.
        let level = self.raised_level(&merged, rule, now);
        let room = merged.attr.full(now) + rule.capacity - level;
        rule.balance_for(cost, (room << MOST_SHIFT) + held, self.layout.shift, now)
    }

    /// The [`Seal::amounts`] of an operator's `edit` under `plan`. A rate that is topped up is raised first, so that the
    /// top-up's length is in the same units as its level.
    pub(crate) fn amounts(&self, edit: &Edit, plan: &Plan, now: Nanos) -> Levels {
        let is_needed = |rule: &&Rule| match edit {
            Edit::Reset(_) => !rule.is_rate(),
            Edit::TopUp(attr, _) => {
                let merged = self.merge(rule.attr(now), now);
                merged.attr == *attr && self.raised_level(&merged, rule, now) < merged.level
            }
        };
        plan.rules.iter().filter(is_needed).map(|rule| (rule.attr(now), rule.limit.capacity().into())).collect()
    }

    /// The limits that apps have set in code, each name once.
    ///
    /// A claim describes its limits on one shard only, so the shard that was claimed last speaks for a limit, also if
    /// it has the limit's level and no description.
    pub(crate) fn described(&self) -> Vec<(Limit, LimitSource)> {
        let mut images: Vec<_> = self.images.iter().collect();
        images.sort_by_key(|image| Reverse(image.claimed_at));
        let (mut limits, mut decided) = (Vec::new(), Vec::new());
        for image in images {
            limits.extend(image.described.iter().filter(|(limit, _)| !decided.contains(&limit.name())).cloned());
            decided.extend(image.described.iter().map(|(limit, _)| limit.name()));
            decided.extend(image.levels.iter().map(|(attr, _)| attr.name()));
            decided.sort_unstable();
            decided.dedup();
        }
        limits.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        limits
    }

    /// Shard 0 of the epoch that follows `seal`. Every shard must be sealed, so that no level can still move.
    pub(crate) fn successor(&self, seal: &Seal, now: Nanos) -> Image {
        let stored = self.images.iter().map(|image| &image.levels).chain([&self.layout.seeds]).flat_map(Levels::iter);
        let live = stored.filter(|(attr, level)| !attr.is_spent(*level, now)).map(|(attr, _)| attr);
        let topped_up = if let Some(Edit::TopUp(attr, _)) = &seal.edit { Some(attr) } else { None };
        let attrs: Levels = live.chain(topped_up).map(|attr| (attr.clone(), 0)).collect();
        let mut limits: Vec<_> = attrs.iter().map(|(attr, _)| self.merge(attr.clone(), now)).collect();
        limits.iter_mut().for_each(|limit| limit.apply(seal, now));

        let levels: Levels = limits.iter().map(|limit| (limit.attr.clone(), limit.level)).collect();
        let marks: Marks = limits.iter().flat_map(|limit| limit.marks.iter()).cloned().collect();
        let carried = limits.into_iter().map(|limit| (limit.attr, limit.carried)).collect();
        let mut described = self.described();
        described.retain(|(limit, _)| levels.iter().any(|(attr, _)| attr.name() == limit.name()));

        let layout = Layout { epoch: seal.next_epoch, shift: seal.next_shift, since: now, ..Layout::default() };
        if layout.shift > 0 {
            let layout = Layout { seeds: levels, past: Past { carried, seed_marks: marks }.boxed(), ..layout };
            return Image { layout, described, ..Image::default() };
        }
        // A claim on an unsharded bucket does not name its epoch, so it must not need to know a seed.
        let layout = Layout { past: Past { carried, ..Past::default() }.boxed(), ..layout };
        let needed_until = levels.iter().map(|(attr, level)| attr.matters_until(level)).fold(attos(now), Level::max);
        Image { layout, levels, marks, described, expiry: expiry_seconds(needed_until), ..Image::default() }
    }

    /// The level once it has been raised to `rule`, if that may be done.
    fn raised_level(&self, merged: &Merged, rule: &Rule, now: Nanos) -> Level {
        let (Merged { attr, level, marks, carried }, burst) = (merged, rule.limit.capacity());
        let is_from_a_charge =
            |(limit, source): &(Limit, _)| limit.name() == attr.name() && *source == LimitSource::Charge;
        let (is_in_use, follows_a_charge) =
            (marks.has_recent(attr, burst, now), self.described().iter().any(is_from_a_charge));
        let raise = Raise { burst, source: rule.source, is_in_use, follows_a_charge, carried: *carried };
        if raise.is_allowed(now) { marks.raise(attr, burst, *level, now) } else { *level }
    }

    /// The level is the mean of the shards', rounded up, and so is each mark.
    fn merge(&self, attr: Attr, now: Nanos) -> Merged {
        let mean = |sum: Level| -(-sum >> self.layout.shift);
        let seed = self.layout.seeds.get(&attr);
        let mut shards = Vec::new();
        for image in &self.images {
            shards.push((attr.top(image.levels.get(&attr).or(seed), now), self.layout.marks(&image.marks)));
        }
        let all = shards.iter().flat_map(|(_, marks)| marks.of(&attr));
        let recent: Marks = all.filter(|mark| mark.is_recent(now)).cloned().collect();
        let merge_mark = |mark: &Mark| {
            let extents = shards.iter().map(|(level, marks)| marks.extent(&attr, mark.burst, *level, now));
            // One that lies in the past keeps its age.
            Mark { end: mean(extents.sum()).min(mark.end), ..mark.clone() }
        };
        let marks = recent.iter().map(merge_mark).collect();
        let level = mean(shards.iter().map(|(level, _)| level).sum());
        Merged { level, marks, carried: self.layout.carried(&attr), attr }
    }
}

impl Merged {
    /// Does what `seal` has promised: the raise, and then the operator's edit.
    fn apply(&mut self, seal: &Seal, now: Nanos) {
        let amount = seal.amounts.get(&self.attr);
        if let Some(burst) = amount.and_then(|burst| burst.try_into().ok()).filter(|_| self.attr.is_rate()) {
            self.raise(burst, now);
        }
        match &seal.edit {
            Some(Edit::Reset(name)) if name.as_deref().is_none_or(|name| name == self.attr.name()) => {
                let kept = self.carried.unspent_top_ups(amount.unwrap_or(0), self.level);
                self.level = self.attr.full(now) - kept;
                self.carried = Carried { topped_up: kept, ..Carried::new(seal.next_epoch) };
            }
            Some(Edit::TopUp(attr, length)) if *attr == self.attr => {
                self.level = attr.top(Some((self.level - length).max(LOWEST)), now);
                if !attr.is_rate() {
                    self.carried.topped_up = (self.carried.topped_up + length).clamp(0, -LOWEST);
                }
            }
            _ => {}
        }
        self.marks = self.marks.iter().map(|mark| Mark { end: mark.end.min(self.level), ..mark.clone() }).collect();
    }

    fn raise(&mut self, burst: u64, now: Nanos) {
        self.level = self.marks.raise(&self.attr, burst, self.level, now);
        self.carried.note_raise(burst, !self.marks.has_recent(&self.attr, burst, now), now);
        // Nothing is counted under a smaller burst any more.
        let end = |mark: &Mark| if mark.burst < burst { mark.end.min(attos(now)) } else { mark.end };
        let earlier = self.marks.iter().map(|mark| Mark { end: end(mark), ..mark.clone() });
        self.marks = earlier.chain([Mark { attr: self.attr.clone(), burst, end: self.level }]).collect();
    }
}
