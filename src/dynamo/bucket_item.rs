//! A shard's item, to and from its [`Image`].

use aws_sdk_dynamodb::types::AttributeValue;

use super::record::{Attributes, TTL, as_text, number, parse_number, text};
use super::{Failure, Key, Record};
use crate::bucket::{Attr, Edit, Heat, Image, Layout, Level, Levels, MOST_SHIFT, Nanos, Seal};

pub(super) const EPOCH: &str = "epoch";
pub(super) const SHARDS: &str = "shards";
const SINCE: &str = "since";
const SEEDS: &str = "seeds";
pub(super) const NEXT: &str = "next";
const NEXT_SHARDS: &str = "next_shards";
const SEALED_AT: &str = "sealed_at";
const EDIT: &str = "edit";
pub(super) const WRITES: &str = "n";
pub(super) const MARK: &str = "n0";
pub(super) const MARKED_AT: &str = "t0";
pub(super) const HOT_AT: &str = "hot";

/// Far beyond any level that a limiter writes, and small enough that sums over all shards fit in `i128`.
const LARGEST_LEVEL: Level = 10_i128.pow(33);

impl Record {
    pub(crate) fn image(&self) -> Result<Image, Failure> {
        self.check_format()?;
        let layout = Layout {
            epoch: self.number(EPOCH)?.unwrap_or(0),
            shift: self.get(SHARDS, shift)?.unwrap_or(0),
            since: self.time(SINCE)?,
            seeds: self.get(SEEDS, |seeds| levels(seeds.as_m().ok()?).ok())?.unwrap_or_default(),
        };
        let heat = Heat {
            writes: self.number(WRITES)?.unwrap_or(0),
            mark: self.number(MARK)?.unwrap_or(0),
            marked_at: self.time(MARKED_AT)?,
            hot_at: self.time(HOT_AT)?,
        };
        Ok(Image {
            layout,
            levels: levels(&self.0).map_err(|attribute| self.corrupt(attribute))?,
            seal: self.number(NEXT)?.map(|next_epoch| self.seal(next_epoch)).transpose()?,
            heat,
            expiry: self.number(TTL)?.unwrap_or(0),
            described: self.described()?,
        })
    }

    /// The item for shard 0 of a new epoch, which has no seal and no writes yet.
    pub(super) fn first_of_epoch(key: &Key, image: &Image) -> Self {
        let (mut record, layout) = (Self::new(key), &image.layout);
        record.0.extend(level_attributes(&image.levels));
        image.described.iter().for_each(|(limit, source)| record.set_limit(limit, *source));
        record.set(EPOCH, number(layout.epoch));
        record.set(SINCE, number(layout.since));
        if layout.shift > 0 {
            record.set(SHARDS, number(layout.count()));
            record.set(SEEDS, AttributeValue::M(level_attributes(&layout.seeds)));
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
        })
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
        Edit::TopUp(attr, length) => (EDIT, text(format!("top-up {attr} {length}"))),
    }));
    attributes
}

fn edit(text: &str) -> Option<Edit> {
    match text.split(' ').collect::<Vec<_>>()[..] {
        ["reset"] => Some(Edit::Reset(None)),
        ["reset", name] => Some(Edit::Reset(Some(name.into()))),
        ["top-up", attr, length] => Some(Edit::TopUp(Attr::parse(attr)?, length.parse().ok().filter(is_level)?)),
        _ => None,
    }
}

fn shift(shards: &AttributeValue) -> Option<u8> {
    let shards: u32 = parse_number(shards)?;
    (0..=MOST_SHIFT).find(|shift| 1 << shift == shards)
}

fn is_level(level: &Level) -> bool {
    (-LARGEST_LEVEL..=LARGEST_LEVEL).contains(level)
}

/// Fails with the name of an attribute that should hold a level and does not.
fn levels(attributes: &Attributes) -> Result<Levels, &str> {
    let named = attributes.iter().filter_map(|(name, value)| Some((Attr::parse(name)?, name, value)));
    named.map(|(attr, name, value)| Ok((attr, parse_number(value).filter(is_level).ok_or(name.as_str())?))).collect()
}

fn level_attributes(levels: &Levels) -> Attributes {
    levels.iter().map(|(attr, level)| (attr.to_string(), number(level))).collect()
}
