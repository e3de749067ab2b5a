//! The charges that wait for room in one bucket, oldest first, and how long each can expect to wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::ledger::time_to_give;
use crate::model::{Balance, BucketId, Limit, LimitStatus, Rejection};
use crate::protocol::bucket::Ask;

/// Lives for as long as someone stands in it.
#[derive(Debug)]
pub(super) struct Line {
    bucket: BucketId,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    /// By order of arrival at the limiter, which a charge keeps when it moves to another line.
    waiters: BTreeMap<u64, Waiter>,
    /// What all of them need.
    demand: HashMap<Limit, u128>,
    /// Where each limit last stood, and when.
    news: HashMap<Limit, (LimitStatus, Instant)>,
}

#[derive(Debug)]
struct Waiter {
    ask: Ask,
    nudge: Arc<Notify>,
}

/// One charge's place in a line, which it leaves when this is dropped.
#[derive(Debug)]
pub(super) struct Place {
    line: Arc<Line>,
    arrival: u64,
    nudge: Arc<Notify>,
}

impl Line {
    pub(super) fn new(bucket: BucketId) -> Arc<Self> {
        Arc::new(Self { bucket, queue: Mutex::default() })
    }

    /// Takes in those of `statuses` that are of this bucket.
    pub(super) fn hear(&self, statuses: &[LimitStatus]) {
        let (news, now) = (&mut self.queue.lock().news, Instant::now());
        let own = statuses.iter().filter(|status| status.bucket == self.bucket);
        news.extend(own.map(|status| (status.limit.clone(), (status.clone(), now))));
    }

    /// The refusal of `ask`, unless the bucket should by now have room for it and for all who arrived earlier.
    ///
    /// Its wait is the least that can do with no refund, since others may spend from the bucket too.
    pub(super) fn forecast(&self, arrival: u64, ask: &Ask) -> Option<Rejection> {
        self.queue.lock().forecast(arrival, ask)
    }

    pub(super) fn join(self: Arc<Self>, arrival: u64, ask: Ask) -> Place {
        let (mut queue, nudge) = (self.queue.lock(), Arc::new(Notify::new()));
        for (rule, cost) in ask.rules() {
            *queue.demand.entry(rule.limit.clone()).or_default() += u128::from(cost);
        }
        queue.waiters.insert(arrival, Waiter { ask, nudge: nudge.clone() });
        drop(queue);
        Place { line: self, arrival, nudge }
    }
}

impl Place {
    pub(super) fn line(&self) -> &Line {
        &self.line
    }

    /// Waits until it is first, or there is room for it and for all before it, which lets them share one claim.
    pub(super) async fn turn(&self) {
        while !self.line.queue.lock().takes_turn(self.arrival) {
            self.nudge.notified().await;
        }
    }

    pub(super) fn forecast(&self) -> Option<Rejection> {
        self.line.queue.lock().forecast_of(self.arrival)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queue = self.line.queue.lock();
        let Some(Waiter { ask, .. }) = queue.waiters.remove(&self.arrival) else { return };
        for (rule, cost) in ask.rules() {
            queue.demand.get_mut(&rule.limit).into_iter().for_each(|demand| *demand -= u128::from(cost));
        }
        if let Some((_, first)) = queue.waiters.first_key_value().filter(|(first, _)| **first > self.arrival) {
            first.nudge.notify_one();
        }
    }
}

impl Queue {
    /// If so, the next in line is told to look too.
    fn takes_turn(&self, arrival: u64) -> bool {
        let is_turn = self.waiters.keys().next() == Some(&arrival) || self.forecast_of(arrival).is_none();
        if is_turn && let Some((_, next)) = self.waiters.range(arrival..).nth(1) {
            next.nudge.notify_one();
        }
        is_turn
    }

    fn forecast_of(&self, arrival: u64) -> Option<Rejection> {
        self.forecast(arrival, &self.waiters.get(&arrival)?.ask)
    }

    fn forecast(&self, arrival: u64, ask: &Ask) -> Option<Rejection> {
        let statuses = ask.rules().filter_map(|(rule, cost)| {
            let (status, heard_at) = self.news.get(&rule.limit)?;
            let ahead = if cost == 0 { 0 } else { self.demand_ahead(arrival, &rule.limit) };
            let wait =
                time_to_give(&rule.limit, &status.balance, ahead + u128::from(cost)).saturating_sub(heard_at.elapsed());
            let units = status.balance.units;
            let balance = Balance {
                units: units.saturating_sub_unsigned(ahead).max(units.min(0)),
                wait_nanos: u64::try_from(wait.as_nanos()).unwrap_or(u64::MAX).min(Balance::NEVER - 1),
                ..status.balance
            };
            Some(LimitStatus { balance, ..status.clone() })
        });
        Some(Rejection::by_limits(statuses)).filter(|refusal| refusal.violated().next().is_some())
    }

    /// Counted from the nearer end, since nearly all who ask are at one of them.
    fn demand_ahead(&self, arrival: u64, limit: &Limit) -> u128 {
        let demand = |(_, waiter): (_, &Waiter)| -> u128 {
            waiter.ask.rules().filter(|(rule, _)| rule.limit == *limit).map(|(_, cost)| u128::from(cost)).sum()
        };
        let (earlier, later) = (self.waiters.range(..arrival), self.waiters.range(arrival..));
        let shorter = earlier.clone().zip(later.clone()).count();
        match earlier.clone().nth(shorter) {
            None => earlier.map(demand).sum(),
            Some(_) => self.demand.get(limit).map_or(0, |all| all - later.map(demand).sum::<u128>()),
        }
    }
}
