//! The name under which a limit's level is stored.

use std::fmt;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::time::{HOUR, Nanos, SECOND, attos};

/// A point or a length on one shard: attoseconds for a rate, and units for a quota.
pub(crate) type Level = i128;
/// A length in 1,024ths of what it would be on an unsharded bucket.
pub(crate) type Weight = i128;

/// Names a level: `r:<name>:<window in nanoseconds>`, or `d:` or `m:<name>:<end of the period in seconds>`.
///
/// The amount is no part of it, so a new amount carries on from the same level, and a new window or period starts
/// afresh.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attr {
    /// The kind and the name, such as `r:rpm`.
    pub(crate) family: CompactString,
    pub(crate) span: u64,
}

impl Attr {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (family, span) = text.rsplit_once(':')?;
        let is_level = matches!(family.as_bytes(), [b'r' | b'd' | b'm', b':', _, ..]);
        let attr = Self { family: family.into(), span: span.parse().ok().filter(|_| is_level)? };
        // Another spelling of the number would name a different attribute.
        (itoa::Buffer::new().format(attr.span) == span).then_some(attr)
    }

    pub(crate) fn name(&self) -> &str {
        self.family.get(2..).unwrap_or_default()
    }

    pub(crate) fn is_rate(&self) -> bool {
        self.family.starts_with('r')
    }

    /// The time that a rate takes to refill. A quota is as slow as can be.
    pub(crate) fn window(&self) -> Nanos {
        if self.is_rate() { self.span.try_into().unwrap_or(Nanos::MAX) } else { Nanos::MAX }
    }

    /// The time, in attoseconds, until which `level` holds anything back.
    pub(crate) fn matters_until(&self, level: Level) -> Level {
        if self.is_rate() { level } else { Level::from(self.span) * attos(SECOND) }
    }

    /// Whether `level` stopped mattering so long ago that no node can still count on it.
    pub(crate) fn is_spent(&self, level: Level, now: Nanos) -> bool {
        self.matters_until(level) < attos(now - HOUR)
    }

    /// The level of a bucket that is full at `time`.
    pub(crate) fn full(&self, time: Nanos) -> Level {
        if self.is_rate() { attos(time) } else { 0 }
    }

    /// Where a claim that may begin at `time` starts, on a shard at `level`. Only a quota can be fuller than full.
    pub(crate) fn top(&self, level: Option<Level>, time: Nanos) -> Level {
        match level {
            Some(level) if self.is_rate() => level.max(attos(time)),
            Some(level) => level,
            None => self.full(time),
        }
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.family, self.span)
    }
}

/// A few levels, by attribute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Levels(Vec<(Attr, Level)>);

impl Levels {
    pub(crate) fn get(&self, attr: &Attr) -> Option<Level> {
        self.0.iter().find(|(own, _)| own == attr).map(|(_, level)| *level)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Attr, Level)> {
        self.0.iter().map(|(attr, level)| (attr, *level))
    }
}

impl FromIterator<(Attr, Level)> for Levels {
    /// Sorts them, so that nothing depends on the order in which a reply listed its attributes.
    fn from_iter<I: IntoIterator<Item = (Attr, Level)>>(levels: I) -> Self {
        let mut levels: SmallVec<[_; 4]> = levels.into_iter().collect();
        levels.sort_by(|(a, _), (b, _)| a.cmp(b));
        levels.dedup_by(|(a, _), (b, _)| a == b);
        Self(levels.to_vec())
    }
}
