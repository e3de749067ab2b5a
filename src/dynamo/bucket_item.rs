//! A shard's item, to and from its [`Image`].

use std::fmt::Display;

use aws_sdk_dynamodb::types::AttributeValue;

use super::limit_text::{limit_attribute, terms_attribute};
use super::record::{Attributes, PK, SK, TTL, VERSION, as_text, number, parse_number, text};
use super::{Key, Record};
use crate::ledger::time::Nanos;
use crate::ledger::{ByTimeline, Edit, Heat, Image, Layout, Length, Level, Levels, MOST_SHIFT, Past, Seal, Timeline};
use crate::ledger::{Carried, Lineage, Mark, Marks, Proof};
use crate::model::{Failure, Limit, LimitSource, MOST_LIMITS};

pub(super) const EPOCH: &str = "epoch";
pub(super) const SHARDS: &str = "shards";
const SINCE: &str = "since";
const SEEDS: &str = "seeds";
const SEED_MARKS: &str = "seed_marks";
const CARRIED: &str = "carried";
pub(super) const NEXT: &str = "next";
const NEXT_SHARDS: &str = "next_shards";
const SEALED_AT: &str = "sealed_at";
const EDIT: &str = "edit";
const AMOUNTS: &str = "amounts";
pub(super) const CLAIMED_AT: &str = "t";
pub(super) const WRITES: &str = "n";
pub(super) const WRITES_BEFORE: &str = "n0";
pub(super) const COUNTED_SINCE: &str = "t0";
pub(super) const HOT_AT: &str = "hot";
/// With the levels, marks and descriptions, these belong to one epoch. Any other attribute outlives a reshard.
const OF_THE_EPOCH: [&str; 20] = [
    PK,
    SK,
    VERSION,
    TTL,
    EPOCH,
    SHARDS,
    SINCE,
    SEEDS,
    SEED_MARKS,
    CARRIED,
    NEXT,
    NEXT_SHARDS,
    SEALED_AT,
    EDIT,
    AMOUNTS,
    CLAIMED_AT,
    WRITES,
    WRITES_BEFORE,
    COUNTED_SINCE,
    HOT_AT,
];

impl Record {
    pub(crate) fn image(&self) -> Result<Image, Failure> {
        self.check_format()?;
        let past = Past {
            seeds: self.get(SEEDS, |map| by_timeline(map.as_m().ok()?, level).ok())?.unwrap_or_default(),
            carried: self.get(CARRIED, |map| by_timeline(map.as_m().ok()?, carried).ok())?.unwrap_or_default(),
            seed_marks: self.get(SEED_MARKS, |map| marks(map.as_m().ok()?).ok())?.unwrap_or_default(),
        };
        let layout = Layout {
            epoch: self.number(EPOCH)?.unwrap_or(0),
            shift: self.get(SHARDS, shift)?.unwrap_or(0),
            since: self.time(SINCE)?,
            past: past.boxed(),
        };
        let heat = Heat {
            writes: self.number(WRITES)?.unwrap_or(0),
            writes_before: self.number(WRITES_BEFORE)?.unwrap_or(0),
            counted_since: self.time(COUNTED_SINCE)?,
            hot_at: self.time(HOT_AT)?,
        };
        let levels = by_timeline(&self.0, level).map_err(|attribute| self.corrupt(attribute))?;
        let (marks, described) = (marks(&self.0).map_err(|attribute| self.corrupt(attribute))?, self.described());
        Ok(Image {
            layout,
            marks: with_implied_marks(marks, &levels, &described),
            levels,
            swept_from: (0..MOST_LIMITS).map_while(|sweep| level(self.0.get(&sweep_attribute(sweep))?)).collect(),
            seal: self.number(NEXT)?.map(|next_epoch| self.seal(next_epoch)).transpose()?,
            heat,
            claimed_at: self.time(CLAIMED_AT)?,
            proofs: self.proofs()?,
            expiry: self.number(TTL)?.unwrap_or(0),
            described,
        })
    }

    /// The latest time that the item shows some node's clock to have reached, if it is a shard's.
    pub(super) fn latest_time(&self) -> Option<Nanos> {
        [CLAIMED_AT, COUNTED_SINCE, SINCE].into_iter().filter_map(|name| parse_number(self.0.get(name)?)).max()
    }

    /// The item for shard 0 of a new epoch, which has no seal and no writes yet. It keeps the proofs of payment that
    /// the `sealed` one has, and whatever a later release has put there.
    pub(super) fn first_of_epoch(key: &Key, image: &Image, sealed: &Self) -> Self {
        let (mut record, layout) = (Self::new(key), &image.layout);
        let attributes = |(limit, _): (Limit, _)| [limit_attribute(limit.name()), terms_attribute(limit.name())];
        let described: Vec<_> = sealed.described().into_iter().flat_map(attributes).collect();
        for (name, value) in &sealed.0 {
            let is_of_a_limit =
                Timeline::parse(name).is_some() || mark_name(name).is_some() || described.contains(name);
            if !is_of_a_limit && !OF_THE_EPOCH.contains(&name.as_str()) {
                record.set(name, value.clone());
            }
        }
        record.0.extend(level_attributes(&image.levels));
        record.0.extend(mark_attributes(&image.marks));
        if let Some(past) = &layout.past {
            record.set_some(CARRIED, map(past.carried.iter().map(carried_attribute).collect()));
            record.set_some(SEED_MARKS, map(mark_attributes(&past.seed_marks)));
        }
        image.described.iter().for_each(|(limit, source)| record.set_limit(limit, *source));
        record.set(EPOCH, number(layout.epoch));
        record.set(SINCE, number(layout.since));
        if layout.shift > 0 {
            record.set(SHARDS, number(layout.count()));
            record.set(SEEDS, AttributeValue::M(layout.seeds().map(level_attributes).unwrap_or_default()));
        }
        if image.expiry > 0 {
            record.set(TTL, number(image.expiry));
        }
        record
    }

    fn seal(&self, next_epoch: u64) -> Result<Seal, Failure> {
        Ok(Seal {
            next_epoch,
            next_shift: self.get(NEXT_SHARDS, shift)?.ok_or_else(|| self.corrupt(NEXT_SHARDS))?,
            at: self.time(SEALED_AT)?,
            edit: self.get(EDIT, |value| edit(as_text(value)?))?,
            amounts: self.get(AMOUNTS, |map| by_timeline(map.as_m().ok()?, parse_number).ok())?.unwrap_or_default(),
        })
    }

    fn proofs(&self) -> Result<Vec<Proof>, Failure> {
        let mut proofs = Vec::new();
        for name in self.0.keys() {
            let slot = name.strip_prefix('p').and_then(|slot| slot.parse().ok());
            if let Some(slot) = slot.filter(|slot| *slot < Proof::SLOTS && proof_attribute(*slot) == *name) {
                proofs.extend(self.number(name)?.map(|number| Proof { slot, number }));
            }
        }
        proofs.sort_by_key(|proof| proof.slot);
        Ok(proofs)
    }

    fn time(&self, name: &str) -> Result<Nanos, Failure> {
        Ok(self.get(name, |value| parse_number(value).filter(|time| *time >= 0))?.unwrap_or(0))
    }
}

pub(super) fn seal_attributes(seal: &Seal) -> Vec<(&'static str, AttributeValue)> {
    let shards = 1_u32 << seal.next_shift;
    let mut attributes =
        vec![(NEXT, number(seal.next_epoch)), (NEXT_SHARDS, number(shards)), (SEALED_AT, number(seal.at))];
    attributes.extend(seal.edit.as_ref().map(|edit| match edit {
        Edit::Reset(None) => (EDIT, text("reset")),
        Edit::Reset(Some(name)) => (EDIT, text(format!("reset {name}"))),
        Edit::TopUp(timeline, length) => (EDIT, text(format!("top-up {timeline} {length}"))),
    }));
    attributes.extend(map(level_attributes(&seal.amounts)).map(|amounts| (AMOUNTS, amounts)));
    attributes
}

fn edit(text: &str) -> Option<Edit> {
    match text.split(' ').collect::<Vec<_>>()[..] {
        ["reset"] => Some(Edit::Reset(None)),
        ["reset", name] => Some(Edit::Reset(Some(name.into()))),
        ["top-up", timeline, lower_by] => Some(Edit::TopUp(Timeline::parse(timeline)?, length(lower_by)?)),
        _ => None,
    }
}

fn shift(shards: &AttributeValue) -> Option<u8> {
    let shards: u32 = parse_number(shards)?;
    (0..=MOST_SHIFT).find(|shift| 1 << shift == shards)
}

fn level(value: &AttributeValue) -> Option<Level> {
    Level::stored(parse_number(value)?)
}

fn length(text: &str) -> Option<Length> {
    Some(Level::stored(text.parse().ok()?)? - Level::ZERO)
}

/// The attributes that are named after a timeline. Fails with the name of one that `parse` cannot read.
fn by_timeline<T>(attributes: &Attributes, parse: fn(&AttributeValue) -> Option<T>) -> Result<ByTimeline<T>, &str> {
    let named = attributes.iter().filter_map(|(name, value)| Some((Timeline::parse(name)?, name, value)));
    named.map(|(timeline, name, value)| Ok((timeline, parse(value).ok_or(name.as_str())?))).collect()
}

fn level_attributes(levels: &ByTimeline<impl Copy + Display>) -> Attributes {
    levels.iter().map(|(timeline, level)| (timeline.to_string(), number(level))).collect()
}

/// `None` for an empty map, which is not stored.
fn map(attributes: Attributes) -> Option<AttributeValue> {
    (!attributes.is_empty()).then_some(AttributeValue::M(attributes))
}

/// `e:<burst>:<the level's attribute>`, where `e` is for the end of a slice.
pub(super) fn mark_attribute(timeline: &Timeline, burst: u64) -> String {
    format!("e:{burst}:{timeline}")
}

fn mark_name(name: &str) -> Option<(Timeline, u64)> {
    let (burst, timeline) = name.strip_prefix("e:")?.split_once(':')?;
    let (timeline, burst) = (Timeline::parse(timeline).filter(Timeline::is_rate)?, burst.parse().ok()?);
    // Another spelling of the number would name a different attribute.
    (mark_attribute(&timeline, burst) == name).then_some((timeline, burst))
}

/// Fails with the name of an attribute that should hold a mark and does not.
fn marks(attributes: &Attributes) -> Result<Marks, &str> {
    let mut marks = Vec::new();
    for (name, value) in attributes {
        if let Some((timeline, burst)) = mark_name(name) {
            marks.push(Mark { timeline, burst, end: level(value).ok_or(name.as_str())? });
        }
    }
    Ok(marks.into_iter().collect())
}

/// Version 0.1.0 leaves no marks, but its description of a limit in code tells the burst of a level that it wrote.
fn with_implied_marks(marks: Marks, levels: &Levels, described: &[(Limit, LimitSource)]) -> Marks {
    let mut implied = Vec::new();
    for (timeline, end) in
        levels.iter().filter(|(timeline, _)| timeline.is_rate() && marks.of(timeline).next().is_none())
    {
        let is_its_limit = |limit: &&Limit| {
            limit.name() == timeline.name() && limit.window_nanos() == timeline.window().try_into().ok()
        };
        let limit = described.iter().map(|(limit, _)| limit).find(is_its_limit);
        implied.extend(limit.map(|limit| Mark { timeline: timeline.clone(), burst: limit.capacity(), end }));
    }
    if implied.is_empty() { marks } else { marks.and(&implied.into_iter().collect()) }
}

fn mark_attributes(marks: &Marks) -> Attributes {
    marks.iter().map(|mark| (mark_attribute(&mark.timeline, mark.burst), number(mark.end))).collect()
}

fn carried_attribute((timeline, carried): (&Timeline, Carried)) -> (String, AttributeValue) {
    let Carried { lineage: Lineage { origin, raises }, topped_up, raised_to, raised_at, used_at_top_up } = carried;
    let used = if used_at_top_up > 0 { format!(" {used_at_top_up}") } else { String::new() };
    (timeline.to_string(), text(format!("{origin} {raises} {topped_up} {raised_to} {raised_at}{used}")))
}

/// A later release may add words at the end.
fn carried(value: &AttributeValue) -> Option<Carried> {
    let mut words = as_text(value)?.split(' ');
    let lineage = Lineage { origin: words.next()?.parse().ok()?, raises: words.next()?.parse().ok()? };
    let topped_up = length(words.next()?)?;
    let (raised_to, raised_at) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let used_at_top_up = words.next().and_then(|used| used.parse().ok()).unwrap_or(0);
    Some(Carried { lineage, topped_up, used_at_top_up, raised_to, raised_at })
}

pub(super) fn sweep_attribute(sweep: usize) -> String {
    format!("w{sweep}")
}

pub(super) fn proof_attribute(slot: u8) -> String {
    format!("p{slot}")
}
