//! An entity's tier and calendar.

use super::{Calendar, Error, Id};

/// Nodes read all of them.
const MOST_MOVES: usize = 24;
/// A move bears on the period that is running and on the next, each of up to a year and a half. In seconds.
const MOVE_LIFE: i64 = 3 * 366 * 86_400;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subscription {
    pub(crate) tier: Option<Id>,
    pub(crate) calendar: Calendar,
    /// The calendars that it had before, oldest first, each with the Unix second at which it was left. A period that
    /// was running then ends as it would have, so that a move gives no fresh quota.
    pub(crate) moves: Vec<(Calendar, i64)>,
}

impl Subscription {
    /// The names of its fields, in audit records and for [`StoredPolicy::field_managed_by`](super::StoredPolicy).
    pub(crate) const FIELDS: [&str; 4] = ["tier", "time_zone", "billing_day", "billing_month"];

    /// The value of each of the [`FIELDS`](Self::FIELDS).
    pub(crate) fn values(&self) -> [Option<String>; 4] {
        let Calendar { zone, day, month, .. } = &self.calendar;
        let [day, month] = [day, month].map(|number| number.map(|number| number.to_string()));
        [self.tier().map(String::from), zone.as_deref().map(String::from), day, month]
    }

    /// Gives one of the [`FIELDS`](Self::FIELDS) the value that it has in `other`.
    pub(crate) fn copy_field(&mut self, field: &str, other: &Self) {
        match field {
            "tier" => self.tier.clone_from(&other.tier),
            "time_zone" => self.calendar.zone.clone_from(&other.calendar.zone),
            "billing_day" => self.calendar.day = other.calendar.day,
            _ => self.calendar.month = other.calendar.month,
        }
    }

    pub(crate) fn tier(&self) -> Option<&str> {
        self.tier.as_ref().map(Id::as_str)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.calendar
            .fault()
            .map_or(Ok(()), |fault| Err(Error::invalid(format!("the billing calendar is invalid: {fault}"))))
    }

    pub(crate) fn has_calendar(&self) -> bool {
        !self.calendar.is_unstated() || !self.moves.is_empty()
    }

    /// Fails if it would have to forget a move that a period may still rest on.
    pub(crate) fn note_move(&mut self, from: Calendar, second: i64) -> Result<(), Error> {
        if self.moves.len() >= MOST_MOVES && self.moves.remove(0).1 > second - MOVE_LIFE {
            return Err(Error::invalid(
                "the billing calendar has been moved 24 times in three years, which is the most",
            ));
        }
        self.moves.push((from, second));
        Ok(())
    }
}

/// The getters of a public type that has a [`Subscription`] at this path.
macro_rules! subscription_getters {
    ($($path:ident).+) => {
        /// The tier that the entity is on.
        pub fn tier(&self) -> Option<&str> {
            self.$($path).+.tier()
        }

        /// The time zone of the entity's quotas, if it is set.
        pub fn time_zone(&self) -> Option<&str> {
            self.$($path).+.calendar.zone.as_deref()
        }

        /// The day of the month on which the entity's monthly and yearly quotas start, if it is set.
        pub fn billing_day(&self) -> Option<u32> {
            self.$($path).+.calendar.day
        }

        /// The month in which the entity's yearly quotas start, if it is set.
        pub fn billing_month(&self) -> Option<u32> {
            self.$($path).+.calendar.month
        }
    };
}
pub(crate) use subscription_getters;
