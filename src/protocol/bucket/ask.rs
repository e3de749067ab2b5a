//! What a request asks of one bucket, and what it can be told.

use std::sync::Arc;

use crate::ledger::time::Nanos;
use crate::ledger::{Balances, Costs, Plan, Receipt, Rule};
use crate::model::Balance;

#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub(crate) plan: Arc<Plan>,
    pub(crate) costs: Costs,
    /// Whether it will wait for room, for as long as a refusal tells it to.
    pub(crate) is_patient: bool,
}

impl Ask {
    #[inline]
    pub(crate) fn rules(&self) -> impl Iterator<Item = (&Rule, u64)> {
        self.plan.rules.iter().zip(self.costs.iter().copied())
    }

    /// The name of the balance, if this is asked of one that quotas fall back on. Such a plan has no other rule.
    pub(crate) fn fallback_name(&self) -> Option<&str> {
        self.plan.rules.first().filter(|rule| rule.is_fallback).map(|rule| rule.limit.name())
    }

    /// Adds the rules of `other`, for a request that reaches one pool through several resources. It pays each limit
    /// once, and is held to the smaller of two that share a name.
    pub(crate) fn absorb(&mut self, other: &Self) {
        let mut rules = self.plan.rules.clone();
        for (rule, cost) in other.rules() {
            match rules.iter().position(|own| own.limit.name() == rule.limit.name()) {
                Some(index) => {
                    self.costs[index] = self.costs[index].max(cost);
                    if rule.limit.capacity() < rules[index].limit.capacity() {
                        rules[index] = rule.clone();
                    }
                }
                None => {
                    rules.push(rule.clone());
                    self.costs.push(cost);
                }
            }
        }
        self.plan = Arc::new(Plan { rules });
    }

    /// Whether it is asked of a limit on concurrency. Such a plan has no other rule.
    pub(crate) fn is_for_permit(&self) -> bool {
        self.plan.rules.first().is_some_and(|rule| rule.limit.is_concurrent())
    }

    /// Whether running low on it does more than refuse.
    pub(crate) fn has_lasting_effects(&self) -> bool {
        let mut limits = self.plan.rules.iter().map(|rule| &rule.limit);
        limits.any(|limit| {
            limit.penalty_time().is_some() || limit.fallback_name().is_some() || !limit.alerts().is_empty()
        })
    }

    /// Whether some wait would be enough.
    pub(crate) fn can_fit(&self) -> bool {
        self.rules().all(|(rule, cost)| rule.can_fit(cost))
    }
}

#[derive(Debug)]
pub(crate) enum Answer {
    Admitted(Receipt),
    /// By a limit on concurrency. A cost of zero takes no permit.
    Permitted(Option<Grant>, Balance),
    Refused(Balances),
    /// The table throttles this bucket, which stays away from it for this long.
    Shed(Nanos),
}

/// One permit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub(crate) part: u16,
    pub(crate) at: Nanos,
    /// How often leases on that part had lost theirs before.
    pub(crate) losses: u32,
}

/// How a request would fare, by what the node knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// The purse covers it.
    Covered,
    /// It needs a claim, which is likely to succeed.
    Likely,
    Doubtful,
    /// It can be refused with no call.
    Refused,
}
