//! Where and when a quota's periods start, as a limit or an entity states it.

use std::sync::LazyLock;

use compact_str::CompactString;
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// Never the system's, which may be missing, or older on one node than on another.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// What is not stated comes from the entity, and is otherwise UTC, January, the first day and midnight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Calendar {
    pub(crate) zone: Option<CompactString>,
    pub(crate) month: Option<u32>,
    /// Of the month, or for a weekly quota of the week, from Monday.
    pub(crate) day: Option<u32>,
    /// The hour and the minute.
    pub(crate) time: Option<(u32, u32)>,
}

impl Calendar {
    pub(crate) fn is_unstated(&self) -> bool {
        *self == Self::default()
    }

    /// Takes from `other` what it does not state itself.
    pub(crate) fn or(&self, other: &Self) -> Self {
        Self {
            zone: self.zone.clone().or_else(|| other.zone.clone()),
            month: self.month.or(other.month),
            day: self.day.or(other.day),
            time: self.time.or(other.time),
        }
    }

    /// `None` if it states no zone, or one that is not known.
    pub(crate) fn time_zone(&self) -> Option<TimeZone> {
        ZONES.get(self.zone.as_deref()?).ok().filter(|zone| !zone.is_unknown())
    }

    pub(crate) fn fault(&self) -> Option<String> {
        if let Some(zone) = self.zone.as_deref().filter(|_| self.time_zone().is_none()) {
            let zone = &zone[..zone.floor_char_boundary(64)];
            return Some(format!("{zone:?} is not a time zone, such as UTC or America/New_York"));
        }
        match (self.month, self.day, self.time) {
            (Some(month @ (0 | 13..)), ..) => Some(format!("month {month} is not from 1 to 12")),
            (_, Some(day @ (0 | 32..)), _) => Some(format!("day {day} is not from 1 to 31")),
            (.., Some((hour, minute))) if hour > 23 || minute > 59 => {
                Some(format!("{hour:02}:{minute:02} is not a time from 00:00 to 23:59"))
            }
            _ => None,
        }
    }
}
