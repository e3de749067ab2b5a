//! Asking one bucket for its part of a charge.

use std::sync::Arc;

use parking_lot::MutexGuard;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::bucket_lease::BucketLease;
use super::driver::{assign, wake};
use super::slot::{Request, Slot, State};
use crate::ledger::time::duration;
use crate::model::{Failure, LimitStatus, Rejection};
use crate::protocol::bucket::{Answer, Ask, Context, Outlook};

/// A bucket that a charge falls on, and what is asked of it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) slot: Arc<Slot>,
    pub(crate) ask: Ask,
}

pub(super) type Decision = Result<BucketLease, Rejection>;

impl Target {
    pub(crate) fn outlook(&self, cx: &Context) -> Outlook {
        self.slot.lock().outlook(&self.ask, &self.slot.view(cx))
    }

    /// Where its limits stand by what the node knows, for a request that something else has refused.
    pub(super) fn statuses(&self, cx: &Context) -> Vec<LimitStatus> {
        let balances = self.slot.lock().balances(&self.ask, &self.slot.view(cx));
        self.slot.statuses(&self.ask, &balances).collect()
    }

    /// Answers if that needs no call.
    pub(super) fn answer(self, cx: &Context) -> Option<Decision> {
        let answer = self.answer_under(self.slot.lock(), &self.slot.view(cx)).ok()?;
        Some(self.decision(answer))
    }

    /// Gives the lock back if the answer needs a call.
    fn answer_under<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        cx: &Context,
    ) -> Result<Answer, MutexGuard<'a, State>> {
        let Some(answer) = state.answer(&self.ask, cx) else { return Err(state) };
        if state.wants_driver() {
            wake(&self.slot, state);
        }
        Ok(answer)
    }

    /// Answers by `until`. Dropping the future takes nothing.
    pub(super) async fn request(&self, until: Instant) -> Result<Decision, Failure> {
        let (began, (reply, replied)) = (Instant::now(), oneshot::channel());
        {
            let (state, cx) = (self.slot.lock(), self.slot.context());
            let mut state = match self.answer_under(state, &cx) {
                Ok(answer) => return Ok(self.clone().decision(answer)),
                Err(state) => state,
            };
            self.slot.check_reachable(&state)?;
            state.join(Request { ask: self.ask.clone(), reply }, &cx);
            assign(&self.slot, state, until, None);
        }
        let mut pending = Pending { target: self, replied };
        let Ok(Ok(answer)) = timeout_at(until, &mut pending.replied).await else {
            return Err(self.slot.overdue(began));
        };
        Ok(self.clone().decision(answer?))
    }

    /// What the failure mode makes of a request that got no answer. `None` admits it and charges nothing.
    pub(super) fn degrade(&self, failure: Failure) -> Option<Decision> {
        let node = &self.slot.node;
        let mode = node.host.settings.failure_mode;
        if !mode.may_admit(&failure) {
            return Some(Err(failure.into()));
        }
        let past_outages = node.table.monitor.health().past_outages();
        let mut state = self.slot.lock();
        let answer = state.answer_in_outage(&self.ask, mode, past_outages, &self.slot.context())?;
        if matches!(answer, Answer::Permitted(..)) {
            // The table must hear of it once it is back.
            wake(&self.slot, state);
        } else {
            drop(state);
        }
        Some(self.clone().decision(answer).map_err(Rejection::of_share))
    }

    fn decision(self, answer: Answer) -> Decision {
        match answer {
            Answer::Admitted(receipt) => Ok(BucketLease::new(self.slot, self.ask, receipt)),
            Answer::Permitted(grant, balance) => Ok(BucketLease::permitted(self.slot, self.ask, grant, balance)),
            Answer::Refused(balances) => {
                if self.ask.rules().any(|(rule, _)| !rule.limit.alerts().is_empty()) {
                    self.slot.report_crossings(Some(&self.ask));
                }
                Err(Rejection::by_limits(self.slot.statuses(&self.ask, &balances)))
            }
            Answer::Shed(wait) => {
                Err(Rejection::unavailable("DynamoDB is throttling this bucket").delayed(duration(wait)))
            }
        }
    }
}

/// The wait for a driver's answer. One that has come and is never read gives back what it took.
struct Pending<'a> {
    target: &'a Target,
    replied: oneshot::Receiver<Result<Answer, Failure>>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.replied.close();
        if let Ok(Ok(answer)) = self.replied.try_recv() {
            drop(self.target.clone().decision(answer));
        }
    }
}
