//! One limit of a scenario, as plain data.

use std::time::{Duration, UNIX_EPOCH};

use tower_dynamo_limit::Limit;

use super::calendar::{Cycle, Start};
use crate::oracle::Rate;

pub(super) const UNITS: [&str; 3] = ["requests", "tokens", "credits"];
/// What the limit on each unit is called, unless it is named after the unit.
pub(super) const SHORT_NAMES: [&str; 3] = ["rpm", "tpm", "cpm"];
/// The balance that quotas fall back on. No limit has this name.
pub(super) const FALLBACK: &str = "wallet";
/// In percent.
pub(super) const THRESHOLDS: [u32; 2] = [50, 100];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub(super) name: &'static str,
    /// An index into [`UNITS`].
    pub(super) unit: usize,
    pub(super) kind: Kind,
    pub(super) options: Options,
}

/// A limit on concurrency.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cap {
    /// Beside a tenant's first plan, and beside its second.
    pub(super) amounts: [u64; 2],
    pub(super) is_pooled: bool,
    pub(super) is_shadow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Rate(Rate),
    Quota(u64, Cycle),
    Session(u64, Duration),
    Balance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) is_pooled: bool,
    /// Where a quota's periods start, whatever its tenant's calendar says.
    pub(super) start: Option<Start>,
    pub(super) falls_back: bool,
    pub(super) has_thresholds: bool,
    pub(super) penalty: Option<Duration>,
    pub(super) is_free: bool,
    /// The time since the Unix epoch.
    pub(super) until: Option<Duration>,
}

impl Rule {
    /// One that is named after its unit.
    pub(super) fn new(unit: usize, kind: Kind) -> Self {
        Self { name: UNITS[unit], unit, kind, options: Options::default() }
    }

    pub(super) fn limit(&self) -> Limit {
        self.without_unit().unit(UNITS[self.unit])
    }

    pub(super) fn without_unit(&self) -> Limit {
        let Self { name, kind, options, .. } = *self;
        let mut limit = match kind {
            Kind::Rate(Rate { amount, period, burst }) => Limit::new(name, amount, period).burst(burst),
            Kind::Quota(amount, cycle) => quota(name, amount, cycle, options.start),
            Kind::Session(amount, length) => Limit::session(name, amount, length),
            Kind::Balance => Limit::balance(name),
        };
        if options.is_pooled {
            limit = limit.pooled();
        }
        if options.falls_back {
            limit = limit.fallback(FALLBACK);
        }
        if options.has_thresholds {
            limit = THRESHOLDS.into_iter().fold(limit, Limit::alert_at);
        }
        if let Some(time) = options.penalty {
            limit = limit.penalty(time);
        }
        if options.is_free {
            limit = limit.allow_free_calls();
        }
        if let Some(until) = options.until {
            limit = limit.until(UNIX_EPOCH + until);
        }
        limit
    }

    pub(super) fn amount(&self) -> u64 {
        match self.kind {
            Kind::Rate(Rate { amount, .. }) | Kind::Quota(amount, _) | Kind::Session(amount, _) => amount,
            Kind::Balance => 0,
        }
    }

    /// The balance that pays for some or all of it.
    pub(super) fn balance(&self) -> Option<&'static str> {
        if self.kind == Kind::Balance { Some(self.name) } else { self.options.falls_back.then_some(FALLBACK) }
    }

    /// Whether the two draw on one count, as a limit does before and after its amount changes.
    pub(super) fn continues(&self, other: &Self) -> bool {
        self.name == other.name
            && match (self.kind, other.kind) {
                (Kind::Rate(one), Kind::Rate(other)) => one.window() == other.window(),
                (Kind::Quota(_, one), Kind::Quota(_, other)) => one == other,
                (Kind::Session(_, one), Kind::Session(_, other)) => one == other,
                (one, other) => one == other,
            }
    }
}

fn quota(name: &str, amount: u64, cycle: Cycle, start: Option<Start>) -> Limit {
    let limit = match cycle {
        Cycle::Hour => Limit::hourly_quota(name, amount),
        Cycle::Day => Limit::daily_quota(name, amount),
        Cycle::Week => Limit::weekly_quota(name, amount),
        Cycle::Month => Limit::monthly_quota(name, amount),
        Cycle::Year => Limit::yearly_quota(name, amount),
    };
    let Some(Start { zone, hour, minute, weekday, day, month }) = start else { return limit };
    let limit = limit.time_zone(zone);
    match cycle {
        Cycle::Hour => limit,
        Cycle::Day => limit.starts_at(hour, minute),
        Cycle::Week => limit.starts_at(hour, minute).starts_on(weekday),
        Cycle::Month => limit.starts_at(hour, minute).starts_on(day),
        Cycle::Year => limit.starts_at(hour, minute).starts_on(day).starts_in(month),
    }
}
