//! Every shard of a bucket at once: what a status reports, and what the next epoch starts from.

use super::attr::{Attr, Level, Levels, Weight};
use super::image::{Edit, Image, Layout, MOST_SHIFT, Seal};
use super::plan::Rule;
use super::time::{Nanos, attos, expiry_seconds};
use crate::model::{Balance, Limit, LimitSource};

/// The lowest that top-ups take a quota's level, which keeps every sum far inside `i128`.
const LOWEST: Level = -(10_i128.pow(30));

#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) layout: Layout,
    /// One for each shard.
    pub(crate) images: Vec<Image>,
}

impl Snapshot {
    /// The status of `rule` for a request of `cost`, given that the asking node holds `held` of it.
    pub(crate) fn balance(&self, rule: &Rule, cost: u64, held: Weight, now: Nanos) -> Balance {
        let attr = rule.attr(now);
        let room = attr.full(now) + rule.capacity - self.level(&attr, now);
        rule.balance_for(cost, (room << MOST_SHIFT) + held, self.layout.shift, now)
    }

    /// The limits that apps have set in code, each name once.
    pub(crate) fn described(&self) -> Vec<(Limit, LimitSource)> {
        let mut limits: Vec<_> = self.images.iter().flat_map(|image| &image.described).cloned().collect();
        limits.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        limits.dedup_by(|(a, _), (b, _)| a.name() == b.name());
        limits
    }

    /// Shard 0 of the epoch that follows `seal`. Every shard must be sealed, so that no level can still move.
    pub(crate) fn successor(&self, seal: &Seal, now: Nanos) -> Image {
        let stored = self.images.iter().map(|image| &image.levels).chain([&self.layout.seeds]).flat_map(Levels::iter);
        let live = stored.filter(|(attr, level)| !attr.is_spent(*level, now)).map(|(attr, _)| attr);
        let topped_up = if let Some(Edit::TopUp(attr, _)) = &seal.edit { Some(attr) } else { None };
        let attrs: Levels = live.chain(topped_up).map(|attr| (attr.clone(), 0)).collect();
        let levels: Levels = attrs.iter().map(|(attr, _)| (attr.clone(), self.level(attr, now))).collect();

        let mut described = self.described();
        described.retain(|(limit, _)| levels.iter().any(|(attr, _)| attr.name() == limit.name()));
        let layout = Layout { epoch: seal.next_epoch, shift: seal.next_shift, since: now, seeds: Levels::default() };
        if layout.shift > 0 {
            return Image { layout: Layout { seeds: levels, ..layout }, described, ..Image::default() };
        }
        // A claim on an unsharded bucket does not name its epoch, so it must not need to know a seed.
        let needed_until = levels.iter().map(|(attr, level)| attr.matters_until(level)).fold(attos(now), Level::max);
        Image { layout, levels, described, expiry: expiry_seconds(needed_until), ..Image::default() }
    }

    /// The level of the whole bucket: the mean of its shards' rounded up, after the edit that a seal has promised.
    fn level(&self, attr: &Attr, now: Nanos) -> Level {
        let seed = self.layout.seeds.get(attr);
        let sum: Level = self.images.iter().map(|image| attr.top(image.levels.get(attr).or(seed), now)).sum();
        let mean = -(-sum >> self.layout.shift);
        match self.images.first().and_then(|image| image.seal.as_ref()?.edit.as_ref()) {
            Some(Edit::Reset(name)) if name.as_deref().is_none_or(|name| name == attr.name()) => {
                mean.min(attr.full(now))
            }
            Some(Edit::TopUp(edited, by)) if edited == attr => attr.top(Some((mean - by).max(LOWEST)), now),
            _ => mean,
        }
    }
}
