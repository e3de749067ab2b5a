//! The limits in force for a bucket, and their arithmetic.

use compact_str::{CompactString, format_compact};
use smallvec::SmallVec;

use super::image::MOST_SHIFT;
use crate::ledger::time::{Nanos, SECOND, attos, end_of_day, end_of_month, nanos, to_nanos};
use crate::ledger::{Attr, Level, Weight};
use crate::model::{Balance, Limit, LimitSource, Period};

/// The most that one debt weighs. It keeps every sum far inside `i128`, and for a rate is some 3,000 years.
const HEAVIEST: Weight = 10_i128.pow(29) << MOST_SHIFT;

/// What a request pays to each rule of a plan, in units.
pub(crate) type Costs = SmallVec<[u64; 2]>;

/// The rules that one write checks together.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub(crate) rules: Vec<Rule>,
}

/// A valid limit, ready for arithmetic.
#[derive(Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) limit: Limit,
    pub(crate) source: LimitSource,
    pub(crate) family: CompactString,
    window: Nanos,
    /// The length of one unit on an unsharded bucket.
    unit: Level,
    /// The highest cost that weighs no more than [`HEAVIEST`].
    heaviest_cost: u64,
    /// The length of a full bucket, on any shard.
    pub(crate) capacity: Level,
}

impl Rule {
    /// `None` for an unlimited one.
    pub(crate) fn new(limit: Limit, source: LimitSource) -> Option<Self> {
        let (kind, unit) = match limit.period() {
            // Rounded up, so that a rate is never exceeded.
            Period::Every(period) => ('r', attos(nanos(period)).unsigned_abs().div_ceil(limit.amount().max(1).into())),
            Period::CalendarDay => ('d', 1),
            Period::CalendarMonth => ('m', 1),
            Period::Unlimited => return None,
        };
        let unit = Level::try_from(unit).ok()?;
        Some(Self {
            family: format_compact!("{kind}:{}", limit.name()),
            window: limit.window_nanos().and_then(|window| window.try_into().ok()).unwrap_or(0),
            capacity: unit.saturating_mul(limit.capacity().into()),
            heaviest_cost: ((HEAVIEST >> MOST_SHIFT) / unit.max(1)).try_into().unwrap_or(u64::MAX),
            unit,
            limit,
            source,
        })
    }

    pub(crate) fn attr(&self, now: Nanos) -> Attr {
        Attr { family: self.family.clone(), span: self.span(now) }
    }

    pub(crate) fn span(&self, now: Nanos) -> u64 {
        match self.limit.period() {
            Period::CalendarDay => end_of_day(now),
            Period::CalendarMonth => end_of_month(now),
            _ => self.window.unsigned_abs(),
        }
    }

    /// The length of `cost` units on an unsharded bucket.
    pub(crate) fn length(&self, cost: u64) -> Level {
        self.weight(cost) >> MOST_SHIFT
    }

    pub(crate) fn weight(&self, cost: u64) -> Weight {
        if cost <= self.heaviest_cost { (self.unit << MOST_SHIFT) * Weight::from(cost) } else { HEAVIEST }
    }

    /// Whether a full bucket holds `cost`, so that some wait is enough.
    pub(crate) fn can_fit(&self, cost: u64) -> bool {
        self.capacity > 0 && cost <= self.limit.capacity()
    }

    /// Whether the table must be asked before `cost` is refused. A top-up can take a quota above its amount.
    pub(crate) fn may_fit(&self, cost: u64) -> bool {
        self.can_fit(if self.is_rate() { cost } else { 0 })
    }

    /// How long a rate takes to refill `cost` units. A quota does not refill bit by bit.
    pub(crate) fn refill_time(&self, cost: u64) -> Nanos {
        if self.is_rate() { to_nanos(self.length(cost)) } else { 0 }
    }

    pub(crate) fn is_rate(&self) -> bool {
        matches!(self.limit.period(), Period::Every(_))
    }

    /// How long until a bucket has gained `weight`, which for a quota is the end of its period.
    pub(crate) fn time_to_gain(&self, weight: Weight, now: Nanos) -> Nanos {
        if self.is_rate() {
            to_nanos(-(-weight >> MOST_SHIFT))
        } else {
            to_nanos(Level::from(self.span(now)) * attos(SECOND) - attos(now))
        }
    }

    /// The figures of a bucket with `room` left, for a request that has been admitted.
    pub(crate) fn balance(&self, room: Weight, shift: u8, now: Nanos) -> Balance {
        let full = self.capacity << MOST_SHIFT;
        let room = if self.is_rate() { room.min(full) } else { room };
        let length = room >> MOST_SHIFT;
        let units = match u128::try_from(length) {
            Ok(length) => (length / self.unit.unsigned_abs()).cast_signed(),
            Err(_) => length.div_euclid(self.unit),
        };
        Balance {
            units,
            full_in_nanos: self.time_to_gain(full - room, now).unsigned_abs(),
            wait_nanos: 0,
            shards: 1 << shift,
        }
    }

    /// The figures of a bucket with `room` left, for a request that asks for `cost`.
    pub(crate) fn balance_for(&self, cost: u64, room: Weight, shift: u8, now: Nanos) -> Balance {
        let short = self.weight(cost) - room;
        let wait_nanos = match short {
            _ if !self.may_fit(cost) => Balance::NEVER,
            1.. if !self.can_fit(cost) => Balance::NEVER,
            1.. => self.time_to_gain(short, now).max(1).unsigned_abs(),
            _ => 0,
        };
        Balance { wait_nanos, ..self.balance(room, shift, now) }
    }
}
