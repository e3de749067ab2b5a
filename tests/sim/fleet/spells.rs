//! When there was trouble, and whom it could touch. Outside these spells the table is healthy.

use std::time::Duration;

use crate::oracle::Span;
use crate::support::secs;

/// How long after a fault a node may still show it.
pub(super) const RECOVERY: Duration = secs(5);
/// A bucket that was throttled stays away from the table for up to 8 s.
pub(super) const RECOVERY_FROM_THROTTLING: Duration = secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// Every call fails.
    Outage,
    /// Some calls fail or are held up.
    Flakiness,
    Throttling,
    SlowCredentials,
    ClockJump,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Spell {
    pub(super) trouble: Trouble,
    pub(super) during: Span,
    /// `None` is every node.
    pub(super) link: Option<usize>,
    /// Whose items it was on. `None` is the whole table.
    pub(super) tenant: Option<usize>,
    /// Whether any call met it.
    pub(super) is_met: bool,
}

#[derive(Debug, Default)]
pub(super) struct Spells(pub(super) Vec<Spell>);

impl Trouble {
    pub(super) fn excuses_503(self) -> bool {
        self != Self::ClockJump
    }

    pub(super) fn brings_in_failure_mode(self) -> bool {
        matches!(self, Self::Outage | Self::Flakiness)
    }
}

impl Spell {
    pub(super) fn everywhere(trouble: Trouble, during: Span) -> Self {
        Self { trouble, during, link: None, tenant: None, is_met: true }
    }

    /// The spell and the time to recover from it.
    pub(super) fn reach(&self) -> Span {
        self.during.extended(if self.trouble == Trouble::Throttling { RECOVERY_FROM_THROTTLING } else { RECOVERY })
    }

    pub(super) fn is_on_link(&self, link: usize) -> bool {
        self.link.is_none_or(|own| own == link)
    }

    pub(super) fn is_on_any(&self, tenants: &[usize]) -> bool {
        self.tenant.is_none_or(|own| tenants.contains(&own))
    }
}

impl Spells {
    /// Those that some call met. One that none met cannot have had any effect.
    pub(super) fn met(&self) -> impl Iterator<Item = &Spell> {
        self.0.iter().filter(|spell| spell.is_met)
    }

    /// Those that could have an effect during `span` on what one node does for `tenants`.
    pub(super) fn touching(&self, link: usize, tenants: &[usize], span: Span) -> impl Iterator<Item = &Spell> {
        self.met()
            .filter(move |spell| spell.is_on_link(link) && spell.is_on_any(tenants) && spell.reach().overlaps(span))
    }
}
