//! What a node keeps for one limit of one bucket.

use super::demand::Demand;
use super::fallback::LocalShare;
use super::purse::Purse;
use super::raise::Scale;
use crate::ledger::MOST_SHIFT;
use crate::ledger::Rule;
use crate::ledger::time::{Nanos, SECOND, attos, within};
use crate::ledger::{Attr, Level, Weight};
use crate::model::{Limit, LimitSource};

/// Each shard holds at least this many units of a burst.
const FEWEST_UNITS_A_SHARD: u64 = 20;

#[derive(Debug)]
pub(super) struct Track {
    pub(super) attr: Attr,
    /// As the latest request had it.
    pub(super) limit: Limit,
    pub(super) source: LimitSource,
    pub(super) capacity: Level,
    pub(super) scale: Scale,
    pub(super) used_at: Nanos,
    pub(super) purse: Purse,
    /// Below this the purse is topped up.
    pub(super) low_water: Weight,
    /// Debt that no write has yet taken on.
    pub(super) owed: Weight,
    /// Debt in payments that are not yet known to be made.
    pub(super) paying: Weight,
    /// The best guess at the level of the whole bucket.
    pub(super) estimate: Option<Level>,
    pub(super) demand: Demand,
    /// The chance that a shard which was last seen idle has been claimed since.
    pub(super) busy_odds: f32,
    /// Only a hot, flooded or cut-off bucket needs these, and most buckets are none of that.
    pub(super) strain: Option<Box<Strain>>,
}

#[derive(Debug, Default)]
pub(super) struct Strain {
    pub(super) pause: Pause,
    /// The estimate at an earlier time, from which to tell the fleet's pace.
    pub(super) pace_mark: (Nanos, Level),
    /// Whether the fleet spends little faster than the limit refills.
    pub(super) is_steady: bool,
    pub(super) local_share: Option<LocalShare>,
}

/// A time for which a flooded node ignores refill, so that its next claim is worth a write.
#[derive(Debug, Default)]
pub(super) struct Pause {
    pub(super) since: Nanos,
    pub(super) length: Nanos,
    /// What was left when it began, which smaller requests may still claim.
    pub(super) room: Weight,
    /// How many times the next one is doubled.
    pub(super) streak: u8,
    /// The bucket's round when it began.
    pub(super) round: u64,
}

impl Track {
    pub(super) fn new(rule: &Rule, attr: Attr, now: Nanos) -> Self {
        Self {
            attr,
            limit: rule.limit.clone(),
            source: rule.source,
            capacity: rule.capacity,
            scale: Scale::new(rule, now),
            used_at: now,
            purse: Purse::default(),
            low_water: Weight::MIN,
            owed: 0,
            paying: 0,
            estimate: None,
            demand: Demand::default(),
            busy_odds: 0.0,
            strain: None,
        }
    }

    pub(super) fn strain(&mut self) -> &mut Strain {
        self.strain.get_or_insert_default()
    }

    pub(super) fn pause(&self, now: Nanos) -> Option<&Pause> {
        self.strain.as_ref().map(|strain| &strain.pause).filter(|pause| within(pause.since, pause.length, now))
    }

    /// Shortens the pauses after a claim that found `room`. Finding little means that many nodes are claiming, so the
    /// pauses keep growing until the fleet writes a few times in a `hold`, whatever its size.
    pub(super) fn found_room(&mut self, room: Level, plenty: Nanos) {
        let Some(Strain { pause, .. }) = self.strain.as_deref_mut() else { return };
        if !self.attr.is_rate() || room >= attos(plenty) {
            pause.streak = 0;
        } else if room >= attos(plenty / 3) {
            pause.streak = pause.streak.saturating_sub(2);
        }
    }

    pub(super) fn window(&self) -> Nanos {
        self.attr.window()
    }

    pub(super) fn most_shift(&self) -> u8 {
        (self.limit.capacity() / FEWEST_UNITS_A_SHARD).checked_ilog2().map_or(0, |log| log.min(MOST_SHIFT.into()) as u8)
    }

    /// The lowest point of a slice that may serve an acquire that began at `began`.
    pub(super) fn valid_from(&self, began: Nanos) -> Level {
        if self.attr.is_rate() { attos(began) } else { Level::MIN }
    }

    /// Whether this is a quota whose period is over.
    pub(super) fn has_ended(&self, now: Nanos) -> bool {
        !self.attr.is_rate() && (now / SECOND).unsigned_abs() >= self.attr.span
    }

    /// What the purse has for an acquire that began at `began`.
    pub(super) fn in_purse(&self, began: Nanos) -> Weight {
        self.purse.weight_from(self.valid_from(began))
    }

    /// The same, less the node's debt.
    pub(super) fn held(&self, began: Nanos) -> Weight {
        self.in_purse(began) - self.owed - self.paying
    }

    /// The highest that a claim may take a level.
    pub(super) fn ceiling(&self, now: Nanos) -> Level {
        self.attr.full(now) + self.capacity
    }

    /// The length left on a shard at `level`.
    pub(super) fn room(&self, level: Option<Level>, now: Nanos) -> Level {
        self.ceiling(now) - self.attr.top(level, now)
    }

    pub(super) fn estimated_room(&self, now: Nanos) -> Weight {
        self.room(self.estimate, now) << MOST_SHIFT
    }

    pub(super) fn has_debt(&self) -> bool {
        self.owed > 0 || self.paying > 0
    }
}
