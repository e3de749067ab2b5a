//! The charges that wait for room in one bucket, oldest first, and how long each can expect to wait.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::bucket::Ask;
use crate::ledger::time::{Nanos, nanos};
use crate::ledger::time_to_give;
use crate::model::{Balance, Limit, LimitStatus, Rejection, RejectionKind};
use crate::strategy::tuning;

/// A charge is known by its order of `arrival` at the limiter, which it keeps when it moves to another line. `T` is
/// whatever the caller needs to wake one. Times are by a clock that never jumps.
#[derive(Debug, Default)]
pub(crate) struct Line<T> {
    members: BTreeMap<u64, (Ask, T)>,
    /// What all of them need.
    demand: HashMap<Limit, u128>,
    /// Where each limit last stood, and when.
    news: HashMap<Limit, (LimitStatus, Nanos)>,
}

impl<T> Line<T> {
    pub(crate) fn handle_status(&mut self, status: &LimitStatus, now: Nanos) {
        // A quota that falls back on a balance cannot tell alone whether a charge must wait. A penalty shows nothing
        // left, whatever there will be when it ends.
        if status.limit.fallback_name().is_none() && !status.is_penalized {
            self.news.insert(status.limit.clone(), (status.clone(), now));
        }
    }

    /// Takes in an operator's change, after which nothing that was heard can be trusted.
    pub(crate) fn handle_change(&mut self) {
        self.news.clear();
    }

    pub(crate) fn join(&mut self, arrival: u64, ask: Ask, waker: T) {
        for (rule, cost) in ask.rules() {
            *self.demand.entry(rule.limit.clone()).or_default() += u128::from(cost);
        }
        self.members.insert(arrival, (ask, waker));
    }

    /// Gives whoever has become first by that.
    pub(crate) fn leave(&mut self, arrival: u64) -> Option<&T> {
        let (ask, _) = self.members.remove(&arrival)?;
        for (rule, cost) in ask.rules() {
            *self.demand.get_mut(&rule.limit)? -= u128::from(cost);
        }
        let (first, (_, waker)) = self.members.first_key_value()?;
        (*first > arrival).then_some(waker)
    }

    /// A charge may ask once it is first, or there is room for it and for all before it, which lets them share a claim.
    pub(crate) fn is_turn(&self, arrival: u64, now: Nanos) -> bool {
        self.members.keys().next() == Some(&arrival) || self.forecast_of(arrival, now).is_none()
    }

    pub(crate) fn next_after(&self, arrival: u64) -> Option<&T> {
        self.members.range(arrival..).nth(1).map(|(_, (_, waker))| waker)
    }

    pub(crate) fn forecast_of(&self, arrival: u64, now: Nanos) -> Option<Rejection> {
        self.forecast(arrival, &self.members.get(&arrival)?.0, now)
    }

    /// The refusal of `ask`, unless the bucket should by now have room for it and for all who arrived earlier.
    ///
    /// Its wait is the least that can do with no refund, since others may spend from the bucket too.
    pub(crate) fn forecast(&self, arrival: u64, ask: &Ask, now: Nanos) -> Option<Rejection> {
        let mut statuses = Vec::new();
        for (rule, cost) in ask.rules().filter(|(rule, cost)| !rule.waives(*cost)) {
            let Some((status, heard_at)) = self.news.get(&rule.limit) else { continue };
            let (heard, ahead) = (status.balance, if cost == 0 { 0 } else { self.demand_ahead(arrival, &rule.limit) });
            let wait = match rule.limit.is_concurrent() {
                // Time alone frees no permit, so only the first in line asks.
                true if i128::try_from(ahead).is_ok_and(|ahead| ahead < heard.units) || cost == 0 => 0,
                true => tuning::PERMIT_POLL,
                false => nanos(time_to_give(&rule.limit, &heard, ahead + u128::from(cost))) - (now - heard_at),
            };
            let units = heard.units.saturating_sub_unsigned(ahead).max(heard.units.min(0));
            let balance = Balance { units, wait_nanos: wait.max(0).unsigned_abs(), ..heard };
            statuses.push(LimitStatus { balance, ..status.clone() });
        }
        Some(Rejection::by_limits(statuses)).filter(|refusal| refusal.violated().next().is_some())
    }

    /// Counted from the nearer end, since nearly all who ask are at one of them.
    fn demand_ahead(&self, arrival: u64, limit: &Limit) -> u128 {
        let demand = |(_, (ask, _)): (_, &(Ask, T))| -> u128 {
            ask.rules().filter(|(rule, _)| rule.limit == *limit).map(|(_, cost)| u128::from(cost)).sum()
        };
        let (earlier, later) = (self.members.range(..arrival), self.members.range(arrival..));
        let shorter = earlier.clone().zip(later.clone()).count();
        match earlier.clone().nth(shorter) {
            None => earlier.map(demand).sum(),
            Some(_) => self.demand.get(limit).map_or(0, |all| all - later.map(demand).sum::<u128>()),
        }
    }
}

/// How long a refused charge should sleep before it asks again, or `None` if `time_left` is too little to help.
pub(crate) fn sleep_after(refusal: &Rejection, time_left: Option<Duration>) -> Option<Duration> {
    let wait =
        refusal.retry_after().filter(|wait| refusal.kind() == RejectionKind::Limited && Some(*wait) <= time_left)?;
    Some(wait.min((wait / tuning::WAIT_PARTS).max(tuning::SHORTEST_WAIT_PART)))
}
