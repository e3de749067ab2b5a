//! Setting and reading a limit's options.

use std::time::{Duration, SystemTime};

use super::moment::{end_of, with_expiry};
use super::{Calendar, Limit, Period};

/// Options for selling plans. A stored limit keeps those of the limit that it replaces, unless it states its own.
impl Limit {
    /// Makes the limit one count for all of an entity's resources.
    #[must_use]
    pub fn pooled(self) -> Self {
        self.with_options(|options| options.is_pooled = true)
    }

    /// Sets the time zone of a calendar quota, such as `America/New_York`. The default is the entity's, or else UTC.
    #[must_use]
    pub fn time_zone(self, name: impl AsRef<str>) -> Self {
        self.with_options(|options| options.calendar.zone = Some(name.as_ref().into()))
    }

    /// Sets the time of day at which a calendar quota starts. For an hourly one, `hour` must be zero.
    #[must_use]
    pub fn starts_at(self, hour: u32, minute: u32) -> Self {
        self.with_options(|options| options.calendar.time = Some((hour, minute)))
    }

    /// Sets the day of the month on which a monthly or yearly quota starts, in place of the entity's billing day. A day
    /// that a month lacks is its last. For a weekly quota it is the day of the week, and Monday is 1.
    #[must_use]
    pub fn starts_on(self, day: u32) -> Self {
        self.with_options(|options| options.calendar.day = Some(day))
    }

    /// Sets the month in which a yearly quota starts, in place of the entity's billing month. January is 1.
    #[must_use]
    pub fn starts_in(self, month: u32) -> Self {
        self.with_options(|options| options.calendar.month = Some(month))
    }

    /// Has the entity's balance of this name pay for what a quota or a session has no room for. The balance needs no
    /// limit of its own. [`Admin::add_to_balance`](crate::admin::Admin::add_to_balance) fills it.
    #[must_use]
    pub fn fallback(self, balance: impl AsRef<str>) -> Self {
        self.with_options(|options| options.fallback = Some(balance.as_ref().into()))
    }

    /// Adds a threshold, from 1 to 100. Use of that share of a quota, a session or a balance is reported as
    /// [`Event::Threshold`](crate::Event::Threshold).
    #[must_use]
    pub fn alert_at(self, percent: u32) -> Self {
        self.with_options(|options| {
            if let Err(index) = options.alerts.binary_search(&percent) {
                options.alerts.insert(index, percent);
            }
        })
    }

    /// Once the limit has refused a request, refuses the entity for `time` on every resource that has this limit.
    #[must_use]
    pub fn penalty(self, time: Duration) -> Self {
        self.with_options(|options| options.penalty = Some(time))
    }

    /// Lets a cost of zero pass, even while the limit is in debt or its amount is zero.
    #[must_use]
    pub fn allow_free_calls(self) -> Self {
        self.with_options(|options| options.allows_free_calls = true)
    }

    /// Ends the limit at `time`. Until then it lies over any of its name that is set in the same place and ends later.
    #[must_use]
    pub fn until(self, time: SystemTime) -> Self {
        self.with_options(|options| options.expiry = Some(time))
    }

    /// Whether it is one count for all of an entity's resources, as a balance always is.
    pub fn is_pooled(&self) -> bool {
        self.is_balance() || self.options().is_some_and(|options| options.is_pooled)
    }

    /// The time zone that the limit itself states.
    pub fn time_zone_name(&self) -> Option<&str> {
        self.options()?.calendar.zone.as_deref()
    }

    /// The name of the balance that it falls back on.
    #[inline]
    pub fn fallback_name(&self) -> Option<&str> {
        self.options()?.fallback.as_deref()
    }

    /// Its thresholds, in percent and in order.
    pub fn alerts(&self) -> &[u32] {
        self.options().map_or(&[], |options| &options.alerts)
    }

    /// How long running into it blocks the entity.
    pub fn penalty_time(&self) -> Option<Duration> {
        self.options()?.penalty
    }

    /// Whether [`allow_free_calls`](Self::allow_free_calls) was set.
    pub fn allows_free_calls(&self) -> bool {
        self.options().is_some_and(|options| options.allows_free_calls)
    }

    /// When it ends.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.options()?.expiry
    }

    /// When it ends, in nanoseconds since the Unix epoch.
    pub(crate) fn end(&self) -> i64 {
        end_of(self.expires_at())
    }

    /// What no other limit of the same scope has: its name, and its expiry.
    pub(crate) fn key(&self) -> String {
        with_expiry(self.name(), self.expires_at())
    }

    pub(crate) fn calendar(&self) -> Calendar {
        self.options().map(|options| options.calendar.clone()).unwrap_or_default()
    }

    /// Whether version 0.1.0 can express it.
    pub(crate) fn is_plain(&self) -> bool {
        use Period::*;
        self.options().is_none() && matches!(self.period(), Every(_) | CalendarDay | CalendarMonth | Unlimited)
    }

    /// An operator who raises a pooled budget with a fallback still means one.
    pub(crate) fn inheriting(self, replaced: &Self) -> Self {
        let (Some(inherited), period) = (replaced.options(), self.period()) else { return self };
        self.with_options(|options| options.inherit(period, inherited, replaced.period()))
    }
}
