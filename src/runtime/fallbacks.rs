//! Having a balance pay for what its quotas have no room for.
//!
//! A charge first asks the quotas for all and the balance for nothing. A refusal says what a quota has left, so the
//! charge then asks again with the rest moved to the balance. Each try is all or nothing, like any other.

use super::bucket_lease::{BucketLease, BucketLeases};
use super::target::Target;
use crate::model::{LimitStatus, Rejection};
use crate::policy::Division;
use crate::strategy::tuning;

/// The fallbacks of one charge. Targets are known by their index.
#[derive(Debug, Default)]
pub(super) struct Fallbacks {
    all: Vec<Fallback>,
}

#[derive(Debug)]
struct Fallback {
    balance: usize,
    quotas: Vec<Quota>,
    /// How often its quotas have refused.
    moves: u32,
}

#[derive(Debug)]
struct Quota {
    target: usize,
    rule: usize,
    /// The request's whole cost.
    cost: u64,
    /// Where it stood when it first had no room.
    refusal: Option<LimitStatus>,
}

impl Fallbacks {
    pub(super) fn of(targets: &[Target]) -> Self {
        let mut all = Vec::new();
        for (balance, Target { slot, ask }) in targets.iter().enumerate() {
            let Some(name) = ask.fallback_name() else { continue };
            let mut quotas = Vec::new();
            for (index, target) in
                targets.iter().enumerate().filter(|(_, other)| other.slot.id.entity == slot.id.entity)
            {
                let rules =
                    target.ask.rules().enumerate().filter(|(_, (rule, _))| rule.limit.fallback_name() == Some(name));
                quotas.extend(rules.map(|(rule, (_, cost))| Quota { target: index, rule, cost, refusal: None }));
            }
            all.push(Fallback { balance, quotas, moves: 0 });
        }
        Self { all }
    }

    /// Moves what the quotas of `refusal` lack to their balances, so that the charge can ask again. If there is nothing
    /// to move, it fails with the refusal as the caller should see it.
    pub(super) fn handle_refusal(&mut self, targets: &mut [Target], refusal: Rejection) -> Result<(), Rejection> {
        let mut has_moved = false;
        for fallback in &mut self.all {
            has_moved |= fallback.move_shortfall(targets, &refusal);
        }
        if has_moved {
            return Ok(());
        }
        Err(self.all.iter().fold(refusal, |refusal, fallback| fallback.explain(targets, refusal)))
    }

    /// Has the leases of an admitted charge divide its true cost too. An outage can leave any target without one.
    pub(super) fn join_leases(&self, targets: &[Target], leases: &mut BucketLeases) {
        let position = |leases: &[BucketLease], target: usize| {
            leases.iter().position(|leased| leased.is_for(&targets[target].slot, &targets[target].ask))
        };
        for Fallback { balance, quotas, .. } in &self.all {
            let leased: Vec<_> =
                quotas.iter().filter_map(|quota| Some((position(leases, quota.target)?, quota))).collect();
            let cost = leased.iter().map(|(_, quota)| quota.cost).max();
            let (Some(cost), Some(of_balance)) = (cost, position(leases, *balance)) else { continue };
            let division = Division { cost, from_balance: targets[*balance].ask.costs[0].min(cost) };
            let overflow = leases[of_balance].become_overflow(division);
            for (index, quota) in leased {
                leases[index].share_overflow(quota.rule, quota.cost, &overflow);
            }
        }
    }
}

impl Fallback {
    /// Says whether it has moved anything. On its last try it moves all, since others keep taking what was left.
    fn move_shortfall(&mut self, targets: &mut [Target], refusal: &Rejection) -> bool {
        let is_last = self.moves + 1 >= tuning::MOST_FALLBACK_TRIES;
        let before = targets[self.balance].ask.costs[0];
        let mut from_balance = before;
        for quota in self.quotas.iter_mut().filter(|quota| quota.cost > before) {
            let Some(status) = refusal.violated().find(|status| is_of(status, &targets[quota.target], quota.rule))
            else {
                continue;
            };
            let left = if is_last { 0 } else { status.remaining() };
            from_balance = from_balance.max(quota.cost.saturating_sub(left)).max(before + 1);
            quota.refusal.get_or_insert_with(|| status.clone());
        }
        targets[self.balance].ask.costs[0] = from_balance;
        for quota in &self.quotas {
            targets[quota.target].ask.costs[quota.rule] = quota.cost.saturating_sub(from_balance);
        }
        self.moves += u32::from(from_balance > before);
        from_balance > before
    }

    /// A balance never refills, but the request needs less of it once its quotas have. So a balance that is short has
    /// their wait.
    fn explain(&self, targets: &[Target], refusal: Rejection) -> Rejection {
        let is_balance = |status: &LimitStatus| is_of(status, &targets[self.balance], 0);
        let Some(credit) = refusal.violated().find(|status| is_balance(status)).map(LimitStatus::remaining) else {
            return refusal;
        };
        let spent: Vec<_> = self.quotas.iter().filter_map(|quota| quota.refusal_beside(credit)).collect();
        if spent.is_empty() {
            return refusal;
        }
        Rejection::by_limits(refusal.statuses().iter().map(|status| {
            let of_quota = spent.iter().find(|quota| quota.bucket == status.bucket && quota.limit == status.limit);
            let mut status = of_quota.unwrap_or(status).clone();
            if is_balance(&status) {
                status.balance.wait_nanos =
                    spent.iter().map(|quota| quota.balance.wait_nanos).max().unwrap_or(u64::MAX);
            }
            status
        }))
    }
}

impl Quota {
    /// Its refusal, if any. A cost above its amount can be waited for too, if a balance of `credit` has the rest.
    fn refusal_beside(&self, credit: u64) -> Option<LimitStatus> {
        let mut status = self.refusal.clone()?;
        if status.wait().is_none() && self.cost.saturating_sub(credit) <= status.limit.capacity() {
            status.balance.wait_nanos = status.balance.full_in_nanos.max(1);
        }
        Some(status)
    }
}

fn is_of(status: &LimitStatus, target: &Target, rule: usize) -> bool {
    status.bucket == target.slot.id && status.limit == target.ask.plan.rules[rule].limit
}
