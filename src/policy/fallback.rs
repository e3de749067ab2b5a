//! Quotas that fall back on a balance: which balances those are, and how a cost is divided.
//!
//! Invariant: the balance pays one part of a request's cost, and each of its quotas counts the rest. So no unit is paid
//! for twice, and none goes unpaid.

use super::units::lacks_unit;
use crate::ledger::Rule;
use crate::model::{Error, Limit, LimitStatus};

/// The rules of the balances that `rules` fall back on.
///
/// It takes out of `rules` each balance that one of the `stated` limits falls back on, even if that limit has been
/// lifted or replaced. Such a balance only lends its thresholds, and must not start to pay for every request.
pub(super) fn fallback_rules<'a>(
    rules: &mut Vec<Rule>,
    stated: impl Iterator<Item = &'a Limit> + Clone,
) -> Result<Vec<Rule>, Error> {
    let mut fallbacks: Vec<Rule> = Vec::new();
    for quota in rules.iter().filter(|rule| !rule.limit.is_shadow()) {
        let (Some(name), unit) = (quota.limit.fallback_name(), quota.limit.unit_name()) else { continue };
        let invalid =
            |why| Error::invalid(format!("limit {:?} cannot fall back on {name:?}: {why}", quota.limit.name()));
        let namesake = rules.iter().find(|rule| rule.limit.name() == name);
        if namesake.is_some_and(|rule| !rule.limit.is_balance()) {
            return Err(invalid("that is not a balance"));
        }
        // A quota that lacks a unit may yet borrow the same one.
        let is_sure = |rule: &Rule| !lacks_unit(&rule.limit, rule.source) && !rule.limit.is_shadow();
        let mut sharers = rules.iter().filter(|other| is_sure(other) && other.limit.fallback_name() == Some(name));
        if is_sure(quota) && sharers.any(|other| other.limit.unit_name() != unit) {
            return Err(invalid("a quota of another unit does so"));
        }
        if fallbacks.iter().all(|known| known.limit.name() != name) {
            let balance = namesake.map_or_else(|| Limit::balance(name), |rule| rule.limit.clone());
            fallbacks.extend(Rule::fallback(balance.unit(unit), namesake.unwrap_or(quota).source));
        }
    }
    let is_fallback = |balance: &Limit| {
        stated.clone().any(|quota| quota.fallback_name() == Some(balance.name()))
            || fallbacks.iter().any(|fallback| fallback.limit.name() == balance.name())
    };
    rules.retain(|rule| !(rule.limit.is_balance() && is_fallback(&rule.limit)));
    Ok(fallbacks)
}

/// How much of a request's `cost` its balance pays.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Division {
    pub(crate) cost: u64,
    pub(crate) from_balance: u64,
}

impl Division {
    /// The same at the true `cost`. The balance was the last to pay, so it is the first to be refunded. A rise goes to
    /// the quotas as far as the tightest has `room`.
    pub(crate) fn at(self, cost: u64, room: impl FnOnce() -> u64) -> Self {
        let from_balance = match cost.checked_sub(self.cost) {
            Some(0) => self.from_balance,
            Some(rise) => self.from_balance + rise.saturating_sub(room()),
            None => self.from_balance.saturating_sub(self.cost - cost),
        };
        Self { cost, from_balance }
    }
}

/// Clears the wait of each quota whose balance has what it lacks. `cost_of` gives the cost that a status is for.
pub(crate) fn cover_by_balances(statuses: &mut [LimitStatus], cost_of: impl Fn(usize) -> u64) {
    for index in 0..statuses.len() {
        let quota = &statuses[index];
        let lacking = cost_of(index).saturating_sub(quota.remaining());
        let covers = |balance: &LimitStatus| is_fallback_of(balance, quota) && balance.remaining() >= lacking;
        if !quota.is_penalized && statuses.iter().any(covers) {
            statuses[index].balance.wait_nanos = 0;
        }
    }
}

fn is_fallback_of(balance: &LimitStatus, quota: &LimitStatus) -> bool {
    balance.limit.is_balance()
        && !quota.limit.is_shadow()
        && quota.limit.fallback_name() == Some(balance.limit.name())
        && balance.bucket.entity == quota.bucket.entity
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]
    #[test]
    fn the_balance_pays_only_what_the_quota_cannot(room in 0..100_u64, costs in proptest::collection::vec(0..200_u64, 1..6)) {
        let mut division = Division { cost: 0, from_balance: 0 };
        for cost in costs {
            division = division.at(cost, || room - (division.cost - division.from_balance));
            assert_eq!(division.from_balance, cost.saturating_sub(room));
        }
    }
}
